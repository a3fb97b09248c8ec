cimport cython
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.raw cimport CUfunction

cdef enum:
    MAX_SLOTS = 258  # the arguments of a signature, and the two that Triton adds

# capi.pxd promises the first two.
cdef enum:
    COOPERATIVE = 1
    PROGRAMMATIC = 2
    CLUSTERED = 4
    SPREAD = 8  # the blocks of a cluster are spread over the multiprocessors

cdef struct Geometry:
    unsigned int grid[3]
    unsigned int block[3]    # all 0 for Triton's own
    unsigned int cluster[3]  # only with CLUSTERED
    unsigned int shared
    int flags

# One argument as the driver is given it.
cdef struct Slot:
    int offset  # among the values of a launch
    int size
    int64_t multiple  # of which Triton assumes that it is

cdef struct KernelState:
    Resource resource
    ContextState* context
    CUfunction handle
    int max_threads
    int max_shared
    int max_grid[3]
    int max_block[3]
    bint has_clusters                 # the device does
    bint needs_cluster
    unsigned int required_cluster[3]  # all 0 if the code names none
    uint64_t allows_large_clusters

    bint of_triton
    Geometry preset
    int64_t scratch_bytes  # for each block
    int64_t scratch_alignment

    int value_bytes
    int count         # of slots
    int hidden_count  # of those at the end, which Triton adds
    Slot slots[<int>MAX_SLOTS]


@cython.final
cdef class Kernel(Handle):
    cdef KernelState state
    cdef object __weakref__
    cdef readonly str name
    cdef readonly str signature
    cdef tuple fields  # one for each argument
    cdef bint has_members  # some argument is a tuple
    cdef dict forms    # for a kernel from Triton, the tuples of them that a launch may fill, by their lengths
    cdef object arrange  # and what turns any other launch into a full one

    cdef int find(self, object module, str name) except -1
    cdef list parameter_sizes(self)
    cdef int declare(self, list parameters) except -1


cdef Status kernel_launch(
    KernelState* kernel, StreamState* stream, Geometry* geometry, void** addresses, void* scratch
) noexcept nogil
cdef Status kernel_occupancy(KernelState* kernel, int64_t threads, int64_t shared) noexcept nogil
