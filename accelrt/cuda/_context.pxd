cimport cython
from libc.stdint cimport uint64_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport Handle, Resource, pass_gate
from accelrt._core.status cimport Status, first_failure
from accelrt.raw cimport CUcontext, CUstream

cdef enum:
    MAX_DEVICES = 256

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


cdef inline Status bind(ContextState* context) noexcept nogil:
    """Make the context current for one step. Hand the result to unbind, unless it is a failure."""
    cdef CUcontext current = NULL
    cdef Status status = pass_gate(context.resource.gate)
    if status == 0:
        status = vendor.cuCtxGetCurrent(&current)
    if status < 0 or current == context.handle:
        return status
    status = vendor.cuCtxPushCurrent_v2(context.handle)
    return status if status < 0 else 1


cdef inline Status unbind(Status bound, Status result) noexcept nogil:
    cdef CUcontext popped
    if bound > 0:
        return first_failure(result, vendor.cuCtxPopCurrent_v2(&popped))
    return result
