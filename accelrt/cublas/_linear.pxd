cimport cython
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cublas._blas cimport Blas, BlasState
from accelrt.raw cimport (
    cublasLtMatmulDesc_t,
    cublasLtMatmulDescAttributes_t,
    cublasLtMatmulHeuristicResult_t,
    cublasLtMatrixLayout_t,
)

cdef enum:
    MAX_RANK = 8
    FAST_ALIGNMENT = 16  # what tensor cores want of an address
    BUCKETS = 64

# x, or out and the residual.
cdef struct Side:
    DType dtype
    int64_t itemsize
    int ndim
    int64_t shape[<int>MAX_RANK]

cdef struct Algorithm:
    cublasLtMatmulHeuristicResult_t found  # its `state` says whether there is one
    bint only_in_place

# A bias or a scale at an address that kernels fault on. Each run copies it to the start of the workspace.
cdef struct Staged:
    cublasLtMatmulDescAttributes_t attribute
    const char* source
    int64_t nbytes
    int64_t offset

# What depends on the number of rows.
cdef struct Variant:
    int64_t rows
    cublasLtMatrixLayout_t x_layout
    cublasLtMatrixLayout_t out_layout
    Algorithm algorithms[2][2]  # by whether the arrays are aligned only to their elements, and the residual is apart
    uint64_t ways_run           # a bit for each way that it has run in, after which nothing more is loaded
    Variant* next

cdef struct LinearState:
    Resource resource
    BlasState* blas
    cublasLtMatmulDesc_t product
    cublasLtMatrixLayout_t weight_layout
    const char* weight
    int64_t weight_extent
    Side x
    Side out
    Variant full                # for the rows that it was prepared for
    void* fewer[<int>BUCKETS]   # lists of those for fewer, by their rows. Each is whole before it is listed.
    Staged staged[3]
    int staged_count
    size_t staged_bytes
    char* workspace  # for runs outside a capture
    size_t workspace_bytes

cdef struct LinearRun:
    Variant* variant  # NULL if the result is empty
    const char* x
    char* out
    const char* residual  # or NULL


@cython.final
cdef class Linear(Handle):
    cdef LinearState state
    cdef readonly Blas blas
    cdef object __weakref__


cdef Status linear_run(
    LinearState* layer, int64_t rows, const char* x, char* out, const char* residual
) noexcept nogil
