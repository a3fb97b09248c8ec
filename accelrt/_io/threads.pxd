from libc.stdint cimport int64_t

from accelrt._core.status cimport Status
from accelrt._core.threads cimport pthread_cond_t, pthread_mutex_t, pthread_t


cdef int copier_count() noexcept nogil
cdef int thread_setting() noexcept nogil
cdef Status start_thread(
    pthread_t* thread, void* (*run)(void*) noexcept nogil, void* argument, size_t stack_bytes
) noexcept nogil
cdef int64_t microseconds_now() noexcept nogil
cdef void init_monotonic(pthread_cond_t* condition) noexcept nogil
cdef void wait_until(pthread_cond_t* condition, pthread_mutex_t* mutex, int64_t microseconds) noexcept nogil
