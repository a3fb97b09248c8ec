# Which block each request of a thread goes to, and whether it writes. No list is kept, so a file can be of any size.

from libc.stdint cimport int64_t, uint64_t

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, whose multiples spread most evenly

cdef struct Order:
    int64_t first  # of the thread's blocks, which are numbered through all the files
    int64_t count
    int bits       # that the numbers below `count` need
    bint random
    double read_share


cdef int64_t shuffled(const Order* order, uint64_t index) noexcept nogil:
    """A permutation of the numbers below `count`: one of all that have as many bits, repeated until it gives one."""
    cdef uint64_t mask = (<uint64_t>1 << order.bits) - 1
    while True:
        for _ in range(3):
            index = (index + order.first + 1) * GOLDEN & mask
            index ^= index >> (order.bits // 2 + 1)
        if index < <uint64_t>order.count:
            return index


cdef inline int64_t block_of(const Order* order, int64_t number) noexcept nogil:
    return order.first + (shuffled(order, number % order.count) if order.random else number % order.count)


cdef inline bint is_write(const Order* order, int64_t number) noexcept nogil:
    return (<uint64_t>number * GOLDEN >> 32) / 4294967296.0 >= order.read_share
