# Bring together the requests that are neighbours in a file but not in their call, and put them back afterwards.

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free, qsort
from libc.string cimport strcmp

from accelrt._io.state cimport Job, Request, are_neighbours

cdef enum:
    MARK_BITS = 32  # for each request, so that few marks collide


cdef inline bint share_a_file(const Request* one, const Request* other) noexcept nogil:
    if one.file != NULL or other.file != NULL:
        return one.file == other.file
    return one.path == other.path or strcmp(one.path, other.path) == 0


cdef inline uint64_t mark_of(int64_t offset, int64_t count) noexcept nogil:
    return (<uint64_t>offset * <uint64_t>0x9E3779B97F4A7C15 >> 32) * <uint64_t>(count * MARK_BITS) >> 32


cdef bint is_worth_sorting(const Request* requests, int64_t count) noexcept nogil:
    """Whether about a quarter of them would gain a neighbour. Finding that out costs far less than sorting."""
    cdef unsigned char* starts = <unsigned char*>calloc(count, MARK_BITS // 8)
    cdef int64_t index, gains = 0
    cdef uint64_t mark
    if starts == NULL:
        return False
    for index in range(count):
        if index == 0 or not are_neighbours(&requests[index - 1].transfer, &requests[index].transfer):
            mark = mark_of(requests[index].transfer.offset, count)
            starts[mark // 8] |= 1 << mark % 8
    for index in range(count):
        mark = mark_of(requests[index].transfer.offset + requests[index].transfer.size, count)
        gains += starts[mark // 8] >> mark % 8 & 1
    free(starts)
    return gains * 4 >= count


cdef int compare_places(const void* first, const void* second) noexcept nogil:
    cdef const Request* one = <const Request*>first
    cdef const Request* other = <const Request*>second
    if one.transfer.offset != other.transfer.offset:
        return 1 if one.transfer.offset > other.transfer.offset else -1
    return 1 if one.number > other.number else -1


cdef void sort_neighbours(Job* job) noexcept nogil:
    """Only within each stretch of the call that names one file."""
    cdef Request* requests = job.requests
    cdef int64_t first = 0, index, other
    cdef bint rises = True
    job.is_sorted = False
    for index in range(1, job.count + 1 if not job.is_paged else 0):
        if index < job.count and share_a_file(&requests[first], &requests[index]):
            rises &= requests[index - 1].transfer.offset <= requests[index].transfer.offset
            continue
        if not rises and is_worth_sorting(requests + first, index - first):
            for other in range(0 if job.is_sorted else job.count):
                requests[other].number = other
            job.is_sorted = True
            qsort(requests + first, index - first, sizeof(Request), compare_places)
        first, rises = index, True


cdef void restore_order(Job* job) noexcept nogil:
    cdef Request moved
    cdef int64_t index
    for index in range(job.count if job.is_sorted else 0):
        while job.requests[index].number != index:
            moved = job.requests[index]
            job.requests[index] = job.requests[moved.number]
            job.requests[moved.number] = moved
    job.is_sorted = False
