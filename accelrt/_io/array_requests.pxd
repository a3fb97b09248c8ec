cimport cython

from accelrt._io.indexes cimport Numbers, PageList
from accelrt._io.layouts cimport Rows
from accelrt._io.requests cimport Requests
from accelrt._io.state cimport FileState


cdef class ArrayRequests(Requests):
    cdef int take_rows(self, object array, Rows* rows, str name) except -1
    cdef int count_touches(self) except -1


@cython.final
cdef class RowRequests(ArrayRequests):
    cdef Rows rows
    cdef Numbers offsets

    cdef int add_rows(self, FileState* file, object array, object offsets) except -1


@cython.final
cdef class PageRequests(ArrayRequests):
    cdef PageList listed

    cdef int add_pages(self, object paths, object pools, object pages, bint direct) except -1
    cdef int add_addresses(self, object paths, object ends, object table, int device, bint direct) except -1
