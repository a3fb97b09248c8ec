# How an operation takes an array: one that blocks with `take`, and one that enqueues with `take_operand`.

from libc.stdint cimport int64_t

from accelrt._core.span cimport UNKNOWN_DEVICE, WRITABLE, Span, require, span_from
from accelrt.cuda._array cimport Array, describe
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.work cimport Operands, add_operand, follow_source


cdef int locate(Span* span, str name) except -1
cdef bint is_pinned(const Span* span) except -1
cdef char* address_for_kernels(const Span* span, ContextState* context, str name) except? NULL
cdef int take_foreign(Operands* operands, object source, Span* span, int wanted, str name) except -1
cdef int refuse_device(const Span* span, int device, str name) except -1


cdef inline object take(object source, Span* span, int wanted, str name):
    """Fill `span` from any array, and return the object that keeps its memory alive."""
    if type(source) is Array:
        owner = describe(<Array>source, span)
        require(span, wanted, name)
        return owner
    owner = span_from(source, span, wanted, name, None)
    if span.device == UNKNOWN_DEVICE:
        locate(span, name)
    return owner


cdef inline int take_operand(Operands* operands, object source, Span* span, int wanted, str name) except -1:
    if type(source) is not Array:
        return take_foreign(operands, source, span, wanted, name)
    cdef Memory memory = describe(<Array>source, span)
    require(span, wanted, name)
    add_operand(operands, memory, source, span.ptr, (<Array>source).extent, span.device, wanted & WRITABLE)
    return follow_source(operands, memory) if memory.is_foreign else 0


cdef inline int require_device(const Span* span, int device, str name) except -1:
    if span.device != device and span.nbytes != 0:
        refuse_device(span, device, name)
    return 0


cdef inline bint overlap(const char* first, int64_t first_size, const char* second, int64_t second_size) noexcept nogil:
    return first < second + second_size and second < first + first_size and first_size != 0 and second_size != 0
