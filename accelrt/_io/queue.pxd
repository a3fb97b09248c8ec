cimport cython

from accelrt._core.resource cimport Handle
from accelrt._io.scheduler cimport Scheduler


@cython.final
cdef class Queue(Handle):
    cdef Scheduler own
    cdef Scheduler* scheduler
    cdef str reason
    cdef object __weakref__

    cdef object submit(self, requests, bint write, after, priority, bint direct, bint sync, bint replace)
