/* Queues of deferred work, and the captures that divert them. */
#include "sim.h"

enum { QUEUE_LIMIT = 8192 }; /* the driver, too, makes the host wait once its queue is full */

sim_stream *sim_stream_of(CUstream handle) {
    if ((uintptr_t)handle > CU_STREAM_PER_THREAD) {
        sim_stream *stream = sim_find("default stream", handle);
        return stream ? stream : sim_get("stream", handle);
    }
    return sim_require(NULL) ? NULL : sim_find("default stream", sim_current()->default_stream);
}

void sim_append(sim_queue *queue, sim_action action, const void *payload, size_t size) {
    sim_work *work = malloc(sizeof *work + size);
    *work = (sim_work){NULL, action, size};
    memcpy(work->payload, payload, size);
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
}

void sim_clear(sim_queue *queue) {
    for (sim_work *work; (work = queue->first); free(work)) queue->first = work->next;
}

CUresult sim_enqueue(CUstream handle, sim_action action, const void *payload, size_t size) {
    sim_stream *stream = sim_stream_of(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (sim_require(stream->context)) return CUDA_ERROR_INVALID_CONTEXT;
    if (stream->capture) {
        sim_graph *graph = sim_get("graph", stream->capture);
        if (graph->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        sim_append(&graph->queue, action, payload, size);
        stream->unjoined = true;
        return CUDA_SUCCESS;
    }
    sim_append(&stream->queue, action, payload, size);
    sim_run_until(stream, ++stream->enqueued - QUEUE_LIMIT);
    return CUDA_SUCCESS;
}

void sim_run_until(sim_stream *stream, long position) {
    while (stream->finished < position) {
        sim_work *work = stream->queue.first;
        stream->queue.first = work->next;
        stream->finished++;
        CUresult result = work->action(work->payload);
        if (result) stream->error = result;
        free(work);
    }
}

/* A failure of the work is reported once. On hardware it would end the context. */
CUresult sim_wait(sim_stream *stream, long position) {
    sim_run_until(stream, position);
    CUresult error = stream->error;
    stream->error = CUDA_SUCCESS;
    return error;
}

/* Work is never done the first time that it is asked after, and always is the second. */
CUresult sim_poll(sim_stream *stream, long position) {
    if (position <= stream->finished || position <= stream->polled) return sim_wait(stream, position);
    stream->polled = position;
    return CUDA_ERROR_NOT_READY;
}

CUresult sim_break_capture(CUgraph capture) {
    ((sim_graph *)sim_get("graph", capture))->invalidated = true;
    return sim_violation(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture");
}

CUresult sim_unsafe_call(void) {
    if (sim_this_thread()->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    size_t position = 0;
    for (sim_graph *graph; (graph = sim_next("graph", &position));)
        if (graph->origin && graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            return sim_break_capture(sim_stream_of(graph->origin)->capture);
    return CUDA_SUCCESS;
}
