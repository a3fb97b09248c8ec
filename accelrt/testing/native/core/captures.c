/* What a capture records, and the calls that break it. */
#include "core.h"

static sim_graph *captures;

void sim_begin_capture(sim_graph *graph, sim_stream *origin, CUstreamCaptureMode mode) {
    graph->capturing = true, graph->mode = mode, graph->thread = sim_this_thread()->number;
    graph->next_capture = captures;
    captures = origin->capture = graph;
    origin->branch = graph->branch_count++;
}

void sim_end_capture(sim_graph *graph) {
    sim_graph **link = &captures;
    while (*link != graph) link = &(*link)->next_capture;
    *link = graph->next_capture;
    graph->capturing = false;
    for (sim_stream *stream = sim_streams; stream; stream = stream->next)
        if (stream->capture == graph) stream->capture = NULL;
}

bool sim_is_capturing(void) { return captures; }

static void *copy_of(const void *bytes, size_t size) { return size ? memcpy(malloc(size), bytes, size) : NULL; }

void sim_add_node(sim_graph *graph, sim_node node) {
    node.job.payload = copy_of(node.job.payload, node.job.size);
    node.job.accesses = copy_of(node.job.accesses, node.job.access_count * sizeof(sim_access));
    if (graph->node_count == graph->node_capacity)
        graph->nodes = realloc(graph->nodes, (graph->node_capacity = graph->node_capacity * 2 + 8) * sizeof node);
    graph->nodes[graph->node_count++] = node;
}

void sim_clear_graph(sim_graph *graph) {
    for (size_t index = 0; index < graph->node_count; index++) {
        free((void *)graph->nodes[index].job.payload);
        free((void *)graph->nodes[index].job.accesses);
    }
    free(graph->nodes);
    sim_drop_user_objects(&graph->user_objects);
}

void sim_destroy_graph(sim_graph *graph) {
    sim_clear_graph(graph);
    sim_delete("graph", graph->handle);
}

CUresult sim_capture(sim_stream *stream, sim_node node) {
    if (stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    node.branch = stream->branch;
    sim_add_node(stream->capture, node);
    return CUDA_SUCCESS;
}

CUresult sim_break_capture(sim_graph *graph, CUresult code, const char *reason) {
    graph->invalidated = true;
    return sim_violation(code, "not allowed during a capture: %s", reason);
}

static bool blocks(const sim_stream *other, const sim_stream *legacy) {
    return other->capture && other->kind == SIM_BLOCKING && other->context == legacy->context;
}

bool sim_is_blocked_by_capture(const sim_stream *stream) {
    if (!captures || stream->kind != SIM_LEGACY) return false;
    for (const sim_stream *other = sim_streams; other; other = other->next)
        if (blocks(other, stream)) return true;
    return false;
}

CUresult sim_check_implicit(const sim_stream *stream) {
    if (!sim_is_blocked_by_capture(stream)) return CUDA_SUCCESS;
    for (const sim_stream *other = sim_streams; other; other = other->next)
        if (blocks(other, stream))
            sim_break_capture(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                              "the legacy stream would wait for a blocking stream that is capturing");
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

CUresult sim_unsafe_call(void) {
    const sim_thread *thread = sim_this_thread();
    CUresult refusal = CUDA_SUCCESS;
    if (thread->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    for (sim_graph *graph = captures; graph; graph = graph->next_capture) {
        if (graph->thread == thread->number && graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED)
            refusal = sim_break_capture(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                        "this thread began one, and is not in relaxed mode");
        else if (graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            refusal = sim_break_capture(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                        "another thread began one in global mode, and this one is in global mode too");
    }
    return refusal;
}

CUresult sim_need_kernel(sim_kernels *loaded, const long long *choices, size_t count) {
    uint64_t hash = 0;
    for (size_t index = 0; index < count; index++) hash = (hash ^ hash >> 29 ^ choices[index]) * 0x100000001B3;
    for (size_t index = 0; index < loaded->count; index++)
        if (loaded->hashes[index] == hash) return CUDA_SUCCESS;
    TRY(sim_unsafe_call());
    if (loaded->count < SIM_KERNEL_LIMIT) loaded->hashes[loaded->count++] = hash;
    return CUDA_SUCCESS;
}
