from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType

cdef int64_t convert_count(object value, str name) except -1
cdef tuple as_shape(object value, str name)


cdef inline int64_t as_count(object value, str name) except -1:
    """A size, offset or ordinal: an integer from 0 to 2**63 - 1. Errors name the argument."""
    cdef int overflow
    cdef int64_t number
    if PyLong_CheckExact(value):
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if number >= 0:
            return number
    return convert_count(value, name)


cdef extern from * nogil:
    bint multiply_overflows "__builtin_mul_overflow" (int64_t a, int64_t b, int64_t* product)
    bint add_overflows "__builtin_add_overflow" (int64_t a, int64_t b, int64_t* total)


cdef int64_t byte_size(tuple shape, DType dtype) except -1
cdef tuple rows_at(tuple shape, int64_t nbytes, object index)
cdef bytes element_bytes(object value, DType dtype)
