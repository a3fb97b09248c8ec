"""Buffers that are registered with cuFile. Transfers look them up with no lock, so a record is reused, never freed."""

cimport cython
from libc.stdlib cimport calloc

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, HOST_RUNTIME, Handle, close_resource, enter, leave, open_resource
from accelrt._core.span cimport HOST, READABLE, Span
from accelrt._core.status cimport Status, check
from accelrt._core.threads cimport atomic_load, atomic_store, atomic_store_pointer
from accelrt.cuda._context cimport bind_relaxed, primary_context, relax, unbind
from accelrt.cuda._dispose cimport call_relaxed
from accelrt.cuda._operand cimport take
from accelrt.cufile._driver cimport Driver, open_driver

from accelrt._core.setup_lock import setup_lock
from accelrt.errors import CufileError, LibraryUnavailable, Unsupported

# What keeps each region's memory and driver alive, by the region's address.
cdef dict keepers = {}


cdef Region* search_regions(const char* ptr, int64_t size) noexcept nogil:
    cdef Region* region = <Region*>atomic_load_pointer(&newest_region)
    while region != NULL:
        if enter(&region.resource) == 0:
            if region.base <= ptr and ptr + size <= region.base + region.size:
                return region
            leave(&region.resource, 0)
        region = region.older
    return NULL


cdef Status deregister(void* base) noexcept nogil:
    return vendor.cuFileBufDeregister(base)


cdef Status give_back(Region* region) noexcept nogil:
    return deregister(region.base) if region.context == NULL else call_relaxed(region.context, deregister, region.base)


cdef Status destroy_region(Resource* resource) noexcept nogil:
    cdef Region* region = <Region*>resource
    cdef Status status = leave(region.driver, give_back(region) if region.registered else 0)
    with gil:
        keepers.pop(<size_t>region, None)
    atomic_store(&region.taken, False)
    return status


cdef Region* vacant_region() except NULL:
    cdef Region* region
    with setup_lock():
        region = <Region*>atomic_load_pointer(&newest_region)
        while region != NULL and atomic_load(&region.taken):
            region = region.older
        if region == NULL:
            region = <Region*>calloc(1, sizeof(Region))
            if region == NULL:
                raise MemoryError
            region.older = <Region*>newest_region
            atomic_store_pointer(&newest_region, region)
        atomic_store(&region.taken, True)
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
    """What register() returns. Closing it, or leaving its `with` block, ends the registration.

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
    cdef Region* region = vacant_region()
    status = enter(&driver.state.resource)
    if status < 0:
        atomic_store(&region.taken, False)
        check(status)
    keepers[<size_t>region] = owner, driver
    region.base, region.size, region.context, region.driver = span.ptr, span.nbytes, context, &driver.state.resource
    with nogil:
        status = open_region(region)
    check(status)
    registration.state.region = region
    return registration
