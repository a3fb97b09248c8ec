"""2-D pooling."""

cimport cython

from libc.stdint cimport uintptr_t
from accelrt._core cimport vendor
from accelrt._core.dtypes cimport dtype_from
from accelrt._core.status cimport Status, check
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._order.work cimport Operands, end_operands
from accelrt.cudnn._operation cimport Create, Run, as_fixed_shape, read_batch, tuple_of
from accelrt.raw cimport (
    CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
    CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
    CUDNN_POOLING_MAX,
    CUDNN_PROPAGATE_NAN,
    cudnnPoolingMode_t,
)

cdef dict MODES = {
    "max": CUDNN_POOLING_MAX,
    "average": CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
    "average_exclude_padding": CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
}


cdef Status enqueue_pool(OperationState* operation, const Run* run, char* workspace) noexcept nogil:
    cdef PoolState* pool = <PoolState*>operation
    return vendor.cudnnPoolingForward(
        operation.dnn.handle, pool.pooling, operation.one, pool.x_tensor, run.x,
        operation.zero, pool.out_tensor, run.out,
    )


cdef Pool2d prepare_pool(DnnHandle dnn, mode, x_shape, tuple window, tuple stride, tuple padding, dtype, math):
    cdef Pool2d pool = Pool2d.__new__(Pool2d)
    cdef PoolState* state = &pool.state
    cdef int[6] numbers = (*window, *padding, *stride)
    cdef int[4] out
    cdef Status status
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    cdef cudnnPoolingMode_t kind = MODES[mode]
    cdef bint is_empty = read_batch(&state.common.x, x_shape)
    state.common.enqueue = enqueue_pool
    for axis in range(2):
        if not padding[axis] < window[axis] <= state.common.x.extents[2 + axis] + 2 * padding[axis]:
            raise ValueError(
                f"window {window} must exceed padding {padding} and fit the padded x_shape {tuple_of(&state.common.x)}"
            )
    pool.start(&state.common, dnn, dtype_from(dtype), math)
    state.x_tensor = pool.tensor(&state.common.x)
    state.pooling = <cudnnPoolingDescriptor_t>pool.descriptor(
        <Create>vendor.cudnnCreatePoolingDescriptor, <Release>vendor.cudnnDestroyPoolingDescriptor
    )
    with nogil:
        status = vendor.cudnnSetPooling2dDescriptor(
            state.pooling, kind, CUDNN_PROPAGATE_NAN, numbers[0], numbers[1], numbers[2], numbers[3], numbers[4],
            numbers[5],
        ) or vendor.cudnnGetPooling2dForwardOutputDim(state.pooling, state.x_tensor, &out[0], &out[1], &out[2], &out[3])
    check(status)
    state.common.out = as_fixed_shape(out, 4, "the output's shape")
    state.out_tensor = pool.tensor(&state.common.out)
    if is_empty:
        state.common.x.extents[0] = state.common.out.extents[0] = 0
    pool.own(())
    return pool


@cython.final
cdef class Pool2d(Operation):
    """Pool2d()\n--\n
    A prepared pooling: see Dnn.pool2d.
    """

    def run(self, x, out):
        """Enqueue the pooling of `x` into `out`, and return `out`."""
        cdef Operands operands
        cdef Run run
        self.begin_run(&operands)
        try:
            self.take_ends(&operands, &run, x, out)
            self.enqueue_run(&operands, &run)
        finally:
            end_operands(&operands)
        return out

    def bind(self, x, out):
        """Check a run once, and give a Call whose execute() enqueues it."""
        cdef Operands operands
        cdef Run run
        self.begin_run(&operands)
        try:
            self.take_ends(&operands, &run, x, out)
            return self.bind_run(&operands, &run, None)
        finally:
            end_operands(&operands)

    @property
    def handle(self):
        """The cudnnPoolingDescriptor_t, as an integer."""
        self.require_open()
        return <uintptr_t>self.state.pooling
