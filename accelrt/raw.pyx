"""The raw layer. It is for Cython callers only: see raw.pxd."""

cimport libc.errno

from accelrt._dl cimport slots  # no-cython-lint


cdef ssize_t transfer_not_loaded() noexcept nogil:
    libc.errno.errno = CU_FILE_DRIVER_NOT_INITIALIZED
    return -1


include "_raw_definitions.pxi"
