# Native threads that take no signals, and waits by a clock that is never set back.

from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from accelrt._core.status cimport Status, system_failure
from accelrt._core.threads cimport (
    pthread_cond_init,
    pthread_cond_t,
    pthread_cond_timedwait,
    pthread_create,
    pthread_mutex_t,
    pthread_t,
)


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


cdef inline Status start_thread(
    pthread_t* thread, void* (*run)(void*) noexcept nogil, void* argument, size_t stack_bytes
) noexcept nogil:
    """With `stack_bytes` 0, or too few for the process's thread-local data, it gets the usual stack."""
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


cdef inline int64_t microseconds_now() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000 + now.tv_nsec // 1000


cdef inline void init_monotonic(pthread_cond_t* condition) noexcept nogil:
    cdef pthread_condattr_t attributes
    pthread_condattr_init(&attributes)
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC)
    pthread_cond_init(condition, &attributes)


cdef inline void wait_until(pthread_cond_t* condition, pthread_mutex_t* mutex, int64_t microseconds) noexcept nogil:
    """For a condition that init_monotonic has prepared, and a time as microseconds_now gives it."""
    cdef timespec deadline = timespec(microseconds // 1000000, microseconds % 1000000 * 1000)
    pthread_cond_timedwait(condition, mutex, &deadline)
