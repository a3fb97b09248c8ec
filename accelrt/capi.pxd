# accelrt's steps for other Cython modules. include/accelrt.h offers the same to C and C++.
#
# The functions that take a Python object need the GIL. What they return is valid while that object is
# referenced. Call the rest without the GIL. They fail with a negative status for check(). No handle may be NULL.
#
# Each step says what it returns if it succeeds. Those that return 0 can be chained: `a() or b()` stops at a failure.
# It would also stop at a count, so put a step that returns one in whole() or ok().
#
# Nothing here holds a buffer that is given by its address, orders a stream or looks for signals:
# that is the caller's part.
# This API only grows. No signature, value or layout in it will change.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

cdef enum:
    API_VERSION = 4
    HOST = -1  # in place of a device's ordinal
    FP32 = 0
    TF32 = 3

# What status_kind returns, and what status_code then is.
cdef enum:
    KIND_SUCCESS = 0
    KIND_VENDOR = 1       # the vendor's code, such as a CUresult
    KIND_SYSTEM = 2       # errno
    KIND_UNSUPPORTED = 3  # 0; the library lacks a function
    KIND_REFUSED = 4      # one of those below, or another number for a bad argument
    KIND_RAISED = 5       # of no use; only check() can tell more

cdef enum:
    REFUSED_CLOSED = 1
    REFUSED_FORKED = 2
    REFUSED_EXITING = 3
    REFUSED_OUT_OF_MEMORY = 14
    REFUSED_CAPTURING = 15
    REFUSED_RUNNING = 16
    REFUSED_ABORTED = 26
    REFUSED_LEAVES_HOLE = 28
    REFUSED_SHORT_COUNT = 29

# The flags of queue_submit and queue_submit_pages.
cdef enum:
    QUEUE_WRITE = 1
    QUEUE_DIRECT = 2
    QUEUE_SYNC = 4
    QUEUE_REPLACE = 8         # only for the first
    QUEUE_SKIP_EXISTING = 16  # only for the second

# The flags of launch_t.
cdef enum:
    LAUNCH_COOPERATIVE = 1
    LAUNCH_PROGRAMMATIC = 2

cdef struct file_s
cdef struct context_s
cdef struct stream_s
cdef struct event_s
cdef struct module_s
cdef struct kernel_s
cdef struct graph_s
cdef struct blas_s
cdef struct linear_s
cdef struct conv2d_s
cdef struct pool2d_s
cdef struct rnn_s
cdef struct tensor_s
cdef struct call_s
cdef struct plan_s
cdef struct queue_s
cdef struct batch_s

ctypedef file_s* file_t
ctypedef context_s* context_t
ctypedef stream_s* stream_t
ctypedef event_s* event_t
ctypedef module_s* module_t
ctypedef kernel_s* kernel_t
ctypedef graph_s* graph_t
ctypedef blas_s* blas_t
ctypedef linear_s* linear_t
ctypedef conv2d_s* conv2d_t
ctypedef pool2d_s* pool2d_t
ctypedef rnn_s* rnn_t
ctypedef tensor_s* tensor_t
ctypedef call_s* call_t
ctypedef plan_s* plan_t
ctypedef queue_s* queue_t
ctypedef batch_s* batch_t

# A C-contiguous array of any kind.
ctypedef struct span_t:
    void* ptr
    int64_t nbytes
    int32_t device
    int32_t ndim
    int64_t shape[32]
    void* stream         # the CUstream on which it may still be in use, or NULL
    void* owner
    uint8_t dtype_code   # DLPack's: 0 int, 1 uint, 2 float, 4 bfloat and so on; 255 if accelrt does not know it
    uint8_t dtype_bits
    uint8_t readonly

ctypedef struct request_t:
    int64_t struct_size  # sizeof(request_t), so that it can grow
    file_t file          # or NULL, for a path
    const char* path
    void* ptr
    int64_t size
    int64_t offset
    int64_t result       # batch_wait sets it: a count, or a status
    int32_t device

ctypedef struct pool_t:
    int64_t struct_size  # sizeof(pool_t), so that it can grow
    void* ptr
    int64_t page_count
    int64_t page_bytes
    int64_t pitch        # from one page to the next; 0 counts as page_bytes
    int32_t device

# As the arguments of queue.read_pages.
ctypedef struct pages_t:
    int64_t struct_size  # sizeof(pages_t), so that it can grow
    const char** paths
    int64_t path_count
    const pool_t* pools
    int64_t pool_count
    const int64_t* numbers  # pages_per_path for each path in turn
    int64_t pages_per_path
    int64_t* results        # batch_wait sets one for each path: a count, or a status

ctypedef struct copy_t:
    int64_t struct_size  # sizeof(copy_t), so that it can grow
    void* target
    const void* source
    int64_t size
    int32_t target_device
    int32_t source_device

ctypedef struct launch_t:
    int64_t struct_size      # sizeof(launch_t), so that it can grow
    uint32_t grid[3]         # 1 for an axis that is not used; a 0 launches nothing
    uint32_t block[3]        # all 0 for that of a kernel from Triton
    uint32_t cluster[3]      # all 0 for none, or for the kernel's own
    uint32_t shared_memory
    uint32_t flags
    void* scratch            # for a kernel from Triton: kernel_scratch_bytes for each block of the grid, or NULL

# As the arguments of cuda.tensor_map. The axes are in the array's own order, and the strides are in bytes.
ctypedef struct tiling_t:
    int64_t struct_size  # sizeof(tiling_t), so that it can grow
    void* ptr
    int64_t shape[5]
    int64_t strides[5]
    int64_t box[5]
    int64_t element_strides[5]  # 0 counts as 1
    int32_t ndim
    int32_t device
    int32_t swizzle             # 0, 32, 64 or 128
    int32_t l2_promotion        # 0, 64, 128 or 256; cuda.tensor_map's default is 128
    uint8_t dtype_code
    uint8_t dtype_bits
    uint8_t pads_with_nan
    uint8_t tf32

# Row-major, as blas_sgemm: `batch` products, whose matrices are their strides apart. All of those count elements.
ctypedef struct gemm_t:
    int64_t struct_size  # sizeof(gemm_t), so that it can grow
    const void* a
    const void* b
    void* out
    int64_t stride_a
    int64_t stride_b
    int64_t stride_out
    double alpha         # 1 for the plain product
    double beta
    int32_t m
    int32_t n
    int32_t k
    int32_t lda
    int32_t ldb
    int32_t ldc
    int32_t batch        # 1 for a single product; 0 does nothing
    int32_t math
    uint8_t transpose_a
    uint8_t transpose_b
    uint8_t dtype_code   # of a and b, as in span_t
    uint8_t dtype_bits
    uint8_t out_is_float32  # or else it has their dtype

# It enqueues steps without the GIL, and returns 0 or a status.
ctypedef int64_t (*enqueue_t)(void* data) noexcept nogil

cdef int api_version() noexcept nogil
# Raises what the Python method would have raised, or returns its argument.
cdef int64_t check(int64_t status) except -1
cdef int status_kind(int64_t status) noexcept nogil
cdef int status_code(int64_t status) noexcept nogil
# For chains. Both return a failure as it is, and 0 for a count; but whole refuses a count other than `expected`.
cdef int64_t whole(int64_t count, int64_t expected) noexcept nogil  # 0
cdef int64_t ok(int64_t count) noexcept nogil  # 0

# Any function of a library that accelrt.load knows, by its exported name; and an object's `handle`, or NULL for None.
cdef void* address(const char* library, const char* name) except NULL
cdef void* handle_from(object owner) except? NULL

cdef int span_from(object array, span_t* span, int writable) except -1
cdef void span_release(span_t* span) noexcept

cdef file_t file_from(object file) except NULL
cdef int64_t file_read(
    file_t file, void* ptr, int64_t size, int64_t offset, int device
) noexcept nogil  # a count of bytes
cdef int64_t file_write(
    file_t file, const void* ptr, int64_t size, int64_t offset, int device
) noexcept nogil  # a count of bytes
# `count` rows of `width` bytes, packed at `ptr`. A short row is REFUSED_SHORT_COUNT.
cdef int64_t file_read_rows(
    file_t file, void* ptr, int64_t width, const int64_t* offsets, int64_t count, int device
) noexcept nogil  # a count of bytes
cdef int64_t file_write_rows(
    file_t file, const void* ptr, int64_t width, const int64_t* offsets, int64_t count, int device
) noexcept nogil  # a count of bytes
cdef int64_t file_read_tensor(
    file_t file, tensor_t tensor, int64_t size, int64_t offset, int64_t tensor_offset
) noexcept nogil  # a count of bytes
cdef int64_t file_write_tensor(
    file_t file, tensor_t tensor, int64_t size, int64_t offset, int64_t tensor_offset
) noexcept nogil  # a count of bytes

# The queue, the requests, and their files, paths and buffers must last until batch_wait. Call it once for each batch:
# it sets the results, frees the batch, and returns 0 or the first failure.
# batch_abort starts no more of the batch. If queue_submit fails there is no batch, and nothing is carried out.
cdef queue_t queue_from(object queue) except NULL
cdef int64_t queue_submit(
    queue_t queue, request_t* requests, int64_t count, int flags, int priority, batch_t* batch
) noexcept nogil  # 0
# Only the pools' memory and the results must last until batch_wait.
cdef int64_t queue_submit_pages(
    queue_t queue, const pages_t* pages, int flags, int priority, batch_t* batch
) noexcept nogil  # 0
cdef int64_t batch_poll(batch_t batch) noexcept nogil  # a count: 1 if batch_wait would not block, or 0
cdef int64_t batch_abort(batch_t batch) noexcept nogil  # 0
cdef int64_t batch_wait(batch_t batch) noexcept nogil  # 0

cdef context_t context_from(object context) except NULL
cdef int64_t context_push(context_t context) noexcept nogil  # 0
cdef int64_t context_pop(context_t context) noexcept nogil  # 0

cdef stream_t stream_from(object stream) except NULL
cdef void* stream_handle(stream_t stream) noexcept nogil
cdef int64_t stream_synchronize(stream_t stream) noexcept nogil  # 0
cdef int64_t stream_wait(stream_t stream, event_t event) noexcept nogil  # 0
cdef int64_t stream_copy(
    stream_t stream, void* target, int target_device, const void* source, int source_device, int64_t size
) noexcept nogil  # 0
cdef int64_t stream_copy_many(stream_t stream, const copy_t* copies, int64_t count) noexcept nogil  # 0
# Sets `count` elements in the stream's device to the `itemsize` bytes at `value`: 1, 2, 4, 8 or 16.
cdef int64_t stream_fill(
    stream_t stream, void* target, const void* value, int itemsize, int64_t count
) noexcept nogil  # 0

# event_milliseconds waits for both events.
cdef event_t event_from(object event) except NULL
cdef int64_t event_record(event_t event, stream_t stream) noexcept nogil  # 0
cdef int64_t event_synchronize(event_t event) noexcept nogil  # 0
cdef int64_t event_query(event_t event) noexcept nogil  # a count: 1 if its work is done, or 0
cdef int64_t event_milliseconds(event_t start, event_t end, float* milliseconds) noexcept nogil  # 0

cdef module_t module_from(object module) except NULL
cdef int64_t module_variable(module_t module, const char* name, void** ptr, int64_t* nbytes) noexcept nogil  # 0

# `map` has room for 128 bytes. Pass its address as a kernel's argument.
cdef int64_t tensor_map_encode(const tiling_t* tiling, void* map) noexcept nogil  # 0

# `grid` and `block` have three extents each, and `arguments` the address of each value. For a kernel from
# Triton, leave out its constants, and give a descriptor as Triton expands it.
cdef kernel_t kernel_from(object kernel) except NULL
cdef int64_t kernel_launch(
    kernel_t kernel, stream_t stream, const unsigned int* grid, const unsigned int* block, unsigned int shared_memory,
    void** arguments
) noexcept nogil  # 0
cdef int64_t kernel_launch_with(
    kernel_t kernel, stream_t stream, const launch_t* launch, void** arguments
) noexcept nogil  # 0
cdef int64_t kernel_occupancy(
    kernel_t kernel, int threads, unsigned int shared_memory
) noexcept nogil  # a count of blocks
cdef int64_t kernel_scratch_bytes(kernel_t kernel) noexcept nogil  # a count of bytes

# graph_update is `with stream.capture(update=graph):` around `enqueue`. The graph keeps the calls, layers and kernels
# that were run, but not an array that a step was given by its address.
cdef graph_t graph_from(object graph) except NULL
cdef int64_t graph_launch(graph_t graph, stream_t stream) noexcept nogil  # 0
cdef int graph_update(object graph, object stream, enqueue_t enqueue, void* data) except -1

# Row-major: out (m x n) = alpha * a (m x k) @ b (k x n) + beta * out. It takes the lock itself.
cdef blas_t blas_from(object blas) except NULL
cdef int64_t blas_sgemm(
    blas_t blas, int math, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float* a, int lda,
    const float* b, int ldb, float beta, float* out, int ldc
) noexcept nogil  # 0
cdef int64_t blas_gemm(blas_t blas, const gemm_t* gemm) noexcept nogil  # 0
# Around raw cuBLAS calls on blas_handle. The lock also makes the context current. Take it without the GIL,
# and leave the handle's settings as they are.
cdef int64_t blas_lock(blas_t blas, int math) noexcept nogil  # 0
cdef void* blas_handle(blas_t blas) noexcept nogil
cdef int64_t blas_unlock(blas_t blas) noexcept nogil  # 0

# Arrays of the prepared shapes and dtype. Those after `out` may be NULL; `lengths` is in host memory.
cdef linear_t linear_from(object layer) except NULL
cdef int64_t linear_run(linear_t layer, const void* x, void* out, const void* residual) noexcept nogil  # 0
cdef int64_t linear_run_rows(
    linear_t layer, int64_t rows, const void* x, void* out, const void* residual
) noexcept nogil  # 0
cdef conv2d_t conv2d_from(object conv) except NULL
cdef int64_t conv2d_run(conv2d_t conv, const void* x, void* out, const void* residual) noexcept nogil  # 0
cdef pool2d_t pool2d_from(object pool) except NULL
cdef int64_t pool2d_run(pool2d_t pool, const void* x, void* out) noexcept nogil  # 0
cdef rnn_t rnn_from(object rnn) except NULL
cdef int64_t rnn_run(
    rnn_t rnn, const void* x, void* out, const int32_t* lengths, const void* h, const void* c, void* h_out, void* c_out
) noexcept nogil  # 0

cdef tensor_t tensor_from(object tensor) except NULL
cdef int64_t tensor_read(tensor_t tensor, void* ptr, int64_t size, int64_t offset) noexcept nogil  # a count of bytes
cdef int64_t tensor_write(
    tensor_t tensor, const void* ptr, int64_t size, int64_t offset
) noexcept nogil  # a count of bytes

# What any bind() gives. call_submit is for a Neuron call alone, and its batch is as that of queue_submit:
# keep the call referenced until batch_wait, and do not execute it before that.
cdef call_t call_from(object call) except NULL
cdef int64_t call_execute(call_t call) noexcept nogil  # 0
cdef int64_t call_submit(call_t call, batch_t* batch) noexcept nogil  # 0

cdef plan_t plan_from(object plan) except NULL
cdef int64_t plan_run(plan_t plan, int64_t times, int64_t start) noexcept nogil  # a count of whole iterations
cdef int64_t plan_tail_bytes(plan_t plan) noexcept nogil  # a count of bytes
