"""The steps that copy and fill memory, contiguous or strided."""

from libc.stdint cimport INT32_MAX
from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.dtypes cimport dtype_facts
from accelrt._core.span cimport sort_axes
from accelrt._core.status cimport first_failure
from accelrt.cuda._context cimport activate_relaxed, restore
from accelrt.cuda._order.stream_steps cimport stream_enter, stream_leave
from accelrt.raw cimport (
    CU_MEMORYTYPE_DEVICE,
    CU_MEMORYTYPE_HOST,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    CUDA_MEMCPY2D,
    CUdeviceptr,
    CUpointer_attribute,
)


cdef inline bint suits_one_call(const Axis* axis, int64_t width) noexcept nogil:
    """Whether the driver takes its strides as the pitches of a two-dimensional copy."""
    return width <= axis.target_stride <= INT32_MAX and width <= axis.source_stride <= INT32_MAX


cdef int64_t plan_walk(Walk* walk, const Span* target, const Span* source) noexcept:
    """Returns the bytes of one run. The two have one shape and their strides, and are not empty."""
    cdef int[<int>MAX_DIMS] order
    cdef int index, count = 0
    cdef int64_t width = dtype_facts[<int>target.dtype].itemsize
    cdef Axis axis
    cdef Axis* inner = NULL
    for index in range(target.ndim):
        if target.shape[index] > 1:
            order[count] = index
            count += 1
    sort_axes(order, target.strides, count)
    walk.ndim = 0
    for index in range(count - 1, -1, -1):
        axis = Axis(target.shape[order[index]], target.strides[order[index]], source.strides[order[index]])
        if inner == NULL and axis.target_stride == axis.source_stride == width:
            width *= axis.count
        elif (
            inner != NULL
            and axis.target_stride == inner.count * inner.target_stride
            and axis.source_stride == inner.count * inner.source_stride
        ):
            inner.count *= axis.count
        else:
            inner = &walk.axes[walk.ndim]
            inner[0] = axis
            walk.ndim += 1
    # The driver repeats the first axis itself, so that is to be the longest that it can.
    for index in range(1, walk.ndim):
        axis = walk.axes[index]
        if suits_one_call(&axis, width) and (axis.count > walk.axes[0].count or not suits_one_call(walk.axes, width)):
            walk.axes[index], walk.axes[0] = walk.axes[0], axis
    return width


cdef Status copy_in_two(CUstream stream, const Copy* copy) noexcept nogil:
    """Cut where pinned memory ends. The driver cannot say where it next begins, so that is found by halving."""
    cdef CUpointer_attribute[2] attributes = [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE]
    cdef CUdeviceptr start = 0, host = <CUdeviceptr>(copy.source if copy.source_device == HOST else copy.target)
    cdef size_t size = 0
    cdef (void*)[2] values = [&start, &size]
    cdef Status status = vendor.cuPointerGetAttributes(2, attributes, values, host)
    cdef Copy head = copy[0], rest = copy[0]
    head.nbytes = start + size - host if start <= host < start + size < host + copy.nbytes else copy.nbytes // 2
    rest.target, rest.source = copy.target + head.nbytes, copy.source + head.nbytes
    rest.nbytes -= head.nbytes
    return status or copy_run(stream, &head) or copy_run(stream, &rest)


cdef inline Status copy_run(CUstream stream, const Copy* copy) noexcept nogil:
    cdef Status status
    if copy.nbytes == 0:
        return 0
    if copy.source_device == HOST:
        status = vendor.cuMemcpyHtoDAsync_v2(<CUdeviceptr>copy.target, copy.source, copy.nbytes, stream)
    elif copy.target_device == HOST:
        status = vendor.cuMemcpyDtoHAsync_v2(copy.target, <CUdeviceptr>copy.source, copy.nbytes, stream)
    else:
        return vendor.cuMemcpyAsync(<CUdeviceptr>copy.target, <CUdeviceptr>copy.source, copy.nbytes, stream)
    return copy_in_two(stream, copy) if may_be_partly_pinned(status, copy) and copy.nbytes > 1 else status


cdef Status copy_rows(CUstream stream, const Copy* copy, const Axis* axis) noexcept nogil:
    cdef CUDA_MEMCPY2D rows
    memset(&rows, 0, sizeof(rows))
    rows.WidthInBytes, rows.Height = copy.nbytes, axis.count
    rows.dstPitch, rows.srcPitch = axis.target_stride, axis.source_stride
    if copy.target_device == HOST:
        rows.dstMemoryType, rows.dstHost = CU_MEMORYTYPE_HOST, copy.target
    else:
        rows.dstMemoryType, rows.dstDevice = CU_MEMORYTYPE_DEVICE, <CUdeviceptr>copy.target
    if copy.source_device == HOST:
        rows.srcMemoryType, rows.srcHost = CU_MEMORYTYPE_HOST, copy.source
    else:
        rows.srcMemoryType, rows.srcDevice = CU_MEMORYTYPE_DEVICE, <CUdeviceptr>copy.source
    return vendor.cuMemcpy2DAsync_v2(&rows, stream)


cdef Status copy_along(CUstream stream, const Copy* first, const Axis* axes, int ndim) noexcept nogil:
    if ndim == 0:
        return copy_run(stream, first)
    cdef const Axis* outer = &axes[ndim - 1]
    cdef Status status
    if ndim == 1 and outer.count > 1 and suits_one_call(outer, first.nbytes):
        status = copy_rows(stream, first, outer)
        if not may_be_partly_pinned(status, first):
            return status
    cdef Copy copy = first[0]
    status = 0
    cdef int64_t done = 0
    while status == 0 and done < outer.count:
        status = copy_along(stream, &copy, axes, ndim - 1)
        copy.target += outer.target_stride
        copy.source += outer.source_stride
        done += 1
    return status


cdef Status enqueue_copy(CUstream stream, const Copy* copy, const Walk* walk) noexcept nogil:
    if walk == NULL or walk.ndim == 0:
        return copy_run(stream, copy)
    return copy_along(stream, copy, walk.axes, walk.ndim)


cdef Status fill_run(CUstream stream, const Fill* fill) noexcept nogil:
    cdef CUdeviceptr target = <CUdeviceptr>fill.target
    cdef const unsigned int* words = fill.pattern
    cdef int64_t done = 0, step
    cdef Status status = 0
    if fill.nbytes == 0:
        return 0
    if fill.itemsize == 1:
        return vendor.cuMemsetD8Async(target, <unsigned char>words[0], fill.nbytes, stream)
    if fill.itemsize == 2:
        return vendor.cuMemsetD16Async(target, <unsigned short>words[0], fill.nbytes // 2, stream)
    if fill.itemsize == 4 or words[0] == words[1] == words[2] == words[3]:
        return vendor.cuMemsetD32Async(target, words[0], fill.nbytes // 4, stream)
    # The driver has no wider memset: write one element, then keep doubling it.
    while status == 0 and done < fill.itemsize:
        status = vendor.cuMemsetD32Async(target + done, words[done // 4], 1, stream)
        done += 4
    while status == 0 and done < fill.nbytes:
        step = min(done, fill.nbytes - done)
        status = vendor.cuMemcpyAsync(target + done, target, step, stream)
        done += step
    return status


cdef Status spread_run(CUstream stream, const Fill* fill, const Walk* walk) noexcept nogil:
    """Keep doubling what is filled along each axis in turn."""
    cdef Copy copy = Copy(NULL, fill.target, fill.nbytes, 0, 0)
    cdef Walk part = walk[0]
    cdef Status status = 0
    cdef int64_t done
    cdef int index
    for index in range(walk.ndim):
        done = 1
        while status == 0 and done < walk.axes[index].count:
            part.axes[index].count = min(done, walk.axes[index].count - done)
            copy.target = fill.target + done * walk.axes[index].target_stride
            status = copy_along(stream, &copy, part.axes, index + 1)
            done += part.axes[index].count
        part.axes[index].count = done
    return status


cdef Status enqueue_fill(CUstream stream, const Fill* fill, const Walk* walk) noexcept nogil:
    return fill_run(stream, fill) or (spread_run(stream, fill, walk) if walk != NULL and walk.ndim else 0)


cdef Status copy_on(StreamState* stream, const Copy* copy, const Walk* walk) noexcept nogil:
    cdef Status token = 0
    return stream_enter(stream, &token) or stream_leave(stream, token, enqueue_copy(stream.handle, copy, walk))


cdef Status fill_on(StreamState* stream, const Fill* fill, const Walk* walk) noexcept nogil:
    cdef Status token = 0
    return stream_enter(stream, &token) or stream_leave(stream, token, enqueue_fill(stream.handle, fill, walk))


cdef Status complete(ContextState* context, Status enqueued) noexcept nogil:
    # Wait even after a failure, since part of the work may be on the stream.
    cdef Status waited = vendor.cuStreamSynchronize(context.transfers)
    return first_failure(enqueued, waited)


cdef Status copy_blocking(ContextState* context, const Copy* copy, const Walk* walk) noexcept nogil:
    cdef Status token = activate_relaxed(context)
    return restore(token, complete(context, enqueue_copy(context.transfers, copy, walk))) if token >= 0 else token


cdef Status fill_blocking(ContextState* context, const Fill* fill, const Walk* walk) noexcept nogil:
    cdef Status token = activate_relaxed(context)
    return restore(token, complete(context, enqueue_fill(context.transfers, fill, walk))) if token >= 0 else token
