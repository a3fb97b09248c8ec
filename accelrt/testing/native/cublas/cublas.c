/* cuBLAS. TF32 really rounds, so a product that ran in the wrong mode shows. */
#include "abi/cublas.h"
#include "sim.h"

SIM_STAND_IN;

typedef struct {
    cublasHandle_t handle;
    CUcontext context;
    CUstream stream;
    cublasMath_t math;
    void *workspace;
    size_t workspace_size;
    sim_kernels kernels;
} blas;

typedef struct {
    const char *address;
    long long leading, stride;
    bool transposed;
    sim_type type;
} matrix;

typedef struct {
    matrix a, b, c;
    int m, n, k, batch;
    double alpha, beta;
    bool tf32;
    void *workspace;
    size_t workspace_size;
    cublasHandle_t pool_owner; /* of captured work that has no workspace but the handle's own */
} gemm;

#define BLAS_CALL(found, handle) \
    SIM_MAY_FAIL(CUBLAS_STATUS_EXECUTION_FAILED); \
    blas *found = sim_get("cuBLAS handle", handle); \
    if (!found || sim_require(found->context)) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED)

cublasStatus_t cublasGetVersion_v2(cublasHandle_t handle, int *version) {
    SIM_MAY_FAIL(CUBLAS_STATUS_INTERNAL_ERROR);
    *version = 130100;
    return CUBLAS_STATUS_SUCCESS;
}

size_t cublasGetCudartVersion(void) { return 13000; }

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    SIM_MAY_FAIL(CUBLAS_STATUS_ALLOC_FAILED);
    if (sim_require(NULL)) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    if (sim_unsafe_call()) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    blas *made = sim_new("cuBLAS handle", sizeof *made, handle);
    made->handle = *handle, made->context = sim_current()->handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    SIM_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    blas *found = sim_get("cuBLAS handle", handle);
    if (!found) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    bool refused = sim_drain(found->context) || sim_unsafe_call();
    sim_delete("cuBLAS handle", handle);
    return refused ? sim_failure(CUBLAS_STATUS_EXECUTION_FAILED) : injected;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, CUstream stream) {
    BLAS_CALL(found, handle);
    found->stream = stream, found->workspace = NULL, found->workspace_size = 0;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t size) {
    BLAS_CALL(found, handle);
    if ((uintptr_t)workspace % 256)
        return sim_fail(CUBLAS_STATUS_INVALID_VALUE, "%p is not a multiple of 256", workspace);
    found->workspace = workspace, found->workspace_size = workspace ? size : 0;
    return CUBLAS_STATUS_SUCCESS;
}

/* An injected failure comes after the switch, so a caller cannot assume that the old mode holds. */
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    SIM_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    blas *found = sim_get("cuBLAS handle", handle);
    if (!found) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    found->math = mode;
    return injected;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
    BLAS_CALL(found, handle);
    *mode = found->math;
    return CUBLAS_STATUS_SUCCESS;
}

static char *bytes_of(const matrix *of, int item, size_t rows, size_t columns) {
    size_t itemsize = sim_itemsize(of->type), lines = of->transposed ? rows : columns;
    size_t count = (lines - 1) * of->leading + (of->transposed ? columns : rows);
    return sim_device_bytes(of->address + item * of->stride * itemsize, count * itemsize);
}

/* The operand as it takes part, column by column. */
static double *gather(const gemm *job, const matrix *from, int item, size_t rows, size_t columns) {
    if (!rows || !columns) return malloc(1);
    const char *bytes = bytes_of(from, item, rows, columns);
    double *values = bytes ? malloc(rows * columns * sizeof(double)) : NULL;
    for (size_t column = 0; values && column < columns; column++)
        for (size_t row = 0; row < rows; row++) {
            double value = sim_read(bytes, from->type,
                                    from->transposed ? row * from->leading + column : column * from->leading + row);
            values[column * rows + row] = job->tf32 ? sim_to_tf32(value) : value;
        }
    return values;
}

static CUresult run_gemm(const void *payload) {
    const gemm *job = payload;
    size_t m = job->m, n = job->n, k = job->k;
    bool valid = sim_use_workspace(job->workspace, job->workspace_size);
    if (job->pool_owner && !sim_find("cuBLAS handle", job->pool_owner))
        valid = sim_violation(0, "it was captured with its handle's default workspace, and the handle is destroyed");
    for (int item = 0; valid && item < job->batch; item++) {
        double *a = gather(job, &job->a, item, m, k), *b = gather(job, &job->b, item, k, n);
        double *product = calloc(m * n, sizeof(double));
        char *c = bytes_of(&job->c, item, m, n);
        valid = a && b && c;
        if (valid) sim_multiply_add(n, m, k, b, a, product);
        for (size_t index = 0; valid && index < m * n; index++) {
            size_t at = index / m * job->c.leading + index % m;
            sim_write(c, job->c.type, at,
                      job->alpha * product[index] + (job->beta ? job->beta * sim_read(c, job->c.type, at) : 0));
        }
        free(a), free(b), free(product);
    }
    return valid ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}

static bool holds(const matrix *of, int rows, int columns) {
    return of->leading >= 1 && of->leading >= (of->transposed ? columns : rows);
}

static sim_access access_to(const gemm *job, const matrix *of, sim_use use, size_t rows, size_t columns) {
    long long itemsize = sim_itemsize(of->type);
    sim_access line = sim_span(use, of->address, (of->transposed ? columns : rows) * itemsize);
    sim_access item = sim_repeated(line, of->transposed ? rows : columns, of->leading * itemsize);
    return sim_repeated(item, job->batch, of->stride * itemsize);
}

static sim_type type_of(cudaDataType data) {
    return data == CUDA_R_16F ? SIM_F16 : data == CUDA_R_16BF ? SIM_BF16 : data == CUDA_R_32F ? SIM_F32 : SIM_F64;
}

/* `data` is the type of A and B. That of C is the same, or float32 for 16-bit inputs. */
static cublasStatus_t enqueue(blas *found, gemm job, const void *alpha, const void *beta, cudaDataType data,
                              cudaDataType c_data, cublasComputeType_t compute) {
    sim_stream *stream = sim_stream_of(found->stream);
    if (job.m < 0 || job.n < 0 || job.k < 0 || job.batch < 0 || !holds(&job.a, job.m, job.k) ||
        !holds(&job.b, job.k, job.n) || !holds(&job.c, job.m, job.n))
        return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "a size or a leading dimension is wrong");
    if ((data == CUDA_R_64F) != (compute == CUBLAS_COMPUTE_64F)) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (stream && stream->capture && !found->workspace) job.pool_owner = found->handle;
    if (c_data != data && (c_data != CUDA_R_32F || data == CUDA_R_64F)) return CUBLAS_STATUS_NOT_SUPPORTED;
    job.a.type = job.b.type = type_of(data), job.c.type = type_of(c_data);
    job.tf32 =
        data == CUDA_R_32F && (compute == CUBLAS_COMPUTE_32F_FAST_TF32 || found->math == CUBLAS_TF32_TENSOR_OP_MATH);
    job.alpha = sim_scale(alpha, job.c.type), job.beta = sim_scale(beta, job.c.type);
    job.workspace = found->workspace, job.workspace_size = found->workspace_size;
    if (!job.m || !job.n) return CUBLAS_STATUS_SUCCESS;
    long long choices[] = {job.m, job.n, job.k, job.batch, job.a.type, job.c.type, job.tf32, job.beta != 0,
                           job.a.leading, job.a.transposed, sim_alignment(job.a.address),
                           job.b.leading, job.b.transposed, sim_alignment(job.b.address),
                           job.c.leading, sim_alignment(job.c.address)};
    if (sim_need_kernel(&found->kernels, choices, SIM_COUNT(choices))) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    sim_access accesses[] = {
        access_to(&job, &job.a, SIM_READS, job.m, job.k),
        access_to(&job, &job.b, SIM_READS, job.k, job.n),
        access_to(&job, &job.c, SIM_WRITES, job.m, job.n),
        sim_span(SIM_WRITES, job.workspace, job.workspace_size),
    };
    bool failed = sim_enqueue(found->stream, (sim_job){run_gemm, &job, sizeof job, accesses, SIM_COUNT(accesses)});
    return failed ? sim_failure(CUBLAS_STATUS_EXECUTION_FAILED) : CUBLAS_STATUS_SUCCESS;
}

#define PRODUCT(a_stride, b_stride, c_stride, count) \
    (gemm) { \
        .a = {(const char *)a, lda, a_stride, op_a != CUBLAS_OP_N}, \
        .b = {(const char *)b, ldb, b_stride, op_b != CUBLAS_OP_N}, .c = {(const char *)c, ldc, c_stride, false}, \
        .m = m, .n = n, .k = k, .batch = count \
    }

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
                              int k, const float *alpha, const float *a, int lda, const float *b, int ldb,
                              const float *beta, float *c, int ldc) {
    BLAS_CALL(found, handle);
    return enqueue(found, PRODUCT(0, 0, 0, 1), alpha, beta, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                            const void *alpha, const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    BLAS_CALL(found, handle);
    if (a_type != b_type) return CUBLAS_STATUS_NOT_SUPPORTED;
    return enqueue(found, PRODUCT(0, 0, 0, 1), alpha, beta, a_type, c_type, compute);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                                          int n, int k, const void *alpha, const void *a, cudaDataType a_type, int lda,
                                          long long a_stride, const void *b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void *beta, void *c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch, cublasComputeType_t compute,
                                          cublasGemmAlgo_t algorithm) {
    BLAS_CALL(found, handle);
    if (a_type != b_type) return CUBLAS_STATUS_NOT_SUPPORTED;
    return enqueue(found, PRODUCT(a_stride, b_stride, c_stride, batch), alpha, beta, a_type, c_type, compute);
}
