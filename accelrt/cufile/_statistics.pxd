from libc.stdint cimport uint64_t

from accelrt._core.status cimport Status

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
