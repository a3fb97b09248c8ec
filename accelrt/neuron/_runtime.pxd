cimport cython

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status

cdef struct RuntimeState:
    Resource resource
    bint shutting_down


@cython.final
cdef class Runtime(Handle):
    cdef RuntimeState state
    cdef tuple version
    cdef dict settings
    cdef object dependants

    cdef int begin_child(
        self, Handle child, Resource* resource, Status (*destroy)(Resource*) noexcept nogil
    ) except -1
    cdef int check_core(self, object core) except -1


cdef Runtime running()
