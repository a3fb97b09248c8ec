from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType


cdef int64_t byte_size(tuple shape, DType dtype) except -1
cdef tuple rows_at(tuple shape, int64_t nbytes, object index)
cdef bytes element_bytes(object value, DType dtype)
