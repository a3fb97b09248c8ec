from accelrt._io.state cimport Engine, FileState, Transfer

cdef Engine system_calls_engine


cdef void* lock_blocks(const FileState* file, const Transfer* piece, bint by_cufile) noexcept nogil
cdef void unlock_blocks(void* lock) noexcept nogil
cdef bint writes_part_of_a_block(const Transfer* piece) noexcept nogil
cdef bint has_direct_descriptor(FileState* file) noexcept nogil
cdef void keep_direct_descriptor(FileState* file, int descriptor) noexcept nogil
