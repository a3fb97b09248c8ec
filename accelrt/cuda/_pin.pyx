"""Page-lock the caller's own host memory."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, Handle, Resource, pass_gate
from accelrt._core.span cimport HOST, READABLE, Span
from accelrt._core.status cimport Status, check, is_vendor_code
from accelrt.cuda._context cimport ContextState, activate_relaxed, primary_context, restore
from accelrt.cuda._dispose cimport dispose
from accelrt.cuda._operand cimport is_pinned, take
from accelrt.cuda._order.waits cimport await_bytes
from accelrt.raw cimport (
    CU_MEMHOSTREGISTER_DEVICEMAP,
    CU_MEMHOSTREGISTER_PORTABLE,
    CU_MEMHOSTREGISTER_READ_ONLY,
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
)

# It outlives its Pin when a capture puts the release off. Were the memory freed first, and its address used again,
# copies would go to the old pages.
cdef struct Locked:
    void* ptr
    PyObject* owner  # a strong reference

cdef struct PinState:
    Resource resource
    ContextState* context
    Locked* locked


cdef void drop_owner(PyObject* owner) noexcept with gil:
    Py_XDECREF(owner)


cdef Status unlock(void* record) noexcept nogil:
    cdef Locked* locked = <Locked*>record
    cdef Status status = vendor.cuMemHostUnregister(locked.ptr)
    drop_owner(locked.owner)
    free(locked)
    return status


cdef Status end_pin(Resource* resource) noexcept nogil:
    return dispose((<PinState*>resource).context, unlock, (<PinState*>resource).locked)


@cython.final
cdef class Pin(Handle):
    """Pin()\n--\n
    What pin() returns. Closing it waits for accelrt's work on that memory, and then unlocks it.
    """

    cdef PinState state
    cdef char* ptr
    cdef int64_t nbytes
    cdef object __weakref__

    def __init__(self):
        raise TypeError("use cuda.pin(array)")

    cdef int shut(self) except -1:
        # If the wait fails it stays pinned, since the device may still be using it.
        if not self.closed and pass_gate(self.resource.gate) == 0:
            await_bytes(self.ptr, self.nbytes)
        return Handle.shut(self)


def pin(array, device=0):
    """Page-lock a contiguous host array, for every device, until the result is closed or its `with` block ends.

    Copies of it are then as fast as those of empty_pinned's, and kernels can take it. Keep it pinned for as long as
    a graph or a plan that uses it may run.
    """
    cdef Span span
    cdef Status status, token
    owner = take(array, &span, READABLE, "array")
    if span.device != HOST:
        raise ValueError(f"array must be in host memory, but is on device {span.device}")
    cdef unsigned int flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP
    flags |= CU_MEMHOSTREGISTER_READ_ONLY if span.readonly else 0
    cdef Pin made = Pin.__new__(Pin)
    made.state.context, made.ptr, made.nbytes = primary_context(device), span.ptr, span.nbytes
    made.begin(&made.state.resource, CUDA_RUNTIME, NULL, end_pin)
    if span.nbytes == 0:
        return made
    if is_pinned(&span):
        raise ValueError("array is already page-locked")
    cdef Locked* locked = <Locked*>malloc(sizeof(Locked))
    if locked == NULL:
        raise MemoryError
    with nogil:
        status = token = activate_relaxed(made.state.context)
        if token >= 0:
            status = vendor.cuMemHostRegister_v2(span.ptr, span.nbytes, flags)
            made.state.locked = locked if status == 0 else NULL
            status = restore(token, status)
    if made.state.locked == NULL:
        free(locked)
    else:
        Py_INCREF(owner)
        locked[0] = Locked(span.ptr, <PyObject*>owner)
    if is_vendor_code(status, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED):
        raise ValueError("a part of array is already page-locked")
    check(status)
    return made
