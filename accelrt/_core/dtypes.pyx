"""Element types as NumPy, DLPack and the buffer protocol spell them. NumPy is imported only to make a dtype."""

from libc.string cimport strchr, strcmp, strcpy

# Name, item size, DLPack code, NumPy kind, buffer format.
cdef dict TABLE = {
    OPAQUE: ("raw bytes", 1, 255, b"", b""),
    BOOL: ("bool", 1, 6, b"b", b"?"),
    INT8: ("int8", 1, 0, b"i", b"b"),
    INT16: ("int16", 2, 0, b"i", b"h"),
    INT32: ("int32", 4, 0, b"i", b"i"),
    INT64: ("int64", 8, 0, b"i", b"l"),
    UINT8: ("uint8", 1, 1, b"u", b"B"),
    UINT16: ("uint16", 2, 1, b"u", b"H"),
    UINT32: ("uint32", 4, 1, b"u", b"I"),
    UINT64: ("uint64", 8, 1, b"u", b"L"),
    FLOAT16: ("float16", 2, 2, b"f", b"e"),
    BFLOAT16: ("bfloat16", 2, 4, b"", b""),
    FLOAT32: ("float32", 4, 2, b"f", b"f"),
    FLOAT64: ("float64", 8, 2, b"f", b"d"),
    COMPLEX64: ("complex64", 8, 5, b"c", b"Zf"),
    COMPLEX128: ("complex128", 16, 5, b"c", b"Zd"),
    FLOAT8_E3M4: ("float8_e3m4", 1, 7, b"", b""),
    FLOAT8_E4M3: ("float8_e4m3", 1, 8, b"", b""),
    FLOAT8_E4M3FN: ("float8_e4m3fn", 1, 10, b"", b""),
    FLOAT8_E4M3FNUZ: ("float8_e4m3fnuz", 1, 11, b"", b""),
    FLOAT8_E5M2: ("float8_e5m2", 1, 12, b"", b""),
    FLOAT8_E5M2FNUZ: ("float8_e5m2fnuz", 1, 13, b"", b""),
    FLOAT8_E8M0FNU: ("float8_e8m0fnu", 1, 14, b"", b""),
}
cdef dict BY_NAME = {row[0]: dtype for dtype, row in TABLE.items() if dtype != OPAQUE}


cdef int fill_facts() except -1:
    cdef int dtype
    for dtype, (_, itemsize, code, kind, format) in TABLE.items():
        dtype_facts[dtype].itemsize = itemsize
        dtype_facts[dtype].dlpack_code = code
        dtype_facts[dtype].kind = kind[0] if kind else 0
        strcpy(dtype_facts[dtype].format, format)
    return 0


fill_facts()


cdef str dtype_name(DType dtype):
    return TABLE[dtype][0]


cdef object numpy_dtype(DType dtype):
    import numpy

    if dtype_facts[<int>dtype].kind:
        return numpy.dtype(dtype_name(dtype))
    try:
        import ml_dtypes
    except ImportError as error:
        raise ImportError(f"NumPy needs the ml_dtypes package for {dtype_name(dtype)}: install it") from error
    return numpy.dtype(getattr(ml_dtypes, dtype_name(dtype)))


cdef DType dtype_from(object spec) except OPAQUE:
    """A name, a torch dtype, or whatever numpy.dtype takes."""
    cdef DType dtype = BY_NAME.get(str(spec).removeprefix("torch."), OPAQUE)
    if dtype == OPAQUE and spec is not None:
        import numpy

        try:
            dtype = dtype_of_numpy(numpy.dtype(spec))
        except (TypeError, ValueError):
            pass
    if dtype == OPAQUE:
        raise TypeError(f"dtype must be one of {', '.join(BY_NAME)} in native byte order, not {spec!r}")
    return dtype


cdef DType dtype_of_numpy(object dtype) except DTYPE_COUNT:
    return BY_NAME.get(dtype.name, OPAQUE) if dtype.isnative else OPAQUE


cdef DType dtype_of_kind(char kind, Py_ssize_t itemsize) noexcept:
    cdef int dtype
    for dtype in range(BOOL, <int>DTYPE_COUNT):
        if kind != 0 and dtype_facts[dtype].kind == kind and dtype_facts[dtype].itemsize == itemsize:
            return <DType>dtype
    return OPAQUE


cdef DType dtype_of_format(const char* format, Py_ssize_t itemsize) noexcept:
    if format == NULL:
        return UINT8
    if format[0] != 0 and strchr("@=<", format[0]):
        format += 1
    if strcmp(format, "Zf") == 0 or strcmp(format, "Zd") == 0:
        return dtype_of_kind(b"c", itemsize)
    if format[0] == 0 or format[1] != 0:
        return OPAQUE
    if strchr("BHILQNc", format[0]):
        return dtype_of_kind(b"u", itemsize)
    if strchr("bhilqn", format[0]):
        return dtype_of_kind(b"i", itemsize)
    if strchr("efd", format[0]):
        return dtype_of_kind(b"f", itemsize)
    return BOOL if format[0] == b"?" else OPAQUE


cdef DType dtype_of_dlpack(uint8_t code, uint8_t bits) noexcept nogil:
    cdef int dtype
    for dtype in range(BOOL, <int>DTYPE_COUNT):
        if dtype_facts[dtype].dlpack_code == code and dtype_facts[dtype].itemsize * 8 == bits:
            return <DType>dtype
    return OPAQUE


def to_numpy(spec):
    """The NumPy dtype for anything that accelrt takes as one."""
    return numpy_dtype(dtype_from(spec))


def itemsize(str name):
    """0 for a name that is not known."""
    return dtype_facts[<int>BY_NAME[name]].itemsize if name in BY_NAME else 0


MAX_NDIM = MAX_DIMS
