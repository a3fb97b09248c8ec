/* Queues of deferred work, and the order between them. */
#include <stdio.h>

#include "core.h"

enum { QUEUE_LIMIT = 8192 }; /* the driver, too, makes the host wait once its queue is full */

typedef struct sim_work {
    struct sim_work *next;
    sim_action action;
    const char *call;
    sim_operation *open_operation;
    _Alignas(16) char payload[];
} sim_work;

static int running;

bool sim_work_is_running(void) { return running; }

void sim_submit(sim_stream *stream, sim_job job, const char *call) {
    sim_work *work = malloc(sizeof *work + job.size);
    sim_advance(&stream->clock, (sim_tick){stream->id, ++stream->enqueued});
    *work = (sim_work){NULL, job.action, call, sim_note_accesses(stream, call, job.accesses, job.access_count)};
    memcpy(work->payload, job.payload, job.size);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
}

static void keep_failure(const sim_stream *stream, CUresult failure) {
    sim_context *context = sim_find_context(stream->context);
    if (!context || context->failure) return;
    context->failure = failure;
    snprintf(context->reason, sizeof context->reason, "the work of %s failed: %s", sim_calling, sim_given_reason());
}

static void run_until(sim_stream *stream, long position) {
    const char *waiting_call = sim_calling;
    running++;
    while (stream->finished < position) {
        sim_work *work = stream->first;
        stream->first = work->next;
        stream->finished++;
        sim_calling = work->call;
        sim_start_reason();
        CUresult failure = sim_run_traced(work->open_operation, work->action, work->payload);
        if (failure) keep_failure(stream, failure);
        if (work->open_operation) sim_close_operation(work->open_operation);
        free(work);
    }
    running--;
    sim_calling = waiting_call;
}

static void run_tick(sim_tick tick) {
    sim_stream *stream = sim_find_stream(tick.stream);
    if (stream) run_until(stream, tick.position);
}

void sim_run(const sim_clock *clock) {
    for (size_t index = 0; index < clock->count; index++) run_tick(clock->ticks[index]);
}

void sim_limit_queue(sim_stream *stream) { run_until(stream, stream->enqueued - QUEUE_LIMIT); }

/* The payload is ticks, and ends with an empty one. */
static CUresult catch_up(const void *payload) {
    for (const sim_tick *tick = payload; tick->stream; tick++) run_tick(*tick);
    return CUDA_SUCCESS;
}

void sim_follow(sim_stream *stream, const sim_clock *clock) {
    sim_tick ahead[clock->count + 1];
    size_t count = 0;
    for (size_t index = 0; index < clock->count; index++) {
        sim_tick tick = clock->ticks[index];
        if (tick.position > sim_position_in(&stream->clock, tick.stream) && !sim_is_awaited(tick))
            ahead[count++] = tick;
    }
    if (!count) return;
    ahead[count] = (sim_tick){0};
    sim_merge(&stream->clock, &(sim_clock){ahead, count});
    sim_submit(stream, (sim_job){catch_up, ahead, (count + 1) * sizeof *ahead, NULL, 0}, sim_calling);
}

/* The legacy stream comes after every blocking stream of its context, and they come after it. */
sim_clock sim_clock_of(const sim_stream *stream) {
    sim_clock clock = {0};
    const sim_context *context = sim_find_context(stream->context);
    sim_merge(&clock, &stream->clock);
    if (stream->kind == SIM_BLOCKING && context) sim_merge(&clock, &context->legacy_stream->clock);
    if (stream->kind != SIM_LEGACY) return clock;
    for (const sim_stream *other = sim_streams; other; other = other->next)
        if (other->kind == SIM_BLOCKING && other->context == stream->context && other->awaited < other->enqueued)
            sim_merge(&clock, &other->clock);
    return clock;
}

void sim_follow_implicitly(sim_stream *stream) {
    if (stream->kind == SIM_NON_BLOCKING) return;
    sim_clock clock = sim_clock_of(stream);
    sim_follow(stream, &clock);
    sim_clear_clock(&clock);
}

CUresult sim_enqueue(CUstream handle, sim_job job) {
    sim_stream *stream = sim_stream_of(handle);
    if (!stream) return sim_failure(CUDA_ERROR_INVALID_HANDLE);
    TRY(sim_require(stream->context));
    if (stream->capture) return sim_capture(stream, (sim_node){.kind = SIM_WORK, .job = job, .call = sim_calling});
    TRY(sim_check_implicit(stream));
    sim_follow_implicitly(stream);
    sim_submit(stream, job, sim_calling);
    sim_limit_queue(stream);
    return CUDA_SUCCESS;
}
