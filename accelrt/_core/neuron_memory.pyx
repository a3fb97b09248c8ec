"""What file I/O needs of a Neuron tensor, apart from accelrt.neuron so that neither imports the other."""

cimport cython

from accelrt._core.resource cimport enter, leave
from accelrt._core.status cimport check
from accelrt._core.threads cimport Py_IsFinalizing


cdef class NeuronMemory(Handle):
    """The base of neuron.Tensor: bytes that have no address, and that only the runtime can copy."""


@cython.final
@cython.no_gc_clear
cdef class TensorUse:
    """While it exists, close() does not free the tensor."""

    def __dealloc__(self):
        if self.memory is not None and not Py_IsFinalizing():
            with nogil:
                leave(&self.memory.state.resource, 0)


cdef TensorUse use_tensor(NeuronMemory memory):
    cdef TensorUse use = TensorUse.__new__(TensorUse)
    check(enter(&memory.state.resource))
    use.memory = memory
    return use
