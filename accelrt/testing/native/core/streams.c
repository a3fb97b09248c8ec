/* The life of a stream. A handle is only a name for one, and its work goes on when the handle is destroyed. */
#include <pthread.h>
#include <stdio.h>

#include "core.h"

enum { RETIRED_LIMIT = 256 };

static const char STREAM[] = "stream's work";
sim_stream *sim_streams;
static sim_stream **list_end = &sim_streams;
static size_t retired_count;
static pthread_key_t has_default_streams;

sim_stream *sim_new_stream(CUcontext context, sim_stream_kind kind, const char *name) {
    const void *id;
    sim_stream *stream = sim_new_internal(STREAM, sizeof *stream, &id);
    stream->id = id, stream->context = context, stream->kind = kind;
    snprintf(stream->name, sizeof stream->name, "%s", name);
    *list_end = stream;
    list_end = &stream->next;
    return stream;
}

sim_stream *sim_find_stream(const void *id) { return sim_find(STREAM, id); }

static void mark_retired(sim_stream *stream) {
    sim_graph *capture = stream->capture;
    stream->capture = NULL, stream->retired = true;
    retired_count++;
    if (stream->thread || stream->kind == SIM_LEGACY) sim_tally("default stream", -1);
    if (capture && !stream->branch) {
        sim_violation(0, "%s is destroyed before its capture has ended", stream->name);
        sim_end_capture(capture);
        sim_destroy_graph(capture);
    }
}

void sim_free_idle_streams(void) {
    if (!retired_count || sim_work_is_running()) return;
    for (list_end = &sim_streams; *list_end;) {
        sim_stream *stream = *list_end;
        if (stream->retired && stream->awaited == stream->enqueued) {
            *list_end = stream->next;
            sim_clear_clock(&stream->clock);
            sim_delete(STREAM, stream->id);
            retired_count--;
        } else {
            list_end = &stream->next;
        }
    }
}

/* The oldest count as waited for, so that a program that never waits does not grow. */
static void keep_retired(size_t limit) {
    sim_free_idle_streams();
    while (retired_count > limit && !sim_work_is_running()) {
        sim_stream *oldest = sim_streams;
        while (!oldest->retired) oldest = oldest->next;
        sim_await(&oldest->clock);
    }
}

void sim_retire(sim_stream *stream) {
    mark_retired(stream);
    keep_retired(RETIRED_LIMIT);
}

void sim_retire_default_streams(sim_context *context) {
    for (sim_stream *stream = sim_streams; stream; stream = stream->next)
        if (stream->context == context->handle && stream->thread && !stream->retired) mark_retired(stream);
    sim_retire(context->legacy_stream);
}

static sim_stream *per_thread_stream(CUcontext context) {
    char name[SIM_NAME_BYTES];
    long thread = sim_this_thread()->number;
    for (sim_stream *stream = sim_streams; stream; stream = stream->next)
        if (stream->thread == thread && stream->context == context) return stream;
    keep_retired(RETIRED_LIMIT);
    snprintf(name, sizeof name, "the per-thread stream of thread %ld", thread);
    sim_stream *made = sim_new_stream(context, SIM_BLOCKING, name);
    made->thread = thread;
    sim_tally("default stream", 1);
    pthread_setspecific(has_default_streams, (void *)thread);
    return made;
}

sim_stream *sim_stream_of(CUstream handle) {
    if ((uintptr_t)handle > CU_STREAM_PER_THREAD) {
        sim_stream **named = sim_get("stream", handle);
        return named ? *named : NULL;
    }
    if (sim_require(NULL)) return NULL;
    sim_context *context = sim_current();
    return (uintptr_t)handle == CU_STREAM_PER_THREAD ? per_thread_stream(context->handle) : context->legacy_stream;
}

/* It runs no work, since a host function would need a thread that Python has already let go of. */
static void end_thread(void *number) {
    sim_lock();
    for (sim_stream *stream = sim_streams; stream; stream = stream->next)
        if (stream->thread == (long)number && !stream->retired) mark_retired(stream);
    sim_unlock();
}

__attribute__((constructor)) static void start(void) { pthread_key_create(&has_default_streams, end_thread); }

/* For accelrt.testing: what one test left behind must not fail in the next. */
void sim_settle(void) {
    keep_retired(0);
    for (sim_stream *stream = sim_streams; stream; stream = stream->next)
        if (stream->kind == SIM_LEGACY && !stream->retired) sim_find_context(stream->context)->failure = CUDA_SUCCESS;
}
