from libc.stdint cimport uint8_t

# Element types. Each one's facts are in the table in dtypes.pyx.
cdef enum DType:
    OPAQUE  # bytes that accelrt can move but not interpret
    BOOL
    INT8
    INT16
    INT32
    INT64
    UINT8
    UINT16
    UINT32
    UINT64
    FLOAT16
    BFLOAT16
    FLOAT32
    FLOAT64
    COMPLEX64
    COMPLEX128
    FLOAT8_E3M4
    FLOAT8_E4M3
    FLOAT8_E4M3FN
    FLOAT8_E4M3FNUZ
    FLOAT8_E5M2
    FLOAT8_E5M2FNUZ
    FLOAT8_E8M0FNU
    DTYPE_COUNT

cdef enum:
    MAX_DIMS = 32

cdef struct DTypeFacts:
    uint8_t itemsize
    uint8_t dlpack_code
    char kind       # NumPy's letter; 0 for the types that need ml_dtypes
    char format[3]  # the buffer protocol's; empty where it has none

cdef DTypeFacts dtype_facts[<int>DTYPE_COUNT]

cdef str dtype_name(DType dtype)
cdef object numpy_dtype(DType dtype)
cdef DType dtype_from(object spec) except OPAQUE
cdef DType dtype_of_numpy(object dtype) except DTYPE_COUNT
cdef DType dtype_of_kind(char kind, Py_ssize_t itemsize) noexcept
cdef DType dtype_of_format(const char* format, Py_ssize_t itemsize) noexcept
cdef DType dtype_of_dlpack(uint8_t code, uint8_t bits) noexcept nogil
