cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dlpack cimport DLExchange

cdef struct Place:
    char* ptr
    int64_t nbytes


@cython.final
cdef class Anchor:
    cdef object source
    cdef DLExchange* exchange  # its quick way to describe itself, or NULL
    cdef Place place
    cdef Anchor base           # of the array that it is a view of, or None

    cdef int find(self, Place* place) except -1
    cdef bint has_moved(self) except -1


cdef Anchor anchor_of(object source)
