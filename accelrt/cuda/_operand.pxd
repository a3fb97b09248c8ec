# How an operation takes an array, and keeps it in stream order.
#
# Blocking:  take, settle, the step.
# Enqueued:  start_operands, take_operand for each, follow_producers, the step, keep_operands; drop_operands always.

from cpython.list cimport PyList_GET_SIZE
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t

from accelrt._core.span cimport UNKNOWN_DEVICE, WRITABLE, Span, require, span_from
from accelrt._core.status cimport CLOSED, Status, check, refused
from accelrt.cuda._array cimport Array, describe
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._stream cimport CHECKPOINT_LARGE_COUNT, Stream

cdef enum:
    MAX_OPERANDS = 128

cdef struct Operand:
    PyObject* owner   # a strong reference
    PyObject* source  # borrowed from the caller's arguments
    char* ptr
    int64_t extent    # bytes from the first element to past the last
    int device
    bint written
    void* producer    # a foreign array's stream, or NULL

cdef struct Operands:
    PyObject* stream
    int count
    bint foreign
    Operand items[<int>MAX_OPERANDS]


cdef int locate(Span* span, str name) except -1
cdef bint is_pinned(const Span* span) except -1
cdef Stream stream_to_await(object owner, const Span* span, object stream)
cdef int take_foreign(Operands* operands, object source, Span* span, int wanted, str name) except -1
cdef Status order_with_producers(Operands* operands, bint producers_first) except? -1
cdef Memory memory_of(const Operand* operand, Stream stream)
cdef int refuse_device(const Span* span, int device, str name) except -1


cdef inline object take(object source, Span* span, int wanted, str name):
    """Fill `span` from any array, and return the object that keeps its memory alive."""
    if type(source) is Array:
        owner = describe(<Array>source, span)
        require(span, wanted, name)
        return owner
    owner = span_from(source, span, wanted, name, NULL)
    if span.device == UNKNOWN_DEVICE:
        locate(span, name)
    return owner


cdef inline bint may_be_in_use(object owner, const Span* span, object stream) noexcept:
    return stream is not None or span.stream != NULL or type(owner) is Memory


cdef inline int settle(object owner, const Span* span, object stream) except -1:
    """Wait for `stream`; when that is None, for the stream on which the array was last used."""
    cdef Stream awaited
    if may_be_in_use(owner, span, stream):
        awaited = stream_to_await(owner, span, stream)
        if awaited is not None:
            awaited.drain()
    return 0


cdef inline int start_operands(Operands* operands, Stream stream) except -1:
    operands.stream, operands.count, operands.foreign = <PyObject*>stream, 0, False
    if stream is None or stream.resource == NULL:
        check(refused(CLOSED))
    return 0


cdef inline void add_operand(
    Operands* operands, object owner, object source, char* ptr, int64_t extent, int device, bint written
) noexcept:
    Py_INCREF(owner)
    # Field by field: a struct literal is built on the stack and copied, which stalls the processor.
    cdef Operand* operand = &operands.items[operands.count]
    operand.owner, operand.source, operand.producer = <PyObject*>owner, <PyObject*>source, NULL
    operand.ptr, operand.extent, operand.device, operand.written = ptr, extent, device, written
    operands.count += 1


cdef inline int take_operand(Operands* operands, object source, Span* span, int wanted, str name) except -1:
    if type(source) is not Array:
        return take_foreign(operands, source, span, wanted, name)
    owner = describe(<Array>source, span)
    require(span, wanted, name)
    add_operand(operands, owner, source, span.ptr, span.nbytes, span.device, wanted & WRITABLE)
    return 0


cdef inline void add_holdings(Operands* operands, tuple memories) noexcept:
    """What an operation brings itself, and only reads as far as others can tell: weights, workspace, code."""
    cdef Memory memory
    for memory in memories:
        add_operand(operands, memory, None, memory.ptr, memory.nbytes, memory.device, False)


cdef inline int follow_producers(Operands* operands) except -1:
    if operands.foreign:
        check(order_with_producers(operands, True))
    return 0


cdef inline int keep_memory(Stream stream, Memory memory) except -1:
    if memory.stream is not stream or memory.position <= stream.fence:
        memory.used_on(stream)
    return 0


cdef inline int bound_held(Stream stream) except -1:
    if stream.released + PyList_GET_SIZE(stream.held) - stream.checked >= CHECKPOINT_LARGE_COUNT:
        stream.limit_held()
    return 0


cdef inline int keep_operands(Operands* operands, Status status) except -1:
    """Hold what the step used, even if it failed part of the way, and then raise its failure."""
    cdef Stream stream = <Stream>operands.stream
    cdef Operand* operand
    cdef Status ordered = 0
    cdef int index
    for index in range(operands.count):
        operand = &operands.items[index]
        if type(<object>operand.owner) is Memory:
            keep_memory(stream, <Memory>operand.owner)
        elif stream.recording is None:
            stream.hold(<object>operand.owner, operand.extent)
        else:
            keep_memory(stream, memory_of(operand, stream))
    if operands.foreign:
        ordered = order_with_producers(operands, False)
    check(status)
    check(ordered)
    return bound_held(stream)


cdef inline void drop_operands(Operands* operands) noexcept:
    cdef int index
    for index in range(operands.count):
        Py_XDECREF(operands.items[index].owner)
    operands.count = 0


cdef inline int require_device(const Span* span, int device, str name) except -1:
    if span.device != device and span.nbytes != 0:
        refuse_device(span, device, name)
    return 0


cdef inline bint overlap(const char* first, int64_t first_size, const char* second, int64_t second_size) noexcept nogil:
    return first < second + second_size and second < first + first_size and first_size != 0 and second_size != 0
