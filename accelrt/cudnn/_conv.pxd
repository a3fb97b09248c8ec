cimport cython

from accelrt.cuda._order.work cimport Operands
from accelrt.cudnn._operation cimport DnnHandle, Operation, OperationState, Run
from accelrt.raw cimport (
    cudnnActivationDescriptor_t,
    cudnnActivationMode_t,
    cudnnConvolutionDescriptor_t,
    cudnnConvolutionFwdAlgo_t,
    cudnnFilterDescriptor_t,
    cudnnTensorDescriptor_t,
)

cdef struct ConvState:
    OperationState common
    cudnnTensorDescriptor_t x_tensor
    cudnnTensorDescriptor_t out_tensor
    cudnnTensorDescriptor_t bias_tensor
    cudnnFilterDescriptor_t filter
    cudnnConvolutionDescriptor_t convolution
    cudnnActivationDescriptor_t activation
    cudnnActivationMode_t activation_mode
    cudnnConvolutionFwdAlgo_t algorithm
    void* weight
    void* bias
    size_t algorithm_bytes  # the workspace that cuDNN says it needs
    bint fused


@cython.final
cdef class Conv2d(Operation):
    cdef ConvState state
    cdef object __weakref__

    cdef int take_arrays(self, Operands* operands, Run* run, x, out, residual) except -1


cdef Conv2d prepare_conv(
    DnnHandle dnn, x_shape, weight, bias, tuple stride, tuple padding, tuple dilation, groups, activation, math
)
