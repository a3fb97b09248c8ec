from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from accelrt._core.signals cimport Watch
from accelrt._core.status cimport Status

cdef struct Loop:
    PyObject** steps
    Py_ssize_t step_count
    PyObject** claimants  # one step for each resource that is claimed
    Py_ssize_t claimant_count
    # Where the last run stopped early, if it did.
    PyObject* last_step
    int64_t last_iteration
    int64_t tail_bytes


cdef Status run_loop(Loop* loop, int64_t times, int64_t start, Watch* watch) noexcept nogil
