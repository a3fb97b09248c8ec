# The arithmetic of strided arrays. Their strides must have passed require_rising.

from libc.stdint cimport int64_t
from accelrt._core.dtypes cimport MAX_DIMS, OPAQUE, dtype_facts


cdef inline int64_t itemsize_of(const Span* span) noexcept:
    return dtype_facts[<int>span.dtype].itemsize


cdef void set_strides(Span* span) noexcept:
    """Give a contiguous span the strides that it implies."""
    cdef int64_t stride = itemsize_of(span)
    cdef int axis
    for axis in range(span.ndim - 1, -1, -1):
        span.strides[axis] = stride
        stride *= max(span.shape[axis], 1)


cdef int require_rising(const Span* span, str name) except -1:
    cdef int axis
    if span.contiguous:
        return 0
    if span.dtype == OPAQUE:
        raise TypeError(f"{name} is a strided view of a dtype that accelrt does not know")
    for axis in range(span.ndim):
        if span.shape[axis] > 1 and (span.strides[axis] < 0 or span.strides[axis] % itemsize_of(span)):
            raise ValueError(f"{name} has a stride that is negative, or is not a whole number of elements")
    if extent_of(span) == 0:
        raise OverflowError(f"the strides of {name} reach further than 64 bits")
    return 0


cdef void sort_axes(int* axes, const int64_t* strides, int count) noexcept:
    """The widest stride comes first."""
    cdef int index, place
    for index in range(1, count):
        place = index
        while place and strides[axes[place - 1]] < strides[axes[place]]:
            axes[place - 1], axes[place] = axes[place], axes[place - 1]
            place -= 1


cdef bint may_overlap_itself(const Span* span) noexcept:
    cdef int[<int>MAX_DIMS] axes
    cdef int axis, index
    cdef int64_t covered = itemsize_of(span)
    if span.contiguous:
        return False
    for axis in range(span.ndim):
        axes[axis] = axis
    sort_axes(axes, span.strides, span.ndim)
    for index in range(span.ndim - 1, -1, -1):
        axis = axes[index]
        if span.shape[axis] > 1 and span.strides[axis] < covered:
            return True
        covered += (span.shape[axis] - 1) * span.strides[axis]
    return False


cdef int64_t width_within(const Span* span, int64_t period) noexcept:
    """How many bytes it covers from its start, once addresses that are whole periods apart count as one."""
    cdef int64_t width = itemsize_of(span)
    cdef int axis
    if span.contiguous:
        return span.nbytes
    for axis in range(span.ndim):
        if span.strides[axis] % period:
            width += (span.shape[axis] - 1) * span.strides[axis]
    return width


cdef bint interleaves(const Span* first, const Span* second) noexcept:
    """Whether they keep to separate columns, when memory is cut into rows as long as one of the first's strides."""
    cdef int64_t period, gap
    cdef int axis
    for axis in range(0 if first.contiguous else first.ndim):
        period = first.strides[axis]
        if first.shape[axis] > 1 and period > 0:
            gap = ((second.ptr - first.ptr) % period + period) % period
            if width_within(first, period) <= gap and width_within(second, period) <= period - gap:
                return True
    return False


cdef bint may_overlap(const Span* first, const Span* second) noexcept:
    if first.nbytes == 0 or second.nbytes == 0:
        return False
    if first.ptr >= second.ptr + extent_of(second) or second.ptr >= first.ptr + extent_of(first):
        return False
    return not (interleaves(first, second) or interleaves(second, first))


cdef bint find_strides(const Span* span, Span* reshaped) noexcept:
    """Set the strides by which another shape of as many elements reads them in the same order. False if none do."""
    cdef int old = span.ndim - 1, new
    cdef int64_t stride = itemsize_of(span), left = 1  # the elements that are still `stride` apart
    for new in range(reshaped.ndim - 1, -1, -1):
        while left % reshaped.shape[new]:
            if left == 1:
                stride = span.strides[old]
            elif span.shape[old] > 1 and span.strides[old] != stride * left:
                return False
            left *= span.shape[old]
            old -= 1
        reshaped.strides[new] = stride
        stride *= reshaped.shape[new]
        left //= reshaped.shape[new]
    return True
