"""The native loop of a plan."""

from libc.stdint cimport INT64_MAX

from accelrt._core.resource cimport HOST_RUNTIME, Gate, begin_long_call, end_long_call, enter_alone, gate_of, leave
from accelrt._core.signals cimport poll_signals
from accelrt._core.status cimport NEGATIVE_ARGUMENT, OUT_OF_RANGE, refused
from accelrt.plan._step cimport Progress, Step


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
