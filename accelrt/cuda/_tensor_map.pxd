cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.span cimport Place
from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.raw cimport CUtensorMap

cdef enum:
    MAP_RANK = 5
    MAP_ALIGNMENT = 128

# The axes are in NumPy's order, and the codes are the driver's.
cdef struct Tiling:
    void* address
    int type
    int64_t itemsize
    int rank
    int64_t shape[<int>MAP_RANK]
    int64_t strides[<int>MAP_RANK]  # in bytes
    int64_t box[<int>MAP_RANK]      # for im2col: the channels and the pixels
    int64_t steps[<int>MAP_RANK]
    int swizzle
    int promotion
    bint fills_nan
    bint is_im2col
    int corners[2][<int>MAP_RANK - 2]


@cython.final
cdef class TensorMap:
    cdef CUtensorMap map
    cdef readonly object array
    cdef Place place  # of the array when it was mapped


cdef int map_type_of(DType dtype) noexcept nogil
cdef int size_code(int64_t nbytes, int least) noexcept nogil
cdef Status encode_map(ContextState* context, const Tiling* tiling, void* target) noexcept nogil
