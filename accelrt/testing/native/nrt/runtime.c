/* Starting, stopping and the probes. */
#include <stdio.h>
#include <unistd.h>

#include "runtime.h"

SIM_STAND_IN;

static pid_t started_in;
static bool closed;
static uint32_t reserved, joined;
static bool started_to_report_nan;

enum { FIRST_WITH_LOGICAL_CORES = NRT_INSTANCE_TRN2, CORES_OF_A_DEVICE = 8 };

static bool is_set(const char *name, const char *value) { return getenv(name) && !strcmp(getenv(name), value); }

static bool has_logical_cores(void) {
    return sim.nrt_family >= FIRST_WITH_LOGICAL_CORES && sim.nrt_family != NRT_INSTANCE_INF2E;
}

uint32_t logical_core_size(void) {
    if (started_in) return joined;
    return has_logical_cores() && !is_set("NEURON_LOGICAL_NC_CONFIG", "1") ? 2 : 1;
}

bool share_memory(int core, int other) {
    return core == other || (has_logical_cores() && logical_core_size() == 1 && core / 2 == other / 2);
}

/* AWS does not say when the runtime reads these, so they count at the start and at a load. */
bool reports_nan(void) {
    return sim.nrt_minor < 27 || (started_in && started_to_report_nan) || is_set("NEURON_FAIL_ON_NAN", "1") ||
           is_set("NEURON_RT_NUMERICAL_ERRORS_VERBOSITY", "critical");
}

/* After Trn1 a count is of one core or of whole devices. A posed machine may have less than a device. */
static bool is_allowed_count(void) {
    const char *range = getenv("NEURON_RT_VISIBLE_CORES");
    uint32_t count = visible_cores();
    if (started_in || (range && *range) || !has_logical_cores()) return true;
    return count == 1 || count == sim.nrt_cores || count % (CORES_OF_A_DEVICE / logical_core_size()) == 0;
}

NRT_STATUS runtime_state(void) {
    if (!started_in) return closed ? NRT_CLOSED : NRT_UNINITIALIZED;
    return started_in == getpid() ? NRT_SUCCESS : NRT_FAILURE;
}

/* 0 if the environment asks for cores that do not exist. */
uint32_t visible_cores(void) {
    const char *range = getenv("NEURON_RT_VISIBLE_CORES"), *count = getenv("NEURON_RT_NUM_CORES");
    if (started_in) return reserved;
    if (range && *range) {
        const char *separator = strrchr(range, strchr(range, '-') ? '-' : ',');
        int first = atoi(range), last = separator ? atoi(separator + 1) : first;
        return first <= last && last < sim.nrt_cores ? last - first + 1 : 0;
    }
    if (count && atoi(count)) return atoi(count) <= sim.nrt_cores ? atoi(count) : 0;
    return sim.nrt_cores;
}

NRT_STATUS nrt_init(nrt_framework_type_t framework, const char *framework_version, const char *plugin_version) {
    SIM_MAY_FAIL(NRT_FAILURE);
    if (!framework || !framework_version || !plugin_version || !visible_cores()) return NRT_INVALID;
    if (!is_allowed_count()) return NRT_INVALID;
    reserved = visible_cores(), joined = logical_core_size(), started_to_report_nan = reports_nan();
    if (!started_in) started_in = getpid();
    return runtime_state();
}

void nrt_close(void) {
    SIM_CALL(0);
    size_t position = 0;
    if (sim_next("Neuron model", &position)) sim_violation(0, "a model is still loaded");
    started_in = 0, closed = true;
}

NRT_STATUS nrt_get_version(nrt_version_t *version, size_t size) {
    SIM_MAY_FAIL(NRT_FAILURE);
    if (size < sizeof *version) return NRT_INVALID;
    *version = (nrt_version_t){2, sim.nrt_minor, 0, 0, "accelrt simulator", ""};
    return NRT_SUCCESS;
}

NRT_STATUS nrt_get_total_vnc_count(uint32_t *count) {
    SIM_MAY_FAIL(NRT_FAILURE);
    *count = sim.nrt_cores;
    return *count ? NRT_SUCCESS : NRT_INVALID;
}

NRT_STATUS nrt_get_visible_vnc_count(uint32_t *count) {
    SIM_MAY_FAIL(NRT_FAILURE);
    *count = visible_cores();
    return *count ? NRT_SUCCESS : NRT_INVALID;
}

NRT_STATUS nrt_get_total_nc_count(uint32_t *count) { return nrt_get_total_vnc_count(count); }
NRT_STATUS nrt_get_visible_nc_count(uint32_t *count) { return nrt_get_visible_vnc_count(count); }

NRT_STATUS nrt_get_instance_info(nrt_instance_info_t *info, size_t size) {
    SIM_MAY_FAIL(NRT_FAILURE);
    info->family = sim.nrt_family, info->size = 0;
    if (sim.nrt_minor >= 30) snprintf(info->arch_name, sizeof info->arch_name, "simulated");
    return NRT_SUCCESS;
}

NRT_STATUS nrt_get_vnc_memory_stats(uint32_t core, nrt_vnc_memory_stats_t *stats, size_t size, size_t *filled) {
    RUNTIME_CALL();
    size_t position = 0;
    *stats = (nrt_vnc_memory_stats_t){0, SIM_DEVICE_BYTES}, *filled = sizeof *stats;
    for (tensor *next; (next = sim_next("Neuron tensor", &position));)
        if (next->storage->core == (int)core) stats->bytes_used += next->storage->size / next->storage->users;
    return core < visible_cores() ? NRT_SUCCESS : NRT_INVALID;
}
