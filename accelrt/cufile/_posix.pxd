from libc.stdint cimport int64_t

from accelrt._core.status cimport Status
from accelrt.cufile._state cimport FileState


cdef Status posix_transfer(const FileState* file, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil
