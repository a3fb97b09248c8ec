cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.plan._step cimport Loop, Step

cdef struct PlanState:
    Resource resource
    uint64_t claimant  # the thread that runs it or adds to it
    Loop loop
    bint arranged  # the loop has every step
    PyObject* owner


@cython.final
cdef class Plan(Handle):
    cdef PlanState state
    cdef object __weakref__
    cdef readonly object stopped_at

    cdef int add(self, Step step) except -1
    cdef int arrange(self) except -1
    cdef int release(self) except -1
    cdef list steps_in_place(self)
    cdef Status run_entered(self, int64_t times, int64_t start) except -1


cdef Status plan_run(PlanState* plan, int64_t times, int64_t start) noexcept nogil
