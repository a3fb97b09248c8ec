# What all of a plan's steps share, and the native loop that runs them.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t

from accelrt._core.resource cimport HOST_RUNTIME, begin_long_call, end_long_call, enter_alone, gate_of, leave
from accelrt._core.signals cimport Watch, poll_signals
from accelrt._core.span cimport HOST, STRIDED, WRITABLE, Span, anchor_of, extent_of
from accelrt._core.status cimport NEGATIVE_ARGUMENT, OUT_OF_RANGE, Status, exception_for, refused
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._operand cimport take
from accelrt.cuda._order.waits cimport await_bytes, await_uses, settle
from accelrt.cuda._order.work cimport Operand, begin_operands, end_operands, memory_of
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


cdef Access whole_access(Memory memory):
    return new_access(None, memory, memory.ptr, memory.nbytes, True)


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
        for group in (access.memory.groups or ()) if access.memory is not None else ():
            if type(group) is Memory:  # the array is a variable of that module, whose kernels may use it
                self.accesses.append(whole_access(group))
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

    cdef bint follow_updates(self) except -1:
        """Whether it launches a graph. If so, its accesses are now those of the graph's latest work."""
        return False

    cdef bint needs_waiting(self) except -1:
        return self.stream is None and len(self.accesses) != 0

    cdef int require_in_place(self) except -1:
        cdef Access access
        for access in self.accesses:
            if access.anchor is not None and access.anchor.has_moved():
                refuse_moved(self)
        return 0

    cdef int before_run(self) except -1:
        cdef Access access
        cdef Span span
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


# The native loop of a plan.

cdef inline Status run_step(Loop* loop, PyObject* step, Progress* progress) noexcept nogil:
    cdef Status status = poll_signals(progress.watch) if progress.steps_run else 0
    status = status or (<Step>step).run(progress)
    if status:
        loop.last_step, loop.last_iteration, loop.tail_bytes = step, progress.iteration, progress.tail_bytes
    return status


cdef inline Status iterate(Loop* loop, int64_t times, int64_t start, Watch* watch) noexcept nogil:
    """The exit waits for a loop to stop between two steps. Until its second step it is like any other call."""
    cdef Progress progress = Progress(start, 0, watch, 0)
    cdef Py_ssize_t index = 0, count = loop.step_count
    cdef Status status = 0
    while count and progress.iteration < start + times:
        status = begin_long_call(gate_of(HOST_RUNTIME)) if progress.steps_run == 1 else 0
        if status < 0:
            return status
        status = run_step(loop, loop.steps[index], &progress)
        progress.steps_run, index = progress.steps_run + 1, index + 1
        if status:
            break
        if index == count:
            progress.iteration, index = progress.iteration + 1, 0
    if progress.steps_run > 1:
        end_long_call(gate_of(HOST_RUNTIME), 0)
    return status if status < 0 else progress.iteration - start if count else times


cdef inline Status run_loop(Loop* loop, int64_t times, int64_t start, Watch* watch) noexcept nogil:
    """Returns the number of whole iterations."""
    cdef Py_ssize_t claimed = 0, index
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
        status = iterate(loop, times, start, watch)
    for index in range(claimed):
        status = leave((<Step>loop.claimants[index]).claim, status)
    return status
