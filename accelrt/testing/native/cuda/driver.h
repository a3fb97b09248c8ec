#pragma once
#include "sim.h"

enum { MOST_URGENT = -5 }; /* of a stream's priorities, which change no order here */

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
