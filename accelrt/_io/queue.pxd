cimport cython

from accelrt._core.resource cimport Handle
from accelrt._io.array_requests cimport PageRequests
from accelrt._io.scheduler cimport Scheduler


@cython.final
cdef class Queue(Handle):
    cdef Scheduler own
    cdef Scheduler* scheduler
    cdef str reason
    cdef object __weakref__

    cdef object submit(self, requests, bint write, after, priority, bint direct, bint sync, bint replace)
    cdef PageRequests begin_pages(self, bint write, after, priority)
    cdef object submit_pages(self, PageRequests requests, paths, pools, pages, bint direct)
