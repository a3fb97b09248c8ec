# The lock of a vendor handle that threads may share. Take it only with the GIL released.

from libc.stdint cimport uint64_t

from accelrt._core.status cimport LOCK_REENTERED, Status, refused
from accelrt._core.threads cimport (
    atomic_load,
    atomic_store,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
    pthread_self,
)

cdef struct Lock:
    pthread_mutex_t mutex
    uint64_t holder


cdef inline void lock_init(Lock* lock) noexcept nogil:
    pthread_mutex_init(&lock.mutex, NULL)


cdef inline bint lock_is_mine(Lock* lock) noexcept nogil:
    return atomic_load(&lock.holder) == pthread_self()


cdef inline Status lock_acquire(Lock* lock) noexcept nogil:
    cdef uint64_t thread = pthread_self()
    if atomic_load(&lock.holder) == thread:
        return refused(LOCK_REENTERED)
    pthread_mutex_lock(&lock.mutex)
    atomic_store(&lock.holder, thread)
    return 0


cdef inline void lock_release(Lock* lock) noexcept nogil:
    atomic_store(&lock.holder, 0)
    pthread_mutex_unlock(&lock.mutex)
