cimport cython
from libc.stdint cimport uint64_t

from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cufile._driver cimport Driver
from accelrt.raw cimport CUfileHandle_t

# Reads into device memory, on all GPUs, by the way that they took.
cdef struct Reads:
    uint64_t nvidia_fs
    uint64_t peer_to_peer
    uint64_t through_host

# What start_counting changed.
cdef struct Counting:
    int old_level
    bint started


cdef bint has_statistics() noexcept nogil
cdef Status start_counting(Counting* counting) noexcept nogil
cdef Status count_reads(Reads* reads) noexcept nogil
cdef Status stop_counting(const Counting* counting) noexcept nogil


@cython.final
cdef class Verdict:
    cdef bint direct    # GPUDirect Storage is proven
    cdef bint known     # it is proven or disproven
    cdef str grounds


cdef Verdict unknown(object grounds)
cdef Status register_descriptor(int descriptor, CUfileHandle_t* handle) noexcept nogil
cdef Status deregister_handle(CUfileHandle_t handle) noexcept nogil
cdef Verdict known_verdict(Driver driver, int descriptor)
cdef Verdict test_file(Driver driver, int descriptor, CUfileHandle_t handle, ContextState* context)
