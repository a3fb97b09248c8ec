"""The slow paths of work.pxd, which captures and other libraries' arrays take."""

from accelrt._core.lock cimport lock_acquire, lock_release
from accelrt._core.span cimport HOST, exchange_api
from accelrt.cuda._context cimport ContextState, activate_relaxed, primary_context
from accelrt.cuda._memory cimport UNNAMED_STREAM, Memory, borrow_memory
from accelrt.cuda._order.capture cimport Capture, capture_on
from accelrt.cuda._order.ledger cimport Ledger, ledger_of

include "producers.pxi"
include "workspaces.pxi"


cdef int add_foreign_stream(Operands* operands, int device, CUstream handle) except -1:
    cdef ContextState* context = operands.stream.context
    if device not in (HOST, context.device):
        context = primary_context(device)
    if not add_producer(&operands.producers, operands.stream, context, handle):
        raise ValueError(f"the arrays are on more than {<int>MAX_OPERANDS} streams of other libraries")
    return 0


cdef int follow_source(Operands* operands, Memory memory) except -1:
    """Order the work with the stream that the memory's own library is on now."""
    cdef CUstream handle = NULL if memory.source is None else memory.producer_stream(ledger_of(operands.stream))
    return add_foreign_stream(operands, memory.device, handle) if handle != NULL else 0


cdef Memory memory_of(const Operand* operand, StreamState* stream):
    owner = <object>operand.owner
    if type(owner) is Memory:
        return <Memory>owner
    source = <object>operand.source
    cdef Memory memory = borrow_memory(stream.context, source, owner, operand.ptr, operand.extent, operand.device)
    if operand.streamed and operand.device == HOST:  # the CUDA Array Interface may describe pinned memory
        memory.follow(source, operand.ptr)
    return memory


cdef int hold_in_capture(Ledger ledger, Status number, Memory memory) except -1:
    cdef Capture capture = capture_on(ledger, number)
    if capture.released != NULL and memory not in capture.held:
        memory.count_export(UNNAMED_STREAM, 1)  # another library launches its graph where accelrt does not see
    capture.held[memory], memory.captured = ledger, number
    return 0


cdef int hold_captured_operands(Operands* operands, Status number) except -1:
    cdef Ledger ledger = ledger_of(operands.stream)
    cdef bint foreign = capture_on(ledger, number).released != NULL
    cdef Operand* operand
    cdef int index
    for index in range(operands.count):
        operand = &operands.items[index]
        # torch's allocator looks after the tensors of its own graph, and reuses the memory of those that are dropped.
        if not (foreign and operand.streamed and exchange_api(type(<object>operand.source)) != NULL):
            hold_in_capture(ledger, number, memory_of(operand, operands.stream))
    return 0


cdef Status section_leave(Section* section, Status result) noexcept nogil:
    result = restore(section.token, result)
    lock_release(&section.lock)
    return leave(&section.resource, result)


cdef Status section_enter(Section* section) noexcept nogil:
    """For calls that are not steps of enqueued work, and so may allocate or wait."""
    cdef Status status = enter(&section.resource)
    if status < 0:
        return status
    status = lock_acquire(&section.lock) if is_open(&section.stream.resource) else refused(CLOSED)
    if status < 0:
        return leave(&section.resource, status)
    section.token = activate_relaxed(section.stream.context)
    return 0 if section.token >= 0 else section_leave(section, section.token)
