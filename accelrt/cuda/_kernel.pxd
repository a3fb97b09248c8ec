cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._order.work cimport MAX_OPERANDS, Operands
from accelrt.raw cimport CUfunction

cdef struct Parameter:
    DType dtype  # OPAQUE for void*
    bint pointer
    bint written

cdef struct KernelState:
    Resource resource
    CUfunction handle
    int device
    int count
    int max_threads
    int max_shared
    int max_grid[3]
    int max_block[3]
    Parameter parameters[<int>MAX_OPERANDS]

cdef struct Value:
    uint64_t words[2]

cdef struct Geometry:
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared

cdef struct Launch:
    CUfunction function
    Geometry geometry
    void* addresses[<int>MAX_OPERANDS]
    Value values[<int>MAX_OPERANDS]


@cython.final
cdef class Kernel(Handle):
    cdef KernelState state
    cdef object __weakref__
    cdef readonly str name
    cdef readonly str signature
    cdef tuple labels

    cdef int pack(self, Operands* operands, Launch* launch, PyObject** given, Py_ssize_t count, shared) except -1
    cdef int find(self, bytes image, object keeper) except -1
    cdef int compare_with_driver(self) except -1


cdef Status kernel_launch(
    KernelState* kernel, StreamState* stream, const Geometry* geometry, void** addresses
) noexcept nogil
