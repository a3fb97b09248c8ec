from accelrt._core.status cimport Status
from accelrt.cufile._job cimport Job

cdef struct Noticed:
    Job job
    void (*handle)(void* owner) noexcept  # called with the GIL, once the job is done
    void* owner
    Noticed* later


cdef Status start_notifier() noexcept nogil
cdef void stop_notifier() noexcept
cdef void notice(Job* job) noexcept nogil
cdef bint on_notifier() noexcept nogil
cdef void expect_delay() noexcept nogil
