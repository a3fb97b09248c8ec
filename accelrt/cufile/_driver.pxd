cimport cython

from accelrt._core.resource cimport Handle, Resource

cdef struct DriverState:
    Resource resource
    bint opened


@cython.final
cdef class Driver(Handle):
    cdef DriverState state


cdef Driver open_driver(bint retry)
