#include <math.h>

#include "dnn.h"

typedef struct {
    cudnnPoolingMode_t mode;
    int window[2], padding[2], stride[2];
} pooling;

typedef struct {
    pooling geometry;
    tensor x_tensor, y_tensor;
    const void *x;
    void *y;
    double alpha, beta;
} job;

DESCRIPTOR(Pooling, pooling)

cudnnStatus_t cudnnSetPooling2dDescriptor(cudnnPoolingDescriptor_t handle, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t nans, int window_h, int window_w, int pad_h, int pad_w,
                                          int stride_h, int stride_w) {
    DNN_CALL();
    GET(pooling, found, handle);
    REQUIRE(window_h > 0 && window_w > 0 && pad_h >= 0 && pad_w >= 0 && stride_h > 0 && stride_w > 0);
    *found = (pooling){mode, {window_h, window_w}, {pad_h, pad_w}, {stride_h, stride_w}};
    return CUDNN_STATUS_SUCCESS;
}

static int extent(const pooling *geometry, const tensor *x, int axis) {
    return (x->shape[2 + axis] + 2 * geometry->padding[axis] - geometry->window[axis]) / geometry->stride[axis] + 1;
}

cudnnStatus_t cudnnGetPooling2dForwardOutputDim(cudnnPoolingDescriptor_t handle, cudnnTensorDescriptor_t x_tensor,
                                                int *n, int *c, int *h, int *w) {
    DNN_CALL();
    GET(pooling, geometry, handle);
    GET(tensor, x, x_tensor);
    *n = x->shape[0], *c = x->shape[1], *h = extent(geometry, x, 0), *w = extent(geometry, x, 1);
    return CUDNN_STATUS_SUCCESS;
}

static double pool_window(const pooling *geometry, const double *plane, long height, long width, long top, long left) {
    double largest = -INFINITY, sum = 0, inside = 0;
    for (long row = top < 0 ? 0 : top; row < top + geometry->window[0] && row < height; row++)
        for (long column = left < 0 ? 0 : left; column < left + geometry->window[1] && column < width; column++) {
            double value = plane[row * width + column];
            if (value > largest || isnan(value)) largest = value;
            sum += value, inside++;
        }
    if (geometry->mode == CUDNN_POOLING_MAX) return largest;
    return sum / (geometry->mode == CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
                      ? inside
                      : geometry->window[0] * geometry->window[1]);
}

static CUresult run_pooling(const void *payload) {
    const job *pool = payload;
    const pooling *geometry = &pool->geometry;
    const int *in = pool->x_tensor.shape, *out = pool->y_tensor.shape;
    long count = count_of(&pool->y_tensor);
    double *x = sim_load(pool->x, type_of(pool->x_tensor.dtype), count_of(&pool->x_tensor), false);
    double *values = x ? malloc(count * sizeof(double)) : NULL;
    for (long index = 0; values && index < count; index++)
        values[index] = pool_window(geometry, x + index / out[3] / out[2] * in[2] * in[3], in[2], in[3],
                                    index / out[3] % out[2] * geometry->stride[0] - geometry->padding[0],
                                    index % out[3] * geometry->stride[1] - geometry->padding[1]);
    free(x);
    return blend_into(pool->y, &pool->y_tensor, values, pool->alpha, pool->beta);
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pooling_handle, const void *alpha,
                                  cudnnTensorDescriptor_t x_tensor, const void *x, const void *beta,
                                  cudnnTensorDescriptor_t y_tensor, void *y) {
    DNN_CALL();
    GET(dnn, found, handle);
    GET(pooling, geometry, pooling_handle);
    GET(tensor, from, x_tensor);
    GET(tensor, to, y_tensor);
    REQUIRE(to->shape[2] == extent(geometry, from, 0) && to->shape[3] == extent(geometry, from, 1));
    job pool = {*geometry, *from, *to, x, y, sim_scale(alpha, type_of(to->dtype)), sim_scale(beta, type_of(to->dtype))};
    sim_access accesses[] = {access_to(x, from, SIM_READS), access_to(y, to, SIM_WRITES)};
    return enqueue(found, (sim_job){run_pooling, &pool, sizeof pool, accesses, SIM_COUNT(accesses)});
}
