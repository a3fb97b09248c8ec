# What all of a plan's steps share, and the native loop that runs them.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t

from accelrt._core.resource cimport HOST_RUNTIME, Gate, begin_long_call, end_long_call, enter_alone, gate_of, leave
from accelrt._core.signals cimport Watch, poll_signals
from accelrt._core.span cimport HOST, STRIDED, WRITABLE, Span, anchor_of, extent_of
from accelrt._core.status cimport NEGATIVE_ARGUMENT, OUT_OF_RANGE, Status, check, exception_for, refused
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._operand cimport take
from accelrt.cuda._order.ledger cimport Ledger, after_work, ledger_of, note_use
from accelrt.cuda._order.waits cimport await_bytes, await_uses, settle
from accelrt.cuda._order.work cimport (
    Operand,
    Operands,
    begin_operands,
    end_operands,
    follow_source,
    hold_in_capture,
    memory_of,
    order_with_producers,
)
from accelrt.cuda._stream cimport Stream


@cython.final
cdef class Access:
    """One array of one step."""


cdef Access new_access(object source, object owner, char* ptr, int64_t extent, bint written):
    cdef Access access = Access.__new__(Access)
    access.owner, access.ptr, access.extent, access.written = owner, ptr, extent, written
    access.memory = owner if type(owner) is Memory else None
    access.anchor = anchor_of(source) if access.memory is None else access.memory.anchor
    return access


cdef int refuse_moved(Step step) except -1:
    raise ValueError(f"an array of step {step.number} ({step.label}) was resized or moved after it was added")


@cython.final
cdef class Taken:
    """The arrays of a step that enqueues, while they are taken as its method would take them."""

    def __cinit__(self, Stream stream):
        self.stream = stream
        begin_operands(&self.operands, stream.state)

    def __dealloc__(self):
        end_operands(&self.operands)


cdef int order_foreign(Step step, bint producers_first) except -1:
    cdef Operands operands  # it takes no array, only their streams
    cdef Access access
    cdef Status status = 0
    begin_operands(&operands, step.stream.state)
    for access in step.accesses:
        if access.memory.is_foreign:
            follow_source(&operands, access.memory)
    if operands.producers.count:
        with nogil:
            status = order_with_producers(operands.stream, &operands.producers, producers_first)
    check(status)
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
        cdef Access access = new_access(source, owner, span.ptr, extent_of(span), wanted & WRITABLE)
        access.foreign = source if access.memory is None and (span.device != HOST or span.stream != NULL) else None
        self.accesses.append(access)
        return 0

    cdef int add_operands(self, Taken taken) except -1:
        cdef Operand* operand
        cdef int index
        self.stream = taken.stream
        for index in range(taken.operands.count):
            operand = &taken.operands.items[index]
            memory = memory_of(operand, self.stream.state)
            self.accesses.append(new_access(None, memory, operand.ptr, operand.extent, operand.written))
        return 0

    cdef int add_memory(self, Memory memory, bint written) except -1:
        self.accesses.append(new_access(None, memory, memory.ptr, memory.nbytes, written))
        return 0

    cdef bint needs_ordering(self) except -1:
        return len(self.accesses) != 0

    cdef int require_in_place(self) except -1:
        cdef Access access
        for access in self.accesses:
            if access.anchor is not None and access.anchor.has_moved():
                refuse_moved(self)
        return 0

    cdef int before_run(self) except -1:
        cdef Access access
        cdef Span span
        if self.stream is not None:
            return order_foreign(self, True)
        for access in self.accesses:
            if access.foreign is not None:
                owner = take(access.foreign, &span, STRIDED, "an array")
                if span.ptr != access.ptr:
                    refuse_moved(self)
                settle(owner, &span, None)
            elif access.memory is not None:
                await_uses(access.memory)
            else:
                await_bytes(access.ptr, access.extent)
        return 0

    cdef int hold(self) except -1:
        cdef Access access
        if self.stream is None or not self.accesses:
            return 0
        cdef Ledger ledger = ledger_of(self.stream.state)
        cdef Status capture = 0
        try:
            capture = ledger.capture()
        finally:
            for access in self.accesses:
                if capture:
                    hold_in_capture(ledger, capture, access.memory)
                else:
                    note_use(ledger, access.memory)
        return 0

    cdef int after_run(self) except -1:
        if self.stream is None or self.stream.closed:
            return 0
        order_foreign(self, False)
        return after_work(ledger_of(self.stream.state), False)


# The native loop of a plan.

cdef inline Status iterate(Loop* loop, int64_t times, int64_t start, Watch* watch) noexcept nogil:
    cdef Progress progress = Progress(start, 0, watch)
    cdef PyObject** steps = loop.steps
    cdef Py_ssize_t index, count = loop.step_count
    cdef Status status
    while count and progress.iteration < start + times:
        for index in range(count):
            status = poll_signals(watch) or (<Step>steps[index]).run(&progress)
            if status:
                loop.last_step, loop.last_iteration = steps[index], progress.iteration
                loop.tail_bytes = progress.tail_bytes
                return status if status < 0 else progress.iteration - start
        progress.iteration += 1
    return times


cdef Status run_loop(Loop* loop, int64_t times, int64_t start, Watch* watch) noexcept nogil:
    """Returns the number of whole iterations."""
    cdef Py_ssize_t claimed = 0, index
    cdef Gate* host = gate_of(HOST_RUNTIME)
    cdef Status status = 0
    loop.last_step, loop.last_iteration, loop.tail_bytes = NULL, start, 0
    if times < 0 or start < 0:
        return refused(NEGATIVE_ARGUMENT)
    if times > INT64_MAX - start:
        return refused(OUT_OF_RANGE)
    while claimed < loop.claimant_count:
        status = enter_alone((<Step>loop.claimants[claimed]).claim)
        if status < 0:
            loop.last_step = loop.claimants[claimed]
            break
        claimed += 1
    if status == 0:
        status = begin_long_call(host) or end_long_call(host, iterate(loop, times, start, watch))
    for index in range(claimed):
        status = leave((<Step>loop.claimants[index]).claim, status)
    return status
