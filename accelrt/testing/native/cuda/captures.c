/* The beginning and the end of a capture. */
#include "driver.h"

static CUresult check_mode(CUstreamCaptureMode mode) {
    if (mode <= CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    return sim_fail(CUDA_ERROR_INVALID_VALUE, "%d is not a capture mode", mode);
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    DRIVER_CALL();
    GET_STREAM(stream, handle);
    TRY(check_mode(mode));
    if (stream->kind == SIM_LEGACY)
        return sim_fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (stream->capture) return sim_fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    CUgraph made;
    sim_graph *graph = sim_new("graph", sizeof *graph, &made);
    graph->handle = made;
    sim_begin_capture(graph, stream, mode);
    return CUDA_SUCCESS;
}

/* Whether the origin comes after all of the work. A node depends only on earlier ones, so one pass back will do. */
static bool is_joined(const sim_graph *graph) {
    size_t *needed = calloc(graph->branch_count, sizeof *needed); /* a branch's nodes before this one */
    bool joined = true;
    needed[0] = graph->node_count;
    for (size_t index = graph->node_count; joined && index--;) {
        const sim_node *node = &graph->nodes[index];
        if (index >= needed[node->branch]) {
            joined = node->kind == SIM_RECORD || node->kind == SIM_WAIT;
        } else if (node->kind == SIM_WAIT) {
            size_t branch = graph->nodes[node->record].branch;
            if (needed[branch] < node->record) needed[branch] = node->record;
        }
    }
    free(needed);
    return joined;
}

static CUresult outcome_of(const sim_graph *graph) {
    if (graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED && graph->thread != sim_this_thread()->number)
        return sim_violation(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    if (graph->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return is_joined(graph) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *captured) {
    DRIVER_RELEASE();
    GET_STREAM(stream, handle);
    sim_graph *graph = stream->capture;
    *captured = NULL;
    if (!graph) return sim_fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (stream->branch) return sim_break_capture(graph, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began it");
    CUresult result = outcome_of(graph);
    if (!result) result = injected;
    sim_end_capture(graph);
    if (result) sim_destroy_graph(graph);
    else *captured = graph->handle;
    return result;
}

static CUresult read_status(const sim_stream *stream, CUstreamCaptureStatus *status) {
    if (sim_is_blocked_by_capture(stream))
        return sim_fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    DRIVER_CALL();
    GET_STREAM(stream, handle);
    return read_status(stream, status);
}

/* Nodes have no handles here, so it lists no dependencies. */
CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *dependency_count) {
    DRIVER_CALL();
    GET_STREAM(stream, handle);
    TRY(read_status(stream, status));
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    if (id) *id = (uintptr_t)stream->capture->handle;
    if (graph) *graph = stream->capture->handle;
    if (dependencies) *dependencies = NULL;
    if (dependency_count) *dependency_count = 0;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    DRIVER_RELEASE();
    TRY(check_mode(*mode));
    CUstreamCaptureMode before = sim_this_thread()->capture_mode;
    if (injected && *mode == CU_STREAM_CAPTURE_MODE_RELAXED) return injected;
    sim_this_thread()->capture_mode = *mode, *mode = before;
    return injected;
}
