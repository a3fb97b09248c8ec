cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.signals cimport Watch
from accelrt._core.span cimport Anchor, Span
from accelrt._core.status cimport Status
from accelrt.cuda._event cimport Event
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.bundle cimport Bundle
from accelrt.cuda._order.work cimport Operands
from accelrt.cuda._stream cimport Stream

# What changes while a plan runs.
cdef struct Progress:
    int64_t iteration
    int64_t tail_bytes
    Watch* watch
    int64_t steps_run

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
    cdef bint follow_updates(self) except -1
    cdef bint needs_waiting(self) except -1
    cdef int require_in_place(self) except -1
    cdef int before_run(self) except -1


@cython.final
cdef class Lane:
    cdef Stream stream
    cdef Bundle bundle
    cdef list steps

    cdef int require_in_place(self) except -1
    cdef int order_foreign(self, bint producers_first) except -1
    cdef int hold(self) except -1


@cython.final
cdef class Arrangement:
    cdef list steps      # as they were added
    cdef list guarded    # with those that the plan adds itself
    cdef list claimants
    cdef list waiting    # the steps that wait for work outside the plan
    cdef list lanes

    cdef int require_in_place(self) except -1
    cdef int hand_to_c(self) except -1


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
    bint arranged           # the loop has every step
    bint has_graphs
    uint64_t graph_updates  # how many there had been when it was arranged
    PyObject* owner


@cython.final
cdef class Plan(Handle):
    cdef PlanState state
    cdef object __weakref__
    cdef int stopped_step  # from 1; or 0

    cdef int add(self, Step step) except -1
    cdef int arrange(self) except -1
    cdef int release(self) except -1
    cdef Arrangement arrangement(self)
    cdef Status run_claimed(self, int64_t times, int64_t start) except -1


cdef Status plan_run(PlanState* plan, int64_t times, int64_t start) noexcept nogil
