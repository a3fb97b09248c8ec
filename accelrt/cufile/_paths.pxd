from libc.stdint cimport int64_t, uint64_t

from accelrt._core.status cimport Status
from accelrt.cufile._claim cimport Claim
from accelrt.cufile._state cimport Request

cdef enum:
    PATH_CHUNK = 4 << 20

cdef struct Claims:
    Claim* items
    int64_t count


cdef void group_reads(Request* requests, int64_t count) noexcept nogil
# Call withdraw_all afterwards, whatever it returns.
cdef Status group_writes(Request* requests, int64_t count, bint allows_holes, Claims* claims) noexcept nogil
cdef void withdraw_all(Claims* claims) noexcept nogil
cdef void move_path(Request* requests, Request* leader, bint sync, uint64_t* aborted) noexcept nogil
