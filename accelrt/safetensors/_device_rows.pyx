"""Copy the rows of a strided array on a device."""

from libc.stdint cimport int64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.span cimport HOST, READABLE, WRITABLE, Span, host_span_from
from accelrt._core.status cimport Status, check, first_failure
from accelrt.cuda._context cimport ContextState, activate_relaxed, primary_context, restore
from accelrt.cuda._moves cimport Axis, Copy, Walk, enqueue_copy


def copy_rows(packed, int device, list starts, int64_t width, int64_t count, int64_t pitch, bint to_device):
    """Copy between a host array and `count` rows from each device address of `starts`, and wait for that."""
    cdef ContextState* context = primary_context(device)
    cdef Span span
    _owner = host_span_from(packed, &span, READABLE if to_device else WRITABLE, "packed")
    if span.nbytes != len(starts) * count * width:
        raise ValueError(f"packed has {span.nbytes} bytes, which is not the size of the rows")
    cdef Copy copy = Copy(NULL, NULL, width, device if to_device else HOST, HOST if to_device else device)
    cdef char** on_device = &copy.target if to_device else &copy.source
    cdef char** on_host = &copy.source if to_device else &copy.target
    cdef Walk rows
    rows.ndim, on_host[0] = 1, span.ptr
    rows.axes[0] = Axis(count, pitch, width) if to_device else Axis(count, width, pitch)
    cdef Status token, status = 0
    with nogil:
        token = activate_relaxed(context)
    check(token)
    try:
        for start in starts:
            on_device[0] = <char*><uintptr_t>start
            with nogil:
                status = status or enqueue_copy(context.transfers, &copy, &rows)
            on_host[0] += count * width
    finally:
        with nogil:
            status = restore(token, first_failure(status, vendor.cuStreamSynchronize(context.transfers)))
    check(status)
