"""The forward pass of an LSTM or a GRU."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count, as_shape
from accelrt._core.dtypes cimport UINT8, DType, dtype_facts, dtype_name
from accelrt._core.span cimport READABLE, WRITABLE, Span, shape_of
from accelrt._core.status cimport BAD_LENGTHS, Status, check, refused
from accelrt.cuda._array cimport array_over
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._memory cimport Memory, allocate
from accelrt.cuda._moves cimport Copy, copy_blocking
from accelrt.cuda._operand cimport take
from accelrt.cuda._order.waits cimport settle
from accelrt.cuda._order.work cimport Section, end_operands, section_enter, section_leave
from accelrt.cudnn._operation cimport Create, Run, as_fixed_shape, refuse_overlap, tuple_of
from accelrt.raw cimport (
    CUDNN_FWD_MODE_INFERENCE,
    CUDNN_GRU,
    CUDNN_LINEAR_INPUT,
    CUDNN_LSTM,
    CUDNN_RNN_ALGO_PERSIST_DYNAMIC,
    CUDNN_RNN_ALGO_STANDARD,
    CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED,
    CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
    CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED,
    CUDNN_RNN_DOUBLE_BIAS,
    CUDNN_RNN_PADDED_IO_DISABLED,
    CUDNN_RNN_PADDED_IO_ENABLED,
    CUdeviceptr,
    cudnnDataType_t,
    cudnnDirectionMode_t,
)

from accelrt._core.loader import load
from accelrt.cudnn import _rnn_weights
from accelrt.errors import Unsupported

cdef enum:
    WORKSPACE_ALIGNMENT = 256  # that of an allocation

cdef double PADDING = 0  # zero bytes, whatever the dtype


cdef Status set_lengths(RnnState* rnn, const int32_t* lengths) noexcept nogil:
    cdef cudnnDataType_t dtype = rnn.common.data_type
    return vendor.cudnnSetRNNDataDescriptor(
        rnn.x_data, dtype, rnn.layout, rnn.steps, rnn.batch, rnn.common.x.extents[2], <int*>lengths, NULL
    ) or vendor.cudnnSetRNNDataDescriptor(
        rnn.out_data, dtype, rnn.layout, rnn.steps, rnn.batch, rnn.common.out.extents[2], <int*>lengths, &PADDING
    )


cdef Status send_lengths(RnnState* rnn, const int32_t* lengths, int32_t* on_device) noexcept nogil:
    """A memset carries its value with it, so no host buffer has to outlive the call or the capture."""
    cdef Status status = 0
    cdef int start = 0, end
    for end in range(1, rnn.batch + 1):
        if status == 0 and (end == rnn.batch or lengths[end] != lengths[start]):
            status = vendor.cuMemsetD32Async(
                <CUdeviceptr>(on_device + start), lengths[start], end - start,
                rnn.common.dnn.section.stream.handle,
            )
            start = end
    return status


cdef bint lengths_fit(const RnnState* rnn, const int32_t* lengths) noexcept nogil:
    cdef int index
    for index in range(rnn.batch):
        if not (rnn.steps if rnn.persistent else 1) <= lengths[index] <= rnn.steps:
            return False
    return True


cdef Status enqueue_rnn(OperationState* operation, const Run* run, char* workspace) noexcept nogil:
    cdef RnnState* rnn = <RnnState*>operation
    cdef int32_t* device_lengths = <int32_t*>workspace
    cdef char* temporary = workspace + rnn.lengths_bytes if rnn.temporary_bytes else NULL
    cdef const int32_t* lengths = run.lengths if run.lengths != NULL else rnn.full_lengths
    if not lengths_fit(rnn, lengths):
        return refused(BAD_LENGTHS)
    return set_lengths(rnn, lengths) or send_lengths(rnn, lengths, device_lengths) or vendor.cudnnRNNForward(
        operation.dnn.handle, rnn.rnn, CUDNN_FWD_MODE_INFERENCE, device_lengths, rnn.x_data, run.x,
        rnn.out_data, run.out, rnn.state_tensor, run.state[0], run.state_out[0],
        rnn.state_tensor, run.state[1], run.state_out[1],
        rnn.weights_bytes, rnn.weights, rnn.temporary_bytes, temporary, 0, NULL,
    )


cdef Status build_and_measure(OperationState* operation) noexcept nogil:
    cdef RnnState* rnn = <RnnState*>operation
    cdef size_t reserve = 0
    return (
        set_lengths(rnn, rnn.full_lengths)
        or (vendor.cudnnBuildRNNDynamic(operation.dnn.handle, rnn.rnn, rnn.batch) if rnn.persistent else 0)
        or vendor.cudnnGetRNNWeightSpaceSize(operation.dnn.handle, rnn.rnn, &rnn.weights_bytes)
        or vendor.cudnnGetRNNTempSpaceSizes(
            operation.dnn.handle, rnn.rnn, CUDNN_FWD_MODE_INFERENCE, rnn.x_data, &rnn.temporary_bytes, &reserve
        )
    )


cdef int describe_rnn(Rnn rnn, int layers, int directions) except -1:
    cdef RnnState* state = &rnn.state
    cdef int hidden = state.state_shape.extents[2]
    cdef Status status
    state.state_tensor = rnn.tensor(&state.state_shape)
    state.rnn = <cudnnRNNDescriptor_t>rnn.descriptor(
        <Create>vendor.cudnnCreateRNNDescriptor, <Release>vendor.cudnnDestroyRNNDescriptor
    )
    state.x_data, state.out_data = data_descriptor(rnn), data_descriptor(rnn)
    with nogil:
        status = vendor.cudnnSetRNNDescriptor_v8(
            state.rnn,
            CUDNN_RNN_ALGO_PERSIST_DYNAMIC if state.persistent else CUDNN_RNN_ALGO_STANDARD,
            CUDNN_LSTM if state.has_cell_state else CUDNN_GRU,
            CUDNN_RNN_DOUBLE_BIAS,  # zero if there are none: cuDNN refuses a persistent RNN without them
            <cudnnDirectionMode_t>(directions - 1), CUDNN_LINEAR_INPUT,
            state.common.data_type, state.common.compute_type, state.common.math,
            state.common.x.extents[2], hidden, hidden, layers, NULL,
            CUDNN_RNN_PADDED_IO_DISABLED if state.persistent else CUDNN_RNN_PADDED_IO_ENABLED,
        )
    check(status)
    return 0


cdef cudnnRNNDataDescriptor_t data_descriptor(Rnn rnn) except NULL:
    return <cudnnRNNDataDescriptor_t>rnn.descriptor(
        <Create>vendor.cudnnCreateRNNDataDescriptor, <Release>vendor.cudnnDestroyRNNDataDescriptor
    )


cdef int copy_weights(Rnn rnn, list weights, int gates) except -1:
    """cuDNN says where in its weight space each gate's matrix and bias go."""
    cdef RnnState* state = &rnn.state
    cdef Section* section = &state.common.dnn.section
    cdef cudnnTensorDescriptor_t tensors[2]
    cdef void* places[2]
    cdef int[3] extents, strides
    cdef cudnnDataType_t dtype
    cdef int gate, ndim = 0, pseudo_layer, first, side
    cdef Span span
    cdef Copy copy
    cdef Status status
    tensors[0], tensors[1] = rnn.tensor(&state.state_shape), rnn.tensor(&state.state_shape)
    for weight in weights:
        owner = take(weight.array, &span, READABLE, weight.name)
        settle(owner, &span, None)
        pseudo_layer, first, side = weight.pseudo_layer, gates * weight.recurrent, weight.is_bias
        copy = Copy(NULL, span.ptr, span.nbytes // gates, section.stream.context.device, span.device)
        for gate in range(gates):
            extents = [1, 1, 1]
            with nogil:
                status = section_enter(section) or section_leave(
                    section,
                    vendor.cudnnGetRNNWeightParams(
                        state.common.dnn.handle, state.rnn, pseudo_layer, state.weights_bytes, state.weights,
                        first + gate, tensors[0], &places[0], tensors[1], &places[1],
                    )
                    or vendor.cudnnGetTensorNdDescriptor(tensors[side], 3, &dtype, &ndim, extents, strides),
                )
            check(status)
            if <int64_t>extents[0] * extents[1] * extents[2] * dtype_facts[<int>span.dtype].itemsize != copy.nbytes:
                raise Unsupported(f"cuDNN wants {tuple(extents)} for a gate of {weight.name}, {shape_of(&span)}")
            copy.target, copy.source = <char*>places[side], span.ptr + gate * copy.nbytes
            with nogil:
                status = copy_blocking(section.stream.context, &copy, NULL)
            check(status)
    return 0


cdef tuple check_weights(list weights, cell, const Shape* x, int directions):
    """Returns the hidden size and the dtype, which the first recurrent matrix sets."""
    cdef Span span
    take(weights[1].array, &span, READABLE, weights[1].name)
    cdef DType dtype = span.dtype
    hidden = span.shape[span.ndim - 1] if span.ndim else 0
    for weight in weights:
        take(weight.array, &span, READABLE, weight.name)
        expected = _rnn_weights.shape_for(weight, cell, x.extents[2], hidden, directions)
        if shape_of(&span) != expected:
            raise ValueError(
                f"{weight.name} has shape {shape_of(&span)}, but an {cell} of hidden size {hidden} "
                f"on x_shape {tuple_of(x)} needs {expected}"
            )
        if span.dtype != dtype:
            raise TypeError(f"{weight.name} is {dtype_name(span.dtype)}, but {weights[1].name} is {dtype_name(dtype)}")
    return hidden, dtype


cdef Rnn prepare_rnn(
    DnnHandle dnn, cell, x_shape, weights, layers, bint bidirectional, algorithm, bint batch_first, math
):
    cdef Rnn rnn = Rnn.__new__(Rnn)
    cdef RnnState* state = &rnn.state
    cdef int directions = 1 + bidirectional
    if cell not in _rnn_weights.GATES:
        raise ValueError(f"cell must be 'lstm' or 'gru', not {cell!r}")
    if algorithm not in ("standard", "persistent_dynamic", "persistent-dynamic"):
        raise ValueError(f"algorithm must be 'standard' or 'persistent_dynamic', not {algorithm!r}")
    state.has_cell_state, state.persistent = cell == "lstm", algorithm != "standard"
    state.layout = CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED
    if batch_first:
        state.layout = CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED
    if state.persistent:
        if batch_first:
            raise ValueError("batch_first needs the standard algorithm")
        load("nvrtc")  # cuDNN compiles the kernel with it
        state.layout = CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED  # the same bytes, since no sequence is short

    state.common.x, state.common.enqueue = as_fixed_shape(x_shape, 3, "x_shape"), enqueue_rnn
    cdef const int* x = state.common.x.extents
    state.steps, state.batch = x[batch_first], x[not batch_first]
    arranged = _rnn_weights.arrange(weights, as_count(layers, "layers"), directions)
    hidden, dtype = check_weights(arranged, cell, &state.common.x, directions)
    state.state_shape = as_fixed_shape((layers * directions, state.batch, hidden), 3, "the state's shape")
    state.common.out = as_fixed_shape((x[0], x[1], hidden * directions), 3, "the output's shape")
    rnn.full_lengths = as_int32s((state.steps,)) * state.batch
    state.full_lengths = <int32_t*><char*>rnn.full_lengths

    rnn.start(&state.common, dnn, dtype, math)
    describe_rnn(rnn, layers, directions)
    rnn.prepare(build_and_measure)
    cdef ContextState* context = dnn.stream.state.context
    cdef Memory space = allocate(context, state.weights_bytes, False)
    state.weights = space.ptr
    state.lengths_bytes = (len(rnn.full_lengths) // WORKSPACE_ALIGNMENT + 1) * WORKSPACE_ALIGNMENT
    workspace = rnn.allocate_workspace(state.lengths_bytes + state.temporary_bytes)
    array_over(space, space.ptr, (space.nbytes,), UINT8).fill(0)
    copy_weights(rnn, arranged, _rnn_weights.GATES[cell])
    rnn.own((space, workspace))
    return rnn


cdef bytearray as_int32s(tuple numbers):
    cdef bytearray packed = bytearray(len(numbers) * sizeof(int32_t))
    for index, number in enumerate(numbers):
        (<int32_t*><char*>packed)[index] = number if number < 2**31 else -1
    return packed


@cython.final
cdef class Rnn(Operation):
    """Rnn()\n--\n
    A prepared LSTM or GRU: see Dnn.rnn.
    """

    cdef int take_state(self, Operands* operands, void** pointers, object arrays, int wanted, str name) except -1:
        if arrays is None:
            return 0
        parts = tuple(arrays) if isinstance(arrays, (tuple, list)) else (arrays,)
        if len(parts) != 1 + self.state.has_cell_state:
            raise TypeError(f"{name} must be {'the pair (h, c)' if self.state.has_cell_state else 'one array, h'}")
        for index, part in enumerate(parts):
            if part is not None:
                pointers[index] = self.take_array(operands, part, &self.state.state_shape, wanted, name)
                refuse_overlap(operands, operands.count - 1)
        return 0

    cdef int take_arrays(self, Operands* operands, Run* run, x, out, bytearray lengths, state, state_out) except -1:
        self.take_ends(operands, run, x, out)
        if lengths is not None:
            run.lengths = <int32_t*><char*>lengths
        self.take_state(operands, run.state, state, READABLE, "state")
        return self.take_state(operands, run.state_out, state_out, WRITABLE, "state_out")

    cdef bytearray pack_lengths(self, object lengths):
        self.require_open()
        if lengths is None:
            return None
        cdef bytearray packed = as_int32s(as_shape(lengths, "lengths"))
        if len(packed) != len(self.full_lengths):
            raise ValueError(f"lengths has {len(packed) // 4} entries, but the batch has {self.state.batch} sequences")
        if not lengths_fit(&self.state, <int32_t*><char*>packed):
            check(refused(BAD_LENGTHS))
        return packed

    def run(self, x, out, lengths=None, state=None, state_out=None):
        """Enqueue the forward pass, and return `out`.

        `lengths` are host integers, one for each sequence, in any order; `out` is zero past each. `state` is the
        initial one, zero by default, and `state_out` receives the last: (h, c) for an LSTM, h for a GRU.
        """
        packed = self.pack_lengths(lengths)
        cdef Operands operands
        cdef Run run
        self.begin_run(&operands)
        try:
            self.take_arrays(&operands, &run, x, out, packed, state, state_out)
            self.enqueue_run(&operands, &run)
        finally:
            end_operands(&operands)
        return out

    def bind(self, x, out, lengths=None, state=None, state_out=None):
        """Check a run once, and give a Call whose execute() enqueues it."""
        packed = self.pack_lengths(lengths)
        cdef Operands operands
        cdef Run run
        self.begin_run(&operands)
        try:
            self.take_arrays(&operands, &run, x, out, packed, state, state_out)
            return self.bind_run(&operands, &run, packed)
        finally:
            end_operands(&operands)

    @property
    def handle(self):
        """The cudnnRNNDescriptor_t, as an integer."""
        self.require_open()
        return <uintptr_t>self.state.rnn

    @property
    def state_shape(self):
        """The shape of h and of c: (layers x directions, batch, hidden)."""
        return tuple_of(&self.state.state_shape)
