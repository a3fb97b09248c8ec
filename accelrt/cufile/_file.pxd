cimport cython

from accelrt._core.resource cimport Handle
from accelrt._core.status cimport Status
from accelrt.cufile._state cimport FileState


@cython.final
cdef class File(Handle):
    cdef FileState state
    cdef object __weakref__
    cdef readonly object path
    cdef readonly str mode
    cdef readonly str backend
    cdef str reason

    cdef int prepare(self, object device) except -1
    cdef int choose_route(self, object device) except -1
    cdef object with_descriptor(self, object function, tuple arguments)
    cdef Status transfer(
        self, object buf, object offset, object size, object buf_offset, object stream, bint write
    ) except -1
    cdef object submit(self, object buf, object offset, object size, object buf_offset, object stream, bint write)
