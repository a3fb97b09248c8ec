# The lock of a vendor handle that threads may share. Take it only with the GIL released.
#
# It is a futex, since a pthread mutex would be a tenth of a bound call's time. Zeroed memory is a free lock.

from libc.stdint cimport uint32_t, uint64_t

from accelrt._core.status cimport LOCK_REENTERED, Status, refused
from accelrt._core.threads cimport atomic_load, atomic_store, pthread_self


cdef extern from * nogil:
    """
    #include <sys/syscall.h>
    #include <unistd.h>
    #define accelrt_futex(word, action, value) syscall(SYS_futex, word, action, value, NULL, NULL, 0)
    """
    long futex "accelrt_futex" (uint32_t* word, int action, int value)
    uint32_t swap_word "accelrt_swap" (uint32_t* word, uint32_t value)

# FUTEX_WAIT_PRIVATE and FUTEX_WAKE_PRIVATE, so that the build needs no kernel header
cdef enum:
    SLEEP = 128
    WAKE = 129

cdef enum:
    FREE = 0
    TAKEN = 1
    CONTENDED = 2  # a thread may be asleep on it

cdef struct Lock:
    uint32_t word
    uint64_t holder


cdef inline bint lock_is_mine(Lock* lock) noexcept nogil:
    return atomic_load(&lock.holder) == pthread_self()


cdef inline Status lock_acquire(Lock* lock) noexcept nogil:
    cdef uint64_t thread = pthread_self()
    if atomic_load(&lock.holder) == thread:
        return refused(LOCK_REENTERED)
    if swap_word(&lock.word, TAKEN) != FREE:
        while swap_word(&lock.word, CONTENDED) != FREE:
            futex(&lock.word, SLEEP, CONTENDED)
    atomic_store(&lock.holder, thread)
    return 0


cdef inline void lock_release(Lock* lock) noexcept nogil:
    atomic_store(&lock.holder, 0)
    if swap_word(&lock.word, FREE) == CONTENDED:
        futex(&lock.word, WAKE, 1)
