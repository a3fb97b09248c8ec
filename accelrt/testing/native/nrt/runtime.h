#pragma once
#include "abi/nrt.h"
#include "sim.h"

enum { NAME_BYTES = 256 };

/* A tensor and its slices share one. */
typedef struct {
    long users;
    int core;
    size_t size;
    _Alignas(16) char bytes[];
} storage;

typedef struct {
    storage *storage;
    char *bytes;
    size_t size;
} tensor;

typedef struct {
    int count;
    struct member {
        char name[NAME_BYTES];
        nrt_tensor_t *tensor;
    } *members;
} tensor_set;

NRT_STATUS runtime_state(void);
uint32_t visible_cores(void);
uint32_t logical_core_size(void);
bool reports_nan(void);
bool share_memory(int core, int other);
nrt_tensor_t *member_named(const tensor_set *set, const char *name);

#define RUNTIME_CALL() \
    SIM_MAY_FAIL(NRT_FAILURE); \
    if (runtime_state()) return runtime_state()
#define GET(type, name, handle) \
    type *name = sim_get("Neuron " #type, handle); \
    if (!name) return NRT_INVALID_HANDLE
