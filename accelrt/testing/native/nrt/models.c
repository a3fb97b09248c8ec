/* Models. Python reads the NEFF, and runs a host function in its place. */
#include <stdio.h>

#include "runtime.h"

typedef struct {
    long key; /* negative if its executions do nothing */
    long running, executions;
    bool reports_nan;
    char *profile;
    int core, count;
    nrt_tensor_info_t *tensors;
} model;

/* Python calls this from describe_model, for each of the model's tensors. */
void sim_declare_tensor(model *loading, const char *name, int usage, size_t size, int dtype, const uint32_t *shape,
                        uint32_t ndim) {
    loading->tensors = realloc(loading->tensors, ++loading->count * sizeof *loading->tensors);
    nrt_tensor_info_t *info = &loading->tensors[loading->count - 1];
    *info = (nrt_tensor_info_t){"", usage, size, dtype, calloc(ndim + 1, sizeof *shape), ndim};
    snprintf(info->name, sizeof info->name, "%s", name);
    for (uint32_t axis = 0; axis < ndim; axis++) info->shape[axis] = shape[axis];
}

uint32_t sim_logical_core_size(void) { return logical_core_size(); }

static NRT_STATUS load(const void *neff, size_t size, int32_t core, nrt_model_t **handle) {
    /* Left to itself it takes the last core, so that a caller cannot count on the first. */
    model made = {.core = core < 0 ? (int)visible_cores() - 1 : core, .reports_nan = reports_nan()};
    if ((uint32_t)made.core >= visible_cores()) return NRT_LOAD_NOT_ENOUGH_NC;
    SIM_CALLS_PYTHON();
    made.key = sim.describe_model(&made, neff, size);
    if (!made.key) return NRT_INVALID;
    *(model *)sim_new("Neuron model", sizeof made, handle) = made;
    return NRT_SUCCESS;
}

NRT_STATUS nrt_load(const void *neff, size_t size, int32_t core, int32_t core_count, nrt_model_t **handle) {
    RUNTIME_CALL();
    return load(neff, size, core, handle);
}

NRT_STATUS nrt_load_collectives(const void *neff, size_t size, int32_t core, int32_t core_count, uint32_t rank,
                                uint32_t world_size, nrt_model_t **handle) {
    RUNTIME_CALL();
    if (world_size > 1 && !getenv("NEURON_RT_ROOT_COMM_ID")) return NRT_INVALID;
    return rank < world_size ? load(neff, size, core, handle) : NRT_INVALID;
}

NRT_STATUS nrt_unload(nrt_model_t *handle) {
    SIM_CALL(NRT_FAILURE);
    GET(model, found, handle);
    if (found->running) return sim_violation(NRT_EXEC_NC_BUSY, "the model is running");
    if (found->profile) return sim_violation(NRT_INVALID, "the model is being profiled");
    for (int index = 0; index < found->count; index++) free(found->tensors[index].shape);
    free(found->tensors);
    sim_delete("Neuron model", handle);
    return injected;
}

NRT_STATUS nrt_get_model_info(const nrt_model_t *handle, nrt_model_info_t *info, size_t size, size_t *filled) {
    RUNTIME_CALL();
    GET(model, found, handle);
    info->vnc = found->core, *filled = sizeof *info;
    return NRT_SUCCESS;
}

NRT_STATUS nrt_get_model_tensor_info(nrt_model_t *handle, nrt_tensor_info_array_t **info) {
    RUNTIME_CALL();
    GET(model, found, handle);
    *info = malloc(sizeof **info + found->count * sizeof *found->tensors);
    (*info)->tensor_count = found->count;
    for (int index = 0; index < found->count; index++) (*info)->tensor_array[index] = found->tensors[index];
    sim_tally("Neuron tensor list", 1);
    return NRT_SUCCESS;
}

NRT_STATUS nrt_free_model_tensor_info(nrt_tensor_info_array_t *info) {
    SIM_CALL(NRT_FAILURE);
    free(info);
    sim_tally("Neuron tensor list", -1);
    return injected;
}

NRT_STATUS nrt_execute(nrt_model_t *handle, const nrt_tensor_set_t *inputs, nrt_tensor_set_t *outputs) {
    SIM_CALL(NRT_EXEC_COMPLETED_WITH_ERR);
    if (injected && injected != NRT_EXEC_COMPLETED_WITH_NUM_ERR) return injected;
    if (runtime_state()) return runtime_state();
    GET(model, found, handle);
    GET(tensor_set, in, inputs);
    GET(tensor_set, out, outputs);
    void *buffers[found->count + 1];
    for (int index = 0; index < found->count; index++) {
        const nrt_tensor_info_t *info = &found->tensors[index];
        tensor *given =
            sim_find("Neuron tensor", member_named(info->usage == NRT_TENSOR_USAGE_INPUT ? in : out, info->name));
        buffers[index] = given ? (void *)given->bytes : buffers;
        if (!given && !info->size) continue;
        if (!given || given->size != info->size || !share_memory(given->storage->core, found->core)) return NRT_INVALID;
    }
    found->executions++;
    if (found->key < 0) return injected;
    found->running++;
    sim_unlock(); /* several executions run at once */
    NRT_STATUS status = sim.run_model(found->key, buffers);
    sim_lock();
    found->running--;
    if (status == NRT_EXEC_COMPLETED_WITH_NUM_ERR && !found->reports_nan) status = NRT_SUCCESS;
    return status ? status : (NRT_STATUS)injected;
}

NRT_STATUS nrt_profile_start(nrt_model_t *handle, const char *filename) {
    RUNTIME_CALL();
    GET(model, found, handle);
    if (found->profile) return NRT_INVALID;
    found->profile = strdup(filename), found->executions = 0;
    return NRT_SUCCESS;
}

/* The format of a real trace is not published, so this one is a line of text. */
NRT_STATUS nrt_profile_stop(const char *filename) {
    SIM_CALL(NRT_FAILURE);
    size_t position = 0;
    for (model *next; (next = sim_next("Neuron model", &position));) {
        if (!next->profile || strcmp(next->profile, filename)) continue;
        free(next->profile);
        next->profile = NULL;
        FILE *file = fopen(filename, "w");
        if (!file) return NRT_FAILURE;
        fprintf(file, "not a real trace: the simulator saw %ld executions\n", next->executions);
        return fclose(file) ? NRT_FAILURE : injected;
    }
    return NRT_INVALID;
}
