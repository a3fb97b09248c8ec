cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cublas._blas cimport Blas, BlasState
from accelrt.cuda._work cimport Operands
from accelrt.raw cimport cublasLtMatmulDesc_t, cublasLtMatmulHeuristicResult_t, cublasLtMatrixLayout_t

cdef enum:
    MAX_RANK = 8
    FAST_ALIGNMENT = 16  # what tensor cores want of an address

# x, or out and the residual.
cdef struct Side:
    cublasLtMatrixLayout_t layout
    DType dtype
    int64_t itemsize
    int ndim
    int64_t shape[<int>MAX_RANK]

cdef struct LinearState:
    Resource resource
    BlasState* blas
    cublasLtMatmulDesc_t product
    cublasLtMatrixLayout_t weight_layout
    const char* weight
    int64_t weight_extent
    Side x
    Side out
    # The second serves arrays that are aligned only to their elements. Its `state` says whether there is one.
    cublasLtMatmulHeuristicResult_t algorithms[2]
    char* workspace  # for runs outside a capture
    size_t workspace_bytes

cdef struct LinearRun:
    const char* x
    char* out
    const char* residual  # or NULL


@cython.final
cdef class Linear(Handle):
    cdef LinearState state
    cdef readonly Blas blas
    cdef object __weakref__


cdef int take_linear(Operands* operands, void* run, void** arguments) except -1
cdef Status linear_run(LinearState* layer, const LinearRun* run) noexcept nogil
