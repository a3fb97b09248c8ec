from libc.stdint cimport uint64_t

from accelrt._core.resource cimport Resource
from accelrt._core.status cimport Status


cdef Status enter_claimed(Resource* resource, uint64_t* claimant) noexcept nogil
cdef Status leave_claimed(Resource* resource, uint64_t* claimant, Status result) noexcept nogil
