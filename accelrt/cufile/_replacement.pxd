cimport cython

from accelrt.cufile._access cimport Access
from accelrt.cufile._claim cimport Claim
from accelrt.cufile._draft cimport Draft
from accelrt.cufile._file cimport File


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
