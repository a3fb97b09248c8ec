# Reads into device memory, on all GPUs, by the way that they took.

cimport cython
from libc.stdint cimport uint64_t

cdef struct Reads:
    uint64_t nvidia_fs
    uint64_t peer_to_peer
    uint64_t through_host

# What start_counting changed.
cdef struct Counting:
    int old_level
    bint started


@cython.final
cdef class Verdict:
    cdef bint direct    # GPUDirect Storage is proven
    cdef bint known     # it is proven or disproven
    cdef str grounds
