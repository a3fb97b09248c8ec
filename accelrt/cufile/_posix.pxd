from accelrt._core.status cimport Status
from accelrt.cufile._state cimport FileState, Transfer


cdef Status posix_transfer(const FileState* file, const Transfer* piece) noexcept nogil
cdef bint read_if_cached(FileState* file, Transfer* piece) noexcept nogil
