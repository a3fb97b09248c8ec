cimport cython

from accelrt.cudnn._operation cimport DnnHandle, Operation, OperationState
from accelrt.raw cimport cudnnPoolingDescriptor_t, cudnnTensorDescriptor_t

cdef struct PoolState:
    OperationState common
    cudnnTensorDescriptor_t x_tensor
    cudnnTensorDescriptor_t out_tensor
    cudnnPoolingDescriptor_t pooling


@cython.final
cdef class Pool2d(Operation):
    cdef PoolState state
    cdef object __weakref__


cdef Pool2d prepare_pool(DnnHandle dnn, mode, x_shape, tuple window, tuple stride, tuple padding, dtype, math)
