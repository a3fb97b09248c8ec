/* Launches. Python runs a host function, or the kernel's source, in the kernel's place. */
#include "driver.h"

enum { PORTABLE_CLUSTER = 8, LARGEST_CLUSTER = 16, REACH_LIMIT = 1024 };

typedef struct {
    CUfunction function;
    sim_launch_config config;
    _Alignas(SIM_SLOT_BYTES) char values[];
} launch;

static CUresult run_launch(const void *payload) {
    SIM_CALLS_PYTHON();
    const launch *job = payload;
    const function *found = sim_get("kernel", job->function);
    if (!found) return CUDA_ERROR_LAUNCH_FAILED;
    const module *owner = sim_get("module", found->module);
    bool failed = sim.run_kernel(&owner->code, found->name, &found->facts, &job->config, job->values);
    return failed ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

/* A graph tells the kinds of its nodes by their actions, and cannot update one of these kinds to the other. */
static CUresult run_cooperative_launch(const void *payload) { return run_launch(payload); }

static uint64_t product(const unsigned *extents) { return (uint64_t)extents[0] * extents[1] * extents[2]; }

static CUresult check_dimensions(const function *kernel, const unsigned *dimensions) {
    static const unsigned limits[] = {INT32_MAX, 65535, 65535, 1024, 1024, 64};
    const int *required = kernel->facts.block;
    for (size_t axis = 0; axis < SIM_COUNT(limits); axis++)
        if (!dimensions[axis] || dimensions[axis] > limits[axis])
            return sim_fail(CUDA_ERROR_INVALID_VALUE, "the grid or the block is outside the device's limits");
    if (required[0] && memcmp(required, dimensions + 3, 3 * sizeof *required))
        return sim_fail(CUDA_ERROR_INVALID_VALUE, "the kernel requires a block of (%d, %d, %d)", required[0],
                        required[1], required[2]);
    if (product(dimensions + 3) > (uint64_t)thread_limit(kernel))
        return sim_fail(CUDA_ERROR_INVALID_VALUE, "the kernel takes %d threads at most", thread_limit(kernel));
    if (dimensions[6] > (unsigned)kernel->shared_limit)
        return sim_fail(CUDA_ERROR_INVALID_VALUE, "the kernel has %d bytes of static shared memory, and may add %d",
                        kernel->facts.static_shared, kernel->shared_limit);
    return CUDA_SUCCESS;
}

static CUresult check_cluster(const function *kernel, const sim_launch_config *config) {
    const unsigned *required = (const unsigned *)kernel->facts.cluster;
    const unsigned *cluster = config->cluster[0] ? config->cluster : required;
    unsigned limit = kernel->allows_large_clusters ? LARGEST_CLUSTER : PORTABLE_CLUSTER;
    if (kernel->facts.max_cluster && (unsigned)kernel->facts.max_cluster < limit) limit = kernel->facts.max_cluster;
    if (!cluster[0] && !kernel->facts.needs_cluster) return CUDA_SUCCESS;
    if (!product(cluster) || product(cluster) > limit)
        return sim_fail(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the kernel needs a cluster of 1 to %u blocks", limit);
    if (required[0] && memcmp(required, cluster, 3 * sizeof *required))
        return sim_fail(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the kernel was compiled for another cluster");
    for (int axis = 0; axis < 3; axis++)
        if (config->dimensions[axis] % cluster[axis])
            return sim_fail(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the grid is not a whole number of clusters");
    return CUDA_SUCCESS;
}

static CUresult check_cooperative(const function *kernel, const sim_launch_config *config) {
    const unsigned *dimensions = config->dimensions;
    unsigned room = MULTIPROCESSORS * resident_blocks(kernel, product(dimensions + 3), dimensions[6]);
    if (!config->cooperative || product(dimensions) <= room) return CUDA_SUCCESS;
    return sim_fail(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "only %u such blocks can run at once", room);
}

static size_t slot_bytes(int size) { return (size + SIM_SLOT_BYTES - 1) / SIM_SLOT_BYTES * SIM_SLOT_BYTES; }

/* Any aligned word of the arguments may be a pointer, in a struct too. */
static CUresult submit(launch *job, size_t size, const module *owner, CUstream stream) {
    sim_access reaches[REACH_LIMIT];
    size_t count = 0;
    for (CUdeviceptr *word = (CUdeviceptr *)job->values; (char *)word < job->values + size; word++) {
        TRY(sim_address_from_device(word));
        if (sim_block_at((void *)*word) && count < REACH_LIMIT) reaches[count++] = sim_reach((void *)*word);
    }
    for (size_t index = 0; index < owner->code.variable_count && count < REACH_LIMIT; index++)
        reaches[count++] = sim_reach(owner->code.variables[index].address);
    sim_action action = job->config.cooperative ? run_cooperative_launch : run_launch;
    return sim_enqueue(stream, (sim_job){action, job, sizeof *job + size, reaches, count});
}

static CUresult launch_with(CUfunction handle, const sim_launch_config *config, CUstream stream, void **parameters) {
    GET_FUNCTION(found, handle);
    const module *owner = sim_get("module", found->module);
    const sim_kernel_facts *facts = &found->facts;
    TRY(sim_require(owner->context));
    TRY(check_dimensions(found, config->dimensions));
    TRY(check_cluster(found, config));
    TRY(check_cooperative(found, config));
    if (facts->count && !parameters) return sim_fail(CUDA_ERROR_INVALID_VALUE, "the arguments are not given");
    size_t size = 0;
    for (int index = 0; index < facts->count; index++) size += slot_bytes(facts->sizes[index]);
    launch *job = calloc(1, sizeof *job + size);
    job->function = handle, job->config = *config;
    char *slot = job->values;
    for (int index = 0; index < facts->count; slot += slot_bytes(facts->sizes[index++]))
        memcpy(slot, parameters[index], facts->sizes[index]);
    if (sim.note_launch) {
        SIM_CALLS_PYTHON();
        sim.note_launch(found->name, facts, config, job->values);
    }
    CUresult result = submit(job, size, owner, stream);
    free(job);
    return result;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,
                        unsigned int block_x, unsigned int block_y, unsigned int block_z, unsigned int shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    DRIVER_CALL();
    sim_launch_config config = {.dimensions = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes}};
    return launch_with(handle, &config, stream, parameters);
}

static CUresult read_attribute(sim_launch_config *config, const CUlaunchAttribute *attribute) {
    const CUlaunchAttributeValue *value = &attribute->value;
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE: return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: config->cooperative = value->cooperative != 0; return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        memcpy(config->cluster, &value->clusterDim, sizeof config->cluster);
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        config->cluster_policy = value->clusterSchedulingPolicyPreference;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
        config->programmatic = value->programmaticStreamSerializationAllowed != 0;
        return CUDA_SUCCESS;
    }
    return sim_fail(CUDA_ERROR_NOT_SUPPORTED, "launch attribute %d is not simulated", attribute->id);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *given, CUfunction handle, void **parameters, void **extra) {
    DRIVER_CALL();
    sim_launch_config config = {.dimensions = {given->gridDimX, given->gridDimY, given->gridDimZ, given->blockDimX,
                                               given->blockDimY, given->blockDimZ, given->sharedMemBytes}};
    for (unsigned index = 0; index < given->numAttrs; index++) TRY(read_attribute(&config, &given->attrs[index]));
    return launch_with(handle, &config, given->hStream, parameters);
}
