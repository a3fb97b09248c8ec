/* Events. One stands for a stream's clock when it was recorded, or for a node of a capture. */
#include <time.h>

#include "driver.h"

typedef struct {
    CUcontext context;
    bool timing;
    long record_count;
    sim_clock clock;
    CUgraph capture;
    size_t node;
    double milliseconds;
} event;

#define GET_EVENT(name, handle) \
    event *name = sim_get("event", handle); \
    if (!name) return sim_failure(CUDA_ERROR_INVALID_HANDLE)

CUresult cuEventCreate(CUevent *handle, unsigned int flags) {
    DRIVER_CALL();
    TRY(sim_require(NULL));
    event *made = sim_new("event", sizeof *made, handle);
    made->context = sim_current()->handle, made->timing = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    DRIVER_RELEASE();
    GET_EVENT(found, handle);
    sim_clear_clock(&found->clock);
    sim_delete("event", handle);
    return injected;
}

typedef struct {
    CUevent event;
    long record;
} stamp;

static CUresult run_stamp(const void *payload) {
    const stamp *job = payload;
    event *found = sim_find("event", job->event);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (found && found->record_count == job->record) found->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return CUDA_SUCCESS;
}

static CUresult record_in_capture(event *found, sim_stream *stream) {
    TRY(sim_capture(stream, (sim_node){.kind = SIM_RECORD}));
    found->capture = stream->capture->handle, found->node = stream->capture->node_count - 1;
    found->record_count++;
    return CUDA_SUCCESS;
}

static void mark(event *found, CUevent handle, sim_stream *stream) {
    stamp job = {handle, ++found->record_count};
    if (found->timing) sim_submit(stream, (sim_job){run_stamp, &job, sizeof job, NULL, 0}, "cuEventRecord");
    found->capture = NULL, found->clock.count = 0;
    sim_merge(&found->clock, &stream->clock);
}

CUresult record_from_graph(CUevent handle, sim_stream *branch) {
    GET_EVENT(found, handle);
    mark(found, handle, branch);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent handle, CUstream stream_handle, bool external) {
    GET_STREAM(stream, stream_handle);
    GET_EVENT(found, handle);
    if (found->context != stream->context)
        return sim_violation(CUDA_ERROR_INVALID_HANDLE, "the event is of another context");
    if (external && !stream->capture) return sim_violation(CUDA_ERROR_INVALID_VALUE, "the flag is only for a capture");
    sim_job job = {.payload = &handle, .size = sizeof handle};
    if (external) return sim_capture(stream, (sim_node){.kind = SIM_EXTERNAL_RECORD, .job = job});
    if (stream->capture) return record_in_capture(found, stream);
    TRY(sim_check_implicit(stream));
    sim_follow_implicitly(stream);
    mark(found, handle, stream);
    sim_limit_queue(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
    DRIVER_CALL();
    return record(handle, stream, false);
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream, unsigned int flags) {
    DRIVER_CALL();
    return record(handle, stream, flags & CU_EVENT_RECORD_EXTERNAL);
}

static sim_graph *open_capture_of(const event *found) {
    sim_graph *graph = sim_find("graph", found->capture);
    return graph && graph->capturing ? graph : NULL;
}

static CUresult check_not_captured(const event *found) {
    sim_graph *capture = open_capture_of(found);
    if (capture) return sim_break_capture(capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in it");
    if (!found->capture) return CUDA_SUCCESS;
    return sim_violation(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture: record it again");
}

static CUresult wait_in_capture(sim_stream *stream, sim_graph *capture, size_t record) {
    if (stream->kind == SIM_LEGACY)
        return sim_break_capture(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join one");
    if (stream->capture && stream->capture != capture) {
        capture->invalidated = true;
        return sim_break_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is of another capture");
    }
    if (capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (!stream->capture) stream->capture = capture, stream->branch = capture->branch_count++;
    return sim_capture(stream, (sim_node){.kind = SIM_WAIT, .record = record});
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned int flags) {
    DRIVER_CALL();
    GET_STREAM(stream, stream_handle);
    GET_EVENT(found, handle);
    sim_graph *capture = open_capture_of(found);
    if (capture) return wait_in_capture(stream, capture, found->node);
    if (stream->capture && !found->record_count) return CUDA_SUCCESS;
    if (stream->capture)
        return sim_break_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                                 "the event was recorded outside it");
    TRY(check_not_captured(found));
    TRY(sim_require(stream->context));
    TRY(sim_check_implicit(stream));
    sim_follow_implicitly(stream);
    sim_follow(stream, &found->clock);
    sim_limit_queue(stream);
    return CUDA_SUCCESS;
}

static CUresult await(CUevent handle, CUresult (*how)(CUcontext, const sim_clock *)) {
    GET_EVENT(found, handle);
    TRY(check_not_captured(found));
    TRY(sim_unsafe_call());
    return how(found->context, &found->clock);
}

CUresult cuEventSynchronize(CUevent handle) {
    DRIVER_RELEASE();
    TRY(await(handle, sim_wait));
    return injected;
}

CUresult cuEventQuery(CUevent handle) {
    DRIVER_CALL();
    return await(handle, sim_poll);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    DRIVER_CALL();
    GET_EVENT(first, start);
    GET_EVENT(last, end);
    if (!first->timing || !last->timing) return sim_fail(CUDA_ERROR_INVALID_HANDLE, "an event was made without timing");
    if (!first->record_count || !last->record_count)
        return sim_fail(CUDA_ERROR_INVALID_HANDLE, "an event has not been recorded");
    TRY(check_not_captured(last));
    TRY(await(start, sim_poll));
    TRY(await(end, sim_poll));
    *milliseconds = last->milliseconds - first->milliseconds;
    return CUDA_SUCCESS;
}
