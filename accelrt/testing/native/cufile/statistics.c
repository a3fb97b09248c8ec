/* cuFile's counts of reads. As in the real one, they know of no GPU until they are started, and starting and stopping
   both wipe them. */
#include "library.h"

enum { PER_GPU_LEVEL = 3, MAX_GPUS = 16 };

static int level;
static bool started;
static uint32_t gpu_count;
static struct {
    uint64_t reads;
    CUfilePerGpuStats_t gpus[MAX_GPUS];
} counts;

static __thread bool has_looked;

bool is_testing_a_route(void) { return has_looked; }

void count_read(int device) {
    has_looked = false;
    if (level) counts.reads++;
    if (level < PER_GPU_LEVEL || device < 0 || (uint32_t)device >= gpu_count) return;
    CUfilePerGpuStats_t *gpu = &counts.gpus[device];
    gpu->n_total_reads++;
    ++*(sim.cufile_direct ? &gpu->n_nvfs_reads : &gpu->n_posix_reads);
}

CUfileError_t cuFileGetStatsLevel(int *found) {
    CUFILE_CALL();
    *found = level;
    return RESULT(0);
}

CUfileError_t cuFileSetStatsLevel(int wanted) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    if (wanted < 0 || wanted > PER_GPU_LEVEL) return RESULT(CU_FILE_INVALID_VALUE);
    level = wanted, has_looked = false;
    return RESULT(injected);
}

CUfileError_t cuFileStatsStart(void) {
    CUFILE_CALL();
    if (!started) memset(&counts, 0, sizeof counts);
    started = true, gpu_count = sim.devices < MAX_GPUS ? sim.devices : MAX_GPUS;
    return RESULT(0);
}

CUfileError_t cuFileStatsStop(void) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    memset(&counts, 0, sizeof counts);
    started = false, level = 0;
    return RESULT(injected);
}

CUfileError_t cuFileGetStatsL3(CUfileStatsLevel3_t *statistics) {
    CUFILE_CALL();
    if (level < PER_GPU_LEVEL) return RESULT(CU_FILE_INVALID_VALUE);
    has_looked = true;
    size_t level_2_bytes = sim.cufile_version >= 1190 ? 1136 : 1024;
    char *bytes = memset(statistics, 0, level_2_bytes);
    memcpy(bytes, &counts.reads, sizeof counts.reads);
    memcpy(bytes + level_2_bytes, &gpu_count, sizeof gpu_count);
    memcpy(bytes + level_2_bytes + sizeof(uint64_t), counts.gpus, gpu_count * sizeof *counts.gpus);
    return RESULT(0);
}
