"""A call that executes in the background.

It is a job like a submitted transfer, so it has the same future, and the same fate at a fork and at exit.
Its scheduler is its own, so that executions and transfers never wait for each other's threads.
"""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.resource cimport enter_alone, is_open, leave, leave_unless_last
from accelrt._core.status cimport CLOSED, Status, check, refused
from accelrt.cufile._outcome cimport Outcome, Submitted, submit_work
from accelrt.cufile._job cimport Job, start_task
from accelrt.cufile._scheduler cimport Scheduler, open_scheduler
from accelrt.cufile._state cimport Request
from accelrt.neuron._call cimport Call, CallState

from accelrt.cufile._future import Future

cdef enum:
    THREAD_LIMIT = 256  # two for each core of the largest instance

cdef struct Task:
    Request request
    CallState* call

cdef Scheduler scheduler
check(open_scheduler(&scheduler, THREAD_LIMIT, False))


cdef Status execute(Job* job) noexcept nogil:
    cdef CallState* call = (<Task*>job.requests).call
    return vendor.nrt_execute(call.model, call.sets[0], call.sets[1])


@cython.final
@cython.internal
cdef class Execution(Submitted):
    """It has its call to itself until it lets go, and so the call's model and tensors exist until then."""

    cdef Task task
    cdef Call call

    cdef object result(self):
        cdef Status status = self.task.request.transfer.result
        cdef Call call
        with cython.critical_section(self):
            call = self.call
        return call.failure(status) if status < 0 and call is not None else None

    cdef Status let_go(self) noexcept:
        cdef Call call
        with cython.critical_section(self):
            call, self.call = self.call, None
        if call is not None and not leave_unless_last(&self.task.call.resource):
            with nogil:
                leave(&self.task.call.resource, 0)
        return 0


def submit(Call call):
    cdef Execution execution = Execution.__new__(Execution)
    check(enter_alone(&call.state.resource))
    execution.call, execution.task.call = call, &call.state
    if not is_open(call.state.resource.parent):
        execution.let_go()
        check(refused(CLOSED))
    start_task(&execution.noticed.job, &execution.task.request, execute)
    return submit_work(Outcome.__new__(Future), execution, &scheduler, "execution")
