"""Convert counts, shapes and indexes, with errors that name them."""

from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.stdint cimport INT64_MAX

from accelrt._core.dtypes cimport MAX_DIMS, dtype_facts, numpy_dtype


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


# The arithmetic of the contiguous arrays that accelrt allocates, on any device.

cdef int64_t byte_size(tuple shape, DType dtype) except -1:
    if len(shape) > MAX_DIMS:
        raise ValueError(f"shape has {len(shape)} dimensions; the limit is {MAX_DIMS}")
    size = <object>dtype_facts[<int>dtype].itemsize
    for extent in shape:
        size *= extent or 1
    if size > INT64_MAX:
        raise OverflowError(f"the size of shape {shape} does not fit in 64 bits")
    return 0 if 0 in shape else size


cdef tuple rows_at(tuple shape, int64_t nbytes, object index):
    """The shape and the byte offset of x[i] or x[a:b]."""
    if not shape:
        raise TypeError("a 0-dimensional array has no rows")
    rows, part = shape[0], shape[1:]
    if isinstance(index, slice):
        start, stop, step = index.indices(rows)
        if step != 1:
            raise ValueError("index must have a step of 1: the result is always contiguous")
        part = (max(stop - start, 0), *part)
    elif PyIndex_Check(index):
        start = PyNumber_Index(index)
        if not -rows <= start < rows:
            raise IndexError(f"index {start} is out of range for {rows} rows")
        start %= rows
    else:
        raise TypeError(f"index must be an integer or a slice of the first axis, not {type(index).__name__}")
    return part, start * (nbytes // rows) if rows else 0


cdef bytes element_bytes(object value, DType dtype):
    import numpy

    if value is None or isinstance(value, (str, bytes)) or numpy.ndim(value):
        raise TypeError(f"value must be a number, not {type(value).__name__}")
    return numpy.array(value, numpy_dtype(dtype)).tobytes()
