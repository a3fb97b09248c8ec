"""Tensor maps, by which a kernel has the device copy a box of a tensor to or from shared memory."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count, as_shape
from accelrt._core.dtypes cimport (
    BFLOAT16,
    COMPLEX128,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    OPAQUE,
    dtype_facts,
    dtype_name,
)
from accelrt._core.span cimport HOST, STRIDED, Span, extent_of, set_strides, shape_of
from accelrt._core.status cimport BAD_TENSOR_MAP, check, refused
from accelrt.cuda._context cimport activate, primary_context, restore
from accelrt.cuda._operand cimport take
from accelrt.raw cimport (
    CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
    CU_TENSOR_MAP_DATA_TYPE_INT32,
    CU_TENSOR_MAP_DATA_TYPE_INT64,
    CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
    CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ,
    CU_TENSOR_MAP_DATA_TYPE_UINT16,
    CU_TENSOR_MAP_DATA_TYPE_UINT32,
    CU_TENSOR_MAP_DATA_TYPE_UINT64,
    CU_TENSOR_MAP_DATA_TYPE_UINT8,
    CU_TENSOR_MAP_INTERLEAVE_NONE,
    CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    CU_TENSOR_MAP_SWIZZLE_128B,
    CUtensorMapDataType,
    CUtensorMapFloatOOBfill,
    CUtensorMapL2promotion,
    CUtensorMapSwizzle,
)

cdef enum:
    # Up to this version, the driver sets a bit that makes the device fault on a smaller tensor than this.
    # CUTLASS and Triton clear it in a tiled map.
    LAST_FAULTY_DRIVER = 13010
    SMALL_TENSOR_BYTES = 128 << 10
    FAULTY_BIT = 1 << 21


cdef int map_type_of(DType dtype) noexcept nogil:
    """-1 if there is none. A type that the driver does not know is copied as an integer of its size."""
    cdef int itemsize = dtype_facts[<int>dtype].itemsize
    if dtype in (OPAQUE, COMPLEX64, COMPLEX128):
        return -1
    if dtype in (FLOAT16, BFLOAT16):
        return CU_TENSOR_MAP_DATA_TYPE_FLOAT16 if dtype == FLOAT16 else CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
    if dtype in (FLOAT32, FLOAT64):
        return CU_TENSOR_MAP_DATA_TYPE_FLOAT32 if dtype == FLOAT32 else CU_TENSOR_MAP_DATA_TYPE_FLOAT64
    if dtype in (INT32, INT64):
        return CU_TENSOR_MAP_DATA_TYPE_INT32 if dtype == INT32 else CU_TENSOR_MAP_DATA_TYPE_INT64
    if itemsize <= 2:
        return CU_TENSOR_MAP_DATA_TYPE_UINT8 if itemsize == 1 else CU_TENSOR_MAP_DATA_TYPE_UINT16
    return CU_TENSOR_MAP_DATA_TYPE_UINT32 if itemsize == 4 else CU_TENSOR_MAP_DATA_TYPE_UINT64


cdef int size_code(int64_t nbytes, int least) noexcept nogil:
    """The driver numbers a swizzle or a promotion 0 for none, and then 1 to 3 as it doubles. -1 for any other."""
    cdef int code
    for code in range(1, 4):
        if nbytes == least << code - 1:
            return code
    return 0 if nbytes == 0 else -1


cdef const char* fault_of_box(const Tiling* tiling) noexcept nogil:
    cdef int64_t extent, row_bytes = min(tiling.box[tiling.rank - 1], 256) * tiling.itemsize
    for extent in tiling.box[:tiling.rank]:
        if not 1 <= extent <= 256:
            return "each extent of box must be from 1 to 256"
    if row_bytes % 16:
        return "the last extent of box must make a multiple of 16 bytes"
    if tiling.swizzle and row_bytes > 16 << min(tiling.swizzle, <int>CU_TENSOR_MAP_SWIZZLE_128B):
        return "the last extent of box must make no more bytes than swizzle"
    return NULL


cdef const char* fault_of(const Tiling* tiling) noexcept nogil:
    """Which of the driver's limits it is outside, or NULL."""
    cdef int axis
    if not 1 <= tiling.rank <= MAP_RANK:
        return "the array must have 1 to 5 dimensions"
    if tiling.swizzle < 0 or tiling.promotion < 0:
        return "swizzle must be 0, 32, 64 or 128, and l2_promotion must be 0, 64, 128 or 256"
    if tiling.strides[tiling.rank - 1] != tiling.itemsize or tiling.steps[tiling.rank - 1] != 1:
        return "the last axis must be contiguous, and its element stride must be 1"
    for axis in range(tiling.rank):
        if not 1 <= tiling.shape[axis] <= <int64_t>1 << 31:
            return "each extent of the array must be from 1 to 2**31"
        if not 1 <= tiling.steps[axis] <= 8:
            return "each of element_strides must be from 1 to 8"
        if axis < tiling.rank - 1 and (tiling.strides[axis] % 16 or tiling.strides[axis] >> 40):
            return "the array's strides, apart from the last, must be multiples of 16 bytes, from 0 to 2**40"
    if tiling.address == NULL or <uintptr_t>tiling.address % 16:
        return "the array's address must be a multiple of 16"
    if tiling.fills_nan and not CU_TENSOR_MAP_DATA_TYPE_FLOAT16 <= tiling.type <= CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ:
        return "only float16, bfloat16, float32 and float64 can be padded with NaN"
    return NULL if tiling.is_im2col else fault_of_box(tiling)


cdef Status ask_driver(const Tiling* tiling, CUtensorMap* map) noexcept nogil:
    """The driver counts axes from the last."""
    cdef uint64_t[<int>MAP_RANK] shape, strides
    cdef uint32_t[<int>MAP_RANK] box, steps
    cdef int[<int>MAP_RANK] lower, upper
    cdef int axis, theirs, rank = tiling.rank
    cdef CUtensorMapDataType type = <CUtensorMapDataType>tiling.type
    cdef CUtensorMapSwizzle swizzle = <CUtensorMapSwizzle>tiling.swizzle
    cdef CUtensorMapL2promotion promotion = <CUtensorMapL2promotion>tiling.promotion
    cdef CUtensorMapFloatOOBfill fill = <CUtensorMapFloatOOBfill>tiling.fills_nan
    for axis in range(rank):
        theirs = rank - 1 - axis
        shape[theirs], strides[theirs] = tiling.shape[axis], tiling.strides[axis]
        box[theirs], steps[theirs] = <uint32_t>tiling.box[axis], <uint32_t>tiling.steps[axis]
    if not tiling.is_im2col:
        return vendor.cuTensorMapEncodeTiled(
            map, type, rank, tiling.address, shape, &strides[1], box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
            promotion, fill,
        )
    for axis in range(rank - 2):
        lower[rank - 3 - axis], upper[rank - 3 - axis] = tiling.corners[0][axis], tiling.corners[1][axis]
    return vendor.cuTensorMapEncodeIm2col(
        map, type, rank, tiling.address, shape, &strides[1], lower, upper, <uint32_t>tiling.box[1],
        <uint32_t>tiling.box[0], steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, fill,
    )


cdef bint is_small(const Tiling* tiling) noexcept nogil:
    cdef double reach = 1
    cdef int axis
    for axis in range(tiling.rank):
        reach += <double>(tiling.shape[axis] - 1) * tiling.strides[axis]
    return reach < <int>SMALL_TENSOR_BYTES


cdef Status encode_map(ContextState* context, const Tiling* tiling, void* target) noexcept nogil:
    """`target` gets the 128 bytes, and needs no alignment."""
    cdef char[2 * <int>MAP_ALIGNMENT] room
    cdef CUtensorMap* map = <CUtensorMap*>(&room[0] + -<uintptr_t>&room[0] % MAP_ALIGNMENT)
    cdef int version = 0
    if fault_of(tiling) != NULL:
        return refused(BAD_TENSOR_MAP)
    memset(map, 0, sizeof(CUtensorMap))
    cdef Status status = activate(context)
    if status >= 0:
        status = restore(status, ask_driver(tiling, map) or vendor.cuDriverGetVersion(&version))
    if version <= LAST_FAULTY_DRIVER and is_small(tiling) and not tiling.is_im2col:
        map.opaque[1] &= ~<uint64_t>FAULTY_BIT
    memcpy(target, map, sizeof(CUtensorMap))
    return status


@cython.final
cdef class TensorMap:
    """TensorMap()\n--\n
    A kernel's CUtensorMap argument. It keeps its `array`, and bytes() gives the driver's 128 bytes.
    """

    def __init__(self):
        raise TypeError("make a TensorMap with cuda.tensor_map")

    def __bytes__(self):
        return (<char*>&self.map)[:sizeof(CUtensorMap)]


cdef int begin_tiling(Tiling* tiling, Span* span, object array, str name) except -1:
    take(array, span, STRIDED, name)
    if span.device == HOST:
        raise ValueError(f"{name} must be on a device, but is in host memory")
    memset(tiling, 0, sizeof(Tiling))
    tiling.address, tiling.itemsize = span.ptr, dtype_facts[<int>span.dtype].itemsize
    tiling.steps = [1, 1, 1, 1, 1]
    if span.contiguous:
        set_strides(span)
    return 0


cdef int read_axes(int64_t* target, object values, int rank, str name) except -1:
    cdef tuple numbers = as_shape(values, name)
    if len(numbers) != rank or rank > MAP_RANK:
        raise ValueError(f"{name} is {numbers}, but needs one number for each of {rank} dimensions, and 5 at most")
    for axis, number in enumerate(numbers):
        target[axis] = number
    return 0


cdef TensorMap finish_map(const Tiling* tiling, const Span* span, object array, str name):
    cdef TensorMap made = TensorMap.__new__(TensorMap)
    cdef ContextState* context = primary_context(span.device)
    cdef const char* fault = fault_of(tiling)
    cdef Status status
    if fault != NULL:
        raise ValueError(f"{name}, of shape {shape_of(span)}, can have no tensor map: {fault.decode()}")
    with nogil:
        status = encode_map(context, tiling, &made.map)
    check(status)
    made.array, made.place = array, Place(span.ptr, extent_of(span))
    return made


def tensor_map(x, box, *, swizzle=0, element_strides=None, l2_promotion=128, padding="zero", tf32=False):
    """Describe a device array, for a kernel that copies boxes of it with the tensor memory accelerator.

    `box` and `element_strides` have a number for each axis of `x`, in its own order. `swizzle` and `l2_promotion` are
    in bytes. `padding` is what is read outside the array: "zero" or "nan". `tf32` rounds float32 on the way in.
    """
    cdef Tiling tiling
    cdef Span span
    cdef int axis
    begin_tiling(&tiling, &span, x, "x")
    tiling.type, tiling.rank = map_type_of(span.dtype), span.ndim
    if tiling.type < 0 or (tf32 and span.dtype != FLOAT32):
        raise TypeError(f"a tensor map {'with tf32 ' if tf32 else ''}cannot describe {dtype_name(span.dtype)}")
    if padding not in ("zero", "nan"):
        raise ValueError(f"padding must be 'zero' or 'nan', not {padding!r}")
    read_axes(tiling.box, box, span.ndim, "box")
    if element_strides is not None:
        read_axes(tiling.steps, element_strides, span.ndim, "element_strides")
    for axis in range(span.ndim):
        tiling.shape[axis], tiling.strides[axis] = span.shape[axis], span.strides[axis]
        if span.shape[axis] == 1:  # its stride means nothing
            tiling.strides[axis] = tiling.itemsize if axis == span.ndim - 1 else (extent_of(&span) + 15) // 16 * 16
    tiling.type, tiling.fills_nan = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 if tf32 else tiling.type, padding == "nan"
    tiling.swizzle = size_code(as_count(swizzle, "swizzle"), 32)
    tiling.promotion = size_code(as_count(l2_promotion, "l2_promotion"), 64)
    return finish_map(&tiling, &span, x, "x")


def map_for_triton(descriptor, int type, int itemsize, shape, box, int swizzle, bint is_im2col, str name):
    """A descriptor has a shape and strides of its own, and Triton's compiler has chosen the rest."""
    cdef Tiling tiling
    cdef Span span
    begin_tiling(&tiling, &span, descriptor.base, name)
    tiling.type, tiling.itemsize, tiling.rank, tiling.is_im2col = type, itemsize, len(shape), is_im2col
    tiling.swizzle, tiling.promotion = swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B
    tiling.fills_nan = descriptor.padding == "nan"
    read_axes(tiling.shape, shape, tiling.rank, f"the shape of {name}")
    strides = [stride * itemsize for stride in descriptor.strides]
    read_axes(tiling.strides, strides, tiling.rank, f"the strides of {name}")
    read_axes(tiling.box, box, 2 if is_im2col else tiling.rank, f"the block of {name}")
    if is_im2col:
        read_axes(tiling.steps, descriptor.element_strides or [1] * tiling.rank, tiling.rank, "element_strides")
        for axis in range(tiling.rank - 2):
            tiling.corners[0][axis] = descriptor.pixel_box_lower_corner[axis]
            tiling.corners[1][axis] = descriptor.pixel_box_upper_corner[axis]
    return finish_map(&tiling, &span, descriptor.base, name)


def layout_of(array, str name):
    """Its dtype's name, its shape, and its strides in elements."""
    cdef Span span
    take(array, &span, STRIDED, name)
    if span.contiguous:
        set_strides(&span)
    strides = [span.strides[axis] // dtype_facts[<int>span.dtype].itemsize for axis in range(span.ndim)]
    return dtype_name(span.dtype), shape_of(&span), strides
