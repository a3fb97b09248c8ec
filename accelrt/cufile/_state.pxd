# A file, a transfer and a request, in C terms.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.neuron_memory cimport TensorState
from accelrt._core.resource cimport Resource
from accelrt._core.status cimport Status
from accelrt.cufile._claim cimport Claim
from accelrt.raw cimport CUfileHandle_t

cdef enum:
    DIRECT_ALIGNMENT = 4096
    NEURON = -3  # in place of a device

# How device memory is reached.
cdef enum:
    UNDECIDED
    BY_CUFILE
    BY_POSIX

cdef struct FileState:
    Resource resource
    int descriptor
    int direct_descriptor  # opened with O_DIRECT, or -1. If it is `descriptor` itself, one thread alone uses it.
    bint direct            # all of its transfers are
    bint in_memory         # its file system has no disk
    bint in_order          # its file system may take writes only in order
    uint64_t inode
    uint64_t always_waits  # its file system cannot say whether data is cached
    uint64_t sync_mark
    bint readable
    bint writable
    bint cufile_only       # host memory goes through cuFile too
    uint64_t route
    bint gpudirect         # cuFile is known not to copy through the host
    CUfileHandle_t handle
    Resource* driver
    void* spare_batch      # a cuFile batch that no thread is using
    uint64_t no_batches    # the batch API does not serve
    # Decides the route and makes the device's context, with the GIL. Only a first transfer needs it.
    Status (*prepare)(PyObject* owner, int device) noexcept nogil
    PyObject* owner

cdef struct Transfer:
    char* ptr
    int64_t size
    int64_t offset
    int device
    bint write
    bint direct
    Status result
    TensorState* tensor  # or NULL. With one, `device` is NEURON and `ptr` is an offset into it.

cdef enum:
    NONE = -1  # in place of a request's index

# How a request, or a piece of it, is carried out.
cdef enum Way:
    NO_WAY    # there is nothing to cut just now
    CACHED    # a read that is tried without waiting for the disk, and so is bound by the CPU
    DISK      # one system call on host memory that waits for the disk, which io_uring can make
    BLOCKING  # anything else on a File
    BY_PATH   # opened, moved and closed by one thread
    SYNC
    TASK      # no transfer, but a function for a thread to call

cdef struct Request:
    Transfer transfer
    FileState* file   # entered by whoever made the job; NULL for a path
    const char* path  # absolute
    Claim* claim      # of a path that is written
    int64_t pitch     # 0; or a read is of rows that are so far apart in the file, and is never cut
    int64_t width     # of each such row
    Way way
    bint leads        # the first of its path's group; or of its file, in a job that syncs
    bint sweeps       # the first to write in its folder
    int64_t next      # the next of that group, or of the cold ones
