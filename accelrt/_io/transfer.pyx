"""Check a transfer, and carry it out while the caller waits."""

from libc.stdint cimport INT64_MAX, int64_t, uintptr_t

from accelrt._core.arguments cimport as_count
from accelrt._core.neuron_memory cimport TRANSFER, await_work_on
from accelrt._core.resource cimport enter, leave, pass_gate
from accelrt._core.span cimport HOST
from accelrt._core.status cimport (
    NEGATIVE_ARGUMENT,
    NO_SUCH_DEVICE,
    NOT_READABLE,
    NOT_WRITABLE,
    NULL_POINTER,
    OUT_OF_RANGE,
    refused,
    stash_exception,
)
from accelrt._core.threads cimport atomic_load_pointer, atomic_store_pointer
from accelrt._io.devices cimport devices
from accelrt._io.engines.choice cimport default_scheduler
from accelrt._io.engines.neuron cimport neuron_engine
from accelrt._io.engines.system_calls cimport system_calls_engine
from accelrt._io.scheduler cimport run_job, start_job
from accelrt._io.state cimport NEURON, Engine, Job, Request, move

cdef enum:
    SHARED_BYTES = 2 << 20  # less than this is one piece, which the calling thread moves itself

cdef void* for_paths = NULL  # the engine between a path and a device, once one has been needed


cdef int describe_transfer(
    Transfer* transfer, const Span* span, object offset, object size, object buf_offset, bint write
) except -1:
    cdef int64_t skipped = as_count(buf_offset, "buf_offset")
    transfer.offset = as_count(offset, "offset")
    transfer.size = span.nbytes - skipped if size is None else as_count(size, "size")
    if skipped > span.nbytes or transfer.size > span.nbytes - skipped:
        raise ValueError(f"buf has {span.nbytes} bytes, too few for size {size} at buf_offset {skipped}")
    if transfer.size > INT64_MAX - transfer.offset:
        raise OverflowError("offset + size does not fit in 64 bits")
    transfer.ptr, transfer.device, transfer.write, transfer.direct = span.ptr + skipped, span.device, write, False
    transfer.tensor = NULL
    return 0


cdef int describe_tensor_transfer(
    Transfer* transfer, NeuronMemory memory, object offset, object size, object buf_offset, bint write
) except -1:
    cdef Span span
    memory.require_open()
    span.ptr, span.nbytes, span.device = NULL, memory.state.nbytes, NEURON
    describe_transfer(transfer, &span, offset, size, buf_offset, write)
    transfer.tensor = &memory.state
    return 0


cdef inline Status check_numbers(const Transfer* transfer) noexcept nogil:
    if transfer.size < 0 or transfer.offset < 0:
        return refused(NEGATIVE_ARGUMENT)
    if transfer.size > INT64_MAX - transfer.offset:
        return refused(OUT_OF_RANGE)
    return refused(NULL_POINTER) if transfer.ptr == NULL and transfer.size and transfer.tensor == NULL else 0


cdef inline const Engine* route_of(FileState* file) noexcept nogil:
    return <const Engine*>atomic_load_pointer(<void**>&file.for_devices)


cdef inline Status admit_inline(FileState* file, Transfer* transfer) noexcept nogil:
    cdef Status status = check_numbers(transfer)
    if status < 0:
        return status
    transfer.direct |= file.direct
    if not (file.writable if transfer.write else file.readable):
        return refused(NOT_WRITABLE if transfer.write else NOT_READABLE)
    if transfer.device == HOST or transfer.tensor != NULL:
        transfer.engine = file.for_host if transfer.tensor == NULL else &neuron_engine
        return pass_gate(file.for_host.gate)
    if transfer.device < 0:
        return refused(NO_SUCH_DEVICE)
    transfer.engine = route_of(file)
    if transfer.engine != NULL and transfer.engine.reaches(transfer.device):
        return pass_gate(transfer.engine.gate)
    status = file.prepare(file.owner, transfer.device)
    transfer.engine = route_of(file)
    return status


cdef Status admit(FileState* file, Transfer* transfer) noexcept nogil:
    """Check a transfer, and choose its engine. The caller has entered the file."""
    return admit_inline(file, transfer)


cdef Status prepare_paths(int device) noexcept with gil:
    try:
        devices().prepare(device)
        atomic_store_pointer(&for_paths, <void*>devices().staging)
        return 0
    except BaseException as error:
        return stash_exception(error)


cdef Status admit_path(Transfer* transfer) noexcept nogil:
    """As admit, for a request that names a path."""
    cdef Status status = check_numbers(transfer)
    if status < 0 or transfer.device == HOST or transfer.tensor != NULL:
        transfer.engine = &system_calls_engine if transfer.tensor == NULL else &neuron_engine
        return status
    if transfer.device < 0:
        return refused(NO_SUCH_DEVICE)
    transfer.engine = <const Engine*>atomic_load_pointer(&for_paths)
    if transfer.engine != NULL and transfer.engine.reaches(transfer.device):
        return pass_gate(transfer.engine.gate)
    status = prepare_paths(transfer.device)
    transfer.engine = <const Engine*>atomic_load_pointer(&for_paths)
    return status


cdef Status share(FileState* file, const Transfer* transfer, Watch* watch) noexcept nogil:
    cdef Request request
    cdef Job job
    request.transfer, request.file, request.path, request.engine = transfer[0], file, NULL, transfer.engine
    job.requests, job.count, job.write, job.sync, job.priority = &request, 1, transfer.write, False, 0
    job.is_paged = False
    return start_job(&job) or run_job(default_scheduler, &job, watch) or request.transfer.result


cdef inline Status carry_out(FileState* file, Transfer* transfer, Watch* watch) noexcept nogil:
    cdef Status status = enter(&file.resource)
    if status < 0:
        return status
    status = admit_inline(file, transfer)
    if status == 0 and transfer.size < SHARED_BYTES:
        status = move(file, transfer)
    elif status == 0:
        status = share(file, transfer, watch)
    return leave(&file.resource, status)


cdef Status file_transfer(FileState* file, Transfer* transfer, Watch* watch) noexcept nogil:
    if transfer.tensor == NULL:
        return carry_out(file, transfer, watch)
    await_work_on(transfer.tensor, <uintptr_t>transfer.ptr, transfer.size, not transfer.write, TRANSFER)
    return enter(&transfer.tensor.resource) or leave(&transfer.tensor.resource, carry_out(file, transfer, watch))
