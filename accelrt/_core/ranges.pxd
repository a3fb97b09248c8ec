cimport cython
from libc.stdint cimport int64_t, uint64_t

cdef struct Node:
    const char* start
    const char* end
    int64_t stamp
    uint64_t priority
    Node* children[2]
    # Of the node and all below it.
    const char* last_end
    int64_t highest_stamp


@cython.final
cdef class StampedRanges:
    cdef Node* root
    cdef uint64_t count

    cdef int stamp(self, const char* ptr, int64_t extent, int64_t stamp) except -1
    cdef int64_t highest(self, const char* ptr, int64_t extent) noexcept
