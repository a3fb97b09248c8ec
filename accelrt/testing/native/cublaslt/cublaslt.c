/* cuBLASLt, with the types, epilogues and alignments of its manual. */
#include <math.h>

#include "abi/cublaslt.h"
#include "sim.h"

SIM_STAND_IN;

enum { MATRICES = 4, TENSOR_CORE_ALIGNMENT = 16, WORKSPACE_ALIGNMENT = 256, SPLIT_DEPTH = 32, ALGORITHM_MARK = 0xA160 };
enum { A, B, C, D };

typedef struct {
    CUcontext context;
    sim_kernels kernels;
} library;

typedef struct {
    cudaDataType type;
    uint64_t rows, columns;
    int64_t leading;
} layout;

typedef struct {
    cublasComputeType_t compute;
    int32_t transposed[2], bias_type;
    uint32_t epilogue;
    const void *bias, *scales[2];
} product;

typedef struct {
    uint64_t workspace_limit;
    uint32_t alignments[MATRICES];
} preference;

typedef struct {
    uint64_t mark, workspace_size, alignments[MATRICES], only_in_place, unused;
} algorithm;

typedef struct {
    product product;
    layout layouts[MATRICES];
    const char *addresses[MATRICES];
    size_t m, n, k;
    float alpha, beta;
    void *workspace;
    size_t workspace_size;
} matmul;

#define LT_CALL() SIM_MAY_FAIL(CUBLAS_STATUS_INTERNAL_ERROR)
#define GET(type, name, kind, handle) \
    type *name = sim_get("cuBLASLt " kind, handle); \
    if (!name) return sim_failure(CUBLAS_STATUS_INVALID_VALUE)
#define DESTROY(kind, handle) \
    SIM_CALL(CUBLAS_STATUS_INTERNAL_ERROR); \
    return sim_delete("cuBLASLt " kind, handle) ? injected : sim_failure(CUBLAS_STATUS_INVALID_VALUE)
#define SET(field) return set(&(field), sizeof(field), value, size)

size_t cublasLtGetVersion(void) { return 130100; }
size_t cublasLtGetCudartVersion(void) { return 13000; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    SIM_MAY_FAIL(CUBLAS_STATUS_ALLOC_FAILED);
    if (sim_require(NULL) || sim_unsafe_call()) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    ((library *)sim_new("cuBLASLt handle", sizeof(library), handle))->context = sim_current()->handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    SIM_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    GET(library, found, "handle", handle);
    bool refused = sim_drain(found->context) || sim_unsafe_call();
    sim_delete("cuBLASLt handle", handle);
    return refused ? sim_failure(CUBLAS_STATUS_EXECUTION_FAILED) : injected;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
    LT_CALL();
    *(layout *)sim_new("cuBLASLt layout", sizeof(layout), handle) = (layout){type, rows, columns, leading};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle, cublasComputeType_t compute,
                                        cudaDataType scale_type) {
    LT_CALL();
    if (scale_type != CUDA_R_32F) return sim_fail(CUBLAS_STATUS_NOT_SUPPORTED, "only float32 scales are simulated");
    *(product *)sim_new("cuBLASLt product", sizeof(product), handle) =
        (product){.compute = compute, .bias_type = -1, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
    LT_CALL();
    *(preference *)sim_new("cuBLASLt preference", sizeof(preference), handle) = (preference){0, {256, 256, 256, 256}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) { DESTROY("layout", handle); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { DESTROY("product", handle); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) { DESTROY("preference", handle); }

static cublasStatus_t set(void *field, size_t field_size, const void *value, size_t size) {
    if (!value || size != field_size)
        return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "the attribute has %zu bytes, not %zu", field_size, size);
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size) {
    LT_CALL();
    GET(product, found, "product", handle);
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: SET(found->transposed[A]);
    case CUBLASLT_MATMUL_DESC_TRANSB: SET(found->transposed[B]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: SET(found->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: SET(found->bias);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: SET(found->bias_type);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: SET(found->scales[A]);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: SET(found->scales[B]);
    }
    return sim_fail(CUBLAS_STATUS_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
                                                    size_t size) {
    LT_CALL();
    GET(preference, found, "preference", handle);
    unsigned matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) SET(found->workspace_limit);
    if (matrix < MATRICES) SET(found->alignments[matrix]);
    return sim_fail(CUBLAS_STATUS_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
}

static bool is_float8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

static sim_type type_of(cudaDataType type) {
    if (is_float8(type)) return type == CUDA_R_8F_E4M3 ? SIM_E4M3 : SIM_E5M2;
    return type == CUDA_R_16F ? SIM_F16 : type == CUDA_R_16BF ? SIM_BF16 : type == CUDA_R_32F ? SIM_F32 : SIM_F64;
}

static size_t itemsize_of(const layout *of) { return sim_itemsize(type_of(of->type)); }

static cudaDataType bias_type_of(const matmul *job) {
    return is_float8(job->layouts[A].type) && job->layouts[D].type == CUDA_R_32F ? CUDA_R_16BF : job->layouts[D].type;
}

static bool has_known_types(const matmul *job) {
    cudaDataType a = job->layouts[A].type, b = job->layouts[B].type, d = job->layouts[D].type;
    bool plain = job->product.compute == CUBLAS_COMPUTE_32F;
    if (job->layouts[C].type != d || is_float8(d) || d == CUDA_R_64F) return false;
    if (job->product.bias_type != -1 && job->product.bias_type != (int32_t)bias_type_of(job)) return false;
    if (is_float8(a)) return plain && is_float8(b) && (a == CUDA_R_8F_E4M3 || b == CUDA_R_8F_E4M3);
    if (!plain) return job->product.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a == CUDA_R_32F && b == a && d == a;
    return a == b && a != CUDA_R_64F && (d == a || d == CUDA_R_32F);
}

static bool suits_float8(const matmul *job) {
    for (int matrix = A; matrix <= D; matrix++) {
        const layout *each = &job->layouts[matrix];
        if ((each->rows | each->leading) * itemsize_of(each) % TENSOR_CORE_ALIGNMENT) return false;
    }
    return job->product.transposed[A] && !job->product.transposed[B];
}

static cublasStatus_t read_problem(matmul *job, cublasLtHandle_t handle, cublasLtMatmulDesc_t product_handle,
                                   const cublasLtMatrixLayout_t *layouts) {
    if (!sim_get("cuBLASLt handle", handle) || sim_require(NULL)) return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    GET(product, found, "product", product_handle);
    job->product = *found;
    for (int matrix = A; matrix <= D; matrix++) {
        GET(layout, each, "layout", layouts[matrix]);
        job->layouts[matrix] = *each;
        if (each->leading < (int64_t)each->rows)
            return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "a leading dimension is too small");
    }
    const layout *a = &job->layouts[A], *b = &job->layouts[B], *c = &job->layouts[C], *d = &job->layouts[D];
    job->m = d->rows, job->n = d->columns, job->k = found->transposed[A] ? a->rows : a->columns;
    if ((found->transposed[A] ? a->columns : a->rows) != job->m || c->rows != job->m || c->columns != job->n ||
        (found->transposed[B] ? b->columns : b->rows) != job->k ||
        (found->transposed[B] ? b->rows : b->columns) != job->n)
        return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "the layouts do not make a product");
    if (!is_float8(a->type) && (found->scales[A] || found->scales[B]))
        return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "scales are for narrow types alone");
    if (!has_known_types(job) || (is_float8(a->type) && !suits_float8(job)))
        return sim_fail(CUBLAS_STATUS_NOT_SUPPORTED, "no algorithm has these types and layouts");
    return CUBLAS_STATUS_SUCCESS;
}

/* An algorithm relies on every alignment that it was promised, and splits a deep product through its workspace. The
   best one cannot have C apart from D. The second can, but there is none for a D that is aligned only to its elements. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product_handle,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference_handle, int capacity,
                                              cublasLtMatmulHeuristicResult_t *results, int *count) {
    LT_CALL();
    matmul job = {0};
    GET(preference, wanted, "preference", preference_handle);
    cublasStatus_t refusal = read_problem(&job, handle, product_handle, (cublasLtMatrixLayout_t[]){a, b, c, d});
    if (refusal) return refusal;
    if (capacity < 1) return sim_failure(CUBLAS_STATUS_INVALID_VALUE);
    size_t split = job.k >= SPLIT_DEPTH ? job.m * job.n * sizeof(float) : 0;
    algorithm chosen = {.mark = ALGORITHM_MARK, .workspace_size = split <= wanted->workspace_limit ? split : 0};
    for (int matrix = A; matrix <= D; matrix++) {
        chosen.alignments[matrix] = wanted->alignments[matrix];
        if (is_float8(job.layouts[A].type) && wanted->alignments[matrix] < TENSOR_CORE_ALIGNMENT)
            return sim_fail(CUBLAS_STATUS_NOT_SUPPORTED, "float8 needs addresses that are multiples of 16");
    }
    *count = capacity > 1 && wanted->alignments[D] >= TENSOR_CORE_ALIGNMENT ? 2 : 1;
    for (int rank = 0; rank < *count; rank++) {
        chosen.only_in_place = rank == 0;
        results[rank] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = chosen.workspace_size};
        memcpy(&results[rank].algo, &chosen, sizeof chosen);
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t *given,
                                                 cublasLtMatmulAlgoCapAttributes_t attribute, void *value, size_t size,
                                                 size_t *written) {
    LT_CALL();
    algorithm chosen;
    memcpy(&chosen, given, sizeof chosen);
    if (chosen.mark != ALGORITHM_MARK) return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "it is no algorithm");
    if (attribute != CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT)
        return sim_fail(CUBLAS_STATUS_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
    int32_t supported = !chosen.only_in_place;
    if (written) *written = sizeof supported;
    if (!value) return sim_failure(CUBLAS_STATUS_INVALID_VALUE);
    return set(value, size, &supported, sizeof supported);
}

static char *bytes_of(const matmul *job, int matrix) {
    const layout *of = &job->layouts[matrix];
    return sim_device_bytes(job->addresses[matrix], ((of->columns - 1) * of->leading + of->rows) * itemsize_of(of));
}

/* `count` elements of an operand, as they take part in the product. */
static void load(const matmul *job, int matrix, const char *bytes, size_t first, size_t step, size_t count,
                 double *values) {
    sim_type type = type_of(job->layouts[matrix].type);
    bool rounds = job->product.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    if (type == SIM_F32)
        for (size_t index = 0; index < count; index++) values[index] = ((const float *)bytes)[first + index * step];
    else
        for (size_t index = 0; index < count; index++) values[index] = sim_read(bytes, type, first + index * step);
    for (size_t index = 0; rounds && index < count; index++) values[index] = sim_to_tf32(values[index]);
}

/* A, which is a model's weights as a rule, is read once, and in the order of its memory. */
static double *multiply(const matmul *job, const char *a, const char *b) {
    size_t m = job->m, n = job->n, k = job->k, lda = job->layouts[A].leading, ldb = job->layouts[B].leading;
    double *sums = calloc(m * n, sizeof(double)), *columns = malloc(n * k * sizeof(double));
    double *line = malloc(job->layouts[A].rows * sizeof(double));
    bool across = job->product.transposed[B];
    for (size_t column = 0; column < n; column++)
        load(job, B, b, across ? column : column * ldb, across ? ldb : 1, k, columns + column * k);
    for (size_t stored = 0; stored < job->layouts[A].columns; stored++) {
        load(job, A, a, stored * lda, 1, job->layouts[A].rows, line);
        for (size_t column = 0; column < n; column++) {
            if (job->product.transposed[A]) {
                double sum = 0;
                for (size_t inner = 0; inner < k; inner++) sum += line[inner] * columns[column * k + inner];
                sums[column * m + stored] = sum;
            } else {
                sim_multiply_add(1, m, 1, &columns[column * k + stored], line, sums + column * m);
            }
        }
    }
    free(columns), free(line);
    return sums;
}

static double activate(double value, uint32_t epilogue) {
    if (epilogue & CUBLASLT_EPILOGUE_RELU) return value < 0 ? 0 : value;
    if (!(epilogue & CUBLASLT_EPILOGUE_GELU)) return value;
    return 0.5 * value * (1 + tanh(sqrt(2 / M_PI) * (value + 0.044715 * value * value * value)));
}

static size_t bias_bytes(const matmul *job) {
    return job->product.epilogue & CUBLASLT_EPILOGUE_BIAS ? job->m * sim_itemsize(type_of(bias_type_of(job))) : 0;
}

static CUresult run_matmul(const void *payload) {
    const matmul *job = payload;
    char *a = bytes_of(job, A), *b = bytes_of(job, B), *d = bytes_of(job, D), *c = job->beta ? bytes_of(job, C) : d;
    const void *bias = bias_bytes(job) ? sim_device_bytes(job->product.bias, bias_bytes(job)) : NULL;
    bool valid = a && b && c && d && (bias || !bias_bytes(job));
    double alpha = job->alpha;
    for (int matrix = A; matrix <= B; matrix++) {
        if (!job->product.scales[matrix]) continue;
        const float *scale = sim_device_bytes(job->product.scales[matrix], sizeof *scale);
        valid = valid && scale, alpha *= scale ? *scale : 0;
    }
    if (!valid || !sim_use_workspace(job->workspace, job->workspace_size)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    double *sums = multiply(job, a, b);
    sim_type type = type_of(job->layouts[D].type);
    for (size_t column = 0; column < job->n; column++)
        for (size_t row = 0; row < job->m; row++) {
            double value = alpha * sums[column * job->m + row];
            if (job->beta) value += job->beta * sim_read(c, type, column * job->layouts[C].leading + row);
            if (bias) value += sim_read(bias, type_of(bias_type_of(job)), row);
            sim_write(d, type, column * job->layouts[D].leading + row, activate(value, job->product.epilogue));
        }
    free(sums);
    return CUDA_SUCCESS;
}

static sim_access access_to(const matmul *job, int matrix, sim_use use) {
    const layout *of = &job->layouts[matrix];
    sim_access column = sim_span(use, job->addresses[matrix], of->rows * itemsize_of(of));
    return sim_repeated(column, matrix != C || job->beta ? of->columns : 0, of->leading * itemsize_of(of));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product_handle, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *given, void *workspace, size_t workspace_size,
                              CUstream stream) {
    SIM_MAY_FAIL(CUBLAS_STATUS_EXECUTION_FAILED);
    matmul job = {.addresses = {a, b, c, d}, .alpha = *(const float *)alpha, .beta = *(const float *)beta};
    algorithm chosen = {.mark = ALGORITHM_MARK, .alignments = {1, 1, 1, 1}};
    cublasLtMatrixLayout_t layouts[] = {a_layout, b_layout, c_layout ?: d_layout, d_layout};
    cublasStatus_t refusal = read_problem(&job, handle, product_handle, layouts);
    if (refusal || !job.m || !job.n || !job.k) return refusal;
    if (given) memcpy(&chosen, given, sizeof chosen);
    if (chosen.mark != ALGORITHM_MARK) return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "it is no algorithm");
    if (workspace_size < chosen.workspace_size || (uintptr_t)workspace % WORKSPACE_ALIGNMENT)
        return sim_violation(CUBLAS_STATUS_INVALID_VALUE, "the workspace is too small, or is not aligned");
    for (int matrix = A; matrix <= D; matrix++)
        if ((uintptr_t)job.addresses[matrix] % chosen.alignments[matrix])
            return sim_violation(CUBLAS_STATUS_NOT_SUPPORTED, "%c is less aligned than was promised", 'A' + matrix);
    if (chosen.only_in_place && job.beta && c != d)
        return sim_violation(CUBLAS_STATUS_NOT_SUPPORTED, "this algorithm needs C and D at one address");
    if (bias_bytes(&job) && (uintptr_t)job.product.bias % TENSOR_CORE_ALIGNMENT)
        return sim_violation(CUBLAS_STATUS_EXECUTION_FAILED, "the bias is at a misaligned address");
    long long choices[] = {job.m, job.n, job.k, job.layouts[A].type, job.layouts[D].type, job.product.epilogue,
                           job.beta != 0, chosen.alignments[D], chosen.only_in_place};
    if (sim_need_kernel(&((library *)sim_get("cuBLASLt handle", handle))->kernels, choices, SIM_COUNT(choices)))
        return sim_failure(CUBLAS_STATUS_NOT_INITIALIZED);
    job.workspace = workspace, job.workspace_size = chosen.workspace_size;
    sim_access accesses[] = {
        access_to(&job, A, SIM_READS),
        access_to(&job, B, SIM_READS),
        access_to(&job, C, SIM_READS),
        access_to(&job, D, SIM_WRITES),
        sim_span(SIM_READS, job.product.bias, bias_bytes(&job)),
        sim_span(SIM_READS, job.product.scales[A], sizeof(float)),
        sim_span(SIM_READS, job.product.scales[B], sizeof(float)),
        sim_span(SIM_WRITES, workspace, job.workspace_size),
    };
    bool failed = sim_enqueue(stream, (sim_job){run_matmul, &job, sizeof job, accesses, SIM_COUNT(accesses)});
    return failed ? sim_failure(CUBLAS_STATUS_EXECUTION_FAILED) : CUBLAS_STATUS_SUCCESS;
}
