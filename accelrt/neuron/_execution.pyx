"""A call that executes in the background.

It is a job like a submitted transfer, so it has the same future, and the same fate at a fork and at exit.
Its scheduler is its own, so that executions and transfers never wait for each other's threads.
"""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.neuron_memory cimport (
    CALL,
    TRANSFER,
    await_bookings,
    await_work,
    book,
    end_booking,
    transfer_bookings,
)
from accelrt._core.resource cimport enter_alone, is_open, leave, leave_unless_last
from accelrt._core.status cimport CLOSED, Status, check, refused
from accelrt._core.threads cimport (
    atomic_load,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt._io.outcome cimport Outcome, Submitted, submit_work
from accelrt._io.scheduler cimport Scheduler, accept_job, open_scheduler, start_task, submit_job
from accelrt._io.state cimport Engine, Piece
from accelrt.neuron._call cimport Call, CallState

from accelrt._io.future import Future

cdef enum:
    THREAD_LIMIT = 256  # two for each core of the largest instance

cdef pthread_mutex_t submitting  # so that calls start in the order of their bookings
pthread_mutex_init(&submitting, NULL)
cdef Scheduler scheduler
check(open_scheduler(&scheduler, THREAD_LIMIT, NULL))


cdef bint execute(Piece* piece) noexcept nogil:
    cdef Task* task = <Task*>piece.first
    await_bookings(&task.call.footprint, &piece.job.booking, CALL)
    piece.part.result = vendor.nrt_execute(task.call.model, task.call.sets[0], task.call.sets[1])
    end_booking(&piece.job.booking)
    return True


cdef Engine executions
executions.run = execute


cdef Status start_booked(Job* job, const Task* task) noexcept nogil:
    pthread_mutex_lock(&submitting)
    book(&job.booking, &task.call.footprint, CALL)
    cdef Status status = submit_job(job, False)
    pthread_mutex_unlock(&submitting)
    return status


cdef Status submit_task(Job* job, Task* task, CallState* call) noexcept nogil:
    cdef Status status = enter_alone(&call.resource)
    if status < 0:
        return status
    if not is_open(call.resource.parent):
        return leave(&call.resource, refused(CLOSED))
    task.call = call
    await_work(&call.footprint, TRANSFER)
    start_task(job, &task.request, &executions)
    accept_job(&scheduler, job, False)
    status = start_booked(job, task)
    if status < 0:
        end_booking(&job.booking)
        return leave(&call.resource, status)
    return 0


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

    cdef Status start(self) noexcept:
        return start_booked(&self.noticed.job, &self.task)

    cdef Status let_go(self) noexcept:
        cdef Call call
        end_booking(&self.noticed.job.booking)  # if it was never submitted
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
    if atomic_load(&transfer_bookings):
        with nogil:
            await_bookings(&call.state.footprint, NULL, TRANSFER)
    start_task(&execution.noticed.job, &execution.task.request, &executions)
    return submit_work(Outcome.__new__(Future), execution, &scheduler, "execution")
