cimport cython

from accelrt._core.resource cimport Handle
from accelrt._core.status cimport Status
from accelrt._io.requests cimport Requests
from accelrt._io.state cimport FileState


@cython.final
cdef class File(Handle):
    cdef FileState state
    cdef object __weakref__
    cdef readonly object path
    cdef readonly str mode
    cdef readonly str backend
    cdef tuple decided  # its route and the reason, or None

    cdef int set_up(self, object path, str mode, str backend) except -1
    cdef int prepare(self, object device) except -1
    cdef int choose_route(self, object device) except -1
    cdef object with_descriptor(self, object function, tuple arguments)
    cdef Status transfer(
        self, object buf, object offset, object size, object buf_offset, object stream, bint write
    ) except -1
    cdef int allow_direct(self) except -1
    cdef int begin_requests(self, Requests requests, bint write, stream, after, priority) except -1
    cdef Requests gather_rows(self, array, offsets, bint write, stream, after, priority)
    cdef Requests gather(self, requests, bint write, stream, after, priority)
    cdef object submit(self, buf, offset, size, buf_offset, bint write, stream, after, priority)


cdef File file_to_write(int descriptor, object path)
