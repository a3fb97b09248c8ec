"""The base of a plan's steps: what each one touches, and how it keeps in order with work outside the plan."""

cimport cython

from accelrt._core.span cimport READABLE, STRIDED, WRITABLE
from accelrt._core.status cimport check, exception_for
from accelrt.cuda._operand cimport (
    Operand,
    drop_operands,
    keep_memory,
    memory_of,
    order_with_producers,
    overlap,
    settle,
    start_operands,
    take,
    take_operand,
)


@cython.final
cdef class Access:
    """One array of one step."""


cdef Access new_access(object owner, char* ptr, int64_t extent, bint written):
    cdef Access access = Access.__new__(Access)
    access.owner, access.ptr, access.extent, access.written = owner, ptr, extent, written
    access.memory = owner if type(owner) is Memory else None
    return access


cdef int refuse_moved(Access access, const Span* span, Step step) except -1:
    if span.ptr != access.ptr:
        raise ValueError(f"an array of step {step.number} ({step.label}) was resized or moved after it was added")
    return 0


cdef class Step:
    """It calls the function that the method of the same name calls, with arguments that were checked once."""

    def __cinit__(self):
        self.accesses = []

    cdef Status run(self, Progress* progress) noexcept nogil:
        return 0

    cdef object failure(self, Status status):
        return exception_for(status)

    cdef int add_array(self, object source, Span* span, int wanted, str name) except -1:
        """Take an array for a step that blocks."""
        owner = take(source, span, wanted, name)
        cdef Access access = new_access(owner, span.ptr, span.nbytes, wanted & WRITABLE)
        access.foreign = source if span.stream != NULL else None
        self.accesses.append(access)
        return 0

    cdef int adopt(self, Operands* operands) except -1:
        """Keep the operands of a step that enqueues."""
        cdef Operand* operand
        cdef Access access
        cdef int index
        self.stream = <Stream>operands.stream
        for index in range(operands.count):
            operand = &operands.items[index]
            access = new_access(memory_of(operand, self.stream), operand.ptr, operand.extent, operand.written)
            if operand.producer != NULL:
                access.foreign = <object>operand.source
            self.accesses.append(access)
        return 0

    cdef int add_memory(self, Memory memory, bint written) except -1:
        self.accesses.append(new_access(memory, memory.ptr, memory.nbytes, written))
        return 0

    cdef bint conflicts_with(self, Step other) except -1:
        cdef Access ours, theirs
        for ours in self.accesses:
            for theirs in other.accesses:
                if (ours.written or theirs.written) and overlap(ours.ptr, ours.extent, theirs.ptr, theirs.extent):
                    return True
        return False

    cdef bint needs_ordering(self) except -1:
        cdef Access access
        for access in self.accesses:
            if access.memory is not None or access.foreign is not None:
                return True
        return self.stream is not None

    cdef int before_run(self) except -1:
        cdef Access access
        cdef Span span
        if self.stream is not None:
            return self.order_foreign(True)
        for access in self.accesses:
            if access.foreign is not None:
                owner = take(access.foreign, &span, READABLE, "an array")
                refuse_moved(access, &span, self)
                settle(owner, &span, None)
            elif access.memory is not None:
                access.memory.settle()
        return 0

    cdef int hold(self) except -1:
        cdef Access access
        if self.stream is not None:
            for access in self.accesses:
                keep_memory(self.stream, access.memory)
        return 0

    cdef int order_foreign(self, bint producers_first) except -1:
        cdef Access access
        cdef Operands operands
        cdef Span span
        start_operands(&operands, self.stream)
        try:
            for access in self.accesses:
                if access.foreign is not None:
                    take_operand(&operands, access.foreign, &span, STRIDED, "an array")
                    refuse_moved(access, &span, self)
            return <int>check(order_with_producers(&operands, producers_first))
        finally:
            drop_operands(&operands)
