"""What prepared operations share: descriptors, the check of their arrays, and the step that runs one."""

from libc.limits cimport INT_MAX
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_shape
from accelrt._core.dtypes cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, dtype_facts, dtype_name, numpy_dtype
from accelrt._core.invariant cimport invariant
from accelrt._core.lock cimport lock_acquire, lock_release
from accelrt._core.precision cimport MATH_FP32, as_math
from accelrt._core.resource cimport CUDA_RUNTIME, is_open
from accelrt._core.span cimport READABLE, WRITABLE, Span, shape_of
from accelrt._core.status cimport CLOSED, NULL_POINTER, check, first_failure, refused
from accelrt.cuda._call cimport new_call
from accelrt.cuda._context cimport relax, restore
from accelrt.cuda._memory cimport allocate
from accelrt.cuda._operand cimport overlap, require_device, take_operand
from accelrt.cuda._order.work cimport (
    Operand,
    Work,
    add_holdings,
    begin_operands,
    enqueue,
    need_scratch,
    run_alone,
    section_enter,
    section_leave,
)
from accelrt.raw cimport (
    CUDNN_DATA_BFLOAT16,
    CUDNN_DATA_DOUBLE,
    CUDNN_DATA_FLOAT,
    CUDNN_DATA_HALF,
    CUDNN_DEFAULT_MATH,
    CUDNN_FMA_MATH,
    CUDNN_TENSOR_NCHW,
    CUDNN_TENSOR_OP_MATH,
)

cdef float[2] SINGLES = [0, 1]
cdef double[2] DOUBLES = [0, 1]
cdef dict DATA_TYPES = {
    FLOAT32: CUDNN_DATA_FLOAT,
    FLOAT16: CUDNN_DATA_HALF,
    BFLOAT16: CUDNN_DATA_BFLOAT16,
    FLOAT64: CUDNN_DATA_DOUBLE,
}


cdef Shape as_fixed_shape(object value, int ndim, str name) except *:
    cdef Shape shape
    cdef tuple extents = as_shape(value, name)
    if len(extents) != ndim or 0 in extents:
        raise ValueError(f"{name} must have {ndim} extents above 0, but is {extents}")
    elements = 1
    for extent in extents:
        elements *= extent
    if elements > INT_MAX:
        raise OverflowError(f"{name} is {extents}; cuDNN takes {INT_MAX} elements at most")
    shape.ndim, shape.extents = ndim, [*extents, 1, 1, 1][:4]
    return shape


cdef bint read_batch(Shape* shape, object x_shape) except -1:
    """Whether it is empty. cuDNN refuses that, so it is then prepared for one image."""
    cdef tuple extents = as_shape(x_shape, "x_shape")
    cdef bint is_empty = len(extents) == 4 and extents[0] == 0 and 0 not in extents[1:]
    shape[0] = as_fixed_shape((1, *extents[1:]) if is_empty else extents, 4, "x_shape")
    return is_empty


cdef tuple tuple_of(const Shape* shape):
    return tuple([shape.extents[axis] for axis in range(shape.ndim)])


cdef tuple as_pair(object value, int least, str name):
    cdef tuple pair = as_shape(value, name)
    if len(pair) not in (1, 2) or min(pair) < least or max(pair) > INT_MAX // 4:
        raise ValueError(f"{name} must be one or two integers from {least} to {INT_MAX // 4}, not {value!r}")
    return pair[0], pair[-1]


cdef int refuse_overlap(const Operands* operands, int first) except -1:
    """Check the operands from `first` on against all that came before."""
    cdef const Operand* one
    cdef const Operand* other
    cdef int index, earlier
    for index in range(first, operands.count):
        for earlier in range(index):
            one, other = &operands.items[index], &operands.items[earlier]
            if (one.written or other.written) and overlap(one.ptr, one.extent, other.ptr, other.extent):
                raise ValueError("an array that the operation writes (out or state_out) overlaps another of its arrays")
    return 0


cdef Status run_step(const Work* work, void* run) noexcept nogil:
    cdef OperationState* operation = <OperationState*>work.resource
    cdef Section* section = &operation.dnn.section
    cdef char* workspace = operation.workspace
    cdef Status relaxed, status = lock_acquire(&section.lock) if is_open(&section.resource) else refused(CLOSED)
    if status < 0:
        return status
    if work.capture and operation.workspace_bytes:  # the graph may be launched beside a direct run
        status = need_scratch(section, work.capture, operation.workspace_bytes)
        workspace = section.scratch.ptr
    if status == 0 and operation.x.extents[0]:
        relaxed = relax()  # a first run loads or compiles kernels
        status = restore(relaxed, operation.enqueue(operation, <Run*>run, workspace))
    lock_release(&section.lock)
    return status


cdef Status operation_run(OperationState* operation, const Run* run) noexcept nogil:
    if (run.x == NULL or run.out == NULL) and operation.x.extents[0]:
        return refused(NULL_POINTER)
    return run_alone(&operation.resource, operation.dnn.section.stream, run_step, <void*>run)


cdef Status destroy_operation(Resource* resource) noexcept nogil:
    cdef OperationState* operation = <OperationState*>resource
    cdef Status status = 0
    cdef int index
    for index in range(operation.descriptor_count):
        status = first_failure(status, operation.destructors[index](operation.descriptors[index]))
    return status


cdef class DnnHandle(Handle):
    """The part of a Dnn that its operations need."""


cdef class Operation(Handle):
    """An operation that its `dnn` prepared. It owns its workspace, so a run allocates nothing outside a capture."""

    def __init__(self):
        raise TypeError("prepare an operation with a method of Dnn")

    cdef int start(self, OperationState* common, DnnHandle dnn, DType dtype, object math) except -1:
        if dtype not in DATA_TYPES:
            raise TypeError(f"cuDNN works in float32, float16, bfloat16 and float64, not {dtype_name(dtype)}")
        common.dtype, common.data_type = dtype, DATA_TYPES[dtype]
        if as_math(math) == MATH_FP32 and dtype == FLOAT32:
            common.math = CUDNN_FMA_MATH
        else:
            common.math = CUDNN_TENSOR_OP_MATH if dtype in (FLOAT16, BFLOAT16) else CUDNN_DEFAULT_MATH
        common.compute_type, common.zero, common.one = CUDNN_DATA_FLOAT, &SINGLES[0], &SINGLES[1]
        if dtype == FLOAT64:
            common.compute_type, common.zero, common.one = CUDNN_DATA_DOUBLE, &DOUBLES[0], &DOUBLES[1]
        self.begin(&common.resource, CUDA_RUNTIME, &dnn.state.section.resource, destroy_operation)
        self.common, self.dnn, common.dnn = common, dnn, &dnn.state
        return 0

    cdef void* descriptor(self, Create create, Release destroy) except NULL:
        cdef OperationState* common = self.common
        cdef void* made = NULL
        cdef Status status
        with nogil:
            status = create(&made)
        check(status)
        invariant(common.descriptor_count < MAX_DESCRIPTORS)
        common.descriptors[common.descriptor_count], common.destructors[common.descriptor_count] = made, destroy
        common.descriptor_count += 1
        return made

    cdef cudnnTensorDescriptor_t tensor(self, const Shape* shape) except NULL:
        cdef cudnnTensorDescriptor_t tensor = <cudnnTensorDescriptor_t>self.descriptor(
            <Create>vendor.cudnnCreateTensorDescriptor, <Release>vendor.cudnnDestroyTensorDescriptor
        )
        cdef const int* extents = shape.extents
        cdef int[3] strides = [extents[1] * extents[2], extents[2], 1]
        cdef Status status
        with nogil:
            if shape.ndim == 4:
                status = vendor.cudnnSetTensor4dDescriptor(
                    tensor, CUDNN_TENSOR_NCHW, self.common.data_type, extents[0], extents[1], extents[2], extents[3]
                )
            else:
                status = vendor.cudnnSetTensorNdDescriptor(tensor, self.common.data_type, 3, extents, strides)
        check(status)
        return tensor

    cdef int prepare(self, Status (*step)(OperationState*) noexcept nogil) except -1:
        """Run a step of the preparation that needs the handle."""
        cdef Section* section = &self.common.dnn.section
        cdef Status status
        with nogil:
            status = section_enter(section) or section_leave(section, step(self.common))
        check(status)
        return 0

    cdef void* take_array(self, Operands* operands, array, const Shape* shape, int wanted, str name) except? NULL:
        cdef Span span
        cdef int axis
        take_operand(operands, array, &span, wanted, name)
        require_device(&span, self.common.dnn.section.stream.context.device, name)
        if span.dtype != self.common.dtype:
            raise TypeError(f"{name} must be {dtype_name(self.common.dtype)}, not {dtype_name(span.dtype)}")
        cdef bint matches = span.ndim == shape.ndim
        for axis in range(shape.ndim):
            matches = matches and span.shape[axis] == shape.extents[axis]
        if not matches:
            raise ValueError(f"{name} has shape {shape_of(&span)}, but the operation is prepared for {tuple_of(shape)}")
        if <uintptr_t>span.ptr % dtype_facts[<int>span.dtype].itemsize:
            raise ValueError(f"{name} is not aligned to its elements")
        return span.ptr

    cdef int take_ends(self, Operands* operands, Run* run, object x, object out) except -1:
        memset(run, 0, sizeof(Run))
        add_holdings(operands, self.owned())
        run.x = self.take_array(operands, x, &self.common.x, READABLE, "x")
        run.out = self.take_array(operands, out, &self.common.out, WRITABLE, "out")
        return refuse_overlap(operands, operands.count - 1)

    cdef int begin_run(self, Operands* operands) except -1:
        self.require_open()
        return begin_operands(operands, self.common.dnn.section.stream)

    cdef int enqueue_run(self, Operands* operands, Run* run) except -1:
        return enqueue(operands, &self.common.resource, run_step, run)

    cdef Call bind_run(self, Operands* operands, const Run* run, bytearray lengths):
        """`lengths` is what the run's own point to, or None."""
        label = type(self).__name__.lower()
        cdef Call call = new_call(
            operands, self.dnn.stream, (self, lengths), self.resource, run_step, sizeof(Run), label
        )
        (<Run*>call.state.details)[0] = run[0]
        return call

    cdef Memory allocate_workspace(self, size_t nbytes):
        cdef Memory workspace = allocate(self.common.dnn.section.stream.context, nbytes, False)
        self.common.workspace, self.common.workspace_bytes = workspace.ptr, nbytes
        return workspace

    @property
    def x_shape(self):
        """The shape of its input."""
        self.require_open()
        return tuple_of(&self.common.x)

    @property
    def out_shape(self):
        """The shape of its output."""
        self.require_open()
        return tuple_of(&self.common.out)

    @property
    def dtype(self):
        """The dtype of all its arrays."""
        self.require_open()
        return numpy_dtype(self.common.dtype)
