# A file and a transfer, in C terms.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Resource
from accelrt._core.status cimport Status
from accelrt.raw cimport CUfileHandle_t

cdef enum:
    DIRECT_ALIGNMENT = 4096

# How device memory is reached.
cdef enum:
    UNDECIDED
    BY_CUFILE
    BY_POSIX

cdef struct FileState:
    Resource resource
    int descriptor
    int direct_descriptor  # opened with O_DIRECT, or -1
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
    Status result
