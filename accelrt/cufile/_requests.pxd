cimport cython
from libc.stdint cimport int64_t

from accelrt._core.status cimport Status
from accelrt.cuda._waits cimport Waits
from accelrt.cufile._state cimport FileState, Transfer


@cython.final
cdef class Requests:
    cdef object owner
    cdef FileState* file  # entered until the requests have run or been dropped
    cdef Transfer* items
    cdef int64_t count
    cdef list buffers
    cdef Waits waits      # what comes first, or None

    cdef int add(self, object buf, object offset, object size, object buf_offset, object stream, bint write) except -1
    cdef Status finish(self) noexcept
    cdef object submit(self, bint single)


cdef Requests requests_for(object owner, FileState* file, Py_ssize_t capacity)
cdef Requests gather(object owner, FileState* file, object requests, object stream, bint write)
cdef object io_error(object owner, Status status)
cdef Status check_io(object owner, Status status) except -1
