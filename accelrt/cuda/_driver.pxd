cimport cython

from accelrt.raw cimport CUdevice


@cython.final
cdef class Device:
    cdef readonly int ordinal
    cdef CUdevice handle


cdef int claim_runtime() except -1
cdef int ensure_init() except -1
cdef int as_ordinal(object device) except -1
