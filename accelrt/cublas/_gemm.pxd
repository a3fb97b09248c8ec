from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.span cimport Span
from accelrt._core.status cimport Status
from accelrt.raw cimport cublasHandle_t

# An operand as it takes part in the product.
cdef struct Matrix:
    char* ptr
    int64_t rows
    int64_t columns
    int64_t leading      # elements from one stored line to the next
    int64_t batch
    int64_t batch_stride
    int64_t extent       # bytes from the first element to past the last
    bint transposed      # the stored lines are columns

# out = alpha * a @ b + beta * out
cdef struct Gemm:
    Matrix a
    Matrix b
    Matrix out
    DType dtype
    double alpha
    double beta
    int math
    bint transpose_a  # as the caller asks; the matrices say what cuBLAS is told
    bint transpose_b


cdef int read_weight(Matrix* matrix, const Span* span) except -1
cdef int prepare_gemm(Gemm* gemm, const Span* a, const Span* b, const Span* out) except -1
cdef Status describe_matrix(
    Matrix* matrix, const void* ptr, int rows, int columns, int leading, bint transposed
) noexcept nogil
cdef Status enqueue_gemm(cublasHandle_t handle, const Gemm* gemm) noexcept nogil
