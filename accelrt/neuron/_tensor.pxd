cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.neuron_memory cimport NeuronMemory, TensorState
from accelrt._core.span cimport Span
from accelrt._core.status cimport Status
from accelrt.neuron._runtime cimport Runtime


@cython.final
cdef class Tensor(NeuronMemory):
    cdef object __weakref__
    cdef Runtime runtime
    cdef readonly tuple shape
    cdef readonly int core
    cdef DType element
    cdef object storage  # the same object for a tensor and its slices
    cdef int64_t start   # where in that storage it begins

    cdef Tensor part(self, int64_t offset, tuple shape, DType dtype)
    cdef bint has_shape_of(self, const Span* span) except -1
    cdef int64_t place(self, const Span* span, object offset, str name) except -1
    cdef bint overlaps(self, int64_t offset, int64_t size, Tensor other, int64_t other_at, int64_t other_size) noexcept


cdef Status tensor_read(TensorState* tensor, void* target, int64_t offset, int64_t size) noexcept nogil
cdef Status tensor_write(TensorState* tensor, const void* source, int64_t offset, int64_t size) noexcept nogil
cdef Status tensor_copy(
    TensorState* target, int64_t offset, TensorState* source, int64_t source_offset, int64_t size
) noexcept nogil
