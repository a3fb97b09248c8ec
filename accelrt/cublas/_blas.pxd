cimport cython
from libc.stdint cimport uint64_t

from accelrt._core.resource cimport Handle
from accelrt._core.status cimport Status
from accelrt.cublas._gemm cimport Gemm
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._stream cimport Stream
from accelrt.cuda._work cimport Operands, Section
from accelrt.raw cimport cublasHandle_t, cublasLtHandle_t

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


cdef int take_gemm(Operands* operands, void* gemm, void** arguments) except -1
cdef Status blas_lock(BlasState* blas, int math) noexcept nogil
cdef Status blas_unlock(BlasState* blas) noexcept nogil
cdef Status blas_gemm(BlasState* blas, const Gemm* gemm) noexcept nogil
