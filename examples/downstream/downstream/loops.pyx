"""Loops that release the GIL once."""

from libc.errno cimport ENOENT
from libc.stdint cimport int64_t

from accelrt cimport capi, raw


def multiply_file(file, blas, chunk, weights, out):
    """out = (the file's float32 rows) @ weights, read a `chunk` at a time. Returns the number of rows."""
    cdef capi.file_t source = capi.file_from(file)
    cdef capi.blas_t handle = capi.blas_from(blas)
    cdef capi.stream_t stream = capi.stream_from(blas.stream)
    cdef capi.span_t x, w, y
    cdef int64_t status = 0, done = 0
    cdef int rows, width, outputs
    x.owner = w.owner = y.owner = NULL
    try:
        capi.span_from(chunk, &x, True)
        capi.span_from(weights, &w, False)
        capi.span_from(out, &y, True)
        if not (is_matrix(&x) and is_matrix(&w) and is_matrix(&y)):
            raise ValueError("chunk, weights and out must be float32 matrices on a device")
        width, outputs = <int>w.shape[0], <int>w.shape[1]
        if x.shape[1] != width or y.shape[1] != outputs:
            raise ValueError("the shapes do not make a product")
        with nogil:
            while True:
                # capi orders nothing, so the last product must be done before its chunk is read over.
                status = capi.stream_synchronize(stream)
                if status < 0:
                    break
                status = capi.file_read(
                    source, x.ptr, min(x.shape[0], y.shape[0] - done) * width * 4, done * width * 4, x.device
                )
                rows = <int>(status // (width * 4))
                if rows <= 0:
                    break
                status = capi.blas_sgemm(
                    handle, capi.FP32, False, False, rows, outputs, width,
                    1, <float*>x.ptr, width, <float*>w.ptr, outputs, 0, <float*>y.ptr + done * outputs, outputs,
                )
                if status < 0:
                    break
                done += rows
        capi.check(status)
    finally:
        capi.span_release(&x)
        capi.span_release(&w)
        capi.span_release(&y)
    return done


cdef bint is_matrix(capi.span_t* span) noexcept:
    cdef bint is_float32 = span.dtype_code == 2 and span.dtype_bits == 32
    return is_float32 and span.ndim == 2 and span.nbytes != 0 and span.device != capi.HOST


def read_if_present(queue, bytes path, page):
    """Read a page's file through a queue. Returns the byte count, or None if there is no such file."""
    cdef capi.queue_t handle = capi.queue_from(queue)
    cdef capi.span_t span
    cdef capi.batch_t batch
    cdef int64_t status
    capi.span_from(page, &span, True)
    cdef capi.request_t request = capi.request_t(
        sizeof(capi.request_t), NULL, path, span.ptr, span.nbytes, 0, 0, span.device
    )
    with nogil:
        status = capi.queue_submit(handle, &request, 1, 0, 0, &batch) or capi.batch_wait(batch)
    capi.span_release(&span)
    if capi.status_kind(status) == capi.KIND_SYSTEM and capi.status_code(status) == ENOENT:
        return None
    capi.check(status)
    return request.result


def execute_many(call, int64_t times):
    """Execute a Neuron call that many times."""
    cdef capi.call_t handle = capi.call_from(call)
    cdef int64_t status = 0
    with nogil:
        while times > 0 and status == 0:
            status = capi.call_execute(handle)
            times -= 1
    capi.check(status)


def math_mode(blas):
    """A raw cuBLAS call on accelrt's handle, under its lock."""
    cdef capi.blas_t handle = capi.blas_from(blas)
    cdef raw.cublasMath_t mode = raw.CUBLAS_DEFAULT_MATH
    cdef raw.cublasStatus_t result = raw.CUBLAS_STATUS_SUCCESS
    cdef int64_t status
    with nogil:
        status = capi.blas_lock(handle, capi.TF32)
        if status == 0:
            result = raw.cublasGetMathMode(<raw.cublasHandle_t>capi.blas_handle(handle), &mode)
            status = capi.blas_unlock(handle)
    capi.check(status)
    if result != raw.CUBLAS_STATUS_SUCCESS:
        raise RuntimeError(f"cublasGetMathMode returned {<int>result}")
    return <int>mode
