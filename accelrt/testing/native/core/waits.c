/* The host's waits. Work that has run orders nothing until one of these has said so. */
#include "core.h"

void sim_await(const sim_clock *clock) {
    sim_clock copy = {0}; /* a host function may change the original */
    sim_merge(&copy, clock);
    sim_run(&copy);
    for (size_t index = 0; index < copy.count; index++)
        if (!sim_is_awaited(copy.ticks[index]))
            sim_find_stream(copy.ticks[index].stream)->awaited = copy.ticks[index].position;
    sim_clear_clock(&copy);
    sim_free_idle_streams();
}

/* A failure of the work is reported once. On hardware it would end the context. */
CUresult sim_wait(CUcontext handle, const sim_clock *clock) {
    sim_await(clock);
    sim_context *context = sim_find_context(handle);
    if (!context || !context->failure) return CUDA_SUCCESS;
    CUresult failure = context->failure;
    context->failure = CUDA_SUCCESS;
    return sim_fail(failure, "%s", context->reason);
}

/* Work is never done the first time that it is asked after, and always is the second. */
CUresult sim_poll(CUcontext context, const sim_clock *clock) {
    bool ready = true;
    for (size_t index = 0; index < clock->count; index++) {
        sim_tick tick = clock->ticks[index];
        sim_stream *stream = sim_find_stream(tick.stream);
        if (!stream || tick.position <= stream->finished || tick.position <= stream->polled) continue;
        stream->polled = tick.position;
        ready = false;
    }
    return ready ? sim_wait(context, clock) : CUDA_ERROR_NOT_READY;
}

CUresult sim_drain(CUcontext context) {
    CUresult refusal = CUDA_SUCCESS;
    sim_clock all = {0};
    for (sim_stream *stream = sim_streams; stream; stream = stream->next) {
        if (stream->context != context) continue;
        if (stream->capture)
            refusal = sim_break_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                        "it waits for the whole device, where a stream is capturing");
        if (stream->awaited < stream->enqueued) sim_merge(&all, &stream->clock);
    }
    if (!refusal) sim_await(&all);
    sim_clear_clock(&all);
    return refusal;
}
