from libc.stdint cimport int64_t

from accelrt._core.span cimport HOST, STRIDED, Span, require
from accelrt._core.status cimport Status
from accelrt.cuda._array cimport Array
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._moves cimport Copy, Walk
from accelrt.cuda._operand cimport take_operand
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._order.work cimport Operands
from accelrt.raw cimport CUstream


cdef int require_same_layout(const Span* target, const Span* source) except -1
cdef int prepare_copy(Copy* copy, Walk* walk, Span* target, Span* source) except -1
cdef int require_copy_stream(const StreamState* stream, const Span* target, const Span* source) except -1
cdef Memory on_device(object array, Span* span, int wanted, int device, str name)


cdef inline int require_copyable(object array, const Span* span, str name) except -1:
    """Of the host's arrays only a pinned Array may be strided: the driver is slow to gather from ordinary memory."""
    return 0 if span.contiguous or span.device != HOST or type(array) is Array else require(span, 0, name)


cdef inline int take_end(Operands* operands, object array, Span* span, int wanted, str name) except -1:
    """The target or the source of an enqueued copy."""
    take_operand(operands, array, span, wanted | STRIDED, name)
    return require_copyable(array, span, name)


cdef Status enqueue_batch(CUstream stream, bint is_capturing, Copy* copies, int64_t count) noexcept nogil
