#pragma once
#include "sim.h"

CUresult driver_state(void);

/* user_objects.c */
void hold_user_object(sim_user_objects *holder, CUuserObject handle);
void drop_user_objects(sim_user_objects *holder);

#define DRIVER_RELEASE() \
    SIM_CALL(CUDA_ERROR_UNKNOWN); \
    if (driver_state()) return driver_state()
#define DRIVER_CALL() \
    DRIVER_RELEASE(); \
    if (injected) return injected
#define TRY(call) \
    do { \
        CUresult failure = (call); \
        if (failure) return failure; \
    } while (0)
