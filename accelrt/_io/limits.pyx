"""How many threads may share one call's work. Both numbers are read on first need, and again in a forked child."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport atoi, getenv

from accelrt._core.threads cimport atomic_load, atomic_store, pthread_atfork

include "cpus.pxi"

cdef enum:
    DEFAULT_LIMIT = 16  # enough to fill the memory bus
    HARD_LIMIT = 256

cdef uint64_t copiers = 0, setting = 0


cdef void forget() noexcept nogil:
    atomic_store(&copiers, 0)


pthread_atfork(NULL, NULL, forget)


cdef int copier_count() noexcept nogil:
    """For work that is bound by the CPU, the caller among them."""
    cdef const char* text
    cdef int wanted
    if atomic_load(&copiers) == 0:
        text = getenv("ACCELRT_IO_THREADS")
        wanted = min(max(atoi(text), 0), <int>HARD_LIMIT) if text != NULL else 0
        atomic_store(&setting, wanted)
        atomic_store(&copiers, wanted or min(usable_cpus(), <int>DEFAULT_LIMIT))
    return <int>atomic_load(&copiers)


cdef int thread_setting() noexcept nogil:
    """ACCELRT_IO_THREADS, or 0."""
    copier_count()
    return <int>atomic_load(&setting)


def thread_count():
    """How many threads share a large cached transfer: the CPUs that the process may use, or ACCELRT_IO_THREADS."""
    return copier_count()
