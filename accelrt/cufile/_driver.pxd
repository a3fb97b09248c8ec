cimport cython

from accelrt._core.resource cimport Handle, Resource

cdef struct DriverState:
    Resource resource
    bint opened


@cython.final
cdef class Driver(Handle):
    cdef DriverState state
    cdef dict verdicts  # how it serves each kind of file that it has been tested on


cdef bint driver_is_open() noexcept
cdef Driver open_driver(bint retry)
