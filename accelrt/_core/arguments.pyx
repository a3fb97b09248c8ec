"""Convert integer arguments, with errors that name them."""

from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.stdint cimport INT64_MAX


cdef int64_t convert_count(object value, str name) except -1:
    if not PyIndex_Check(value):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = PyNumber_Index(value)
    if number < 0:
        raise ValueError(f"{name} must not be negative, but is {number}")
    if number > INT64_MAX:
        raise OverflowError(f"{name} does not fit in 64 bits")
    return number


cdef tuple as_shape(object value, str name):
    """An integer, or a sequence of them."""
    return tuple([as_count(extent, name) for extent in (value if hasattr(value, "__iter__") else (value,))])
