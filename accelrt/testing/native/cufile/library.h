/* What the files of the simulated cuFile share. */
#pragma once
#include "abi/cufile.h"
#include "sim.h"

#define RESULT(code) ((CUfileError_t){(CUfileOpError)(code), CUDA_SUCCESS})
#define CUFILE_CALL() \
    SIM_CALL(CU_FILE_INTERNAL_ERROR); \
    if (injected) return RESULT(injected)

/* Note a read in the statistics. The device is -1 for host memory. */
__attribute__((visibility("hidden"))) void count_read(int device);

/* Whether this thread has looked at the statistics, and has neither read a file nor set their level since. */
__attribute__((visibility("hidden"))) bool is_testing_a_route(void);
