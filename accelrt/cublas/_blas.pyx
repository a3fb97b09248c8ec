"""A cuBLAS handle, and the critical section in which its math mode is switched and work is enqueued."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memmove

from accelrt._core cimport vendor
from accelrt._core.lock cimport lock_acquire, lock_is_mine, lock_release
from accelrt._core.precision cimport MATH_FP32, MATH_TF32, as_math
from accelrt._core.resource cimport CUDA_RUNTIME, Resource, pass_gate
from accelrt._core.span cimport STRIDED, WRITABLE, Span
from accelrt._core.status cimport LOCK_NOT_HELD, UNKNOWN_MATH, check, first_failure, refused
from accelrt.cuda._call cimport Call, new_call
from accelrt.cuda._context cimport ContextState, relax, restore
from accelrt.cuda._dispose cimport return_handle, take_handle
from accelrt.cuda._operand cimport require_device, take_operand
from accelrt.cuda._order.stream_steps cimport capture_of
from accelrt.cuda._order.work cimport (
    Operands,
    Work,
    begin_operands,
    end_operands,
    enqueue,
    need_scratch,
    run_alone,
    section_enter,
    section_leave,
)
from accelrt.cuda._stream cimport as_stream
from accelrt.raw cimport cublasMath_t

from accelrt._core.loader import load
import accelrt._core.precision  # inspect.signature finds a default only by its whole name

include "gemm.pxi"

cdef enum:
    MODE_UNKNOWN = -1
    PROBES = 4

cdef struct BoundGemm:
    Gemm gemm
    bint has_run[2]  # outside a capture, and in one. The lock guards them.


cdef Status switch_workspace(BlasState* blas, void* workspace) noexcept nogil:
    """A graph must not share the handle's own workspace, which later calls and later owners reuse."""
    cdef Status status
    if workspace != NULL:
        status = vendor.cublasSetWorkspace_v2(blas.handle, workspace, GRAPH_WORKSPACE_BYTES)
    else:
        status = vendor.cublasSetStream_v2(blas.handle, blas.section.stream.handle)  # the only way back to its own
    blas.workspace = workspace if status == 0 else <void*>blas  # after a failure, no workspace's address
    return status


cdef inline Status configure(BlasState* blas, int math, Status capture) noexcept nogil:
    """The caller has the lock."""
    cdef Status status = 0
    cdef void* workspace = NULL
    if math != blas.math:
        status = vendor.cublasSetMathMode(blas.handle, <cublasMath_t>math)
        blas.math = math if status == 0 else MODE_UNKNOWN
    if capture:
        status = status or need_scratch(&blas.section, capture, GRAPH_WORKSPACE_BYTES)
        workspace = blas.section.scratch.ptr
    return status or (switch_workspace(blas, workspace) if workspace != blas.workspace else 0)


cdef Status blas_lock(BlasState* blas, int math) noexcept nogil:
    if math != MATH_FP32 and math != MATH_TF32:
        return refused(UNKNOWN_MATH)
    cdef Status status = section_enter(&blas.section)
    if status < 0:
        return status
    status = capture_of(blas.section.stream)
    if status >= 0:
        status = configure(blas, math, status)
    return 0 if status == 0 else section_leave(&blas.section, status)


cdef Status blas_unlock(BlasState* blas) noexcept nogil:
    if not lock_is_mine(&blas.section.lock):
        return refused(LOCK_NOT_HELD)
    return pass_gate(blas.section.resource.gate) or section_leave(&blas.section, 0)


cdef inline uint64_t stir(const Matrix* matrix, uint64_t odd) noexcept nogil:
    cdef uint64_t bits = <uintptr_t>matrix.ptr | 256  # cuBLAS looks for no higher alignment
    cdef uint64_t extents = (<uint64_t>matrix.rows << 32 | matrix.columns) * odd
    cdef uint64_t strides = (<uint64_t>matrix.batch_stride << 32 ^ matrix.leading) * <uint64_t>0xC2B2AE3D27D4EB4F
    return (extents ^ extents >> 29 ^ strides ^ ((bits & -bits) << 1 | matrix.transposed)) * odd


cdef inline uint64_t fingerprint(const Gemm* gemm, bint captured) noexcept nogil:
    """Of all by which cuBLAS may choose a kernel. It is never 0."""
    cdef uint64_t options = gemm.out.batch << 24 | gemm.out_dtype << 16 | gemm.dtype << 8 | gemm.math << 3
    options |= captured << 2 | (gemm.alpha == 0) << 1 | (gemm.beta == 0)
    return (
        stir(&gemm.a, 0x9E3779B97F4A7C15) + stir(&gemm.b, 0xBF58476D1CE4E5B9) + stir(&gemm.out, 0x94D049BB133111EB)
        + options * <uint64_t>0xD6E8FEB86659FD93
    ) | 1


cdef Status first_product(
    BlasState* blas, const Gemm* gemm, Status capture, uint64_t* slots, uint64_t mark
) noexcept nogil:
    """It may load a kernel, which would ruin a capture on another thread."""
    cdef Status relaxed = relax()
    cdef Status status = restore(relaxed, configure(blas, gemm.math, capture) or enqueue_gemm(blas.handle, gemm))
    if status == 0:
        memmove(slots + 1, slots, (PROBES - 1) * sizeof(uint64_t))
        slots[0] = mark
    return status


cdef inline Status any_product(BlasState* blas, const Gemm* gemm, Status capture) noexcept nogil:
    """The caller has the lock."""
    cdef uint64_t mark = fingerprint(gemm, capture != 0)
    cdef uint64_t* slots = &blas.known[(mark >> 40) * PROBES % KNOWN_SLOTS]
    if slots[0] == mark or slots[1] == mark or slots[2] == mark or slots[3] == mark:
        return configure(blas, gemm.math, capture) or enqueue_gemm(blas.handle, gemm)
    return first_product(blas, gemm, capture, slots, mark)


cdef inline Status gemm_step(const Work* work, void* details) noexcept nogil:
    cdef BlasState* blas = <BlasState*>work.resource
    cdef Status status = lock_acquire(&blas.section.lock)
    if status == 0:
        status = any_product(blas, <Gemm*>details, work.capture)
        lock_release(&blas.section.lock)
    return status


cdef Status bound_step(const Work* work, void* details) noexcept nogil:
    cdef BlasState* blas = <BlasState*>work.resource
    cdef BoundGemm* bound = <BoundGemm*>details
    cdef Status status = lock_acquire(&blas.section.lock)
    if status < 0:
        return status
    if bound.has_run[work.capture != 0]:
        status = configure(blas, bound.gemm.math, work.capture) or enqueue_gemm(blas.handle, &bound.gemm)
    else:
        status = any_product(blas, &bound.gemm, work.capture)
        bound.has_run[work.capture != 0] = status == 0
    lock_release(&blas.section.lock)
    return status


cdef Status blas_gemm(BlasState* blas, const Gemm* gemm) noexcept nogil:
    return run_alone(&blas.section.resource, blas.section.stream, gemm_step, <void*>gemm)


cdef inline int take_gemm(Operands* operands, Gemm* gemm, object a, object b, object out) except -1:
    """The caller has set the transposes, the scales and the math mode."""
    cdef Span a_span, b_span, out_span
    cdef int device = operands.stream.context.device
    take_operand(operands, a, &a_span, STRIDED, "a")
    take_operand(operands, b, &b_span, STRIDED, "b")
    take_operand(operands, out, &out_span, STRIDED | WRITABLE, "out")
    require_device(&a_span, device, "a")
    require_device(&b_span, device, "b")
    require_device(&out_span, device, "out")
    return prepare_gemm(gemm, &a_span, &b_span, &out_span)


cdef Status destroy_handle(void* handle) noexcept nogil:
    return vendor.cublasDestroy_v2(<cublasHandle_t>handle)


cdef Status destroy_blas(Resource* resource) noexcept nogil:
    cdef BlasState* blas = <BlasState*>resource
    cdef ContextState* context = blas.section.stream.context
    return first_failure(
        return_handle(context, destroy_handle, "cuBLAS handle", blas.handle),
        return_handle(context, blas.destroy_lt_handle, "cuBLASLt handle", blas.lt_handle),
    )


cdef Status create_handle(BlasState* blas) noexcept nogil:
    blas.handle = <cublasHandle_t>take_handle(blas.section.stream.context, destroy_handle)
    return section_enter(&blas.section) or section_leave(
        &blas.section,
        (vendor.cublasCreate_v2(&blas.handle) if blas.handle == NULL else 0)
        or vendor.cublasSetStream_v2(blas.handle, blas.section.stream.handle)
        or vendor.cublasSetMathMode(blas.handle, <cublasMath_t>MATH_FP32),
    )


@cython.final
cdef class Blas(Handle):
    """Blas(stream)\n--\n
    A cuBLAS handle that enqueues on one `stream`. Threads may share it.
    """

    def __init__(self, stream):
        cdef Status status
        load("cublas")
        cdef Stream bound_to = as_stream(stream, 0)
        bound_to.refuse_preparing("a Blas")
        self.begin(&self.state.section.resource, CUDA_RUNTIME, &bound_to.state.resource, destroy_blas)
        self.stream, self.state.section.stream, self.state.math = bound_to, bound_to.state, MATH_FP32
        self.own((None,))  # the workspace of its linear layers
        with nogil:
            status = create_handle(&self.state)
        check(status)

    def gemm(
        self, a, b, out, *, double alpha=1.0, double beta=0.0, bint transpose_a=False, bint transpose_b=False,
        math=accelrt._core.precision.Math.FP32,
    ):
        """Enqueue out = alpha * a @ b + beta * out, and return `out`.

        The three are device arrays of one dtype: float32, float16, bfloat16 or float64. With the 16-bit ones,
        `out` may be float32. Arrays of three dimensions are batches, and a lone matrix beside a batch serves each.
        """
        cdef Gemm gemm
        gemm.alpha, gemm.beta, gemm.math = alpha, beta, as_math(math)
        gemm.transpose_a, gemm.transpose_b = transpose_a, transpose_b
        cdef Operands operands
        begin_operands(&operands, self.state.section.stream)
        try:
            take_gemm(&operands, &gemm, a, b, out)
            enqueue(&operands, &self.state.section.resource, gemm_step, &gemm)
        finally:
            end_operands(&operands)
        return out

    def bind(
        self, a, b, out, *, double alpha=1.0, double beta=0.0, bint transpose_a=False, bint transpose_b=False,
        math=accelrt._core.precision.Math.FP32,
    ):
        """Check a gemm once, and give a Call whose execute() enqueues it."""
        cdef Gemm gemm
        cdef Call call
        gemm.alpha, gemm.beta, gemm.math = alpha, beta, as_math(math)
        gemm.transpose_a, gemm.transpose_b = transpose_a, transpose_b
        self.require_open()
        cdef Operands operands
        begin_operands(&operands, self.state.section.stream)
        try:
            take_gemm(&operands, &gemm, a, b, out)
            call = new_call(&operands, self.stream, self, self.resource, bound_step, sizeof(BoundGemm), "gemm")
        finally:
            end_operands(&operands)
        (<BoundGemm*>call.state.details).gemm = gemm
        return call

    def linear(
        self, x_shape, weight, bias=None, activation=None, out_dtype=None, scales=None, *, x_dtype=None,
        math=accelrt._core.precision.Math.FP32,
    ):
        """Prepare out = activation(x @ weight.T + bias + residual) with cuBLASLt, for up to the rows of `x_shape`.

        `activation` is None, "relu" or "gelu", which is the tanh approximation. A device weight is used in place, and
        a host one is copied. With a float8 weight x is float8 too, and `scales` is (that of x, that of the weight).
        """
        from accelrt.cublas._linear import prepare

        return prepare(self, x_shape, weight, bias, activation, out_dtype, scales, x_dtype, math)

    def lock(self, math=accelrt._core.precision.Math.FP32):
        """A context manager that gives the raw handle, in that mode and with its context current.

        Other threads wait meanwhile, and this one gets Busy if it uses the Blas. Leave the handle's
        settings as they are.
        """
        cdef Locked locked = Locked.__new__(Locked)
        self.require_open()
        locked.blas, locked.math = self, as_math(math)
        return locked

    @property
    def handle(self):
        """The cublasHandle_t, as an integer. Use it within lock(), if anything else may be using the Blas."""
        self.require_open()
        return <uintptr_t>self.state.handle

    @property
    def lt_handle(self):
        """The cublasLtHandle_t of its layers, as an integer; or None before the first of them."""
        self.require_open()
        return <uintptr_t>self.state.lt_handle or None


@cython.final
@cython.internal
cdef class Locked:
    cdef Blas blas
    cdef int math

    def __init__(self):
        raise TypeError("use Blas.lock()")

    def __enter__(self):
        cdef Status status
        with nogil:
            status = blas_lock(&self.blas.state, self.math)
        check(status)
        return <uintptr_t>self.blas.state.handle

    def __exit__(self, *exception):
        cdef Status status
        with nogil:
            status = blas_unlock(&self.blas.state)
        check(status)
