"""2-D convolution. cuDNN 9 deprecates these calls for its graph API, and no other module knows of them."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.dtypes cimport dtype_name
from accelrt._core.span cimport READABLE, Span, shape_of
from accelrt._core.status cimport Status, check, vendor_code
from accelrt.cuda._array cimport new_array
from accelrt.cuda._copy cimport on_device
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._order.work cimport Operands, end_operands
from accelrt.cudnn._operation cimport Create, Run, Shape, as_fixed_shape, read_batch, refuse_overlap, tuple_of
from accelrt.raw cimport (
    CUDNN_ACTIVATION_IDENTITY,
    CUDNN_ACTIVATION_RELU,
    CUDNN_ACTIVATION_SIGMOID,
    CUDNN_ACTIVATION_TANH,
    CUDNN_CONVOLUTION_FWD_ALGO_COUNT,
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    CUDNN_CROSS_CORRELATION,
    CUDNN_PROPAGATE_NAN,
    CUDNN_STATUS_NOT_SUPPORTED,
    CUDNN_TENSOR_NCHW,
    cudnnConvolutionFwdAlgoPerf_t,
    cudnnHandle_t,
)

cdef enum:
    WORKSPACE_LIMIT = 256 << 20  # each operation keeps its own
    FUSED_ALIGNMENT = 16         # the fused call may fault on any other address
    # In some fused convolutions cuDNN 9.29 wants this much more workspace than it says.
    FUSED_BYTES_PER_CHANNEL = 4
    FUSED_MARGIN = 256

cdef dict ACTIVATIONS = {
    None: CUDNN_ACTIVATION_IDENTITY,
    "relu": CUDNN_ACTIVATION_RELU,
    "sigmoid": CUDNN_ACTIVATION_SIGMOID,
    "tanh": CUDNN_ACTIVATION_TANH,
}


cdef inline bint is_not_supported(Status status) noexcept nogil:
    return vendor_code(status) // 1000 == CUDNN_STATUS_NOT_SUPPORTED // 1000


cdef Status enqueue_in_parts(ConvState* conv, const Run* run, char* workspace) noexcept nogil:
    cdef cudnnHandle_t handle = conv.common.dnn.handle
    cdef const void* one = conv.common.one
    cdef Status status = vendor.cudnnConvolutionForward(
        handle, one, conv.x_tensor, run.x, conv.filter, conv.weight, conv.convolution, conv.algorithm,
        workspace, conv.common.workspace_bytes, one if run.residual == run.out else conv.common.zero,
        conv.out_tensor, run.out,
    )
    if status == 0 and conv.bias != NULL:
        status = vendor.cudnnAddTensor(handle, one, conv.bias_tensor, conv.bias, one, conv.out_tensor, run.out)
    if status == 0 and run.residual != NULL and run.residual != run.out:
        status = vendor.cudnnAddTensor(handle, one, conv.out_tensor, run.residual, one, conv.out_tensor, run.out)
    if status == 0 and conv.activation_mode != CUDNN_ACTIVATION_IDENTITY:
        status = vendor.cudnnActivationForward(
            handle, conv.activation, one, conv.out_tensor, run.out, conv.common.zero, conv.out_tensor, run.out
        )
    return status


cdef inline bint suits_fusion(const ConvState* conv, const Run* run) noexcept nogil:
    cdef uintptr_t addresses = <uintptr_t>run.x | <uintptr_t>run.out | <uintptr_t>run.residual
    return (addresses | <uintptr_t>conv.weight | <uintptr_t>conv.bias) % FUSED_ALIGNMENT == 0


cdef Status enqueue_conv(OperationState* operation, const Run* run, char* workspace) noexcept nogil:
    cdef ConvState* conv = <ConvState*>operation
    cdef Status status
    if conv.fused and suits_fusion(conv, run):
        status = vendor.cudnnConvolutionBiasActivationForward(
            operation.dnn.handle, operation.one, conv.x_tensor, run.x, conv.filter, conv.weight, conv.convolution,
            conv.algorithm, workspace, operation.workspace_bytes,
            operation.one if run.residual != NULL else operation.zero,
            conv.out_tensor, run.residual if run.residual != NULL else run.out,
            conv.bias_tensor, conv.bias, conv.activation, conv.out_tensor, run.out,
        )
        if not is_not_supported(status):
            return status
        conv.fused = False  # cuDNN tells only by being tried
    return enqueue_in_parts(conv, run, workspace)


cdef Status measure(ConvState* conv, cudnnConvolutionFwdAlgo_t algorithm) noexcept nogil:
    conv.algorithm = algorithm
    return vendor.cudnnGetConvolutionForwardWorkspaceSize(
        conv.common.dnn.handle, conv.x_tensor, conv.filter, conv.convolution, conv.out_tensor, algorithm,
        &conv.algorithm_bytes,
    )


cdef Status choose_algorithm(OperationState* operation) noexcept nogil:
    """The best by cuDNN's heuristics. The descriptor keeps its math type, whatever they suggest."""
    cdef ConvState* conv = <ConvState*>operation
    cdef cudnnConvolutionFwdAlgoPerf_t[<int>CUDNN_CONVOLUTION_FWD_ALGO_COUNT] ranking
    cdef int count = 0, rank
    cdef Status status = vendor.cudnnGetConvolutionForwardAlgorithm_v7(
        operation.dnn.handle, conv.x_tensor, conv.filter, conv.convolution, conv.out_tensor,
        CUDNN_CONVOLUTION_FWD_ALGO_COUNT, &count, ranking,
    )
    if status < 0:
        return status
    for rank in range(count):
        if ranking[rank].status == 0:
            status = measure(conv, ranking[rank].algo)
            if conv.algorithm_bytes <= WORKSPACE_LIMIT if status == 0 else not is_not_supported(status):
                return status
    return measure(conv, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM)  # it needs no workspace


cdef int check_shapes(const Shape* x, const Shape* weight, tuple padding, tuple dilation, groups) except -1:
    both = f"x_shape is {tuple_of(x)} and weight has shape {tuple_of(weight)}"
    if groups < 1 or x.extents[1] != weight.extents[1] * groups or weight.extents[0] % groups:
        raise ValueError(f"the channels do not match with groups={groups}: {both}")
    for axis in range(2):
        if x.extents[2 + axis] + 2 * padding[axis] <= (weight.extents[2 + axis] - 1) * dilation[axis]:
            raise ValueError(f"the filter, with dilation {dilation}, exceeds the input with padding {padding}: {both}")
    return 0


cdef int describe_conv(Conv2d conv, const Shape* weight, tuple geometry, int groups) except -1:
    cdef ConvState* state = &conv.state
    cdef int[6] numbers = geometry
    cdef int[4] out
    cdef Status status
    cdef Shape bias = as_fixed_shape((1, weight.extents[0], 1, 1), 4, "bias")
    state.x_tensor, state.bias_tensor = conv.tensor(&state.common.x), conv.tensor(&bias)
    state.filter = <cudnnFilterDescriptor_t>conv.descriptor(
        <Create>vendor.cudnnCreateFilterDescriptor, <Release>vendor.cudnnDestroyFilterDescriptor
    )
    state.convolution = <cudnnConvolutionDescriptor_t>conv.descriptor(
        <Create>vendor.cudnnCreateConvolutionDescriptor, <Release>vendor.cudnnDestroyConvolutionDescriptor
    )
    state.activation = <cudnnActivationDescriptor_t>conv.descriptor(
        <Create>vendor.cudnnCreateActivationDescriptor, <Release>vendor.cudnnDestroyActivationDescriptor
    )
    with nogil:
        status = (
            vendor.cudnnSetFilter4dDescriptor(
                state.filter, state.common.data_type, CUDNN_TENSOR_NCHW,
                weight.extents[0], weight.extents[1], weight.extents[2], weight.extents[3],
            )
            or vendor.cudnnSetConvolution2dDescriptor(
                state.convolution, numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5],
                CUDNN_CROSS_CORRELATION, state.common.compute_type,
            )
            or vendor.cudnnSetConvolutionGroupCount(state.convolution, groups)
            or vendor.cudnnSetConvolutionMathType(state.convolution, state.common.math)
            or vendor.cudnnSetActivationDescriptor(state.activation, state.activation_mode, CUDNN_PROPAGATE_NAN, 0)
            or vendor.cudnnGetConvolution2dForwardOutputDim(
                state.convolution, state.x_tensor, state.filter, &out[0], &out[1], &out[2], &out[3]
            )
        )
    check(status)
    state.common.out = as_fixed_shape(out, 4, "the output's shape")
    state.out_tensor = conv.tensor(&state.common.out)
    return 0


cdef Conv2d prepare_conv(
    DnnHandle dnn, x_shape, weight, bias, tuple stride, tuple padding, tuple dilation, groups, activation, math
):
    cdef Conv2d conv = Conv2d.__new__(Conv2d)
    cdef ConvState* state = &conv.state
    cdef int device = dnn.stream.device
    cdef Span weights, biases
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be None, 'relu', 'sigmoid' or 'tanh', not {activation!r}")
    cdef bint is_empty = read_batch(&state.common.x, x_shape)
    state.common.enqueue = enqueue_conv
    state.activation_mode = ACTIVATIONS[activation]
    holdings = [on_device(weight, &weights, READABLE, device, "weight")]
    cdef Shape filter = as_fixed_shape(shape_of(&weights), 4, "the shape of weight")
    check_shapes(&state.common.x, &filter, padding, dilation, as_count(groups, "groups"))
    if bias is None and activation == "relu":  # the fused call cannot do without
        bias = new_array(filter.extents[0], weights.dtype, device, False)
        bias.view("uint8").fill(0)
    if bias is not None:
        holdings.append(on_device(bias, &biases, READABLE, device, "bias"))
        if shape_of(&biases) != (filter.extents[0],):
            raise ValueError(f"bias has shape {shape_of(&biases)}, but weight has shape {shape_of(&weights)}")
        if biases.dtype != weights.dtype:
            raise TypeError(f"bias is {dtype_name(biases.dtype)}, but weight is {dtype_name(weights.dtype)}")
        state.bias = biases.ptr

    conv.start(&state.common, dnn, weights.dtype, math)
    describe_conv(conv, &filter, (*padding, *stride, *dilation), groups)
    conv.prepare(choose_algorithm)
    state.weight = weights.ptr
    # cuDNN fuses ReLU with any algorithm, and no activation with only one.
    state.fused = activation == "relu" or (
        activation is None and bias is not None and state.algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
    )
    cdef size_t extra = FUSED_BYTES_PER_CHANNEL * <size_t>filter.extents[0] + FUSED_MARGIN if state.fused else 0
    if is_empty:
        state.common.x.extents[0] = state.common.out.extents[0] = 0
    conv.own((*holdings, conv.allocate_workspace(state.algorithm_bytes + extra)))
    return conv


@cython.final
cdef class Conv2d(Operation):
    """Conv2d()\n--\n
    A prepared convolution: see Dnn.conv2d.
    """

    cdef int take_arrays(self, Operands* operands, Run* run, x, out, residual) except -1:
        self.take_ends(operands, run, x, out)
        if residual is not None:
            run.residual = self.take_array(operands, residual, &self.common.out, READABLE, "residual")
            if run.residual != run.out:
                refuse_overlap(operands, operands.count - 1)
        return 0

    def run(self, x, out, residual=None):
        """Enqueue out = activation(conv(x) + bias + residual), and return `out`, which may be `residual` itself."""
        cdef Operands operands
        cdef Run run
        self.begin_run(&operands)
        try:
            self.take_arrays(&operands, &run, x, out, residual)
            self.enqueue_run(&operands, &run)
        finally:
            end_operands(&operands)
        return out

    def bind(self, x, out, residual=None):
        """Check a run once, and give a Call whose execute() enqueues it."""
        cdef Operands operands
        cdef Run run
        self.begin_run(&operands)
        try:
            self.take_arrays(&operands, &run, x, out, residual)
            return self.bind_run(&operands, &run, None)
        finally:
            end_operands(&operands)

    @property
    def handle(self):
        """The cudnnConvolutionDescriptor_t, as an integer."""
        self.require_open()
        return <uintptr_t>self.state.convolution

    @property
    def _choice(self):
        """cuDNN's number for its algorithm, and whether cuDNN has not refused to fuse it."""
        return <int>self.state.algorithm, bool(self.state.fused)

    @property
    def workspace_bytes(self):
        """The device memory that its algorithm needs beside the arrays."""
        return self.state.common.workspace_bytes
