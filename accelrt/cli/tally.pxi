# A count of requests by their latency, which takes the same memory however many there are.

cimport cython
from libc.stdint cimport int64_t, uint64_t


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll" (uint64_t number)

cdef enum:
    STEP_BITS = 7  # each doubling of the time has 128 buckets, so the middle of one is within 0.4% of all that it holds
    STEPS = 1 << STEP_BITS
    BUCKETS = (64 - STEP_BITS) * STEPS


@cython.final
cdef class Tally:
    """Tally()\n--\n
    The requests that one thread has finished."""

    cdef readonly int64_t requests
    cdef readonly int64_t writes
    cdef int64_t buckets[<int>BUCKETS]

    cdef void count(self, int64_t nanoseconds, bint write) noexcept nogil:
        cdef int dropped_bits = 63 - leading_zeros(nanoseconds | STEPS) - STEP_BITS
        self.buckets[dropped_bits * STEPS + (nanoseconds >> dropped_bits)] += 1
        self.requests += 1
        self.writes += write

    def latencies(self):
        """How many requests took about each number of nanoseconds."""
        cdef int64_t bucket, dropped_bits
        found = {}
        for bucket in range(<int>BUCKETS):
            if self.buckets[bucket]:
                dropped_bits = max(bucket // STEPS - 1, 0)
                found[(2 * (bucket - dropped_bits * STEPS) + 1) << dropped_bits >> 1] = self.buckets[bucket]
        return found
