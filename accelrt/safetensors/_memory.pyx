"""What checkpoints need of an array's raw memory."""

from libc.stdint cimport INT32_MAX, int64_t, uintptr_t
from libc.string cimport memset
from posix.mman cimport MADV_HUGEPAGE, madvise
from posix.unistd cimport _SC_PAGESIZE, sysconf

from accelrt._core cimport vendor
from accelrt._core.dtypes cimport OPAQUE, dtype_facts, dtype_name
from accelrt._core.span cimport HOST, READABLE, STRIDED, WRITABLE, Span, host_span_from, shape_of
from accelrt._core.status cimport Status, check, first_failure
from accelrt.cuda._context cimport ContextState, bind_relaxed, primary_context, unbind
from accelrt.cuda._memory cimport Copy, enqueue_copy
from accelrt.cuda._operand cimport take
from accelrt.cuda._waits cimport settle
from accelrt.raw cimport CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST, CUDA_MEMCPY2D, CUdeviceptr, CUstream

# Rows that are `pitch` apart on a device, and packed on the host.
cdef struct Rows:
    char* on_device
    char* on_host
    int64_t width
    int64_t count
    int64_t pitch
    int device
    bint to_device


def prefer_huge_pages(array):
    """Faulting in fresh memory 4 KiB at a time costs more than reading a cached file into it.

    NumPy asks only from 4 MiB on, and leaves out the first page, which keeps neighbouring arrays apart.
    """
    cdef Span span
    host_span_from(array, &span, WRITABLE, "array")
    cdef uintptr_t into_page = <uintptr_t>span.ptr % sysconf(_SC_PAGESIZE)
    madvise(span.ptr - into_page, span.nbytes + into_page, MADV_HUGEPAGE)  # only advice, so a refusal is fine


def describe(array, str name, bint writable):
    """What keeps its memory; its address, shape, strides (None if contiguous) and item size; its dtype and device."""
    cdef Span span
    owner = take(array, &span, STRIDED | (WRITABLE if writable else READABLE), name)
    if span.dtype == OPAQUE:
        raise TypeError(f"{name} has a dtype that safetensors cannot hold: {getattr(array, 'dtype', 'unknown')}")
    strides = None if span.contiguous else tuple([span.strides[axis] for axis in range(span.ndim)])
    itemsize, device = dtype_facts[<int>span.dtype].itemsize, None if span.device == HOST else span.device
    return owner, <uintptr_t>span.ptr, shape_of(&span), strides, itemsize, dtype_name(span.dtype), device


def wait_for(array):
    """Wait for the streams that may be using it."""
    cdef Span span
    owner = take(array, &span, STRIDED, "array")
    settle(owner, &span, None)


cdef Status enqueue_one_by_one(CUstream stream, const Rows* rows) noexcept nogil:
    cdef Copy copy
    cdef Status status = 0
    cdef int64_t row
    for row in range(rows.count):
        copy = Copy(rows.on_host + row * rows.width, rows.on_device + row * rows.pitch, rows.width, HOST, rows.device)
        if rows.to_device:
            copy = Copy(copy.source, copy.target, rows.width, rows.device, HOST)
        status = status or enqueue_copy(stream, &copy)
    return status


cdef Status enqueue_rows(CUstream stream, const Rows* rows) noexcept nogil:
    cdef CUDA_MEMCPY2D copy
    cdef CUdeviceptr address = <CUdeviceptr>rows.on_device
    if rows.count == 1 or not rows.width <= rows.pitch <= INT32_MAX:  # the pitches that the driver takes
        return enqueue_one_by_one(stream, rows)
    memset(&copy, 0, sizeof(copy))
    copy.WidthInBytes, copy.Height = rows.width, rows.count
    if rows.to_device:
        copy.srcMemoryType, copy.srcHost, copy.srcPitch = CU_MEMORYTYPE_HOST, rows.on_host, rows.width
        copy.dstMemoryType, copy.dstDevice, copy.dstPitch = CU_MEMORYTYPE_DEVICE, address, rows.pitch
    else:
        copy.srcMemoryType, copy.srcDevice, copy.srcPitch = CU_MEMORYTYPE_DEVICE, address, rows.pitch
        copy.dstMemoryType, copy.dstHost, copy.dstPitch = CU_MEMORYTYPE_HOST, rows.on_host, rows.width
    return vendor.cuMemcpy2DAsync_v2(&copy, stream)


def copy_rows(packed, int device, list starts, int64_t width, int64_t count, int64_t pitch, bint to_device):
    """Copy between a host array and `count` rows from each device address of `starts`, and wait for that."""
    cdef ContextState* context = primary_context(device)
    cdef Span span
    _owner = host_span_from(packed, &span, READABLE if to_device else WRITABLE, "packed")
    if span.nbytes != len(starts) * count * width:
        raise ValueError(f"packed has {span.nbytes} bytes, which is not the size of the rows")
    cdef Rows rows = Rows(NULL, span.ptr, width, count, pitch, device, to_device)
    cdef Status bound, status = 0
    with nogil:
        bound = bind_relaxed(context)
    check(bound)
    try:
        for start in starts:
            rows.on_device = <char*><uintptr_t>start
            with nogil:
                status = status or enqueue_rows(context.transfers, &rows)
            rows.on_host += count * width
    finally:
        with nogil:
            status = unbind(bound, first_failure(status, vendor.cuStreamSynchronize(context.transfers)))
    check(status)
