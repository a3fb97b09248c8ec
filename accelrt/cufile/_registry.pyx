"""Buffers that are registered with cuFile.

A region's scale is the least power of two above its size, and it is hashed by the cell of that size in which it starts.
So an address can only belong to a region that starts in its own cell or the one before, at some scale. Transfers walk
the chains with no lock, so a record is never freed, and is reused only in its own chain.
"""

cimport cython
from libc.stdlib cimport calloc

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, HOST_RUNTIME, Handle, close_resource, enter, leave, open_resource
from accelrt._core.span cimport HOST, READABLE, Span
from accelrt._core.status cimport Status, check
from accelrt._core.threads cimport atomic_add, atomic_load_pointer, atomic_store, atomic_store_pointer, atomic_sub
from accelrt.cuda._context cimport bind_relaxed, primary_context, relax, unbind
from accelrt.cuda._dispose cimport call_relaxed
from accelrt.cuda._operand cimport take
from accelrt.cufile._driver cimport Driver, open_driver

from accelrt._core.setup_lock import setup_lock
from accelrt.errors import CufileError, LibraryUnavailable, Unsupported


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll" (uint64_t number)

cdef enum:
    CHAIN_BITS = 14
    CHAIN_COUNT = 1 << CHAIN_BITS
    SCALE_COUNT = 64

cdef void* chains[<int>CHAIN_COUNT]
cdef uint64_t regions_of_scale[<int>SCALE_COUNT]

# What keeps each region's memory and driver alive, by the region's address.
cdef dict keepers = {}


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


cdef Status deregister(void* base) noexcept nogil:
    return vendor.cuFileBufDeregister(base)


cdef Status give_back(Region* region) noexcept nogil:
    return deregister(region.base) if region.context == NULL else call_relaxed(region.context, deregister, region.base)


cdef void vacate(Region* region) noexcept with gil:
    keepers.pop(<size_t>region, None)
    atomic_sub(&regions_of_scale[scale_of(region.size)], 1)
    atomic_sub(&region_count, 1)
    atomic_store(&region.taken, False)


cdef Status destroy_region(Resource* resource) noexcept nogil:
    cdef Region* region = <Region*>resource
    cdef Status status = leave(region.driver, give_back(region) if region.registered else 0)
    vacate(region)
    return status


cdef Region* occupy(char* base, int64_t size) except NULL:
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


cdef Status open_region(Region* region) noexcept nogil:
    cdef Status bound = bind_relaxed(region.context) if region.context != NULL else relax()
    cdef Status status = bound if bound < 0 else vendor.cuFileBufRegister(region.base, region.size, 0)
    region.registered = status == 0
    status = unbind(bound, status) or open_resource(&region.resource, CUDA_RUNTIME, NULL, destroy_region)
    if status < 0:
        destroy_region(&region.resource)
    return status


cdef struct RegistrationState:
    Resource resource
    Region* region


cdef Status end_registration(Resource* resource) noexcept nogil:
    cdef Region* region = (<RegistrationState*>resource).region
    return close_resource(&region.resource) if region != NULL else 0


@cython.final
cdef class Registration(Handle):
    """Registration()\n--\n
    What register() returns. Closing it, or leaving its `with` block, ends the registration.

    `reason` says why it is not active, or is None.
    """

    cdef RegistrationState state
    cdef object __weakref__
    cdef readonly object reason

    def __init__(self):
        raise TypeError("use cufile.register(array)")

    @property
    def active(self):
        """Whether the array is registered with cuFile."""
        return self.state.region != NULL and not self.closed


def register(array):
    """Register an array's memory with cuFile, which spares a copy in transfers to it and to its slices.

    Where cuFile cannot serve at all, files take the POSIX route and there is nothing to register:
    the result then has `active` false and a `reason`.
    """
    cdef Span span
    cdef Driver driver
    cdef Status status
    owner = take(array, &span, READABLE, "array")
    cdef ContextState* context = NULL
    if span.device != HOST:
        context = primary_context(span.device)
    cdef Registration registration = Registration.__new__(Registration)
    registration.begin(&registration.state.resource, HOST_RUNTIME, NULL, end_registration)
    if span.nbytes == 0:
        registration.reason = "the array is empty"
        return registration
    try:
        driver = open_driver(False)
    except (CufileError, LibraryUnavailable, Unsupported) as error:
        registration.reason = str(error)
        return registration
    cdef Region* region = occupy(span.ptr, span.nbytes)
    status = enter(&driver.state.resource)
    if status < 0:
        vacate(region)
        check(status)
    keepers[<size_t>region] = owner, driver
    region.context, region.driver = context, &driver.state.resource
    with nogil:
        status = open_region(region)
    check(status)
    registration.state.region = region
    return registration
