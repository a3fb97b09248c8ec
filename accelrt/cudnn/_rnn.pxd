cimport cython
from libc.stdint cimport int32_t

from accelrt.cuda._order.work cimport Operands
from accelrt.cudnn._operation cimport DnnHandle, Operation, OperationState, Run, Shape
from accelrt.raw cimport cudnnRNNDataDescriptor_t, cudnnRNNDataLayout_t, cudnnRNNDescriptor_t, cudnnTensorDescriptor_t

cdef struct RnnState:
    OperationState common
    cudnnRNNDescriptor_t rnn
    cudnnRNNDataDescriptor_t x_data
    cudnnRNNDataDescriptor_t out_data
    cudnnTensorDescriptor_t state_tensor
    cudnnRNNDataLayout_t layout
    Shape state_shape
    int steps
    int batch
    bint has_cell_state
    bint persistent
    const int32_t* full_lengths
    void* weights
    size_t weights_bytes
    # The workspace holds the lengths, and then what cuDNN needs.
    size_t lengths_bytes
    size_t temporary_bytes


@cython.final
cdef class Rnn(Operation):
    cdef RnnState state
    cdef object __weakref__
    cdef bytearray full_lengths

    cdef bytearray pack_lengths(self, object lengths)
    cdef int take_state(self, Operands* operands, void** pointers, object arrays, int wanted, str name) except -1
    cdef int take_arrays(self, Operands* operands, Run* run, x, out, bytearray lengths, state, state_out) except -1


cdef Rnn prepare_rnn(
    DnnHandle dnn, cell, x_shape, weights, layers, bint bidirectional, algorithm, bint batch_first, math
)
