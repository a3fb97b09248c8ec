from cpython.object cimport PyObject

from accelrt.cufile._job cimport Job

cdef struct Noticed:
    Job job
    PyObject* owner  # it has complete(), and stays in `unnoticed` until that has been called from here
    Noticed* later

cdef set unnoticed

cdef object no_thread()
cdef bint start_notifier() except -1
cdef void notice(Job* job) noexcept nogil
