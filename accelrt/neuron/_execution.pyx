"""A call that executes in the background.

It is a job like a submitted transfer, so it has the same future, and the same fate at a fork and at exit.
Its scheduler is its own, so that executions and transfers never wait for each other's threads.
"""

cimport cython
from cpython.object cimport PyObject

from accelrt._core cimport vendor
from accelrt._core.resource cimport enter_alone, is_open, leave, leave_unless_last
from accelrt._core.status cimport ABORTED, CLOSED, Status, check, refused
from accelrt._core.threads cimport atomic_load, atomic_store
from accelrt.cufile._job cimport Job, start_task
from accelrt.cufile._notifier cimport Noticed, await_job, no_thread, notice, start_notifier, unnoticed
from accelrt.cufile._scheduler cimport Scheduler, abort_job, accept_job, open_scheduler, submit_job, wait_job
from accelrt.cufile._state cimport Request
from accelrt.neuron._call cimport Call, CallState

from concurrent.futures._base import FINISHED

from accelrt.cufile._future import Future


cdef extern from *:
    const bint HAS_GIL "(!CYTHON_COMPILING_IN_CPYTHON_FREETHREADING)"

cdef enum:
    THREAD_LIMIT = 256  # two for each core of the largest instance

cdef struct Task:
    Noticed noticed
    Request request
    CallState* call

cdef Scheduler scheduler
check(open_scheduler(&scheduler, THREAD_LIMIT, False))


cdef Status execute(Job* job) noexcept nogil:
    cdef CallState* call = (<Task*>job).call
    return vendor.nrt_execute(call.model, call.sets[0], call.sets[1])


@cython.final
@cython.internal
cdef class Execution:
    """It has its call to itself until complete(), and so the call's model and tensors exist until then."""

    cdef Task task
    cdef Call call
    cdef object future

    cdef int hand_over(self) except -1:
        cdef Job* job = &self.task.noticed.job
        cdef Status status
        if not is_open(self.task.call.resource.parent):
            check(refused(CLOSED))
        start_task(job, &self.task.request, execute)
        accept_job(&scheduler, job, False)
        if start_notifier():
            job.on_done, self.task.noticed.owner = notice, <PyObject*>self
            unnoticed.add(self)
        self.future._requests = self
        status = submit_job(job, False)  # with the GIL, which the notifier would otherwise take between two submits
        if status < 0:
            self.future = None
            atomic_store(&job.done, True)  # for another thread that is waiting for all jobs
            unnoticed.discard(self)
            raise no_thread("execution")
        return 0

    def wait(self, timeout):
        return await_job(&self.task.noticed.job, timeout, "execution")

    def stop(self, bint only_unstarted):
        cdef bint stopped
        with nogil:
            stopped = abort_job(&self.task.noticed.job, only_unstarted)
        return stopped

    @property
    def started(self):
        return bool(atomic_load(&self.task.noticed.job.started))

    def complete(self):
        """Let go of the call, and then complete the future. Only the first call does anything."""
        cdef Status status = self.task.request.transfer.result
        with cython.critical_section(self):
            future, self.future = self.future, None
        if future is None:
            return
        try:
            error = self.call.failure(status) if status < 0 else None
        except Exception as failure:
            error = failure
        self.let_go()
        future._requests = None
        if status == refused(ABORTED):
            future._end_as_cancelled([error])
        elif error is not None:
            future.set_exception(error)
        elif HAS_GIL and "_condition" not in future.__dict__:  # so nothing waits on it, and no callback is set
            future._state = FINISHED
        else:
            future.set_result(None)

    cdef void let_go(self) noexcept:
        if not leave_unless_last(&self.task.call.resource):
            with nogil:
                leave(&self.task.call.resource, 0)
        self.call = None


def submit(Call call):
    cdef Execution execution = Execution.__new__(Execution)
    future = execution.future = Future()
    execution.call, execution.task.call = call, &call.state
    check(enter_alone(&call.state.resource))
    try:
        execution.hand_over()
    except BaseException:
        execution.let_go()
        raise
    if execution.task.noticed.job.on_done == NULL:  # the interpreter will not wait for it
        with nogil:
            wait_job(&execution.task.noticed.job, -1, NULL)
        execution.complete()
    return future
