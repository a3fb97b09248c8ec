"""A prepared linear layer, and the step that runs it."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free

from accelrt._core cimport vendor
from accelrt._core.dtypes cimport dtype_name, numpy_dtype
from accelrt._core.lock cimport lock_acquire, lock_release
from accelrt._core.resource cimport is_open
from accelrt._core.span cimport READABLE, WRITABLE, Span, shape_of
from accelrt._core.status cimport CLOSED, MISALIGNED, NEGATIVE_ARGUMENT, NULL_POINTER, TOO_MANY_ROWS, check, refused
from accelrt._core.threads cimport Py_IsFinalizing, atomic_load, atomic_store
from accelrt.cublas._blas cimport GRAPH_WORKSPACE_BYTES
from accelrt.cuda._call cimport Call, new_call
from accelrt.cuda._context cimport relax, restore
from accelrt.cuda._operand cimport overlap, require_device, take_operand
from accelrt.cuda._order.work cimport (
    Operands,
    Section,
    Work,
    add_holdings,
    begin_operands,
    end_operands,
    enqueue,
    need_scratch,
    run_alone,
)
from accelrt.raw cimport CUdeviceptr, CUstream

include "prepare.pxi"

cdef float[2] SCALES = [0, 1]


cdef inline const Algorithm* algorithm_for(const LinearState* layer, const LinearRun* run) noexcept nogil:
    """NULL if there is none."""
    cdef uintptr_t outer = <uintptr_t>run.out | <uintptr_t>run.residual
    cdef bint apart = run.residual != NULL and run.residual != run.out
    if (<uintptr_t>run.x | outer) % FAST_ALIGNMENT == 0:
        return &run.variant.algorithms[0][apart]
    if <uintptr_t>run.x % layer.x.itemsize or outer % layer.out.itemsize or run.variant.algorithms[1][0].found.state:
        return NULL
    return &run.variant.algorithms[1][apart]


cdef inline Status multiply(
    const LinearState* layer, const LinearRun* run, const Algorithm* chosen, char* workspace
) noexcept nogil:
    cdef CUstream stream = layer.blas.section.stream.handle
    cdef const char* added = run.residual if run.residual != NULL else run.out
    cdef Status status = 0
    cdef int64_t nbytes
    if chosen.only_in_place and added != run.out:
        nbytes = run.variant.rows * features_of(&layer.out) * layer.out.itemsize
        status, added = vendor.cuMemcpyAsync(<CUdeviceptr>run.out, <CUdeviceptr>added, nbytes, stream), run.out
    # A row-major matrix is its own transpose in column-major terms, so cuBLASLt is asked for out' = weight x'.
    return status or vendor.cublasLtMatmul(
        layer.blas.lt_handle, layer.product, &SCALES[1], layer.weight, layer.weight_layout, run.x, run.variant.x_layout,
        &SCALES[run.residual != NULL], added, run.variant.out_layout, run.out, run.variant.out_layout,
        &chosen.found.algo, workspace, chosen.found.workspaceSize, stream,
    )


cdef Status stage(const LinearState* layer, char* workspace) noexcept nogil:
    cdef CUstream stream = layer.blas.section.stream.handle
    cdef const Staged* staged
    cdef char* place
    cdef Status status = 0
    cdef int index
    for index in range(layer.staged_count):
        staged = &layer.staged[index]
        place = workspace + staged.offset
        status = status or vendor.cuMemcpyAsync(<CUdeviceptr>place, <CUdeviceptr>staged.source, staged.nbytes, stream)
        status = status or vendor.cublasLtMatmulDescSetAttribute(layer.product, staged.attribute, &place, sizeof(place))
    return status


cdef inline Status run_chosen(
    const LinearState* layer, const LinearRun* run, const Algorithm* chosen, Status capture
) noexcept nogil:
    cdef Section* section = &layer.blas.section
    cdef char* workspace = layer.workspace
    if chosen.found.workspaceSize == 0 and layer.staged_count == 0:
        return multiply(layer, run, chosen, NULL)
    # One product may be several kernels, and another thread's must not come between those that share a workspace.
    cdef Status status = lock_acquire(&section.lock)
    if status < 0:
        return status
    if capture:  # the graph may be launched beside a direct run
        status = need_scratch(section, capture, max(<size_t>GRAPH_WORKSPACE_BYTES, layer.workspace_bytes))
        workspace = section.scratch.ptr
    if layer.staged_count:
        status = status or stage(layer, workspace)
    status = status or multiply(layer, run, chosen, workspace + layer.staged_bytes)
    lock_release(&section.lock)
    return status


cdef inline Status linear_step(const Work* work, void* details) noexcept nogil:
    cdef LinearState* layer = <LinearState*>work.resource
    cdef const LinearRun* run = <LinearRun*>details
    if not is_open(&layer.blas.section.resource) or run.variant == NULL:
        return 0 if is_open(&layer.blas.section.resource) else refused(CLOSED)
    cdef const Algorithm* chosen = algorithm_for(layer, run)
    if chosen == NULL:
        return refused(MISALIGNED)
    cdef uint64_t which = chosen - &run.variant.algorithms[0][0]
    cdef uint64_t way = 1 << (4 * which + 2 * (run.residual != NULL) + (work.capture != 0))
    cdef uint64_t ways_run = atomic_load(&run.variant.ways_run)
    # A first run may load a kernel, which would ruin a capture on another thread.
    cdef Status relaxed = 0 if ways_run & way else relax()
    cdef Status status = restore(relaxed, run_chosen(layer, run, chosen, work.capture))
    if status == 0 and not ways_run & way:
        atomic_store(&run.variant.ways_run, ways_run | way)
    return status


cdef inline Status choose_variant(LinearState* layer, LinearRun* run, int64_t rows) noexcept nogil:
    """1 if find_variant is still to be called."""
    run.variant = NULL
    if rows == 0 or features_of(&layer.out) == 0:
        return 0
    run.variant = &layer.full if rows == layer.full.rows else known_variant(layer, rows)
    return run.variant == NULL


cdef Status linear_run(
    LinearState* layer, int64_t rows, const char* x, char* out, const char* residual
) noexcept nogil:
    cdef LinearRun run = LinearRun(NULL, x, out, residual)
    if not 0 <= rows <= layer.full.rows:
        return refused(NEGATIVE_ARGUMENT if rows < 0 else TOO_MANY_ROWS)
    cdef Status status = choose_variant(layer, &run, rows) and find_variant(layer, rows, &run.variant)
    if status == 0 and run.variant != NULL and (x == NULL or out == NULL):
        return refused(NULL_POINTER)
    return status or run_alone(&layer.resource, layer.blas.section.stream, linear_step, &run)


cdef tuple shape_in(const Side* side):
    return tuple([side.shape[axis] for axis in range(side.ndim)])


cdef inline int take_side(Operands* operands, object array, Span* span, const Side* side, int wanted, name) except -1:
    take_operand(operands, array, span, wanted, <str>name)
    require_device(span, operands.stream.context.device, <str>name)
    if span.dtype != side.dtype:
        raise TypeError(f"{name} must be {dtype_name(side.dtype)}, not {dtype_name(span.dtype)}")
    return 0


cdef inline int64_t rows_of(const LinearState* layer, const Span* x) except -1:
    cdef int64_t rows = 1
    cdef int axis
    for axis in range(x.ndim - 1):
        rows *= x.shape[axis]
    if x.ndim == 0 or x.shape[x.ndim - 1] != features_of(&layer.x) or not 0 <= rows <= layer.full.rows:
        raise ValueError(
            f"x has shape {shape_of(x)}, but the layer is prepared for {shape_in(&layer.x)}, or for fewer such rows"
        )
    return rows


cdef inline int require_result(const LinearState* layer, const Span* x, const Span* span, str name) except -1:
    cdef bint matches = span.ndim == x.ndim and span.shape[x.ndim - 1] == features_of(&layer.out)
    cdef int axis
    for axis in range(x.ndim - 1):
        matches = matches and span.shape[axis] == x.shape[axis]
    if not matches:
        expected = (*shape_of(x)[:-1], features_of(&layer.out))
        raise ValueError(f"{name} has shape {shape_of(span)}, but for that x the layer is prepared for {expected}")
    return 0


cdef inline int take_linear(Operands* operands, LinearRun* run, Linear linear, x, out, residual) except -1:
    cdef LinearState* layer = &linear.state
    cdef Span x_span, out_span, added
    cdef Status status
    take_side(operands, x, &x_span, &layer.x, READABLE, "x")
    cdef int64_t rows = rows_of(layer, &x_span)
    take_side(operands, out, &out_span, &layer.out, WRITABLE, "out")
    require_result(layer, &x_span, &out_span, "out")
    run.x, run.out, run.residual = x_span.ptr, out_span.ptr, NULL
    if overlap(run.out, out_span.nbytes, run.x, x_span.nbytes):
        raise ValueError("out overlaps x")
    if overlap(run.out, out_span.nbytes, layer.weight, layer.weight_extent):
        raise ValueError("out overlaps the weight")
    if residual is not None:
        take_side(operands, residual, &added, &layer.out, READABLE, "residual")
        require_result(layer, &x_span, &added, "residual")
        run.residual = added.ptr
        if added.ptr != run.out and overlap(run.out, out_span.nbytes, added.ptr, added.nbytes):
            raise ValueError("residual overlaps a part of out: it may be out itself, or apart from it")
    if choose_variant(layer, run, rows):
        with nogil:
            status = find_variant(layer, rows, &run.variant)
        check(status)
    if run.variant != NULL and algorithm_for(layer, run) == NULL:
        check(refused(MISALIGNED))
    return add_holdings(operands, linear.owned())


@cython.final
cdef class Linear(Handle):
    """Linear()\n--\n
    A linear layer that its `blas` prepared for up to some number of rows. A run is one call as a rule.
    """

    def __init__(self):
        raise TypeError("prepare a Linear with Blas.linear")

    def __dealloc__(self):
        cdef Variant* variant
        cdef int bucket
        for bucket in range(0 if Py_IsFinalizing() else <int>BUCKETS):
            while self.state.fewer[bucket] != NULL:
                variant = <Variant*>self.state.fewer[bucket]
                self.state.fewer[bucket] = variant.next
                free(variant)

    def run(self, x, out, residual=None):
        """Enqueue out = activation(x @ weight.T + bias + residual), and return `out`, which may be the residual."""
        cdef LinearRun run
        if self.state.blas == NULL:
            check(refused(CLOSED))
        cdef Operands operands
        begin_operands(&operands, self.state.blas.section.stream)
        try:
            take_linear(&operands, &run, self, x, out, residual)
            enqueue(&operands, &self.state.resource, linear_step, &run)
        finally:
            end_operands(&operands)
        return out

    def bind(self, x, out, residual=None):
        """Check a run once, and give a Call whose execute() enqueues it."""
        cdef LinearRun run
        cdef Call call
        self.require_open()
        cdef Operands operands
        begin_operands(&operands, self.state.blas.section.stream)
        try:
            take_linear(&operands, &run, self, x, out, residual)
            call = new_call(&operands, self.blas.stream, self, self.resource, linear_step, sizeof(LinearRun), "linear")
        finally:
            end_operands(&operands)
        (<LinearRun*>call.state.details)[0] = run
        return call

    @property
    def handle(self):
        """The cublasLtMatmulDesc_t, as an integer; or None for a layer whose result is empty."""
        self.require_open()
        return <uintptr_t>self.state.product or None

    @property
    def x_shape(self):
        """The shape of its largest input."""
        return shape_in(&self.state.x)

    @property
    def out_shape(self):
        """The shape of the output, and of a residual, for that input."""
        return shape_in(&self.state.out)

    @property
    def x_dtype(self):
        """The dtype of its input."""
        self.require_open()
        return numpy_dtype(self.state.x.dtype)

    @property
    def out_dtype(self):
        """The dtype of its output, and of a residual."""
        self.require_open()
        return numpy_dtype(self.state.out.dtype)

    @property
    def workspace_bytes(self):
        """How much it uses of the workspace that the layers of its Blas share."""
        return self.state.workspace_bytes
