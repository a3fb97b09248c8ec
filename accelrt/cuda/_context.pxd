cimport cython
from libc.stdint cimport uint64_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport Handle, Resource, pass_gate
from accelrt._core.status cimport Status, first_failure
from accelrt.raw cimport CU_STREAM_CAPTURE_MODE_RELAXED, CUcontext, CUstream, CUstreamCaptureMode

cdef enum:
    MAX_DEVICES = 256

# What activate and relax changed on this thread, as the bits of their result. The old capture mode lies above them.
cdef enum:
    PUSHED = 1
    RELAXED = 2
    MODE_SHIFT = 2

cdef struct ContextState:
    Resource resource
    CUcontext handle
    int device
    uint64_t pushes       # those that users made and have not popped
    CUstream transfers    # where a primary context's blocking copies run


@cython.final
cdef class Context(Handle):
    cdef ContextState state
    cdef object __weakref__
    cdef readonly bint primary


cdef ContextState* primary_context(object device) except NULL
cdef ContextState* existing_context(int device) noexcept nogil
cdef Status context_push(ContextState* context) noexcept nogil
cdef Status context_pop(ContextState* context) noexcept nogil


cdef inline Status activate(ContextState* context) noexcept nogil:
    """Make the context current for one step. Hand the result to restore, unless it is a failure."""
    cdef CUcontext current = NULL
    cdef Status status = pass_gate(context.resource.gate)
    if status == 0:
        status = vendor.cuCtxGetCurrent(&current)
    if status < 0 or current == context.handle:
        return status
    status = vendor.cuCtxPushCurrent_v2(context.handle)
    return status if status < 0 else PUSHED


cdef inline Status relax() noexcept nogil:
    """Let this thread allocate, free and wait, which would otherwise ruin a capture on any other. See restore."""
    cdef CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED
    if vendor.cuThreadExchangeStreamCaptureMode(&mode) < 0:
        return 0  # as before cuInit, when there can be no capture
    return RELAXED | <Status>mode << MODE_SHIFT


cdef inline Status activate_relaxed(ContextState* context) noexcept nogil:
    """activate, for every step that does more than enqueue."""
    cdef Status token = activate(context)
    return token if token < 0 else token | relax()


cdef inline Status restore(Status token, Status result) noexcept nogil:
    """Undo what activate and relax did."""
    cdef CUcontext popped
    cdef CUstreamCaptureMode mode = <CUstreamCaptureMode>(token >> MODE_SHIFT)
    if token <= 0:
        return result
    if token & RELAXED:
        result = first_failure(result, vendor.cuThreadExchangeStreamCaptureMode(&mode))
    if token & PUSHED:
        result = first_failure(result, vendor.cuCtxPopCurrent_v2(&popped))
    return result
