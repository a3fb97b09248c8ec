"""Move bytes with cuFile, singly or in one of its batches."""

from libc.errno cimport EIO
from libc.stdint cimport uintptr_t
from posix.time cimport timespec

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, gate_of, leave, pass_gate
from accelrt._core.span cimport HOST
from accelrt._core.status cimport first_failure, system_failure
from accelrt._core.threads cimport atomic_load, atomic_replace, atomic_store, atomic_swap_pointer
from accelrt._io.engines.system_calls cimport lock_blocks, unlock_blocks, writes_part_of_a_block
from accelrt._io.state cimport DEVICE_THREADS, LOOSE_LIMIT, Job, Request, Transfer, part_of
from accelrt._io.threads cimport copier_count
from accelrt.cuda._context cimport activate_relaxed, existing_context, relax, restore
from accelrt.raw cimport (
    CUFILE_BATCH,
    CUFILE_COMPLETE,
    CUFILE_PENDING,
    CUFILE_READ,
    CUFILE_WAITING,
    CUFILE_WRITE,
    CUfileBatchHandle_t,
    CUfileIOEvents_t,
    CUfileIOParams_t,
)

include "cufile_regions.pxi"

cdef enum:
    BATCH_LIMIT = LOOSE_LIMIT  # which is half of the buffers in cuFile's pool
    LEAST_MERGED = 16

# A batch may take a buffer from cuFile's pool for each entry, and two that each have half wait for ever.
cdef uint64_t batching = False


cdef Status deregister_file(FileState* file) noexcept nogil:
    if pass_gate(file.driver.gate) < 0:
        return 0
    cdef Status relaxed = relax()
    cdef CUfileBatchHandle_t batch = atomic_swap_pointer(&file.spare_batch, NULL)
    cdef Status status = vendor.cuFileBatchIODestroy(batch) if batch != NULL else 0
    return restore(relaxed, leave(file.driver, first_failure(status, vendor.cuFileHandleDeregister(file.handle))))


cdef Status collect(CUfileBatchHandle_t batch, Transfer* items, int count) noexcept nogil:
    cdef CUfileIOEvents_t[<int>BATCH_LIMIT] events
    cdef unsigned int pending = count, arrived, index
    cdef timespec patience
    cdef Status status
    while pending:
        arrived, patience = pending, timespec(1, 0)
        status = vendor.cuFileBatchIOGetStatus(batch, pending, &arrived, events, &patience)
        if status < 0:
            return status
        for index in range(arrived):  # in any order
            if events[index].status == CUFILE_COMPLETE and <ssize_t>events[index].ret > 0:
                items[<uintptr_t>events[index].cookie - 1].result = events[index].ret
            pending -= events[index].status != CUFILE_WAITING and events[index].status != CUFILE_PENDING
    return 0


cdef Status batch_transfer(FileState* file, Transfer* items, int count) noexcept nogil:
    """Set each result to the bytes that the batch moved. The caller moves the rest singly, and so learns why not.

    The items are not empty and share one device, whose context is current.
    """
    cdef CUfileIOParams_t[<int>BATCH_LIMIT] requests
    cdef Region* regions[<int>BATCH_LIMIT]
    cdef CUfileIOParams_t* request
    cdef CUfileBatchHandle_t batch = atomic_swap_pointer(&file.spare_batch, NULL)
    cdef Status status = 0
    cdef int index
    for index in range(count):
        items[index].result = 0
    if batch == NULL and vendor.cuFileBatchIOSetUp(&batch, BATCH_LIMIT) < 0:
        atomic_store(&file.no_batches, True)
        return 0
    for index in range(count):
        request, regions[index] = &requests[index], enter_region(items[index].ptr, items[index].size)
        request.mode, request.fh, request.cookie = CUFILE_BATCH, file.handle, <void*><uintptr_t>(index + 1)
        request.opcode = CUFILE_WRITE if items[index].write else CUFILE_READ
        request.u.batch.devPtr_base = regions[index].base if regions[index] != NULL else items[index].ptr
        request.u.batch.devPtr_offset = items[index].ptr - <char*>request.u.batch.devPtr_base
        request.u.batch.file_offset, request.u.batch.size = items[index].offset, items[index].size
    cdef bint submitted = vendor.cuFileBatchIOSubmit(batch, count, requests, 0) == 0
    if submitted:
        status = collect(batch, items, count)
    else:
        atomic_store(&file.no_batches, True)
    if submitted and status == 0:
        batch = atomic_swap_pointer(&file.spare_batch, batch)
    else:
        vendor.cuFileBatchIOCancel(batch)
    if batch != NULL:
        status = first_failure(status, vendor.cuFileBatchIODestroy(batch))
    for index in range(count):
        if regions[index] != NULL:
            status = leave(&regions[index].resource, status)
    return status


cdef inline Status call_cufile(FileState* file, const Transfer* piece) noexcept nogil:
    cdef Region* region = enter_region(piece.ptr, piece.size)
    cdef char* base
    cdef int64_t done = 0, left
    cdef Status count = 1
    while done < piece.size and count > 0:
        base, left = region.base if region != NULL else piece.ptr + done, piece.size - done
        if piece.write:
            count = vendor.cuFileWrite(file.handle, base, left, piece.offset + done, piece.ptr + done - base)
            count = count or system_failure(EIO)
        else:
            count = vendor.cuFileRead(file.handle, base, left, piece.offset + done, piece.ptr + done - base)
        done = done + count if count >= 0 else count
    return leave(&region.resource, done) if region != NULL else done


cdef Status cufile_transfer(FileState* file, const Transfer* piece) noexcept nogil:
    cdef void* lock = lock_blocks(file, piece, True)
    cdef Status status = call_cufile(file, piece)
    unlock_blocks(lock)
    return status


cdef inline Status activate_for(const Transfer* piece) noexcept nogil:
    return 0 if piece.device == HOST else activate_relaxed(existing_context(piece.device))


cdef Status move_one(FileState* file, const Transfer* piece) noexcept nogil:
    cdef Status token = activate_for(piece)
    return restore(token, cufile_transfer(file, piece)) if token >= 0 else token


cdef bint may_batch(FileState* file, const Transfer* items, int count) noexcept nogil:
    """Where cuFile copies through the host, its batches are slower than single calls, and some releases deadlock."""
    cdef uint64_t idle = False
    cdef int index
    if not file.gpudirect or atomic_load(&file.no_batches):
        return False
    for index in range(count):
        if writes_part_of_a_block(&items[index]):
            return False
    return atomic_replace(&batching, &idle, True)


cdef void read_merged(FileState* file, Transfer* items, int count) noexcept nogil:
    """Read a long run in one call if it is one stretch of the file and of a device's memory.

    A failure is left to the single calls, since the stretch may span two allocations.
    """
    cdef Transfer whole = part_of(items, 0, 0)
    cdef int index
    if count < LEAST_MERGED or whole.write or whole.device == HOST:
        return
    for index in range(count):
        if items[index].ptr != whole.ptr + whole.size or items[index].offset != whole.offset + whole.size:
            return
        whole.size += items[index].size
    cdef Status left = max(call_cufile(file, &whole), 0)
    for index in range(count):
        items[index].result = min(left, items[index].size)
        left -= items[index].result


cdef Status cufile_run(FileState* file, Transfer* items, int count) noexcept nogil:
    cdef Status status = 0
    cdef Transfer rest
    cdef int index
    for index in range(count):
        items[index].result = 0
    if may_batch(file, items, count):
        status = batch_transfer(file, items, count)
        atomic_store(&batching, False)
    else:
        read_merged(file, items, count)
    for index in range(count if status == 0 else 0):
        rest = part_of(&items[index], items[index].result, items[index].size - items[index].result)
        rest.result = cufile_transfer(file, &rest)
        items[index].result = rest.result + (items[index].result if rest.result >= 0 else 0)
    return status


cdef void move_several(FileState* file, Transfer* items, int count) noexcept nogil:
    cdef int index
    cdef Status status = activate_for(items)
    if status >= 0:
        status = restore(status, cufile_run(file, items, count))
    for index in range(count if status < 0 else 0):
        items[index].result = status


cdef bint reaches(int device) noexcept nogil:
    return existing_context(device) != NULL


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    """Where cuFile copies through the host, more threads than CPUs only contend for its locks."""
    return DEVICE_THREADS if request.file.gpudirect else max(copier_count(), 2)


cufile_engine.gate, cufile_engine.reaches, cufile_engine.threads = gate_of(CUDA_RUNTIME), reaches, threads_for
cufile_engine.move, cufile_engine.move_run = move_one, move_several
