/* accelrt's steps for C and C++ extension modules. It needs no vendor header and links to nothing.

   Add accelrt.get_include() to the include path. Call accelrt_import() once, with the GIL, in each source
   file that uses the API. Every function is then accelrt_<name>, and does what accelrt/capi.pxd says of <name>.

   A function that takes a PyObject needs the GIL, and fails with NULL or -1 and an exception; what it returns
   is valid while the object is referenced. The others need no GIL, and fail with a negative status that
   accelrt_check, with the GIL, turns into an exception. Each says whether it otherwise returns 0 or a count.
   `(status = a()) || (status = b())` would stop at a count, so put such a step in accelrt_whole or accelrt_ok. */
#ifndef ACCELRT_H
#define ACCELRT_H

#include <Python.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ACCELRT_API_VERSION 4
#define ACCELRT_HOST (-1)
#define ACCELRT_FP32 0
#define ACCELRT_TF32 3

#define ACCELRT_KIND_SUCCESS 0
#define ACCELRT_KIND_VENDOR 1
#define ACCELRT_KIND_SYSTEM 2
#define ACCELRT_KIND_UNSUPPORTED 3
#define ACCELRT_KIND_REFUSED 4
#define ACCELRT_KIND_RAISED 5

#define ACCELRT_REFUSED_CLOSED 1
#define ACCELRT_REFUSED_FORKED 2
#define ACCELRT_REFUSED_EXITING 3
#define ACCELRT_REFUSED_OUT_OF_MEMORY 14
#define ACCELRT_REFUSED_CAPTURING 15
#define ACCELRT_REFUSED_RUNNING 16
#define ACCELRT_REFUSED_ABORTED 26
#define ACCELRT_REFUSED_LEAVES_HOLE 28
#define ACCELRT_REFUSED_SHORT_COUNT 29

#define ACCELRT_QUEUE_WRITE 1
#define ACCELRT_QUEUE_DIRECT 2
#define ACCELRT_QUEUE_SYNC 4
#define ACCELRT_QUEUE_REPLACE 8
#define ACCELRT_QUEUE_SKIP_EXISTING 16

#define ACCELRT_LAUNCH_COOPERATIVE 1
#define ACCELRT_LAUNCH_PROGRAMMATIC 2

typedef struct accelrt_file_s *accelrt_file_t;
typedef struct accelrt_context_s *accelrt_context_t;
typedef struct accelrt_stream_s *accelrt_stream_t;
typedef struct accelrt_event_s *accelrt_event_t;
typedef struct accelrt_module_s *accelrt_module_t;
typedef struct accelrt_kernel_s *accelrt_kernel_t;
typedef struct accelrt_graph_s *accelrt_graph_t;
typedef struct accelrt_blas_s *accelrt_blas_t;
typedef struct accelrt_linear_s *accelrt_linear_t;
typedef struct accelrt_conv2d_s *accelrt_conv2d_t;
typedef struct accelrt_pool2d_s *accelrt_pool2d_t;
typedef struct accelrt_rnn_s *accelrt_rnn_t;
typedef struct accelrt_tensor_s *accelrt_tensor_t;
typedef struct accelrt_call_s *accelrt_call_t;
typedef struct accelrt_plan_s *accelrt_plan_t;
typedef struct accelrt_queue_s *accelrt_queue_t;
typedef struct accelrt_batch_s *accelrt_batch_t;

typedef struct {
    void *ptr;
    int64_t nbytes;
    int32_t device;
    int32_t ndim;
    int64_t shape[32];
    void *stream;
    void *owner;
    uint8_t dtype_code;
    uint8_t dtype_bits;
    uint8_t readonly;
} accelrt_span_t;

typedef struct {
    int64_t struct_size;
    accelrt_file_t file;
    const char *path;
    void *ptr;
    int64_t size;
    int64_t offset;
    int64_t result;
    int32_t device;
} accelrt_request_t;

typedef struct {
    int64_t struct_size; /* sizeof(accelrt_pool_t) */
    void *ptr;
    int64_t page_count;
    int64_t page_bytes;
    int64_t pitch; /* 0 counts as page_bytes */
    int32_t device;
} accelrt_pool_t;

typedef struct {
    int64_t struct_size; /* sizeof(accelrt_pages_t) */
    const char **paths;
    int64_t path_count;
    const accelrt_pool_t *pools;
    int64_t pool_count;
    const int64_t *numbers;
    int64_t pages_per_path;
    int64_t *results;
} accelrt_pages_t;

typedef struct {
    int64_t struct_size;
    void *target;
    const void *source;
    int64_t size;
    int32_t target_device;
    int32_t source_device;
} accelrt_copy_t;

typedef struct {
    int64_t struct_size;
    uint32_t grid[3]; /* 1 for an axis that is not used; a 0 launches nothing */
    uint32_t block[3];
    uint32_t cluster[3];
    uint32_t shared_memory;
    uint32_t flags;
    void *scratch;
} accelrt_launch_t;

typedef struct {
    int64_t struct_size;
    void *ptr;
    int64_t shape[5];
    int64_t strides[5];
    int64_t box[5];
    int64_t element_strides[5];
    int32_t ndim;
    int32_t device;
    int32_t swizzle;
    int32_t l2_promotion;
    uint8_t dtype_code;
    uint8_t dtype_bits;
    uint8_t pads_with_nan;
    uint8_t tf32;
} accelrt_tiling_t;

typedef struct {
    int64_t struct_size;
    const void *a;
    const void *b;
    void *out;
    int64_t stride_a;
    int64_t stride_b;
    int64_t stride_out;
    double alpha;
    double beta;
    int32_t m;
    int32_t n;
    int32_t k;
    int32_t lda;
    int32_t ldb;
    int32_t ldc;
    int32_t batch; /* 1 for a single product; 0 does nothing */
    int32_t math;
    uint8_t transpose_a;
    uint8_t transpose_b;
    uint8_t dtype_code;
    uint8_t dtype_bits;
    uint8_t out_is_float32;
} accelrt_gemm_t;

typedef int64_t (*accelrt_enqueue_t)(void *data);

#define ACCELRT_FUNCTIONS(F) \
    F(int, api_version, (void)) \
    F(int64_t, check, (int64_t status)) \
    F(int, status_kind, (int64_t status)) \
    F(int, status_code, (int64_t status)) \
    F(int64_t, whole, (int64_t count, int64_t expected)) /* 0 */ \
    F(int64_t, ok, (int64_t count)) /* 0 */ \
    F(void *, address, (const char *library, const char *name)) \
    F(void *, handle_from, (PyObject *owner)) \
    F(int, span_from, (PyObject *array, accelrt_span_t *span, int writable)) \
    F(void, span_release, (accelrt_span_t *span)) \
    F(accelrt_file_t, file_from, (PyObject *file)) \
    F(int64_t, file_read, (accelrt_file_t file, void *ptr, int64_t size, int64_t offset, int device)) /* a count of bytes */ \
    F(int64_t, file_write, (accelrt_file_t file, const void *ptr, int64_t size, int64_t offset, int device)) /* a count of bytes */ \
    F(int64_t, file_read_rows, (accelrt_file_t file, void *ptr, int64_t width, const int64_t *offsets, int64_t count, int device)) /* a count of bytes */ \
    F(int64_t, file_write_rows, (accelrt_file_t file, const void *ptr, int64_t width, const int64_t *offsets, int64_t count, int device)) /* a count of bytes */ \
    F(int64_t, file_read_tensor, (accelrt_file_t file, accelrt_tensor_t tensor, int64_t size, int64_t offset, int64_t tensor_offset)) /* a count of bytes */ \
    F(int64_t, file_write_tensor, (accelrt_file_t file, accelrt_tensor_t tensor, int64_t size, int64_t offset, int64_t tensor_offset)) /* a count of bytes */ \
    F(accelrt_queue_t, queue_from, (PyObject *queue)) \
    F(int64_t, queue_submit, (accelrt_queue_t queue, accelrt_request_t *requests, int64_t count, int flags, int priority, accelrt_batch_t *batch)) /* 0 */ \
    F(int64_t, queue_submit_pages, (accelrt_queue_t queue, const accelrt_pages_t *pages, int flags, int priority, accelrt_batch_t *batch)) /* 0 */ \
    F(int64_t, batch_poll, (accelrt_batch_t batch)) /* a count: 1 if batch_wait would not block, or 0 */ \
    F(int64_t, batch_abort, (accelrt_batch_t batch)) /* 0 */ \
    F(int64_t, batch_wait, (accelrt_batch_t batch)) /* 0 */ \
    F(accelrt_context_t, context_from, (PyObject *context)) \
    F(int64_t, context_push, (accelrt_context_t context)) /* 0 */ \
    F(int64_t, context_pop, (accelrt_context_t context)) /* 0 */ \
    F(accelrt_stream_t, stream_from, (PyObject *stream)) \
    F(void *, stream_handle, (accelrt_stream_t stream)) \
    F(int64_t, stream_synchronize, (accelrt_stream_t stream)) /* 0 */ \
    F(int64_t, stream_wait, (accelrt_stream_t stream, accelrt_event_t event)) /* 0 */ \
    F(int64_t, stream_copy, (accelrt_stream_t stream, void *target, int target_device, const void *source, int source_device, int64_t size)) /* 0 */ \
    F(int64_t, stream_copy_many, (accelrt_stream_t stream, const accelrt_copy_t *copies, int64_t count)) /* 0 */ \
    F(int64_t, stream_fill, (accelrt_stream_t stream, void *target, const void *value, int itemsize, int64_t count)) /* 0 */ \
    F(accelrt_event_t, event_from, (PyObject *event)) \
    F(int64_t, event_record, (accelrt_event_t event, accelrt_stream_t stream)) /* 0 */ \
    F(int64_t, event_synchronize, (accelrt_event_t event)) /* 0 */ \
    F(int64_t, event_query, (accelrt_event_t event)) /* a count: 1 if its work is done, or 0 */ \
    F(int64_t, event_milliseconds, (accelrt_event_t start, accelrt_event_t end, float *milliseconds)) /* 0 */ \
    F(accelrt_module_t, module_from, (PyObject *module)) \
    F(int64_t, module_variable, (accelrt_module_t module, const char *name, void **ptr, int64_t *nbytes)) /* 0 */ \
    F(int64_t, tensor_map_encode, (const accelrt_tiling_t *tiling, void *map)) /* 0 */ \
    F(accelrt_kernel_t, kernel_from, (PyObject *kernel)) \
    F(int64_t, kernel_launch, (accelrt_kernel_t kernel, accelrt_stream_t stream, const unsigned int *grid, const unsigned int *block, unsigned int shared_memory, void **arguments)) /* 0 */ \
    F(int64_t, kernel_launch_with, (accelrt_kernel_t kernel, accelrt_stream_t stream, const accelrt_launch_t *launch, void **arguments)) /* 0 */ \
    F(int64_t, kernel_occupancy, (accelrt_kernel_t kernel, int threads, unsigned int shared_memory)) /* a count of blocks */ \
    F(int64_t, kernel_scratch_bytes, (accelrt_kernel_t kernel)) /* a count of bytes */ \
    F(accelrt_graph_t, graph_from, (PyObject *graph)) \
    F(int64_t, graph_launch, (accelrt_graph_t graph, accelrt_stream_t stream)) /* 0 */ \
    F(int, graph_update, (PyObject *graph, PyObject *stream, accelrt_enqueue_t enqueue, void *data)) \
    F(accelrt_blas_t, blas_from, (PyObject *blas)) \
    F(int64_t, blas_sgemm, (accelrt_blas_t blas, int math, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float *a, int lda, const float *b, int ldb, float beta, float *out, int ldc)) /* 0 */ \
    F(int64_t, blas_gemm, (accelrt_blas_t blas, const accelrt_gemm_t *gemm)) /* 0 */ \
    F(int64_t, blas_lock, (accelrt_blas_t blas, int math)) /* 0 */ \
    F(void *, blas_handle, (accelrt_blas_t blas)) \
    F(int64_t, blas_unlock, (accelrt_blas_t blas)) /* 0 */ \
    F(accelrt_linear_t, linear_from, (PyObject *layer)) \
    F(int64_t, linear_run, (accelrt_linear_t layer, const void *x, void *out, const void *residual)) /* 0 */ \
    F(int64_t, linear_run_rows, (accelrt_linear_t layer, int64_t rows, const void *x, void *out, const void *residual)) /* 0 */ \
    F(accelrt_conv2d_t, conv2d_from, (PyObject *conv)) \
    F(int64_t, conv2d_run, (accelrt_conv2d_t conv, const void *x, void *out, const void *residual)) /* 0 */ \
    F(accelrt_pool2d_t, pool2d_from, (PyObject *pool)) \
    F(int64_t, pool2d_run, (accelrt_pool2d_t pool, const void *x, void *out)) /* 0 */ \
    F(accelrt_rnn_t, rnn_from, (PyObject *rnn)) \
    F(int64_t, rnn_run, (accelrt_rnn_t rnn, const void *x, void *out, const int32_t *lengths, const void *h, const void *c, void *h_out, void *c_out)) /* 0 */ \
    F(accelrt_tensor_t, tensor_from, (PyObject *tensor)) \
    F(int64_t, tensor_read, (accelrt_tensor_t tensor, void *ptr, int64_t size, int64_t offset)) /* a count of bytes */ \
    F(int64_t, tensor_write, (accelrt_tensor_t tensor, const void *ptr, int64_t size, int64_t offset)) /* a count of bytes */ \
    F(accelrt_call_t, call_from, (PyObject *call)) \
    F(int64_t, call_execute, (accelrt_call_t call)) /* 0 */ \
    F(int64_t, call_submit, (accelrt_call_t call, accelrt_batch_t *batch)) /* 0 */ \
    F(accelrt_plan_t, plan_from, (PyObject *plan)) \
    F(int64_t, plan_run, (accelrt_plan_t plan, int64_t times, int64_t start)) /* a count of whole iterations */ \
    F(int64_t, plan_tail_bytes, (accelrt_plan_t plan)) /* a count of bytes */

#define ACCELRT_DECLARE(result, name, parameters) static result(*accelrt_##name) parameters;
ACCELRT_FUNCTIONS(ACCELRT_DECLARE)
#undef ACCELRT_DECLARE

static inline int accelrt_import_function(PyObject *table, const char *name, void *pointer) {
    PyObject *capsule = PyDict_GetItemString(table, name);
    void *function = capsule ? PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)) : NULL;
    if (function == NULL) {
        PyErr_Format(PyExc_ImportError, "the installed accelrt has no %s: upgrade it", name);
        return -1;
    }
    memcpy(pointer, &function, sizeof function);
    return 0;
}

/* Returns 0, or -1 with ImportError if the installed accelrt is older than this header. */
static inline int accelrt_import(void) {
    PyObject *module = PyImport_ImportModule("accelrt.capi");
    PyObject *table = module ? PyObject_GetAttrString(module, "__pyx_capi__") : NULL;
    int failed = table == NULL || accelrt_import_function(table, "api_version", &accelrt_api_version) < 0;
    if (!failed && accelrt_api_version() < ACCELRT_API_VERSION) {
        PyErr_Format(PyExc_ImportError, "this module needs accelrt's C API version %d, and %d is installed: upgrade it",
                     ACCELRT_API_VERSION, accelrt_api_version());
        failed = 1;
    }
#define ACCELRT_IMPORT(result, name, parameters) failed = failed || accelrt_import_function(table, #name, &accelrt_##name) < 0;
    ACCELRT_FUNCTIONS(ACCELRT_IMPORT)
#undef ACCELRT_IMPORT
    Py_XDECREF(table);
    Py_XDECREF(module);
    return failed ? -1 : 0;
}

#ifdef __cplusplus
}
#endif

#endif
