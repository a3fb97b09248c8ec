/* Capture and replay. */
#include "driver.h"

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    DRIVER_CALL();
    sim_stream *stream = sim_find("stream", handle);
    if (!stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    sim_graph *graph = sim_new("graph", sizeof *graph, &stream->capture);
    graph->origin = handle, graph->mode = mode;
    return CUDA_SUCCESS;
}

static bool destroy(const char *kind, void *handle) {
    sim_graph *graph = sim_find(kind, handle);
    if (graph) sim_clear(&graph->queue), drop_user_objects(&graph->user_objects);
    return sim_delete(kind, handle);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *captured) {
    DRIVER_RELEASE();
    sim_stream *origin = sim_stream_of(handle);
    if (!origin || !origin->capture) return CUDA_ERROR_ILLEGAL_STATE;
    CUgraph capture = origin->capture;
    sim_graph *graph = sim_get("graph", capture);
    if (graph->origin != handle) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    CUresult result = graph->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : injected;
    size_t position = 0;
    for (sim_stream *stream; (stream = sim_next("stream", &position));) {
        if (stream->capture != capture) continue;
        if (stream != origin && stream->unjoined && !result) result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
        stream->capture = NULL;
    }
    graph->origin = NULL;
    if (result) destroy("graph", capture);
    *captured = result ? NULL : capture;
    return result;
}

static CUresult read_status(const sim_stream *stream, CUstreamCaptureStatus *status) {
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    sim_graph *graph = sim_find("graph", stream->capture);
    *status = !graph               ? CU_STREAM_CAPTURE_STATUS_NONE
              : graph->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    DRIVER_CALL();
    return read_status(sim_stream_of(handle), status);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *dependency_count) {
    DRIVER_CALL();
    sim_stream *stream = sim_stream_of(handle);
    TRY(read_status(stream, status));
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    if (id) *id = (uintptr_t)stream->capture;
    if (graph) *graph = stream->capture;
    if (dependencies) *dependencies = NULL;
    if (dependency_count) *dependency_count = 0;
    return CUDA_SUCCESS;
}

static sim_user_objects hold_again(const sim_user_objects *held) {
    sim_user_objects copy = {0};
    for (size_t index = 0; index < held->count; index++) hold_user_object(&copy, held->handles[index]);
    return copy;
}

static CUresult end_launch(const void *payload) {
    drop_user_objects((sim_user_objects *)payload);
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    DRIVER_RELEASE();
    CUstreamCaptureMode before = sim_this_thread()->capture_mode;
    if (injected && *mode == CU_STREAM_CAPTURE_MODE_RELAXED) return injected;
    sim_this_thread()->capture_mode = *mode, *mode = before;
    return injected;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph captured, unsigned long long flags) {
    DRIVER_CALL();
    sim_graph *graph = sim_get("graph", captured);
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    sim_graph *executable = sim_new("executable graph", sizeof *executable, handle);
    for (sim_work *work = graph->queue.first; work; work = work->next)
        sim_append(&executable->queue, work->action, work->payload, work->size);
    executable->user_objects = hold_again(&graph->user_objects);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
    DRIVER_CALL();
    sim_graph *executable = sim_get("executable graph", handle);
    sim_stream *target = sim_stream_of(stream);
    if (!executable || !target) return CUDA_ERROR_INVALID_VALUE;
    if (target->capture) return sim_break_capture(target->capture);
    for (sim_work *work = executable->queue.first; work; work = work->next)
        TRY(sim_enqueue(stream, work->action, work->payload, work->size));
    sim_user_objects held = hold_again(&executable->user_objects);
    return sim_enqueue(stream, end_launch, &held, sizeof held);
}

CUresult cuGraphDestroy(CUgraph handle) {
    DRIVER_RELEASE();
    return destroy("graph", handle) ? injected : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    DRIVER_RELEASE();
    return destroy("executable graph", handle) ? injected : CUDA_ERROR_INVALID_VALUE;
}
