from libc.stdint cimport uint64_t

from accelrt._core.status cimport Status
from accelrt.cufile._claim cimport Claim

cdef enum:
    HIDDEN_NAME_BYTES = 32


cdef void choose_hidden_name(char* name) noexcept nogil
cdef Status lock_file(int descriptor, bint wait) noexcept nogil
cdef void unlock_file(int descriptor) noexcept nogil
cdef bint is_on_a_local_disk(uint64_t device) noexcept nogil
cdef bint sweep(const Claim* claim, bint thoroughly) noexcept nogil
