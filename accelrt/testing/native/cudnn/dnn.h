#pragma once
#include "abi/cudnn.h"
#include "sim.h"

typedef struct {
    CUcontext context;
    CUstream stream;
    sim_kernels kernels;
} dnn;

/* Packed, with extents of 1 past `ndim`. A filter is one too. */
typedef struct {
    cudnnDataType_t dtype;
    int ndim, shape[4];
} tensor;

typedef struct {
    cudnnActivationMode_t mode;
} activation;

static inline sim_type type_of(cudnnDataType_t dtype) {
    return dtype == CUDNN_DATA_FLOAT    ? SIM_F32
           : dtype == CUDNN_DATA_DOUBLE ? SIM_F64
           : dtype == CUDNN_DATA_HALF   ? SIM_F16
                                        : SIM_BF16;
}

static inline size_t count_of(const tensor *of) {
    return (size_t)of->shape[0] * of->shape[1] * of->shape[2] * of->shape[3];
}

static inline sim_access access_to(const void *address, const tensor *of, sim_use use) {
    return sim_span(use, address, count_of(of) * sim_itemsize(type_of(of->dtype)));
}

static inline bool uses_tf32(cudnnDataType_t dtype, cudnnMathType_t math) {
    return dtype == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH;
}

double activate(cudnnActivationMode_t mode, double value);
/* y = alpha * values + beta * y. It frees `values`, which is NULL after a bad address. */
CUresult blend_into(void *y, const tensor *of, double *values, double alpha, double beta);
cudnnStatus_t initialise_parts(void);
cudnnStatus_t enqueue(dnn *handle, sim_job work);

#define DNN_CALL() SIM_MAY_FAIL(CUDNN_STATUS_INTERNAL_ERROR)
#define GET(type, name, handle) \
    type *name = sim_get("cuDNN " #type, handle); \
    if (!name) return sim_failure(CUDNN_STATUS_BAD_PARAM)
#define REQUIRE(condition) \
    if (!(condition)) return sim_violation(CUDNN_STATUS_BAD_PARAM, "%s", #condition " does not hold")

#define DESCRIPTOR(Name, type) \
    cudnnStatus_t cudnnCreate##Name##Descriptor(cudnn##Name##Descriptor_t *handle) { \
        DNN_CALL(); \
        if (initialise_parts()) return sim_failure(CUDNN_STATUS_NOT_INITIALIZED); \
        sim_new("cuDNN " #type, sizeof(type), handle); \
        return CUDNN_STATUS_SUCCESS; \
    } \
    cudnnStatus_t cudnnDestroy##Name##Descriptor(cudnn##Name##Descriptor_t handle) { \
        SIM_CALL(CUDNN_STATUS_INTERNAL_ERROR); \
        return sim_delete("cuDNN " #type, handle) ? injected : sim_failure(CUDNN_STATUS_BAD_PARAM); \
    }
