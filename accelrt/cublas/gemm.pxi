# Check the operands of a row-major product, and put it in cuBLAS's column-major terms.

from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.dtypes cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, dtype_facts, dtype_name
from accelrt._core.precision cimport MATH_FP32, MATH_TF32
from accelrt._core.span cimport Span, extent_of, may_overlap, shape_of
from accelrt._core.status cimport (
    BAD_DTYPE,
    BAD_LEADING_DIMENSION,
    MISALIGNED,
    NEGATIVE_ARGUMENT,
    NULL_POINTER,
    OUT_OVERLAPS,
    UNKNOWN_MATH,
    Status,
    refused,
)
from accelrt.cuda._operand cimport overlap
from accelrt.raw cimport (
    CUBLAS_COMPUTE_32F,
    CUBLAS_COMPUTE_32F_FAST_TF32,
    CUBLAS_COMPUTE_64F,
    CUBLAS_GEMM_DEFAULT,
    CUBLAS_TF32_TENSOR_OP_MATH,
    CUDA_R_16BF,
    CUDA_R_16F,
    CUDA_R_32F,
    CUDA_R_64F,
    cublasComputeType_t,
    cublasHandle_t,
    cublasOperation_t,
    cudaDataType,
)


cdef inline void transpose(Matrix* matrix) noexcept nogil:
    matrix.rows, matrix.columns, matrix.transposed = matrix.columns, matrix.rows, not matrix.transposed


cdef int read_strides(Matrix* matrix, const Span* span, int64_t itemsize, str name) except -1:
    cdef int64_t down = span.strides[span.ndim - 2], across = span.strides[span.ndim - 1]
    cdef int64_t between = span.strides[0] if matrix.batch > 1 else 0
    # The stride of an axis of one element means nothing.
    matrix.transposed = matrix.columns > 1 and across != itemsize
    cdef int64_t lines = matrix.columns if matrix.transposed else matrix.rows
    cdef int64_t width = matrix.rows if matrix.transposed else matrix.columns
    cdef int64_t pitch = (across if matrix.transposed else down) if lines > 1 else width * itemsize
    if (
        (matrix.transposed and matrix.rows > 1 and down != itemsize)
        or pitch < width * itemsize
        or between < 0
        or (pitch | between) % itemsize
    ):
        raise ValueError(f"{name} must have contiguous rows or contiguous columns, but is a strided view")
    matrix.leading, matrix.batch_stride = pitch // itemsize, between // itemsize
    matrix.extent = extent_of(span)
    if matrix.extent == 0:
        refuse_matrix(span, itemsize, name)
    return 0


cdef int refuse_matrix(const Span* span, int64_t itemsize, str name) except -1:
    if span.ndim != 2 and span.ndim != 3:
        raise ValueError(f"{name} must be a matrix or a batch of them, but has shape {shape_of(span)}")
    if <uintptr_t>span.ptr % itemsize:
        raise ValueError(f"{name} is not aligned to its {itemsize}-byte elements")
    raise OverflowError(f"{name} has shape {shape_of(span)}; cuBLAS takes extents and strides up to {INT_MAX}")


cdef inline int read_matrix(Matrix* matrix, const Span* span, int64_t itemsize, str name) except -1:
    if (span.ndim != 2 and span.ndim != 3) or <uintptr_t>span.ptr & (itemsize - 1):
        refuse_matrix(span, itemsize, name)
    matrix.ptr, matrix.rows, matrix.columns = span.ptr, span.shape[span.ndim - 2], span.shape[span.ndim - 1]
    matrix.batch = span.shape[0] if span.ndim == 3 else 1
    if span.contiguous:
        matrix.transposed, matrix.leading, matrix.extent = False, max(matrix.columns, 1), span.nbytes
        matrix.batch_stride = matrix.rows * matrix.columns if matrix.batch > 1 else 0
    else:
        read_strides(matrix, span, itemsize, name)
    if (matrix.rows | matrix.columns | matrix.batch | matrix.leading) > INT_MAX:
        refuse_matrix(span, itemsize, name)
    return 0


cdef int read_weight(Matrix* matrix, const Span* span) except -1:
    return read_matrix(matrix, span, dtype_facts[<int>span.dtype].itemsize, "weight")


cdef int refuse_dtypes(const Span* a, const Span* b, const Span* out) except -1:
    raise TypeError(
        "a, b and out must share one of float32, float16, bfloat16 and float64, though out may be float32 for the "
        f"16-bit ones; but they are {dtype_name(a.dtype)}, {dtype_name(b.dtype)} and {dtype_name(out.dtype)}"
    )


cdef int refuse_shapes(const Span* a, const Span* b, const Span* out, bint transpose_a, bint transpose_b) except -1:
    raise ValueError(
        f"the shapes do not make a product: a is {shape_of(a)}{', transposed' if transpose_a else ''}; "
        f"b is {shape_of(b)}{', transposed' if transpose_b else ''}; out is {shape_of(out)}"
    )


cdef bint overlaps_itself(const Matrix* out) noexcept nogil:
    """The matrices of a batch may follow one another, or be interleaved line by line."""
    cdef int64_t span_of_one = (out.rows - 1) * out.leading + out.columns
    if out.batch < 2 or out.rows == 0 or out.columns == 0 or out.batch_stride >= span_of_one:
        return False
    return out.batch_stride < out.columns or (out.batch - 1) * out.batch_stride + out.columns > out.leading


cdef inline int64_t itemsize_of(DType dtype) noexcept nogil:
    return 4 if dtype == FLOAT32 else 8 if dtype == FLOAT64 else 2


cdef inline bint multiplies(DType inputs, DType out) noexcept nogil:
    if inputs in (FLOAT16, BFLOAT16):
        return out == inputs or out == FLOAT32
    return out == inputs and inputs in (FLOAT32, FLOAT64)


cdef int prepare_gemm(Gemm* gemm, const Span* a, const Span* b, const Span* out) except -1:
    gemm.dtype, gemm.out_dtype = a.dtype, out.dtype
    if b.dtype != a.dtype or not multiplies(a.dtype, out.dtype):
        refuse_dtypes(a, b, out)
    read_matrix(&gemm.a, a, itemsize_of(a.dtype), "a")
    read_matrix(&gemm.b, b, itemsize_of(a.dtype), "b")
    read_matrix(&gemm.out, out, itemsize_of(out.dtype), "out")
    if gemm.transpose_a:
        transpose(&gemm.a)
    if gemm.transpose_b:
        transpose(&gemm.b)
    if (
        gemm.a.columns != gemm.b.rows
        or gemm.out.rows != gemm.a.rows
        or gemm.out.columns != gemm.b.columns
        or gemm.out.batch != (gemm.b.batch if gemm.a.batch == 1 else gemm.a.batch)
        or (gemm.b.batch != 1 and gemm.b.batch != gemm.out.batch)
    ):
        refuse_shapes(a, b, out, gemm.transpose_a, gemm.transpose_b)
    if (overlap(out.ptr, gemm.out.extent, a.ptr, gemm.a.extent) and may_overlap(out, a)) or (
        overlap(out.ptr, gemm.out.extent, b.ptr, gemm.b.extent) and may_overlap(out, b)
    ):
        raise ValueError("out overlaps a or b")
    if gemm.out.transposed:
        gemm.a, gemm.b = gemm.b, gemm.a
        transpose(&gemm.a)
        transpose(&gemm.b)
        transpose(&gemm.out)
    if not out.contiguous and overlaps_itself(&gemm.out):
        raise ValueError("the matrices of out overlap one another")
    return 0


cdef Status describe_matrix(
    Matrix* matrix, const void* ptr, int rows, int columns, int leading, bint transposed
) noexcept nogil:
    """A single matrix from a C caller. `rows` and `columns` are those in the product."""
    if rows < 0 or columns < 0:
        return refused(NEGATIVE_ARGUMENT)
    if leading < max(rows if transposed else columns, 1):
        return refused(BAD_LEADING_DIMENSION)
    matrix[0] = Matrix(<char*>ptr, rows, columns, leading, 1, 0, 0, transposed)
    return refused(NULL_POINTER) if ptr == NULL and rows and columns else 0


cdef Status check_product(const Gemm* gemm) noexcept nogil:
    """What is left to check of a C caller's product, once its matrices are described."""
    if gemm.math != MATH_FP32 and gemm.math != MATH_TF32:
        return refused(UNKNOWN_MATH)
    if not multiplies(gemm.dtype, gemm.out_dtype):
        return refused(BAD_DTYPE)
    if min(gemm.out.batch, gemm.a.batch_stride, gemm.b.batch_stride, gemm.out.batch_stride) < 0:
        return refused(NEGATIVE_ARGUMENT)
    if (<uintptr_t>gemm.a.ptr | <uintptr_t>gemm.b.ptr) % itemsize_of(gemm.dtype):
        return refused(MISALIGNED)
    if <uintptr_t>gemm.out.ptr % itemsize_of(gemm.out_dtype):
        return refused(MISALIGNED)
    return refused(OUT_OVERLAPS) if overlaps_itself(&gemm.out) else 0


cdef inline Status enqueue_gemm(cublasHandle_t handle, const Gemm* gemm) noexcept nogil:
    # A row-major matrix is its own transpose in column-major terms, so cuBLAS is asked for out' = b' a'.
    cdef const Matrix* a = &gemm.a
    cdef const Matrix* b = &gemm.b
    cdef const Matrix* out = &gemm.out
    cdef cublasOperation_t op_a = <cublasOperation_t>a.transposed, op_b = <cublasOperation_t>b.transposed
    cdef int m = <int>out.columns, n = <int>out.rows, k = <int>a.columns
    cdef float alpha = <float>gemm.alpha, beta = <float>gemm.beta
    if m == 0 or n == 0 or out.batch == 0:
        return 0
    if gemm.dtype == FLOAT32 and out.batch == 1:
        return vendor.cublasSgemm_v2(
            handle, op_b, op_a, m, n, k, &alpha, <float*>b.ptr, <int>b.leading, <float*>a.ptr, <int>a.leading,
            &beta, <float*>out.ptr, <int>out.leading,
        )

    cdef cudaDataType data = CUDA_R_16F if gemm.dtype == FLOAT16 else CUDA_R_16BF
    cdef cublasComputeType_t compute = CUBLAS_COMPUTE_32F
    cdef const void* scale = &alpha
    cdef const void* carry = &beta
    if gemm.dtype == FLOAT32:
        data = CUDA_R_32F
        if gemm.math == CUBLAS_TF32_TENSOR_OP_MATH:
            compute = CUBLAS_COMPUTE_32F_FAST_TF32
    elif gemm.dtype == FLOAT64:
        data, compute, scale, carry = CUDA_R_64F, CUBLAS_COMPUTE_64F, &gemm.alpha, &gemm.beta
    cdef cudaDataType result = CUDA_R_32F if gemm.out_dtype == FLOAT32 else data
    if out.batch == 1:
        return vendor.cublasGemmEx(
            handle, op_b, op_a, m, n, k, scale, b.ptr, data, <int>b.leading, a.ptr, data, <int>a.leading,
            carry, out.ptr, result, <int>out.leading, compute, CUBLAS_GEMM_DEFAULT,
        )
    return vendor.cublasGemmStridedBatchedEx(
        handle, op_b, op_a, m, n, k, scale,
        b.ptr, data, <int>b.leading, b.batch_stride,
        a.ptr, data, <int>a.leading, a.batch_stride,
        carry, out.ptr, result, <int>out.leading, out.batch_stride,
        <int>out.batch, compute, CUBLAS_GEMM_DEFAULT,
    )
