cimport cython

from accelrt._core.resource cimport Handle, Resource
from accelrt.raw cimport nrt_model_t

cdef struct ProfileState:
    Resource resource
    const char* filename  # NULL until it has started


@cython.final
cdef class Profile(Handle):
    cdef ProfileState state
    cdef object __weakref__
    cdef Handle model
    cdef bytes filename


cdef Profile start_profile(Handle model, nrt_model_t* handle, object path)
