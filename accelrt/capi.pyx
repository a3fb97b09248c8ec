"""The steps of accelrt's objects, as flat functions for Cython and C callers: see capi.pxd."""

from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from accelrt._core cimport status as statuses
from accelrt._core.arguments cimport multiply_overflows
from accelrt._core.dtypes cimport FLOAT32, dtype_facts, dtype_of_dlpack
from accelrt._core.resource cimport NEURON_RUNTIME, Gate, Handle, Resource, enter, gate_of, leave
from accelrt._core.span cimport READABLE, WRITABLE, Span
from accelrt._core.status cimport (
    BAD_REQUEST,
    MISALIGNED,
    NEGATIVE_ARGUMENT,
    NO_SUCH_DEVICE,
    NOT_SUBMITTABLE,
    NULL_POINTER,
    OUT_OF_BOUNDS,
    OUT_OF_MEMORY,
    OUT_OF_RANGE,
    SHORT_COUNT,
    refused,
)
from accelrt._core.threads cimport atomic_store
from accelrt._io.file cimport File
from accelrt._io.layouts cimport Rows, move_rows
from accelrt._io.queue cimport Queue
from accelrt._io.scheduler cimport Scheduler, abort_job, wait_job
from accelrt._io.state cimport NEURON, FileState, Request, Transfer
from accelrt._io.transfer cimport file_transfer
from accelrt.cublas cimport _blas, _linear
from accelrt.cublas._blas cimport Gemm, describe_matrix
from accelrt.cuda cimport _context, _event, _stream
from accelrt.cuda._array cimport one_stream_for
from accelrt.cuda._call cimport Call, CallState, run_call
from accelrt.cuda._copy cimport enqueue_batch
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._moves cimport Copy, Fill, copy_on, fill_on
from accelrt.cuda._operand cimport take
from accelrt.cuda._order cimport stream_steps
from accelrt.cuda._order.bundle cimport Bundle
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._order.work cimport Work, run_alone
from accelrt.cudnn._conv cimport Conv2d
from accelrt.cudnn._operation cimport OperationState, Run, operation_run
from accelrt.cudnn._pool cimport Pool2d
from accelrt.cudnn._rnn cimport Rnn
from accelrt.neuron cimport _call, _tensor
from accelrt.neuron._execution cimport submit_task
from accelrt.plan cimport _plan
from accelrt.raw cimport CU_FILE_CUDA_DRIVER_ERROR

from accelrt._core.loader import load

include "capi_batches.pxi"
include "capi_holding.pxi"
include "capi_kernels.pxi"

cdef Gate* neuron_gate = gate_of(NEURON_RUNTIME)


cdef int api_version() noexcept nogil:
    return API_VERSION


cdef int64_t check(int64_t status) except -1:
    return statuses.check(status)


cdef int status_kind(int64_t status) noexcept nogil:
    return <int>(-status >> 48) if status < 0 else KIND_SUCCESS


cdef int status_code(int64_t status) noexcept nogil:
    cdef int code = <int>-status if status < 0 else 0
    if status_kind(status) == KIND_VENDOR and code & 0xFFFF == CU_FILE_CUDA_DRIVER_ERROR:  # the driver's is above it
        return CU_FILE_CUDA_DRIVER_ERROR
    return code


cdef int64_t whole(int64_t count, int64_t expected) noexcept nogil:
    return count if count < 0 else 0 if count == expected else refused(SHORT_COUNT)


cdef int64_t ok(int64_t count) noexcept nogil:
    return min(count, 0)


cdef void* address(const char* library, const char* name) except NULL:
    if library == NULL or name == NULL:
        check(refused(NULL_POINTER))
    return <void*><uintptr_t>load(library.decode()).address(name.decode())


cdef void* handle_from(object owner) except? NULL:
    if not (isinstance(owner, Handle) and hasattr(type(owner), "handle")):
        raise TypeError(f"an object of accelrt's with a vendor's handle is needed, not {type(owner).__name__}")
    return <void*><uintptr_t>(owner.handle or 0)


cdef Resource* state_of(object handle, type expected) except NULL:
    """Each object's state starts with its Resource."""
    if type(handle) is not expected:
        raise TypeError(f"a {expected.__name__} of accelrt's is needed, not {type(handle).__name__}")
    (<Handle>handle).require_open()
    return (<Handle>handle).resource


cdef int span_from(object array, span_t* span, int writable) except -1:
    cdef Span found
    span.owner = NULL
    owner = take(array, &found, WRITABLE if writable else READABLE, "array")
    span.ptr, span.nbytes, span.device, span.stream = found.ptr, found.nbytes, found.device, found.stream
    if type(owner) is Memory:
        span.stream = one_stream_for(owner)
    span.ndim, span.readonly = found.ndim, found.readonly
    memcpy(span.shape, found.shape, found.ndim * sizeof(int64_t))
    span.dtype_code = dtype_facts[<int>found.dtype].dlpack_code
    span.dtype_bits = dtype_facts[<int>found.dtype].itemsize * 8
    Py_INCREF(owner)
    span.owner = <void*>owner
    return 0


cdef void span_release(span_t* span) noexcept:
    cdef PyObject* owner = <PyObject*>span.owner
    span.owner = span.ptr = NULL
    Py_XDECREF(owner)


cdef file_t file_from(object file) except NULL:
    return <file_t>state_of(file, File)


cdef int64_t file_read(file_t file, void* ptr, int64_t size, int64_t offset, int device) noexcept nogil:
    cdef Transfer transfer = Transfer(<char*>ptr, size, offset, device, False, False, 0, NULL, NULL)
    return file_transfer(<FileState*>file, &transfer, NULL)


cdef int64_t file_write(file_t file, const void* ptr, int64_t size, int64_t offset, int device) noexcept nogil:
    cdef Transfer transfer = Transfer(<char*>ptr, size, offset, device, True, False, 0, NULL, NULL)
    return file_transfer(<FileState*>file, &transfer, NULL)


cdef int64_t transfer_rows(file_t file, Rows rows, const int64_t* offsets, bint write) noexcept nogil:
    cdef int64_t culprit
    if offsets == NULL and rows.count:
        return refused(NULL_POINTER)
    return move_rows(<FileState*>file, &rows, offsets, write, NULL, &culprit)


cdef int64_t file_read_rows(
    file_t file, void* ptr, int64_t width, const int64_t* offsets, int64_t count, int device
) noexcept nogil:
    return transfer_rows(file, Rows(<char*>ptr, count, width, width, device, NULL), offsets, False)


cdef int64_t file_write_rows(
    file_t file, const void* ptr, int64_t width, const int64_t* offsets, int64_t count, int device
) noexcept nogil:
    return transfer_rows(file, Rows(<char*>ptr, count, width, width, device, NULL), offsets, True)


cdef int64_t tensor_transfer(
    file_t file, tensor_t tensor, int64_t size, int64_t offset, int64_t tensor_offset, bint write
) noexcept nogil:
    cdef _tensor.TensorState* state = <_tensor.TensorState*>tensor
    if size < 0 or tensor_offset < 0:
        return refused(NEGATIVE_ARGUMENT)
    if size > state.nbytes - tensor_offset:
        return refused(OUT_OF_BOUNDS)
    cdef Transfer transfer = Transfer(
        <char*><uintptr_t>tensor_offset, size, offset, NEURON, write, False, 0, state, NULL
    )
    return file_transfer(<FileState*>file, &transfer, NULL)


cdef int64_t file_read_tensor(
    file_t file, tensor_t tensor, int64_t size, int64_t offset, int64_t tensor_offset
) noexcept nogil:
    return tensor_transfer(file, tensor, size, offset, tensor_offset, False)


cdef int64_t file_write_tensor(
    file_t file, tensor_t tensor, int64_t size, int64_t offset, int64_t tensor_offset
) noexcept nogil:
    return tensor_transfer(file, tensor, size, offset, tensor_offset, True)


cdef queue_t queue_from(object queue) except NULL:
    return <queue_t>state_of(queue, Queue)


cdef int64_t add_requests(Submission* submission, request_t* requests, int64_t count, bint direct) noexcept nogil:
    cdef request_t* request
    cdef Transfer transfer
    cdef int64_t index, status = 0
    submission.results, submission.stride = <char*>&requests.result, requests.struct_size
    for index in range(count):
        request = <request_t*>(<char*>requests + index * submission.stride)
        if request.struct_size != sizeof(request_t):  # the only size that there has been
            return refused(BAD_REQUEST)
        transfer = Transfer(
            <char*>request.ptr, request.size, request.offset, request.device, submission.job.write, direct, 0,
            NULL, NULL,
        )
        status = add_request(submission, <FileState*>request.file, request.path, &transfer)
        if status < 0:
            request.result = status
            break
    return status


cdef int64_t queue_submit(
    queue_t queue, request_t* requests, int64_t count, int flags, int priority, batch_t* batch
) noexcept nogil:
    cdef Submission* submission = NULL
    if batch == NULL or (requests == NULL and count):
        return refused(NULL_POINTER)
    if count < 0:
        return refused(NEGATIVE_ARGUMENT)
    if flags & ~(QUEUE_DIRECT | (QUEUE_WRITE | QUEUE_SYNC | QUEUE_REPLACE if flags & QUEUE_WRITE else 0)):
        return refused(BAD_REQUEST)
    cdef int64_t status = open_submission(&submission, <Scheduler*>queue, flags, priority)
    if status < 0:
        return status
    submission.job.requests = <Request*>calloc(<size_t>count + 1, sizeof(Request))
    if submission.job.requests == NULL:
        status = refused(OUT_OF_MEMORY)
    elif count:
        status = add_requests(submission, requests, count, flags & QUEUE_DIRECT != 0)
    return start_submission(submission, status, batch)


cdef int64_t queue_submit_pages(
    queue_t queue, const pages_t* pages, int flags, int priority, batch_t* batch
) noexcept nogil:
    cdef Submission* submission = NULL
    if batch == NULL or pages == NULL:
        return refused(NULL_POINTER)
    if flags & ~(QUEUE_DIRECT | (QUEUE_WRITE | QUEUE_SYNC | QUEUE_SKIP_EXISTING if flags & QUEUE_WRITE else 0)):
        return refused(BAD_REQUEST)
    cdef int64_t status = check_listing(pages) or open_submission(&submission, <Scheduler*>queue, flags, priority)
    return status or start_submission(submission, add_pages(submission, pages, flags & QUEUE_DIRECT != 0), batch)


cdef int64_t batch_poll(batch_t batch) noexcept nogil:
    return wait_job(&(<Submission*>batch).job, 0, NULL)


cdef int64_t batch_abort(batch_t batch) noexcept nogil:
    abort_job(&(<Submission*>batch).job, False)
    return 0


cdef int64_t batch_wait(batch_t batch) noexcept nogil:
    return end_submission(<Submission*>batch)


cdef context_t context_from(object context) except NULL:
    return <context_t>state_of(context, _context.Context)


cdef int64_t context_push(context_t context) noexcept nogil:
    return _context.context_push(<_context.ContextState*>context)


cdef int64_t context_pop(context_t context) noexcept nogil:
    return _context.context_pop(<_context.ContextState*>context)


cdef stream_t stream_from(object stream) except NULL:
    cdef StreamState* state = <StreamState*>state_of(stream, _stream.Stream)
    give_stream_to_c(<Ledger>state.ledger)
    return <stream_t>state


cdef void* stream_handle(stream_t stream) noexcept nogil:
    atomic_store(&(<StreamState*>stream).shared, True)
    return (<StreamState*>stream).handle


cdef int64_t stream_synchronize(stream_t stream) noexcept nogil:
    return stream_steps.stream_synchronize(<StreamState*>stream)


cdef int64_t stream_wait(stream_t stream, event_t event) noexcept nogil:
    return _event.stream_wait(<StreamState*>stream, <_event.EventState*>event)


cdef struct Copies:
    Copy* items
    int64_t count


cdef int64_t check_copy(stream_t stream, const Copy* copy) noexcept nogil:
    cdef int device = (<StreamState*>stream).context.device
    if copy.nbytes < 0:
        return refused(NEGATIVE_ARGUMENT)
    if copy.nbytes and (copy.target == NULL or copy.source == NULL):
        return refused(NULL_POINTER)
    if min(copy.target_device, copy.source_device) < HOST or device not in (copy.target_device, copy.source_device):
        return refused(NO_SUCH_DEVICE)
    return 0


cdef int64_t stream_copy(
    stream_t stream, void* target, int target_device, const void* source, int source_device, int64_t size
) noexcept nogil:
    cdef Copy copy = Copy(<char*>target, <char*>source, size, target_device, source_device)
    return check_copy(stream, &copy) or copy_on(<StreamState*>stream, &copy, NULL)


cdef int64_t batch_step(const Work* work, void* copies) noexcept nogil:
    return enqueue_batch(work.stream.handle, work.capture != 0, (<Copies*>copies).items, (<Copies*>copies).count)


cdef int64_t stream_copy_many(stream_t stream, const copy_t* copies, int64_t count) noexcept nogil:
    cdef const copy_t* given
    cdef int64_t index = 0, status = 0
    if count < 0 or (count and copies == NULL):
        return refused(NEGATIVE_ARGUMENT if count < 0 else NULL_POINTER)
    cdef Copies batch = Copies(<Copy*>calloc(max(count, 1), sizeof(Copy)), count)
    if batch.items == NULL:
        return refused(OUT_OF_MEMORY)
    while status == 0 and index < count:
        given = &copies[index]
        if given.struct_size != sizeof(copy_t):  # the only size that there has been
            status = refused(BAD_REQUEST)
            break
        batch.items[index] = Copy(
            <char*>given.target, <char*>given.source, given.size, given.target_device, given.source_device
        )
        status = check_copy(stream, &batch.items[index])
        index += 1
    status = status or run_alone(&(<StreamState*>stream).resource, <StreamState*>stream, batch_step, &batch)
    free(batch.items)
    return status


cdef int64_t stream_fill(stream_t stream, void* target, const void* value, int itemsize, int64_t count) noexcept nogil:
    cdef Fill fill
    cdef size_t repeat
    if itemsize not in (1, 2, 4, 8, 16):
        return refused(BAD_REQUEST)
    if count < 0 or multiply_overflows(count, itemsize, &fill.nbytes):
        return refused(NEGATIVE_ARGUMENT if count < 0 else OUT_OF_RANGE)
    if value == NULL or (count and target == NULL):
        return refused(NULL_POINTER)
    if <uintptr_t>target % min(itemsize, 4):
        return refused(MISALIGNED)
    fill.target, fill.itemsize = <char*>target, itemsize
    for repeat in range(sizeof(fill.pattern) // itemsize):
        memcpy(<char*>fill.pattern + repeat * itemsize, value, itemsize)
    return fill_on(<StreamState*>stream, &fill, NULL)


cdef event_t event_from(object event) except NULL:
    return <event_t>state_of(event, _event.Event)


cdef int64_t event_record(event_t event, stream_t stream) noexcept nogil:
    return _event.event_record(<_event.EventState*>event, <StreamState*>stream)


cdef int64_t event_synchronize(event_t event) noexcept nogil:
    return _event.event_synchronize(<_event.EventState*>event)


cdef int64_t event_query(event_t event) noexcept nogil:
    return _event.event_query(<_event.EventState*>event)


cdef int64_t event_milliseconds(event_t start, event_t end, float* milliseconds) noexcept nogil:
    if milliseconds == NULL:
        return refused(NULL_POINTER)
    return _event.event_elapsed(<_event.EventState*>start, <_event.EventState*>end, milliseconds)


cdef blas_t blas_from(object blas) except NULL:
    return <blas_t>state_of(blas, _blas.Blas)


cdef int64_t blas_sgemm(
    blas_t blas, int math, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float* a, int lda,
    const float* b, int ldb, float beta, float* out, int ldc
) noexcept nogil:
    cdef gemm_t gemm = gemm_t(
        sizeof(gemm_t), a, b, out, 0, 0, 0, alpha, beta, m, n, k, lda, ldb, ldc, 1, math, transpose_a != 0,
        transpose_b != 0, dtype_facts[<int>FLOAT32].dlpack_code, 32, True,
    )
    return blas_gemm(blas, &gemm)


cdef int64_t blas_gemm(blas_t blas, const gemm_t* gemm) noexcept nogil:
    cdef Gemm own
    if gemm == NULL or gemm.struct_size != sizeof(gemm_t):  # the only size that there has been
        return refused(NULL_POINTER if gemm == NULL else BAD_REQUEST)
    own.dtype, own.alpha, own.beta = dtype_of_dlpack(gemm.dtype_code, gemm.dtype_bits), gemm.alpha, gemm.beta
    own.out_dtype, own.math = FLOAT32 if gemm.out_is_float32 else own.dtype, gemm.math
    cdef int64_t status = (
        describe_matrix(&own.a, gemm.a, gemm.m, gemm.k, gemm.lda, gemm.transpose_a != 0)
        or describe_matrix(&own.b, gemm.b, gemm.k, gemm.n, gemm.ldb, gemm.transpose_b != 0)
        or describe_matrix(&own.out, gemm.out, gemm.m, gemm.n, gemm.ldc, False)
    )
    own.a.batch_stride, own.b.batch_stride, own.out.batch_stride = gemm.stride_a, gemm.stride_b, gemm.stride_out
    own.out.batch = gemm.batch
    return status or _blas.check_product(&own) or _blas.blas_gemm(<_blas.BlasState*>blas, &own)


cdef int64_t blas_lock(blas_t blas, int math) noexcept nogil:
    return _blas.blas_lock(<_blas.BlasState*>blas, math)


cdef void* blas_handle(blas_t blas) noexcept nogil:
    return (<_blas.BlasState*>blas).handle


cdef int64_t blas_unlock(blas_t blas) noexcept nogil:
    return _blas.blas_unlock(<_blas.BlasState*>blas)


cdef linear_t linear_from(object layer) except NULL:
    cdef _linear.LinearState* state = <_linear.LinearState*>state_of(layer, _linear.Linear)
    hand_to_c(layer, state.blas.section.stream)
    return <linear_t>state


cdef int64_t linear_run(linear_t layer, const void* x, void* out, const void* residual) noexcept nogil:
    return linear_run_rows(layer, (<_linear.LinearState*>layer).full.rows, x, out, residual)


cdef int64_t linear_run_rows(
    linear_t layer, int64_t rows, const void* x, void* out, const void* residual
) noexcept nogil:
    cdef _linear.LinearState* state = <_linear.LinearState*>layer
    cdef int64_t status = _linear.linear_run(state, rows, <const char*>x, <char*>out, <const char*>residual)
    return status or hold_if_captured(state, state.blas.section.stream)


cdef inline Run run_of(const void* x, void* out) noexcept nogil:
    cdef Run run
    memset(&run, 0, sizeof(run))
    run.x, run.out = <void*>x, out
    return run


cdef OperationState* operation_from(object operation, type expected) except NULL:
    cdef OperationState* state = <OperationState*>state_of(operation, expected)
    hand_to_c(operation, state.dnn.section.stream)
    return state


cdef int64_t run_operation(void* operation, Run* run) noexcept nogil:
    cdef OperationState* state = <OperationState*>operation
    return operation_run(state, run) or hold_if_captured(state, state.dnn.section.stream)


cdef conv2d_t conv2d_from(object conv) except NULL:
    return <conv2d_t>operation_from(conv, Conv2d)


cdef int64_t conv2d_run(conv2d_t conv, const void* x, void* out, const void* residual) noexcept nogil:
    cdef Run run = run_of(x, out)
    run.residual = <void*>residual
    return run_operation(conv, &run)


cdef pool2d_t pool2d_from(object pool) except NULL:
    return <pool2d_t>operation_from(pool, Pool2d)


cdef int64_t pool2d_run(pool2d_t pool, const void* x, void* out) noexcept nogil:
    cdef Run run = run_of(x, out)
    return run_operation(pool, &run)


cdef rnn_t rnn_from(object rnn) except NULL:
    return <rnn_t>operation_from(rnn, Rnn)


cdef int64_t rnn_run(
    rnn_t rnn, const void* x, void* out, const int32_t* lengths, const void* h, const void* c, void* h_out, void* c_out
) noexcept nogil:
    cdef Run run = run_of(x, out)
    run.lengths, run.state[0], run.state[1] = lengths, <void*>h, <void*>c
    run.state_out[0], run.state_out[1] = h_out, c_out
    return run_operation(rnn, &run)


cdef tensor_t tensor_from(object tensor) except NULL:
    return <tensor_t>state_of(tensor, _tensor.Tensor)


cdef int64_t tensor_read(tensor_t tensor, void* ptr, int64_t size, int64_t offset) noexcept nogil:
    return _tensor.tensor_read(<_tensor.TensorState*>tensor, ptr, offset, size) or size


cdef int64_t tensor_write(tensor_t tensor, const void* ptr, int64_t size, int64_t offset) noexcept nogil:
    return _tensor.tensor_write(<_tensor.TensorState*>tensor, ptr, offset, size) or size


cdef call_t call_from(object call) except NULL:
    if type(call) is not Call:
        return <call_t>state_of(call, _call.Call)
    cdef CallState* state = <CallState*>state_of(call, Call)
    (<Bundle>(<Call>call).owned()[0]).require_in_place()
    hand_to_c(call, state.stream)
    return <call_t>state


cdef inline bint is_neurons(call_t call) noexcept nogil:
    return (<Resource*>call).gate == neuron_gate


cdef int64_t call_execute(call_t call) noexcept nogil:
    if is_neurons(call):
        return _call.call_execute(<_call.CallState*>call)
    cdef CallState* state = <CallState*>call
    return enter(&state.resource) or leave(&state.resource, run_call(state) or hold_if_captured(state, state.stream))


cdef int64_t call_submit(call_t call, batch_t* batch) noexcept nogil:
    if batch == NULL or not is_neurons(call):
        return refused(NULL_POINTER if batch == NULL else NOT_SUBMITTABLE)
    cdef Submission* submission = <Submission*>calloc(1, sizeof(Submission))
    if submission == NULL:
        return refused(OUT_OF_MEMORY)
    cdef int64_t status = submit_task(&submission.job, &submission.task, <_call.CallState*>call)
    if status < 0:
        free(submission)
    else:
        batch[0] = <batch_t>submission
    return status


cdef plan_t plan_from(object plan) except NULL:
    cdef Resource* state = state_of(plan, _plan.Plan)
    cdef int64_t status
    with nogil:
        status = _plan.plan_run(<_plan.PlanState*>state, 0, 0)  # arranges its steps, so that no later run takes the GIL
    check(status)
    (<_plan.Plan>plan).arrangement().hand_to_c()
    return <plan_t>state


cdef int64_t plan_run(plan_t plan, int64_t times, int64_t start) noexcept nogil:
    return _plan.plan_run(<_plan.PlanState*>plan, times, start)


cdef int64_t plan_tail_bytes(plan_t plan) noexcept nogil:
    return (<_plan.PlanState*>plan).loop.tail_bytes
