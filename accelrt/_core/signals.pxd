# Let Ctrl-C into native loops. Taking the GIL can cost a millisecond, so they look only now and then.

from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC_COARSE, clock_gettime, timespec

from accelrt._core.status cimport Status

cdef enum:
    SIGNAL_PERIOD_MS = 50

cdef struct Watch:
    int64_t due  # when to look next, in milliseconds; 0 starts the first period


cdef Status run_signal_handlers() noexcept nogil


cdef inline Status poll_signals(Watch* watch) noexcept nogil:
    """A failure carries what a signal handler raised. With no watch it never looks."""
    if watch == NULL:
        return 0
    cdef timespec clock
    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock)
    cdef int64_t now = clock.tv_sec * 1000 + (clock.tv_nsec >> 20)
    if now < watch.due:
        return 0
    cdef bint started = watch.due != 0
    watch.due = now + SIGNAL_PERIOD_MS
    return run_signal_handlers() if started else 0
