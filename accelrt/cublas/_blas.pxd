cimport cython
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.resource cimport Handle
from accelrt._core.span cimport Span
from accelrt._core.status cimport Status
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._order.work cimport Section
from accelrt.cuda._stream cimport Stream
from accelrt.raw cimport cublasHandle_t, cublasLtHandle_t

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
    DType dtype  # of a and b
    DType out_dtype
    double alpha
    double beta
    int math
    bint transpose_a  # as the caller asks; the matrices say what cuBLAS is told
    bint transpose_b


cdef int read_weight(Matrix* matrix, const Span* span) except -1
cdef Status describe_matrix(
    Matrix* matrix, const void* ptr, int rows, int columns, int leading, bint transposed
) noexcept nogil

cdef enum:
    GRAPH_WORKSPACE_BYTES = 32 << 20  # the most that the cuBLAS manual recommends for any GPU
    KNOWN_SLOTS = 1024

cdef struct BlasState:
    Section section
    cublasHandle_t handle
    # The handle's settings, as far as they are known. The lock guards them.
    int math
    void* workspace
    cublasLtHandle_t lt_handle  # made with the first linear layer, or NULL
    Release destroy_lt_handle
    uint64_t known[<int>KNOWN_SLOTS]  # the fingerprints of products that have run, as far as there is room


@cython.final
cdef class Blas(Handle):
    cdef BlasState state
    cdef object __weakref__
    cdef readonly Stream stream


cdef Status check_product(const Gemm* gemm) noexcept nogil
cdef Status blas_lock(BlasState* blas, int math) noexcept nogil
cdef Status blas_unlock(BlasState* blas) noexcept nogil
cdef Status blas_gemm(BlasState* blas, const Gemm* gemm) noexcept nogil
