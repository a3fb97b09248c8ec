/* The handle, tensors, and the operations that go element by element. */
#include <math.h>

#include "dnn.h"

SIM_STAND_IN;

size_t cudnnGetVersion(void) { return 92900; }
size_t cudnnGetCudartVersion(void) { return 13000; }

/* A version check initialises the driver and a sub-library. Without one, the first use of a descriptor has to. */
cudnnStatus_t initialise_parts(void) {
    static bool initialised;
    if (!initialised && sim_unsafe_call()) return sim_failure(CUDNN_STATUS_NOT_INITIALIZED);
    initialised = true;
    return CUDNN_STATUS_SUCCESS;
}

#define VERSION_CHECK(part) \
    cudnnStatus_t cudnn##part##VersionCheck(void) { \
        DNN_CALL(); \
        return initialise_parts(); \
    }
VERSION_CHECK(Graph)
VERSION_CHECK(Ops)
VERSION_CHECK(Cnn)
VERSION_CHECK(Adv)

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    DNN_CALL();
    if (sim_require(NULL) || sim_unsafe_call()) return sim_failure(CUDNN_STATUS_NOT_INITIALIZED);
    ((dnn *)sim_new("cuDNN dnn", sizeof(dnn), handle))->context = sim_current()->handle;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    SIM_CALL(CUDNN_STATUS_INTERNAL_ERROR);
    GET(dnn, found, handle);
    bool refused = sim_unsafe_call(); /* unlike cublasDestroy, it spares a capture in the relaxed mode */
    if (!sim_is_capturing()) sim_drain(found->context);
    sim_delete("cuDNN dnn", handle);
    return refused ? sim_failure(CUDNN_STATUS_EXECUTION_FAILED) : injected;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, CUstream stream) {
    DNN_CALL();
    GET(dnn, found, handle);
    found->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t enqueue(dnn *handle, sim_job work) {
    long long choices[] = {(long long)work.action, work.accesses[0].size, work.accesses[1].size};
    bool failed = sim_require(handle->context) || sim_need_kernel(&handle->kernels, choices, SIM_COUNT(choices)) ||
                  sim_enqueue(handle->stream, work);
    return failed ? sim_failure(CUDNN_STATUS_EXECUTION_FAILED) : CUDNN_STATUS_SUCCESS;
}

DESCRIPTOR(Tensor, tensor)
DESCRIPTOR(Filter, tensor)
DESCRIPTOR(Activation, activation)

static cudnnStatus_t set_tensor(void *handle, tensor wanted) {
    GET(tensor, found, handle);
    for (int axis = 0; axis < 4; axis++) REQUIRE(wanted.shape[axis] > 0);
    *found = wanted;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t handle, cudnnTensorFormat_t layout,
                                         cudnnDataType_t dtype, int n, int c, int h, int w) {
    DNN_CALL();
    return layout == CUDNN_TENSOR_NCHW ? set_tensor(handle, (tensor){dtype, 4, {n, c, h, w}})
                                       : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t handle, cudnnDataType_t dtype,
                                         cudnnTensorFormat_t layout, int k, int c, int h, int w) {
    DNN_CALL();
    return layout == CUDNN_TENSOR_NCHW ? set_tensor(handle, (tensor){dtype, 4, {k, c, h, w}})
                                       : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t handle, cudnnDataType_t dtype, int ndim,
                                         const int *shape, const int *strides) {
    DNN_CALL();
    tensor wanted = {dtype, ndim, {1, 1, 1, 1}};
    if (ndim < 3 || ndim > 4) return CUDNN_STATUS_NOT_SUPPORTED;
    for (int axis = ndim - 1, packed = 1; axis >= 0; packed *= shape[axis--]) {
        if (strides[axis] != packed) return CUDNN_STATUS_NOT_SUPPORTED;
        wanted.shape[axis] = shape[axis];
    }
    return set_tensor(handle, wanted);
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t handle, int capacity, cudnnDataType_t *dtype,
                                         int *ndim, int *shape, int *strides) {
    DNN_CALL();
    GET(tensor, found, handle);
    *dtype = found->dtype, *ndim = found->ndim;
    for (int axis = found->ndim - 1, packed = 1; axis >= 0; packed *= found->shape[axis--])
        if (axis < capacity) shape[axis] = found->shape[axis], strides[axis] = packed;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t handle, cudnnActivationMode_t mode,
                                           cudnnNanPropagation_t nans, double coefficient) {
    DNN_CALL();
    GET(activation, found, handle);
    found->mode = mode;
    return CUDNN_STATUS_SUCCESS;
}

double activate(cudnnActivationMode_t mode, double value) {
    if (mode == CUDNN_ACTIVATION_RELU) return value < 0 ? 0 : value;
    if (mode == CUDNN_ACTIVATION_SIGMOID) return 1 / (1 + exp(-value));
    return mode == CUDNN_ACTIVATION_TANH ? tanh(value) : value;
}

CUresult blend_into(void *y, const tensor *of, double *values, double alpha, double beta) {
    sim_type type = type_of(of->dtype);
    void *bytes = values ? sim_device_bytes(y, count_of(of) * sim_itemsize(type)) : NULL;
    for (size_t index = 0; bytes && index < count_of(of); index++)
        sim_write(bytes, type, index, alpha * values[index] + (beta ? beta * sim_read(bytes, type, index) : 0));
    free(values);
    return bytes ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}

typedef struct {
    tensor x_tensor, y_tensor;
    const void *x;
    void *y;
    double alpha, beta;
    cudnnActivationMode_t mode;
} elementwise;

/* An axis of one element in x is repeated along y's. */
static CUresult run_elementwise(const void *payload) {
    const elementwise *job = payload;
    double *x = sim_load(job->x, type_of(job->x_tensor.dtype), count_of(&job->x_tensor), false);
    double *values = x ? malloc(count_of(&job->y_tensor) * sizeof(double)) : NULL;
    for (size_t index = 0; values && index < count_of(&job->y_tensor); index++) {
        size_t rest = index, at = 0, stride = 1;
        for (int axis = 3; axis >= 0; axis--) {
            at += rest % job->x_tensor.shape[axis] * stride;
            rest /= job->y_tensor.shape[axis], stride *= job->x_tensor.shape[axis];
        }
        values[index] = activate(job->mode, x[at]);
    }
    free(x);
    return blend_into(job->y, &job->y_tensor, values, job->alpha, job->beta);
}

static cudnnStatus_t enqueue_elementwise(cudnnHandle_t handle, cudnnActivationMode_t mode, const void *alpha,
                                         void *x_handle, const void *x, const void *beta, void *y_handle, void *y) {
    GET(dnn, found, handle);
    GET(tensor, from, x_handle);
    GET(tensor, to, y_handle);
    for (int axis = 0; axis < 4; axis++) REQUIRE(from->shape[axis] == 1 || from->shape[axis] == to->shape[axis]);
    elementwise job = {*from, *to, x, y, sim_scale(alpha, type_of(to->dtype)), sim_scale(beta, type_of(to->dtype)),
                       mode};
    sim_access accesses[] = {access_to(x, from, SIM_READS), access_to(y, to, SIM_WRITES)};
    return enqueue(found, (sim_job){run_elementwise, &job, sizeof job, accesses, SIM_COUNT(accesses)});
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t x_tensor, const void *x,
                             const void *beta, cudnnTensorDescriptor_t y_tensor, void *y) {
    DNN_CALL();
    return enqueue_elementwise(handle, CUDNN_ACTIVATION_IDENTITY, alpha, x_tensor, x, beta, y_tensor, y);
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t handle, cudnnActivationDescriptor_t activation_handle,
                                     const void *alpha, cudnnTensorDescriptor_t x_tensor, const void *x,
                                     const void *beta, cudnnTensorDescriptor_t y_tensor, void *y) {
    DNN_CALL();
    GET(activation, function, activation_handle);
    REQUIRE(function->mode != CUDNN_ACTIVATION_IDENTITY);
    return enqueue_elementwise(handle, function->mode, alpha, x_tensor, x, beta, y_tensor, y);
}
