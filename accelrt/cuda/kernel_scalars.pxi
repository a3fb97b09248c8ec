# Turn a Python number into the bytes of a kernel argument, and refuse one that does not fit.

from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble, PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.math cimport isinf, isnan
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from accelrt._core.dtypes cimport (
    BFLOAT16,
    BOOL,
    COMPLEX128,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    UINT64,
    DType,
    dtype_facts,
    dtype_name,
    numpy_dtype,
)


cdef extern from "Python.h":
    int PyFloat_Pack2(double value, char* target, int little_endian) except -1


cdef int refuse_range(DType dtype, str name) except -1:
    raise OverflowError(f"{name} does not fit in {dtype_name(dtype)}")


cdef int pack_integer(object value, DType dtype, void* target, str name) except -1:
    cdef int overflow, bits = dtype_facts[<int>dtype].itemsize * 8
    if not PyLong_CheckExact(value):
        if not (PyIndex_Check(value) or getattr(value, "dtype", None) == "bool"):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
        value = PyNumber_Index(value) if PyIndex_Check(value) else int(value)
    cdef int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow)
    if dtype == UINT64 and overflow > 0 and value >> 64 == 0:
        number = <int64_t><uint64_t>value
    elif overflow:
        refuse_range(dtype, name)
    elif dtype_facts[<int>dtype].kind == b"i":
        if number >> (bits - 1) not in (0, -1):
            refuse_range(dtype, name)
    elif number < 0 or (bits < 64 and number >> (1 if dtype == BOOL else bits)):
        refuse_range(dtype, name)
    memcpy(target, &number, 8)  # little-endian, so the low bytes come first
    return 0


cdef int pack_float8(double number, DType dtype, void* target, str name) except -1:
    import numpy

    with numpy.errstate(all="ignore"):
        rounded = numpy.array(number).astype(numpy_dtype(dtype))
    cdef double kept = float(rounded)
    if (isnan(kept) and not isnan(number)) or (isinf(kept) and not isinf(number)):
        refuse_range(dtype, name)
    (<unsigned char*>target)[0] = rounded.tobytes()[0]
    return 0


cdef int pack_real(double number, DType dtype, void* target, str name) except -1:
    cdef float single = <float>number
    cdef uint32_t word
    cdef uint16_t half
    if dtype == FLOAT64:
        memcpy(target, &number, 8)
        return 0
    if dtype == FLOAT16:
        try:
            return PyFloat_Pack2(number, <char*>target, True)
        except OverflowError:
            refuse_range(dtype, name)
    if dtype > COMPLEX128:
        return pack_float8(number, dtype, target, name)
    if dtype == BFLOAT16:
        memcpy(&word, &single, 4)
        half = 0x7FC0 if isnan(number) else (word + 0x7FFF + (word >> 16 & 1)) >> 16
        memcpy(target, &half, 2)
        word = <uint32_t>half << 16
        memcpy(&single, &word, 4)
    else:
        memcpy(target, &single, 4)
    if isinf(single) and not isinf(number):
        refuse_range(dtype, name)
    return 0


cdef int pack_scalar(object value, DType dtype, void* target, str name) except -1:
    """`target` has room for 16 bytes."""
    cdef double number
    if dtype <= UINT64:
        return pack_integer(value, dtype, target, name)
    if dtype in (COMPLEX64, COMPLEX128):
        if not hasattr(value, "imag"):
            raise TypeError(f"{name} must be a number, not {type(value).__name__}")
        dtype = FLOAT32 if dtype == COMPLEX64 else FLOAT64
        pack_scalar(value.real, dtype, target, name)
        return pack_scalar(value.imag, dtype, <char*>target + dtype_facts[<int>dtype].itemsize, name)
    if PyFloat_CheckExact(value):
        return pack_real(PyFloat_AS_DOUBLE(value), dtype, target, name)
    try:
        if getattr(value, "ndim", 0) or getattr(value, "imag", 0):
            raise TypeError
        number = PyFloat_AsDouble(value)
    except TypeError:
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}") from None
    except OverflowError:
        return refuse_range(dtype, name)
    return pack_real(number, dtype, target, name)
