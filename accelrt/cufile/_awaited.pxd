cimport cython
from libc.stdint cimport uint64_t

from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._waits cimport Waits
from accelrt.cufile._job cimport Job
from accelrt.raw cimport CUevent

cdef struct Mark:
    ContextState* context
    CUevent event  # NULL for all the work on the device

cdef struct Held:
    Job* job       # NULL once it has been released or withdrawn
    Mark* marks
    int count
    int passed
    uint64_t polled  # the poller is looking at the marks, without its lock
    Held* earlier
    Held* later


@cython.final
cdef class Awaited:
    cdef Held held
    cdef Waits waits  # which keeps the events

    cdef int finish(self) except -1


cdef int add_after(Waits waits, object after, int device) except -1
cdef Awaited awaited_for(Waits waits)
cdef Status submit_held(Job* job, Held* held) noexcept nogil
cdef bint withdraw(Held* held) noexcept nogil
