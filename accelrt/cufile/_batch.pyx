"""Many small transfers through cuFile's batch API."""

from libc.stdint cimport uintptr_t
from posix.time cimport timespec

from accelrt._core cimport vendor
from accelrt._core.resource cimport leave
from accelrt._core.status cimport first_failure
from accelrt._core.threads cimport atomic_store, atomic_swap_pointer
from accelrt.cufile._registry cimport Region, enter_region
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


cdef Status drop_spare_batch(FileState* file) noexcept nogil:
    cdef CUfileBatchHandle_t batch = atomic_swap_pointer(&file.spare_batch, NULL)
    return vendor.cuFileBatchIODestroy(batch) if batch != NULL else 0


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
