from accelrt._core.status cimport Status
from accelrt._core.threads cimport pthread_t
from accelrt._io.scheduler cimport Scheduler
from accelrt._io.state cimport Job

cdef struct Noticed:
    Job job
    void (*handle)(void* owner) noexcept  # called with the GIL, once the job is done
    void* owner
    Noticed* later

# What a future stands for: a job, and all that the job holds.
cdef class Submitted:
    cdef Noticed noticed
    cdef object queue  # keeps the scheduler's memory, or None

    cdef object result(self)
    cdef Status let_go(self) noexcept
    cdef object closing_error(self, Status status)
    cdef Status start(self) noexcept
    cdef bint stop(self, bint only_unstarted) noexcept


cdef enum Stage:
    RUNNING
    LETTING_GO
    LET_GO
    SETTLED


cdef class Outcome:
    cdef Submitted work     # until a notifier has seen it done
    cdef Stage stage
    cdef pthread_t releaser
    cdef Status closing
    cdef object value
    cdef object error
    cdef bint is_cancelled
    cdef bint is_seen       # its failure has been given to someone
    cdef list waiters
    cdef list callbacks
    cdef int cancellers     # threads that will run the callbacks
    cdef bint telling       # a notifier is in a waiter's code
    cdef void* queue        # only to tell whose it is
    cdef dict views

    cdef bint wait(self, object timeout) except -1
    cdef int settle(self) except -1
    cdef int decide(self, Submitted work) except -1
    cdef int conclude(self, object result) except -1
    cdef int stop(self, bint only_unstarted) except -1
    cdef int tell(self, object waiter) except -1
    cdef int call_back(self) except -1
    cdef int join(self) except -1
    cdef str state(self)


cdef Outcome finished(Outcome future, Submitted work)
cdef Outcome submit_work(Outcome future, Submitted work, Scheduler* scheduler, str what)
cdef int await_queue(object queue) except -1
