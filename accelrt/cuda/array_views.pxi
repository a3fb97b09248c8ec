# The layouts of an array's views: slices, transposes, reshapes and other dtypes. None moves a byte.

from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from accelrt._core.arguments cimport as_count, multiply_overflows
from accelrt._core.dtypes cimport MAX_DIMS, DType, dtype_facts, dtype_name
from accelrt._core.span cimport Span, find_strides, set_strides, shape_of


cdef inline void begin(const Span* whole, Span* part) noexcept:
    part.ptr, part.dtype, part.ndim = whole.ptr, whole.dtype, 0


cdef inline int add_axis(Span* part, int64_t extent, int64_t stride) except -1:
    if part.ndim == MAX_DIMS:
        raise IndexError(f"the view would have more than {MAX_DIMS} dimensions, which is the limit")
    part.shape[part.ndim], part.strides[part.ndim] = extent, stride
    part.ndim += 1
    return 0


cdef inline int add_slice(Span* part, object index, int64_t extent, int64_t stride) except -1:
    cdef Py_ssize_t start, stop, step
    PySlice_Unpack(index, &start, &stop, &step)
    if step < 0:
        raise ValueError("a slice's step must be above 0: a view never runs backwards")
    cdef Py_ssize_t count = PySlice_AdjustIndices(extent, &start, &stop, step)
    part.ptr += start * stride
    return add_axis(part, count, stride * step if count > 1 else stride)


cdef int pick(Span* part, object index, int axis, int64_t extent, int64_t stride) except -1:
    if not PyIndex_Check(index):
        raise TypeError(f"index must be integers, slices, None and ..., not {type(index).__name__}")
    cdef Py_ssize_t position = PyNumber_AsSsize_t(index, IndexError)
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of range for axis {axis}, whose extent is {extent}")
    part.ptr += (position + extent if position < 0 else position) * stride
    return 0


cdef Py_ssize_t axes_named(PyObject** items, Py_ssize_t count) except -1:
    """By the items after an ellipsis."""
    cdef Py_ssize_t named = 0, number
    for number in range(count):
        if <object>items[number] is Ellipsis:
            raise IndexError("an index can have only one ellipsis")
        named += <object>items[number] is not None
    return named


cdef int index_view(const Span* whole, Span* part, object index) except -1:
    cdef PyObject* only = <PyObject*>index
    cdef bint several = isinstance(index, tuple)
    cdef PyObject** items = PySequence_Fast_ITEMS(index) if several else &only
    cdef Py_ssize_t count = len(<tuple>index) if several else 1, number, resumed
    cdef int axis = 0
    begin(whole, part)
    for number in range(count):
        item = <object>items[number]
        if item is None:
            add_axis(part, 1, dtype_facts[<int>whole.dtype].itemsize)
        elif item is Ellipsis:
            resumed = whole.ndim - axes_named(items + number + 1, count - number - 1)
            while axis < resumed:
                add_axis(part, whole.shape[axis], whole.strides[axis])
                axis += 1
        elif whole.ndim == 0:
            raise TypeError("a 0-dimensional array has no rows")
        elif axis == whole.ndim:
            raise IndexError(f"there are too many indices for an array of shape {shape_of(whole)}")
        else:
            if type(item) is slice:
                add_slice(part, item, whole.shape[axis], whole.strides[axis])
            else:
                pick(part, item, axis, whole.shape[axis], whole.strides[axis])
            axis += 1
    for axis in range(axis, whole.ndim):
        add_axis(part, whole.shape[axis], whole.strides[axis])
    if whole.nbytes == 0:  # there are no bytes to step over
        part.ptr = whole.ptr
    return 0


cdef inline tuple unpacked(tuple given):
    """Both f(1, 2) and f((1, 2))."""
    if len(given) != 1 or type(given[0]) is int:
        return given
    return tuple(given[0]) if type(given[0]) is tuple or hasattr(given[0], "__iter__") else given


cdef int transposed_view(const Span* whole, Span* part, tuple axes) except -1:
    cdef uint64_t named = 0
    cdef Py_ssize_t axis
    begin(whole, part)
    if not axes:
        for axis in range(whole.ndim - 1, -1, -1):
            add_axis(part, whole.shape[axis], whole.strides[axis])
        return 0
    axes = unpacked(axes)
    for given in axes:
        axis = PyNumber_AsSsize_t(given, ValueError)
        axis += whole.ndim if axis < 0 else 0
        if not 0 <= axis < whole.ndim or named >> axis & 1:
            break
        named |= <uint64_t>1 << axis
        add_axis(part, whole.shape[axis], whole.strides[axis])
    if not len(axes) == part.ndim == whole.ndim:
        raise ValueError(f"axes {axes} do not name each axis of shape {shape_of(whole)} once")
    return 0


cdef int reshaped_view(const Span* whole, Span* part, tuple shape) except -1:
    cdef int64_t itemsize = dtype_facts[<int>whole.dtype].itemsize, known = itemsize, extent
    cdef int unknown = -1  # the axis whose extent is given as -1
    cdef bint is_empty = False
    shape = unpacked(shape)
    if len(shape) > MAX_DIMS:
        raise ValueError(f"shape has {len(shape)} dimensions; the limit is {MAX_DIMS}")
    begin(whole, part)
    for given in shape:
        if unknown < 0 and PyIndex_Check(given) and PyNumber_AsSsize_t(given, OverflowError) == -1:
            unknown, extent = part.ndim, 1
        else:
            extent = as_count(given, "shape")
        if multiply_overflows(known, max(extent, 1), &known):
            raise OverflowError(f"the size of shape {shape} does not fit in 64 bits")
        is_empty |= extent == 0
        add_axis(part, extent, 0)
    if unknown >= 0 and not is_empty and whole.nbytes % known == 0:
        part.shape[unknown] = whole.nbytes // known
    elif unknown >= 0 or whole.nbytes != (0 if is_empty else known):
        raise ValueError(f"shape {shape} does not fit the {whole.nbytes // itemsize} elements of {shape_of(whole)}")
    if whole.contiguous:
        set_strides(part)
    elif not find_strides(whole, part):
        raise ValueError(
            f"a strided view of shape {shape_of(whole)} cannot have shape {shape} without a copy: "
            "make one with cuda.to_device"
        )
    return 0


cdef int retyped_view(const Span* whole, Span* part, DType dtype) except -1:
    cdef int64_t old_size = dtype_facts[<int>whole.dtype].itemsize, new_size = dtype_facts[<int>dtype].itemsize
    cdef int last = whole.ndim - 1, axis
    if <uintptr_t>whole.ptr % new_size:
        raise ValueError(f"dtype {dtype_name(dtype)} needs an address that is a multiple of {new_size}")
    part[0] = whole[0]
    part.dtype = dtype
    if old_size == new_size:
        return 0
    if last < 0 or whole.shape[last] * old_size % new_size:
        raise ValueError(f"dtype {dtype_name(dtype)} does not divide the last axis of shape {shape_of(whole)}")
    part.shape[last], part.strides[last] = whole.shape[last] * old_size // new_size, new_size
    if whole.contiguous:
        set_strides(part)
        return 0
    for axis in range(whole.ndim):
        if whole.shape[axis] > 1 and (
            whole.strides[axis] != old_size if axis == last else whole.strides[axis] % new_size != 0
        ):
            raise ValueError(f"dtype {dtype_name(dtype)} does not fit the strides of this view")
    return 0
