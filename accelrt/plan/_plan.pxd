cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.signals cimport Watch
from accelrt._core.span cimport Anchor, Span
from accelrt._core.status cimport Status
from accelrt.cuda._event cimport Event
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.work cimport Operands
from accelrt.cuda._stream cimport Stream

# What changes while a plan runs.
cdef struct Progress:
    int64_t iteration
    int64_t tail_bytes
    Watch* watch

cdef enum:
    END_OF_FILE = 1  # a step's status that stops the run without a failure


@cython.final
cdef class Access:
    cdef char* ptr
    cdef int64_t extent
    cdef bint written
    cdef Memory memory   # None for the host's ordinary memory in a step that blocks
    cdef object owner
    cdef Anchor anchor   # None if the array cannot move
    cdef object foreign  # another library's device array, whose stream is asked for at each run; or None


@cython.final
cdef class Taken:
    cdef Stream stream
    cdef Operands operands


cdef class Step:
    cdef str label
    cdef int number
    cdef Stream stream      # where it enqueues; None if it blocks
    cdef list accesses
    cdef Event done         # recorded after it, if a blocking step has to wait for it
    cdef Resource* claim    # what the plan must have to itself for the whole run, or NULL

    cdef Status run(self, Progress* progress) noexcept nogil
    cdef object failure(self, Status status)
    cdef int add_array(self, object source, Span* span, int wanted, str name) except -1
    cdef int add_operands(self, Taken taken) except -1
    cdef int add_memory(self, Memory memory, bint written) except -1
    cdef bint needs_ordering(self) except -1
    cdef int require_in_place(self) except -1
    cdef int before_run(self) except -1
    cdef int hold(self) except -1
    cdef int after_run(self) except -1


cdef struct Loop:
    PyObject** steps
    Py_ssize_t step_count
    PyObject** claimants  # one step for each resource that is claimed
    Py_ssize_t claimant_count
    # Where the last run stopped early, if it did.
    PyObject* last_step
    int64_t last_iteration
    int64_t tail_bytes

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
