"""Native threads: how many may share one call's work, how one is started, and how it waits."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport atoi, getenv
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from accelrt._core.status cimport system_failure
from accelrt._core.threads cimport (
    atomic_load,
    atomic_store,
    pthread_atfork,
    pthread_cond_init,
    pthread_cond_timedwait,
    pthread_create,
)

include "cpus.pxi"

cdef enum:
    DEFAULT_LIMIT = 16  # enough to fill the memory bus
    HARD_LIMIT = 256

cdef uint64_t copiers = 0, setting = 0  # read on first need, and again in a forked child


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


cdef extern from "<signal.h>" nogil:
    ctypedef struct sigset_t:
        pass
    enum:
        SIG_SETMASK
    int sigfillset(sigset_t* signals)
    int pthread_sigmask(int how, const sigset_t* signals, sigset_t* previous)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_condattr_t:
        pass
    int pthread_attr_init(pthread_attr_t* attributes)
    int pthread_attr_setstacksize(pthread_attr_t* attributes, size_t nbytes)
    int pthread_attr_destroy(pthread_attr_t* attributes)
    int pthread_condattr_init(pthread_condattr_t* attributes)
    int pthread_condattr_setclock(pthread_condattr_t* attributes, int clock)


cdef Status start_thread(
    pthread_t* thread, void* (*run)(void*) noexcept nogil, void* argument, size_t stack_bytes
) noexcept nogil:
    """It takes no signals. With `stack_bytes` 0, or too few for thread-local data, it gets the usual stack."""
    cdef sigset_t every, previous
    cdef pthread_attr_t attributes
    sigfillset(&every)
    pthread_attr_init(&attributes)
    pthread_attr_setstacksize(&attributes, stack_bytes)
    pthread_sigmask(SIG_SETMASK, &every, &previous)
    cdef int code = pthread_create(thread, &attributes, run, argument)
    if code:
        code = pthread_create(thread, NULL, run, argument)
    pthread_sigmask(SIG_SETMASK, &previous, NULL)
    pthread_attr_destroy(&attributes)
    return system_failure(code) if code else 0


cdef int64_t microseconds_now() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000 + now.tv_nsec // 1000


cdef void init_monotonic(pthread_cond_t* condition) noexcept nogil:
    cdef pthread_condattr_t attributes
    pthread_condattr_init(&attributes)
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC)
    pthread_cond_init(condition, &attributes)


cdef void wait_until(pthread_cond_t* condition, pthread_mutex_t* mutex, int64_t microseconds) noexcept nogil:
    """For a condition that init_monotonic has prepared, and a time as microseconds_now gives it."""
    cdef timespec deadline = timespec(microseconds // 1000000, microseconds % 1000000 * 1000)
    pthread_cond_timedwait(condition, mutex, &deadline)
