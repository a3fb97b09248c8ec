"""The slow paths of _work.pxd, which captures take."""

from accelrt._core.span cimport exchange_api
from accelrt.cuda._capture cimport Capture, capture_on
from accelrt.cuda._memory cimport UNNAMED_STREAM, borrow_memory


cdef Memory memory_of(const Operand* operand, StreamState* stream):
    owner = <object>operand.owner
    if type(owner) is Memory:
        return <Memory>owner
    return borrow_memory(stream.context, <object>operand.source, owner, operand.ptr, operand.extent, operand.device)


cdef int keep_in_capture(Ledger ledger, Status number, Memory memory) except -1:
    cdef Capture capture = capture_on(ledger, number)
    if capture.released != NULL and memory not in capture.held:
        memory.count_export(UNNAMED_STREAM, 1)  # another library launches its graph where accelrt does not see
    capture.held[memory], memory.captured = ledger, number
    return 0


cdef int keep_captured_operands(Operands* operands, Status number) except -1:
    cdef Ledger ledger = ledger_of(operands.stream)
    cdef bint foreign = capture_on(ledger, number).released != NULL
    cdef Operand* operand
    cdef int index
    for index in range(operands.count):
        operand = &operands.items[index]
        # torch's allocator looks after the tensors of its own graph, and reuses the memory of those that are dropped.
        if not (foreign and operand.streamed and exchange_api(type(<object>operand.source)) != NULL):
            keep_in_capture(ledger, number, memory_of(operand, operands.stream))
    return 0
