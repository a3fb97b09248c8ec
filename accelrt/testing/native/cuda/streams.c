/* Streams and events. */
#include <time.h>

#include "driver.h"

/* A point in a stream's work. Once the stream is gone, all of its work is done. */
typedef struct {
    CUstream stream;
    long position;
} mark;

typedef struct {
    CUcontext context;
    mark recorded;
    CUgraph capture;
    bool timing;
    double milliseconds;
} event;

static sim_stream *stream_at(const mark *point) {
    sim_stream *stream = sim_find("stream", point->stream);
    return stream ? stream : sim_find("default stream", point->stream);
}

CUresult cuStreamCreate(CUstream *handle, unsigned int flags) {
    DRIVER_CALL();
    TRY(sim_require(NULL));
    sim_stream *stream = sim_new("stream", sizeof *stream, handle);
    stream->handle = *handle, stream->context = sim_current()->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned int flags, int priority) {
    return cuStreamCreate(handle, flags);
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    DRIVER_RELEASE();
    sim_stream *stream = sim_get("stream", handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture) return sim_break_capture(stream->capture);
    sim_run_until(stream, stream->enqueued);
    sim_delete("stream", handle);
    return injected;
}

CUresult cuStreamSynchronize(CUstream handle) {
    DRIVER_RELEASE();
    sim_stream *stream = sim_stream_of(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    TRY(stream->capture ? sim_break_capture(stream->capture) : sim_unsafe_call());
    TRY(sim_wait(stream, stream->enqueued));
    return injected;
}

CUresult cuStreamQuery(CUstream handle) {
    DRIVER_CALL();
    sim_stream *stream = sim_stream_of(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    return stream->capture ? sim_break_capture(stream->capture) : sim_poll(stream, stream->enqueued);
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    DRIVER_CALL();
    sim_stream *stream = sim_stream_of(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    *context = stream->context;
    return CUDA_SUCCESS;
}

typedef struct {
    CUhostFn function;
    void *data;
} host_call;

static CUresult run_host_call(const void *payload) {
    const host_call *call = payload;
    call->function(call->data);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    DRIVER_CALL();
    return sim_enqueue(stream, run_host_call, &(host_call){function, data}, sizeof(host_call));
}

CUresult cuEventCreate(CUevent *handle, unsigned int flags) {
    DRIVER_CALL();
    TRY(sim_require(NULL));
    event *made = sim_new("event", sizeof *made, handle);
    made->context = sim_current()->handle, made->timing = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    DRIVER_RELEASE();
    return sim_delete("event", handle) ? injected : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult stamp(const void *payload) {
    event *found = sim_find("event", *(const CUevent *)payload);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (found) found->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    DRIVER_CALL();
    event *found = sim_get("event", handle);
    sim_stream *stream = sim_stream_of(stream_handle);
    if (!found || !stream) return CUDA_ERROR_INVALID_HANDLE;
    if (found->context != stream->context)
        return sim_violation(CUDA_ERROR_INVALID_HANDLE, "the event is of another context");
    if (found->timing && !stream->capture) TRY(sim_enqueue(stream_handle, stamp, &handle, sizeof handle));
    found->recorded = (mark){stream->handle, stream->enqueued}, found->capture = stream->capture;
    return CUDA_SUCCESS;
}

static CUresult reach(const void *payload) {
    sim_stream *stream = stream_at(payload);
    if (stream) sim_run_until(stream, ((const mark *)payload)->position);
    return CUDA_SUCCESS;
}

static sim_stream *capturing_stream_of(const event *found) {
    sim_stream *stream = stream_at(&found->recorded);
    return found->capture && stream && stream->capture == found->capture ? stream : NULL;
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned int flags) {
    DRIVER_CALL();
    event *found = sim_get("event", handle);
    sim_stream *stream = sim_stream_of(stream_handle);
    if (!found || !stream) return CUDA_ERROR_INVALID_HANDLE;
    sim_stream *captured = capturing_stream_of(found);
    if (stream->capture && (captured ? stream->capture != found->capture : found->recorded.stream != NULL))
        return sim_break_capture(stream->capture);
    if (captured && !sim_find("stream", stream->handle)) return sim_break_capture(found->capture);
    if (!captured)
        return stream->capture ? CUDA_SUCCESS : sim_enqueue(stream_handle, reach, &found->recorded, sizeof(mark));
    /* A graph runs in the order of its capture, which keeps every dependency. */
    stream->capture = found->capture, stream->unjoined = true, captured->unjoined = false;
    return CUDA_SUCCESS;
}

static CUresult await(CUevent handle, CUresult (*how)(sim_stream *, long)) {
    event *found = sim_get("event", handle);
    if (!found) return CUDA_ERROR_INVALID_HANDLE;
    if (capturing_stream_of(found)) return sim_break_capture(found->capture);
    sim_stream *stream = stream_at(&found->recorded);
    return stream ? how(stream, found->recorded.position) : CUDA_SUCCESS;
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
    event *first = sim_get("event", start), *last = sim_get("event", end);
    if (!first || !last || !first->timing || !last->timing || !first->recorded.stream || !last->recorded.stream)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(await(start, sim_poll));
    TRY(await(end, sim_poll));
    *milliseconds = last->milliseconds - first->milliseconds;
    return CUDA_SUCCESS;
}
