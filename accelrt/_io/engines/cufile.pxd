from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Resource
from accelrt._core.status cimport Status
from accelrt._io.state cimport Engine, FileState
from accelrt.cuda._context cimport ContextState

# A registered buffer.
cdef struct Region:
    Resource resource
    char* base
    int64_t size
    ContextState* context  # NULL for host memory
    Resource* driver
    bint registered
    uint64_t taken         # a Registration has it
    Region* older          # the next in its chain

cdef Engine cufile_engine


cdef Region* occupy_region(char* base, int64_t size) except NULL
cdef void vacate_region(Region* region) noexcept nogil
cdef Status deregister_file(FileState* file) noexcept nogil
