"""A cuBLAS handle, and the critical section in which its math mode is switched and work is enqueued."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.lock cimport lock_init, lock_is_mine
from accelrt._core.precision cimport FP32, MATH_FP32, MATH_TF32, as_math
from accelrt._core.resource cimport CUDA_RUNTIME, Resource, pass_gate
from accelrt._core.span cimport STRIDED, WRITABLE, Span
from accelrt._core.status cimport LOCK_NOT_HELD, UNKNOWN_MATH, check, refused
from accelrt._core.threads cimport atomic_load_pointer
from accelrt.cublas._gemm cimport enqueue_gemm, prepare_gemm
from accelrt.cuda._dispose cimport dispose
from accelrt.cuda._operand cimport (
    drop_operands,
    follow_producers,
    keep_operands,
    require_device,
    start_operands,
    take_operand,
)
from accelrt.cuda._section cimport section_enter, section_leave
from accelrt.cuda._stream cimport StreamState, as_stream
from accelrt.raw cimport cublasMath_t

from accelrt._core.loader import load

cdef enum:
    MODE_UNKNOWN = -1
    GRAPH_WORKSPACE_BYTES = 32 << 20  # the most that the cuBLAS manual recommends for any GPU


cdef Status switch_workspace(BlasState* blas, void* workspace) noexcept nogil:
    """A graph must not share the handle's own workspace, which later calls reuse and close() frees."""
    cdef StreamState* stream = blas.section.stream
    cdef Status status
    if workspace != NULL:
        status = vendor.cublasSetWorkspace_v2(blas.handle, workspace, stream.workspace_bytes)
    else:
        status = vendor.cublasSetStream_v2(blas.handle, stream.handle)  # the only way back to its own
    blas.workspace = workspace if status == 0 else <void*>blas  # after a failure, no workspace's address
    return status


cdef inline Status begin_section(BlasState* blas, int math) noexcept nogil:
    cdef Status status = section_enter(&blas.section)
    if status < 0:
        return status
    if math != blas.math:
        status = vendor.cublasSetMathMode(blas.handle, <cublasMath_t>math)
        blas.math = math if status == 0 else MODE_UNKNOWN
    cdef void* workspace = atomic_load_pointer(&blas.section.stream.workspace)
    if workspace != NULL:
        blas.section.stream.workspace_used = True
    if status == 0 and workspace != blas.workspace:
        status = switch_workspace(blas, workspace)
    return 0 if status == 0 else section_leave(&blas.section, status)


cdef Status blas_lock(BlasState* blas, int math) noexcept nogil:
    return begin_section(blas, math) if math == MATH_FP32 or math == MATH_TF32 else refused(UNKNOWN_MATH)


cdef Status blas_unlock(BlasState* blas) noexcept nogil:
    if not lock_is_mine(&blas.section.lock):
        return refused(LOCK_NOT_HELD)
    return pass_gate(blas.section.resource.gate) or section_leave(&blas.section, 0)


cdef Status blas_gemm(BlasState* blas, const Gemm* gemm) noexcept nogil:
    return begin_section(blas, gemm.math) or section_leave(&blas.section, enqueue_gemm(blas.handle, gemm))


cdef int take_gemm(
    Operands* operands, Gemm* gemm, object a, object b, object out, bint transpose_a, bint transpose_b
) except -1:
    cdef Span a_span, b_span, out_span
    cdef int device = (<Stream>operands.stream).state.context.device
    take_operand(operands, a, &a_span, STRIDED, "a")
    take_operand(operands, b, &b_span, STRIDED, "b")
    take_operand(operands, out, &out_span, STRIDED | WRITABLE, "out")
    require_device(&a_span, device, "a")
    require_device(&b_span, device, "b")
    require_device(&out_span, device, "out")
    return prepare_gemm(gemm, &a_span, &b_span, &out_span, transpose_a, transpose_b)


cdef Status destroy_handle(void* handle) noexcept nogil:
    return vendor.cublasDestroy_v2(<cublasHandle_t>handle)


cdef Status destroy_blas(Resource* resource) noexcept nogil:
    cdef BlasState* blas = <BlasState*>resource
    return dispose(blas.section.stream.context, destroy_handle, blas.handle)


cdef Status create_handle(BlasState* blas) noexcept nogil:
    return section_enter(&blas.section) or section_leave(
        &blas.section,
        vendor.cublasCreate_v2(&blas.handle)
        or vendor.cublasSetStream_v2(blas.handle, blas.section.stream.handle)
        or vendor.cublasSetMathMode(blas.handle, <cublasMath_t>MATH_FP32),
    )


@cython.final
cdef class Blas(Handle):
    """A cuBLAS handle that enqueues on one `stream`. Threads may share it."""

    def __init__(self, stream):
        cdef Status status
        load("cublas")
        cdef Stream bound_to = as_stream(stream, 0)
        bound_to.refuse_preparing("a Blas")
        self.begin(&self.state.section.resource, CUDA_RUNTIME, &bound_to.state.resource, destroy_blas)
        self.stream, self.state.section.stream, self.state.math = bound_to, &bound_to.state, MATH_FP32
        bound_to.state.workspace_bytes = GRAPH_WORKSPACE_BYTES
        lock_init(&self.state.section.lock)
        with nogil:
            status = create_handle(&self.state)
        check(status)

    def gemm(
        self, a, b, out, *,
        double alpha=1.0, double beta=0.0, bint transpose_a=False, bint transpose_b=False, math=FP32,
    ):
        """Enqueue out = alpha * a @ b + beta * out, and return `out`.

        The three are device arrays of one dtype: float32, float16, bfloat16 or float64. Arrays of three
        dimensions are batches, and a lone matrix beside a batch is used for each product.
        """
        cdef Gemm gemm
        cdef Operands operands
        cdef Status status
        gemm.alpha, gemm.beta, gemm.math = alpha, beta, as_math(math)
        start_operands(&operands, self.stream)
        try:
            take_gemm(&operands, &gemm, a, b, out, transpose_a, transpose_b)
            follow_producers(&operands)
            with nogil:
                status = blas_gemm(&self.state, &gemm)
            keep_operands(&operands, status)
        finally:
            drop_operands(&operands)
        return out

    def lock(self, math=FP32):
        """A context manager that gives the raw handle, in that mode and with its context current.

        Other threads wait meanwhile, and this one gets Busy if it uses the Blas. Leave the handle's
        settings as they are.
        """
        cdef Locked locked = Locked.__new__(Locked)
        self.require_open()
        locked.blas, locked.math = self, as_math(math)
        return locked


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
