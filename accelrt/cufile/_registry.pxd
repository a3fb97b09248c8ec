from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Resource
from accelrt._core.threads cimport atomic_load
from accelrt.cuda._context cimport ContextState

cdef struct Region:
    Resource resource
    char* base
    int64_t size
    ContextState* context  # NULL for host memory
    Resource* driver
    bint registered
    uint64_t taken         # a Registration has it
    Region* older          # the next in its chain

cdef uint64_t region_count

cdef Region* search_regions(const char* ptr, int64_t size) noexcept nogil


cdef inline Region* enter_region(const char* ptr, int64_t size) noexcept nogil:
    """The registered buffer that contains these bytes, to be left afterwards; or NULL."""
    return search_regions(ptr, size) if atomic_load(&region_count) else NULL
