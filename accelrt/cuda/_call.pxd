cimport cython

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._order.work cimport Enqueue, Operands, run_alone
from accelrt.cuda._stream cimport Stream

cdef struct CallState:
    Resource resource
    Resource* entered  # by each run
    StreamState* stream
    Enqueue step
    void* details


@cython.final
cdef class Call(Handle):
    cdef CallState state
    cdef object __weakref__
    cdef readonly Stream stream
    cdef object maker    # whose state `entered` and `details` refer to
    cdef bytearray room  # for `details`
    cdef str label

    cdef list accesses(self)


cdef Call new_call(
    const Operands* operands, Stream stream, object maker, Resource* entered, Enqueue step, size_t size, str label
)


cdef inline Status run_call(const CallState* call) noexcept nogil:
    """For plans and C callers, which hold and order its arrays themselves."""
    return run_alone(call.entered, call.stream, call.step, call.details)
