# The table of the buffers that are registered with cuFile.
#
# A region's scale is the least power of two above its size, and it is hashed by the cell of that size in which it
# starts. So an address can only belong to a region that starts in its own cell or the one before, at some scale.
# Transfers walk the chains with no lock, so a record is never freed, and is reused only in its own chain.

from libc.stdlib cimport calloc

from accelrt._core.resource cimport enter, leave
from accelrt._core.threads cimport (
    atomic_add,
    atomic_load,
    atomic_load_pointer,
    atomic_store,
    atomic_store_pointer,
    atomic_sub,
)

from accelrt._core.setup_lock import setup_lock


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll" (uint64_t number)

cdef enum:
    CHAIN_BITS = 14
    CHAIN_COUNT = 1 << CHAIN_BITS
    SCALE_COUNT = 64

cdef void* chains[<int>CHAIN_COUNT]
cdef uint64_t regions_of_scale[<int>SCALE_COUNT]
cdef uint64_t region_count = 0


cdef inline int scale_of(int64_t size) noexcept nogil:
    return SCALE_COUNT - leading_zeros(size | 1)


cdef inline void** chain_of(int scale, uint64_t cell) noexcept nogil:
    return &chains[(cell * SCALE_COUNT + scale) * 0x9E3779B97F4A7C15ULL >> (64 - CHAIN_BITS)]


cdef Region* search_chain(void** chain, const char* ptr, int64_t size) noexcept nogil:
    cdef Region* region = <Region*>atomic_load_pointer(chain)
    while region != NULL:
        if enter(&region.resource) == 0:
            if region.base <= ptr and ptr + size <= region.base + region.size:
                return region
            leave(&region.resource, 0)
        region = region.older
    return NULL


cdef Region* search_regions(const char* ptr, int64_t size) noexcept nogil:
    cdef Region* region
    cdef int scale, before
    for scale in range(scale_of(size), SCALE_COUNT):
        if atomic_load(&regions_of_scale[scale]):
            for before in range(2):
                region = search_chain(chain_of(scale, (<uint64_t>ptr >> scale) - before), ptr, size)
                if region != NULL:
                    return region
    return NULL


cdef inline Region* enter_region(const char* ptr, int64_t size) noexcept nogil:
    """The registered buffer that contains these bytes, to be left afterwards; or NULL."""
    return search_regions(ptr, size) if atomic_load(&region_count) else NULL


def longest_chain():
    """The most records that a search of one chain can meet, by which a test can tell how its work grows."""
    cdef Region* region
    longest = 0
    for index in range(CHAIN_COUNT):
        region, length = <Region*>atomic_load_pointer(&chains[index]), 0
        while region != NULL:
            region, length = region.older, length + 1
        longest = max(longest, length)
    return longest


cdef Region* occupy_region(char* base, int64_t size) except NULL:
    """A record for these bytes, which searches pass over until its resource is opened."""
    cdef int scale = scale_of(size)
    cdef void** chain = chain_of(scale, <uint64_t>base >> scale)
    cdef Region* region
    with setup_lock():
        region = <Region*>atomic_load_pointer(chain)
        while region != NULL and atomic_load(&region.taken):
            region = region.older
        if region == NULL:
            region = <Region*>calloc(1, sizeof(Region))
            if region == NULL:
                raise MemoryError
            region.older = <Region*>chain[0]
            atomic_store_pointer(chain, region)
        atomic_store(&region.taken, True)
    region.base, region.size = base, size
    atomic_add(&regions_of_scale[scale], 1)
    atomic_add(&region_count, 1)
    return region


cdef void vacate_region(Region* region) noexcept nogil:
    atomic_sub(&regions_of_scale[scale_of(region.size)], 1)
    atomic_sub(&region_count, 1)
    atomic_store(&region.taken, False)
