/* Convolution, as a product of the filters with the input's patches. */
#include "dnn.h"

typedef struct {
    int padding[2], stride[2], dilation[2], groups;
    cudnnMathType_t math;
} convolution;

typedef struct {
    convolution geometry;
    tensor x_tensor, filter, y_tensor;
    const void *x, *w, *z, *bias, *workspace;
    void *y;
    size_t workspace_size;
    double alpha, z_scale;
    cudnnActivationMode_t mode;
} job;

DESCRIPTOR(Convolution, convolution)

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t handle, int pad_h, int pad_w, int stride_h,
                                              int stride_w, int dilation_h, int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
    DNN_CALL();
    GET(convolution, found, handle);
    REQUIRE(pad_h >= 0 && pad_w >= 0 && stride_h > 0 && stride_w > 0 && dilation_h > 0 && dilation_w > 0);
    if (mode != CUDNN_CROSS_CORRELATION) return CUDNN_STATUS_NOT_SUPPORTED;
    *found = (convolution){{pad_h, pad_w}, {stride_h, stride_w}, {dilation_h, dilation_w}, 1, CUDNN_DEFAULT_MATH};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle, cudnnMathType_t math) {
    DNN_CALL();
    GET(convolution, found, handle);
    found->math = math;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle, int groups) {
    DNN_CALL();
    GET(convolution, found, handle);
    found->groups = groups;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t describe(job *out, void *convolution_handle, void *x_handle, void *filter_handle) {
    GET(convolution, geometry, convolution_handle);
    GET(tensor, x, x_handle);
    GET(tensor, filter, filter_handle);
    REQUIRE(x->dtype == filter->dtype && x->shape[1] == filter->shape[1] * geometry->groups);
    out->geometry = *geometry, out->x_tensor = *x, out->filter = *filter;
    out->y_tensor = (tensor){x->dtype, 4, {x->shape[0], filter->shape[0]}};
    for (int axis = 0; axis < 2; axis++) {
        long room = x->shape[2 + axis] + 2L * geometry->padding[axis] -
                    (filter->shape[2 + axis] - 1L) * geometry->dilation[axis];
        REQUIRE(room > 0);
        out->y_tensor.shape[2 + axis] = (room - 1) / geometry->stride[axis] + 1;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolution2dForwardOutputDim(cudnnConvolutionDescriptor_t convolution_handle,
                                                    cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t filter, int *n,
                                                    int *c, int *h, int *w) {
    DNN_CALL();
    job described = {0};
    cudnnStatus_t status = describe(&described, convolution_handle, x, filter);
    const int *shape = described.y_tensor.shape;
    *n = shape[0], *c = shape[1], *h = shape[2], *w = shape[3];
    return status;
}

/* Which algorithm comes first depends on the filter, so that callers meet more than one. */
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                     cudnnFilterDescriptor_t filter,
                                                     cudnnConvolutionDescriptor_t geometry, cudnnTensorDescriptor_t y,
                                                     int capacity, int *count, cudnnConvolutionFwdAlgoPerf_t *ranking) {
    DNN_CALL();
    GET(tensor, weights, filter);
    const cudnnConvolutionFwdAlgoPerf_t all[] = {
        {.algo = CUDNN_CONVOLUTION_FWD_ALGO_FFT},
        {.algo = CUDNN_CONVOLUTION_FWD_ALGO_GEMM, .status = weights->shape[2] == 1 ? 0 : CUDNN_STATUS_NOT_SUPPORTED},
        {.algo = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM},
    };
    *count = capacity < 3 ? capacity : 3;
    memcpy(ranking, all, *count * sizeof *all);
    return CUDNN_STATUS_SUCCESS;
}

static size_t workspace_for(cudnnConvolutionFwdAlgo_t algorithm) {
    return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT ? (size_t)1 << 40 : algorithm * 1024;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t filter,
                                                      cudnnConvolutionDescriptor_t geometry, cudnnTensorDescriptor_t y,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t *size) {
    DNN_CALL();
    *size = workspace_for(algorithm);
    return CUDNN_STATUS_SUCCESS;
}

/* One row for each tap of a filter, and one column for each place of the output. */
static void cut_patches(const job *conv, const double *image, double *patches) {
    const int *in = conv->x_tensor.shape, *taps = conv->filter.shape, *out = conv->y_tensor.shape;
    const convolution *geometry = &conv->geometry;
    for (long tap = 0; tap < (long)taps[1] * taps[2] * taps[3]; tap++) {
        long channel = tap / (taps[2] * taps[3]);
        long top = tap / taps[3] % taps[2] * geometry->dilation[0] - geometry->padding[0];
        long left = tap % taps[3] * geometry->dilation[1] - geometry->padding[1];
        for (long y = 0, row = top; y < out[2]; y++, row += geometry->stride[0])
            for (long x = 0, column = left; x < out[3]; x++, column += geometry->stride[1])
                *patches++ = row >= 0 && row < in[2] && column >= 0 && column < in[3]
                                 ? image[(channel * in[2] + row) * in[3] + column]
                                 : 0;
    }
}

static double *convolve(const job *conv) {
    sim_type type = type_of(conv->x_tensor.dtype);
    bool tf32 = uses_tf32(conv->x_tensor.dtype, conv->geometry.math);
    size_t groups = conv->geometry.groups, parts = conv->x_tensor.shape[0] * groups;
    size_t filters = conv->filter.shape[0] / groups, taps = count_of(&conv->filter) / conv->filter.shape[0];
    size_t places = (size_t)conv->y_tensor.shape[2] * conv->y_tensor.shape[3];
    double *x = sim_load(conv->x, type, count_of(&conv->x_tensor), tf32),
           *w = sim_load(conv->w, type, count_of(&conv->filter), tf32);
    double *patches = malloc(taps * places * sizeof(double)),
           *sums = x && w ? calloc(count_of(&conv->y_tensor), sizeof(double)) : NULL;
    for (size_t part = 0; sums && part < parts; part++) {
        cut_patches(conv, x + part * (count_of(&conv->x_tensor) / parts), patches);
        sim_multiply_add(filters, places, taps, w + part % groups * filters * taps, patches,
                         sums + part * filters * places);
    }
    free(x), free(w), free(patches);
    return sums;
}

static CUresult run_convolution(const void *payload) {
    const job *conv = payload;
    sim_type type = type_of(conv->x_tensor.dtype);
    size_t count = count_of(&conv->y_tensor), channels = conv->y_tensor.shape[1];
    size_t places = count / channels / conv->y_tensor.shape[0];
    const void *z = conv->z_scale ? sim_device_bytes(conv->z, count * sim_itemsize(type)) : NULL;
    const void *bias = conv->bias ? sim_device_bytes(conv->bias, channels * sim_itemsize(type)) : NULL;
    if ((conv->z_scale && !z) || (conv->bias && !bias) || !sim_use_workspace(conv->workspace, conv->workspace_size))
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    double *sums = convolve(conv);
    for (size_t index = 0; sums && index < count; index++) {
        double added = (z ? conv->z_scale * sim_read(z, type, index) : 0) +
                       (bias ? sim_read(bias, type, index / places % channels) : 0);
        sums[index] = activate(conv->mode, conv->alpha * sums[index] + added);
    }
    return blend_into(conv->y, &conv->y_tensor, sums, 1, 0);
}

/* What the real library wants of a fused convolution, and its workspace query does not say. */
static cudnnStatus_t check_fused(const job *conv, cudnnConvolutionFwdAlgo_t algorithm) {
    const void *pointers[] = {conv->x, conv->w, conv->z, conv->bias, conv->y, conv->workspace};
    const char *names[] = {"x", "w", "z", "bias", "y", "the workspace"};
    for (size_t index = 0; index < SIM_COUNT(pointers); index++)
        if ((uintptr_t)pointers[index] % 16)
            sim_violation(0, "%s is at %p, which is not a multiple of 16", names[index], pointers[index]);
    size_t wanted = workspace_for(algorithm) + 4 * (size_t)conv->y_tensor.shape[1];
    if (conv->x_tensor.dtype != CUDNN_DATA_BFLOAT16 || conv->workspace_size >= wanted) return CUDNN_STATUS_SUCCESS;
    return sim_fail(CUDNN_STATUS_BAD_PARAM, "a fused bfloat16 convolution needs %zu bytes of workspace, and has %zu",
                    wanted, conv->workspace_size);
}

static cudnnStatus_t enqueue_convolution(cudnnHandle_t handle, job conv, void *geometry, void *x_tensor, void *filter,
                                         void *y_tensor, cudnnConvolutionFwdAlgo_t algorithm, const void *alpha,
                                         const void *z_scale) {
    GET(dnn, found, handle);
    GET(tensor, to, y_tensor);
    cudnnStatus_t status = describe(&conv, geometry, x_tensor, filter);
    if (status) return status;
    REQUIRE(!memcmp(to, &conv.y_tensor, sizeof *to) && conv.workspace_size >= workspace_for(algorithm));
    if (conv.bias && (status = check_fused(&conv, algorithm))) return status;
    conv.alpha = sim_scale(alpha, type_of(to->dtype)), conv.z_scale = sim_scale(z_scale, type_of(to->dtype));
    sim_access accesses[] = {
        access_to(conv.x, &conv.x_tensor, SIM_READS),
        access_to(conv.w, &conv.filter, SIM_READS),
        access_to(conv.y, to, SIM_WRITES),
        access_to(conv.z_scale ? conv.z : NULL, to, SIM_READS),
        sim_span(SIM_READS, conv.bias, to->shape[1] * sim_itemsize(type_of(to->dtype))),
        sim_span(SIM_WRITES, conv.workspace, conv.workspace_size),
    };
    return enqueue(found, (sim_job){run_convolution, &conv, sizeof conv, accesses, SIM_COUNT(accesses)});
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t x_tensor,
                                      const void *x, cudnnFilterDescriptor_t filter, const void *w,
                                      cudnnConvolutionDescriptor_t geometry, cudnnConvolutionFwdAlgo_t algorithm,
                                      void *workspace, size_t workspace_size, const void *beta,
                                      cudnnTensorDescriptor_t y_tensor, void *y) {
    DNN_CALL();
    job conv = {.x = x,
                .w = w,
                .z = y,
                .y = y,
                .workspace = workspace,
                .workspace_size = workspace_size,
                .mode = CUDNN_ACTIVATION_IDENTITY};
    return enqueue_convolution(handle, conv, geometry, x_tensor, filter, y_tensor, algorithm, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t x_tensor, const void *x,
    cudnnFilterDescriptor_t filter, const void *w, cudnnConvolutionDescriptor_t geometry,
    cudnnConvolutionFwdAlgo_t algorithm, void *workspace, size_t workspace_size, const void *z_scale,
    cudnnTensorDescriptor_t z_tensor, const void *z, cudnnTensorDescriptor_t bias_tensor, const void *bias,
    cudnnActivationDescriptor_t activation_handle, cudnnTensorDescriptor_t y_tensor, void *y) {
    DNN_CALL();
    GET(activation, function, activation_handle);
    REQUIRE(z && bias);
    if (function->mode != CUDNN_ACTIVATION_RELU &&
        (function->mode != CUDNN_ACTIVATION_IDENTITY || algorithm != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM))
        return CUDNN_STATUS_NOT_SUPPORTED;
    job conv = {.x = x,
                .w = w,
                .z = z,
                .bias = bias,
                .y = y,
                .workspace = workspace,
                .workspace_size = workspace_size,
                .mode = function->mode};
    return enqueue_convolution(handle, conv, geometry, x_tensor, filter, y_tensor, algorithm, alpha, z_scale);
}
