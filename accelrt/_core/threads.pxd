# Atomics and pthreads, for steps that run without the GIL.

from libc.stdint cimport uint64_t
from posix.time cimport timespec


cdef extern from * nogil:
    """
    #define accelrt_load(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define accelrt_store(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
    #define accelrt_add(p, v) __atomic_fetch_add(p, v, __ATOMIC_ACQ_REL)
    #define accelrt_sub(p, v) __atomic_fetch_sub(p, v, __ATOMIC_ACQ_REL)
    #define accelrt_and(p, v) __atomic_fetch_and(p, v, __ATOMIC_ACQ_REL)
    #define accelrt_swap(p, v) __atomic_exchange_n(p, v, __ATOMIC_ACQ_REL)
    #define accelrt_replace(p, old, v) __atomic_compare_exchange_n(p, old, v, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
    #if PY_VERSION_HEX < 0x030D0000
    #define Py_IsFinalizing _Py_IsFinalizing
    #endif
    """
    uint64_t atomic_load "accelrt_load" (uint64_t* word)
    void atomic_store "accelrt_store" (uint64_t* word, uint64_t value)
    void* atomic_load_pointer "accelrt_load" (void** word)
    void atomic_store_pointer "accelrt_store" (void** word, void* value)
    # These four return the old value.
    void* atomic_swap_pointer "accelrt_swap" (void** word, void* value)
    uint64_t atomic_add "accelrt_add" (uint64_t* word, uint64_t value)
    uint64_t atomic_sub "accelrt_sub" (uint64_t* word, uint64_t value)
    uint64_t atomic_and "accelrt_and" (uint64_t* word, uint64_t value)
    # When it fails, `expected` receives the value found.
    bint atomic_replace "accelrt_replace" (uint64_t* word, uint64_t* expected, uint64_t value)
    bint Py_IsFinalizing()


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    pthread_t pthread_self()
    int pthread_atfork(void (*before)() noexcept nogil, void (*parent)() noexcept nogil, void (*child)() noexcept nogil)
    int pthread_create(pthread_t* thread, void* attributes, void* (*run)(void*) noexcept nogil, void* argument)
    int pthread_join(pthread_t thread, void** result)
    int pthread_detach(pthread_t thread)
    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_destroy(pthread_mutex_t* mutex)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int pthread_cond_init(pthread_cond_t* condition, void* attributes)
    int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex)
    int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex, const timespec* deadline)
    int pthread_cond_signal(pthread_cond_t* condition)
    int pthread_cond_broadcast(pthread_cond_t* condition)
