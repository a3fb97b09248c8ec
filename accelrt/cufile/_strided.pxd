from accelrt._core.status cimport Status
from accelrt.cufile._state cimport Request


# For a request with a pitch.
cdef bint rows_are_cached(const Request* request) noexcept nogil
cdef Status read_rows(const Request* request, bint cached) noexcept nogil
