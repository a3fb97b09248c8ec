from cpython.object cimport PyObject

from accelrt.cufile._job cimport Job

cdef struct Noticed:
    Job job
    PyObject* owner  # it has complete(), and stays in `unnoticed` until that has been called from here
    Noticed* later

cdef set unnoticed

cdef object no_thread(str what)
cdef bint await_job(Job* job, object timeout, str what) except -1
cdef bint start_notifier() except -1
cdef void notice(Job* job) noexcept nogil
