cimport cython
from libc.stdint cimport int64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt.raw cimport nrt_tensor_t

cdef struct TensorState:
    Resource resource
    nrt_tensor_t* handle  # NULL if it is empty, since the runtime refuses 0 bytes
    int64_t nbytes


cdef class NeuronMemory(Handle):
    cdef TensorState state


@cython.final
cdef class TensorUse:
    cdef NeuronMemory memory


cdef TensorUse use_tensor(NeuronMemory memory)
