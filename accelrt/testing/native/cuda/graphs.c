/* Replay. An executable has a stream of its own for each branch, so that a launch has no more order than its capture
   gave it, and follows the launch before it. */
#include <stdio.h>

#include "driver.h"

typedef struct {
    sim_graph graph;
    sim_stream *branches[];
} executable;

static sim_user_objects hold_again(const sim_user_objects *held) {
    sim_user_objects copy = {0};
    for (size_t index = 0; index < held->count; index++) sim_hold_user_object(&copy, held->handles[index]);
    return copy;
}

static sim_graph *finished_graph(CUgraph handle) {
    sim_graph *graph = sim_get("graph", handle);
    if (!graph || !graph->capturing) return graph;
    sim_violation(0, "the graph's capture has not ended");
    return NULL;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph captured, unsigned long long flags) {
    DRIVER_CALL();
    const sim_graph *graph = finished_graph(captured);
    if (!graph) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    executable *made = sim_new("executable graph", sizeof *made + graph->branch_count * sizeof(sim_stream *), handle);
    made->graph.branch_count = graph->branch_count, made->graph.user_objects = hold_again(&graph->user_objects);
    for (size_t index = 0; index < graph->node_count; index++) sim_add_node(&made->graph, graph->nodes[index]);
    for (size_t branch = 0; branch < graph->branch_count; branch++)
        made->branches[branch] = sim_new_stream(NULL, SIM_NON_BLOCKING, "");
    return CUDA_SUCCESS;
}

static CUgraphExecUpdateResult compare(const sim_graph *old, const sim_graph *new) {
    if (old->node_count != new->node_count || old->branch_count != new->branch_count)
        return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    for (size_t index = 0; index < old->node_count; index++) {
        const sim_node *one = &old->nodes[index], *other = &new->nodes[index];
        if (one->branch != other->branch || one->record != other->record)
            return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        if (one->kind != other->kind || one->job.action != other->job.action)
            return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    }
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

/* Launches that are already enqueued have their own copies of the nodes. */
CUresult cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph captured, CUgraphExecUpdateResultInfo *result) {
    DRIVER_CALL();
    executable *found = sim_get("executable graph", handle);
    const sim_graph *graph = finished_graph(captured);
    if (!found || !graph) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    *result = (CUgraphExecUpdateResultInfo){.result = compare(&found->graph, graph)};
    if (result->result) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    sim_graph old = found->graph;
    found->graph = (sim_graph){.branch_count = graph->branch_count, .user_objects = hold_again(&graph->user_objects)};
    for (size_t index = 0; index < graph->node_count; index++) sim_add_node(&found->graph, graph->nodes[index]);
    sim_clear_graph(&old);
    return CUDA_SUCCESS;
}

static void submit_nodes(const executable *launched) {
    const sim_graph *graph = &launched->graph;
    sim_clock *records = calloc(graph->node_count, sizeof *records);
    for (size_t index = 0; index < graph->node_count; index++) {
        const sim_node *node = &graph->nodes[index];
        sim_stream *branch = launched->branches[node->branch];
        switch (node->kind) {
        case SIM_WORK: sim_submit(branch, node->job, node->call); break;
        case SIM_RECORD: sim_merge(&records[index], &branch->clock); break;
        case SIM_WAIT: sim_follow(branch, &records[node->record]); break;
        case SIM_EXTERNAL_RECORD: record_from_graph(*(const CUevent *)node->job.payload, branch); break;
        }
    }
    for (size_t index = 0; index < graph->node_count; index++) sim_clear_clock(&records[index]);
    free(records);
}

static CUresult end_launch(const void *payload) {
    sim_drop_user_objects((sim_user_objects *)payload);
    return CUDA_SUCCESS;
}

static void launch(const executable *launched, sim_stream *stream) {
    sim_stream *origin = launched->branches[0];
    for (size_t index = 0; index < launched->graph.branch_count; index++) {
        sim_stream *branch = launched->branches[index];
        branch->context = stream->context;
        snprintf(branch->name, sizeof branch->name, "%.48s (branch %zu of a graph)", stream->name, index);
    }
    sim_follow(origin, &stream->clock);
    submit_nodes(launched);
    for (size_t index = 1; index < launched->graph.branch_count; index++)
        sim_follow(origin, &launched->branches[index]->clock);
    sim_user_objects held = hold_again(&launched->graph.user_objects);
    sim_submit(origin, (sim_job){end_launch, &held, sizeof held, NULL, 0}, "cuGraphLaunch");
    sim_follow(stream, &origin->clock);
    sim_limit_queue(origin);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    DRIVER_CALL();
    GET_STREAM(stream, stream_handle);
    const executable *found = sim_get("executable graph", handle);
    if (!found) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    TRY(sim_require(stream->context));
    if (stream->capture)
        return sim_break_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
    TRY(sim_check_implicit(stream));
    sim_follow_implicitly(stream);
    launch(found, stream);
    sim_limit_queue(stream);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    DRIVER_RELEASE();
    sim_graph *graph = finished_graph(handle);
    if (!graph) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    sim_destroy_graph(graph);
    return injected;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    DRIVER_RELEASE();
    executable *found = sim_get("executable graph", handle);
    if (!found) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    for (size_t branch = 0; branch < found->graph.branch_count; branch++) sim_retire(found->branches[branch]);
    sim_clear_graph(&found->graph);
    sim_delete("executable graph", handle);
    return injected;
}
