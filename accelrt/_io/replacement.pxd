cimport cython

from accelrt._io.draft cimport Access, Claim, Draft
from accelrt._io.file cimport File


@cython.final
cdef class Permissions:
    cdef Access access


@cython.final
cdef class Replacement:
    cdef Claim claim
    cdef Draft draft
    cdef bytes absolute
    cdef Permissions inherited
    cdef int process
    cdef readonly object path
    cdef readonly File file
    cdef readonly bint swept

    cdef void discard(self) noexcept


cdef bytes absolute_path(object path)
