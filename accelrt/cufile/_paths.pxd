from libc.stdint cimport int64_t, uint64_t

from accelrt._core.status cimport Status
from accelrt.cufile._state cimport Request

cdef enum:
    PATH_CHUNK = 4 << 20


cdef Status group_paths(Request* requests, int64_t count, bint write) noexcept nogil
cdef void move_path(Request* requests, Request* leader, bint sync, uint64_t* aborted) noexcept nogil
