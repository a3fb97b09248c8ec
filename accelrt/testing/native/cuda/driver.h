#pragma once
#include "sim.h"

enum { MOST_URGENT = -5 }; /* of a stream's priorities, which change no order here */

enum { MULTIPROCESSORS = 4, SHARED_LIMIT = 227 << 10, DEFAULT_SHARED_LIMIT = 48 << 10, NAME_BYTES = 1024 };

typedef struct {
    sim_module code;
    CUcontext context;
    bool of_guest;
} module;

typedef struct {
    CUfunction handle;
    CUmodule module;
    sim_kernel_facts facts;
    int shared_limit;
    bool allows_large_clusters;
    char name[NAME_BYTES];
} function;

int thread_limit(const function *kernel);
int resident_blocks(const function *kernel, int threads, size_t shared_bytes); /* on one multiprocessor */
CUresult record_from_graph(CUevent handle, sim_stream *branch);
CUresult driver_state(void);
CUresult synchronize_stream(CUstream handle);

#define DRIVER_RELEASE() \
    SIM_CALL(CUDA_ERROR_UNKNOWN); \
    if (driver_state()) return driver_state()
#define DRIVER_CALL() \
    DRIVER_RELEASE(); \
    if (injected) return injected
#define GET_STREAM(name, handle) \
    sim_stream *name = sim_stream_of(handle); \
    if (!name) return sim_failure(CUDA_ERROR_INVALID_HANDLE)
#define GET_FUNCTION(name, handle) \
    function *name = sim_get("kernel", handle); \
    if (!name) return sim_failure(CUDA_ERROR_INVALID_HANDLE)
