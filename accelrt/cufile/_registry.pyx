"""Buffers that are registered with cuFile."""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.resource cimport (
    CUDA_RUNTIME,
    HOST_RUNTIME,
    Handle,
    Resource,
    close_resource,
    enter,
    leave,
    open_resource,
)
from accelrt._core.span cimport HOST, READABLE, Span
from accelrt._core.status cimport Status, check
from accelrt._io.engines.cufile cimport Region, occupy_region, vacate_region
from accelrt.cuda._context cimport ContextState, activate_relaxed, primary_context, relax, restore
from accelrt.cuda._dispose cimport call_relaxed
from accelrt.cuda._operand cimport take
from accelrt.cufile._driver cimport Driver, open_driver

from accelrt.errors import CufileError, LibraryUnavailable, Unsupported


# What keeps each region's memory and driver alive, by the region's address.
cdef dict keepers = {}


cdef Status deregister(void* base) noexcept nogil:
    return vendor.cuFileBufDeregister(base)


cdef Status give_back(Region* region) noexcept nogil:
    return deregister(region.base) if region.context == NULL else call_relaxed(region.context, deregister, region.base)


cdef void vacate(Region* region) noexcept with gil:
    keepers.pop(<size_t>region, None)
    vacate_region(region)


cdef Status destroy_region(Resource* resource) noexcept nogil:
    cdef Region* region = <Region*>resource
    cdef Status status = leave(region.driver, give_back(region) if region.registered else 0)
    vacate(region)
    return status


cdef Status open_region(Region* region) noexcept nogil:
    cdef Status token = activate_relaxed(region.context) if region.context != NULL else relax()
    cdef Status status = token if token < 0 else vendor.cuFileBufRegister(region.base, region.size, 0)
    region.registered = status == 0
    status = restore(token, status) or open_resource(&region.resource, CUDA_RUNTIME, NULL, destroy_region)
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
    cdef Region* region = occupy_region(span.ptr, span.nbytes)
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
