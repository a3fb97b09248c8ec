from libc.stdint cimport int64_t

from accelrt._io.state cimport Engine, FileState, Transfer

cdef Engine rows_engine


cdef bint is_worth_gathering(const FileState* file, const Transfer* whole, int64_t stretches) noexcept nogil
cdef void close_mappings(FileState* file) noexcept nogil
