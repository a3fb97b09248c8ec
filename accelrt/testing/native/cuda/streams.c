/* Streams. */
#include <stdio.h>

#include "driver.h"

static CUresult create(CUstream *handle, unsigned int flags) {
    TRY(sim_require(NULL));
    if (flags > CU_STREAM_NON_BLOCKING) return sim_fail(CUDA_ERROR_INVALID_VALUE, "%u is not a stream's flags", flags);
    char name[SIM_NAME_BYTES];
    sim_stream **named = sim_new("stream", sizeof *named, handle);
    snprintf(name, sizeof name, "stream %p", (void *)*handle);
    *named = sim_new_stream(sim_current()->handle, flags ? SIM_NON_BLOCKING : SIM_BLOCKING, name);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned int flags) {
    DRIVER_CALL();
    return create(handle, flags);
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned int flags, int priority) {
    DRIVER_CALL();
    TRY(create(handle, flags));
    sim_stream_of(*handle)->priority = priority < MOST_URGENT ? MOST_URGENT : priority > 0 ? 0 : priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream handle, int *priority) {
    DRIVER_CALL();
    GET_STREAM(stream, handle);
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    DRIVER_RELEASE();
    sim_stream **named = sim_get("stream", handle);
    if (!named) return sim_failure(CUDA_ERROR_INVALID_HANDLE);
    sim_stream *stream = *named;
    sim_delete("stream", handle);
    sim_retire(stream);
    return injected;
}

static CUresult await(CUstream handle, CUresult (*how)(CUcontext, const sim_clock *)) {
    GET_STREAM(stream, handle);
    if (stream->capture)
        return sim_break_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
    TRY(sim_check_implicit(stream));
    TRY(sim_unsafe_call());
    sim_clock clock = sim_clock_of(stream);
    CUresult result = how(stream->context, &clock);
    sim_clear_clock(&clock);
    return result;
}

CUresult synchronize_stream(CUstream handle) { return await(handle, sim_wait); }

CUresult cuStreamSynchronize(CUstream handle) {
    DRIVER_RELEASE();
    TRY(synchronize_stream(handle));
    return injected;
}

CUresult cuStreamQuery(CUstream handle) {
    DRIVER_CALL();
    return await(handle, sim_poll);
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    DRIVER_CALL();
    GET_STREAM(stream, handle);
    *context = stream->context;
    return CUDA_SUCCESS;
}

typedef struct {
    CUhostFn function;
    void *data;
} host_call;

static CUresult run_host_call(const void *payload) {
    const host_call *call = payload;
    sim_call_back(call->function, call->data);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    DRIVER_CALL();
    host_call call = {function, data};
    return sim_enqueue(stream, (sim_job){run_host_call, &call, sizeof call, NULL, 0});
}
