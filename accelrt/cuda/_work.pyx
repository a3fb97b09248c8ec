"""The slow paths of _work.pxd, which captures take."""

cimport cython

from accelrt._core.span cimport exchange_api
from accelrt._core.status cimport stash_exception
from accelrt.cuda._capture cimport Capture, capture_on
from accelrt.cuda._ledger cimport Ledger, ledger_of
from accelrt.cuda._memory cimport UNNAMED_STREAM, Memory, allocate, borrow_memory


cdef Memory memory_of(const Operand* operand, StreamState* stream):
    owner = <object>operand.owner
    if type(owner) is Memory:
        return <Memory>owner
    return borrow_memory(stream.context, <object>operand.source, owner, operand.ptr, operand.extent, operand.device)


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


# A section's scratch memory, which its first call in each capture renews.

cdef int take_scratch(Section* section, Status number, int64_t nbytes) except -1:
    cdef Ledger ledger = ledger_of(section.stream)
    cdef Capture capture = capture_on(ledger, number)
    cdef Memory memory = None
    with cython.critical_section(capture):
        if capture.workspace is not None and (<Memory>capture.workspace).nbytes == nbytes:
            if (<Memory>capture.workspace).context == section.stream.context:
                memory, capture.workspace = capture.workspace, None
    if memory is None:
        memory = allocate(section.stream.context, nbytes, False)
    capture.held[memory] = ledger
    section.scratch = Scratch(number, memory.ptr, nbytes)
    return 0


cdef Status renew_scratch(Section* section, Status capture, int64_t nbytes) noexcept nogil:
    with gil:
        try:
            return take_scratch(section, capture, nbytes)
        except BaseException as error:
            return stash_exception(error)
