from accelrt._core.status cimport Status
from accelrt.cufile._state cimport FileState, Transfer

cdef void* lock_blocks(const FileState* file, const Transfer* piece, bint by_cufile) noexcept nogil
cdef void unlock_blocks(void* lock) noexcept nogil
cdef bint writes_part_of_a_block(const Transfer* piece) noexcept nogil


cdef Status posix_transfer(const FileState* file, const Transfer* piece) noexcept nogil
cdef bint read_if_cached(FileState* file, Transfer* piece) noexcept nogil
