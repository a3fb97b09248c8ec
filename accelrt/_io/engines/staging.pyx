"""The POSIX route to a CUDA device: through pinned buffers, the pieces of each copied in one batch."""

from libc.stdint cimport uint64_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, gate_of, pass_gate
from accelrt._core.span cimport HOST
from accelrt._core.status cimport Status, first_failure
from accelrt._core.threads cimport (
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt._io.buffers cimport free_idle, open_pool
from accelrt._io.engines.relay cimport complete_relay
from accelrt._io.state cimport RUN_BYTES, RUN_LIMIT, Pool, Transfer, bytes_to_copy
from accelrt.cuda._context cimport MAX_DEVICES, ContextState, activate_relaxed, existing_context, restore
from accelrt.cuda._copy cimport enqueue_batch
from accelrt.cuda._dispose cimport call_relaxed
from accelrt.cuda._moves cimport Copy
from accelrt.raw cimport CU_MEMHOSTALLOC_PORTABLE, CU_STREAM_NON_BLOCKING, CUstream


cdef extern from * nogil:
    int trailing_zeros "__builtin_ctzll" (uint64_t bits)

cdef enum:
    STREAMS = 64  # each a bit of one word

# A copy has a stream to itself, so that it waits for no other. Each direction has its own, made on first need.
cdef struct Station:
    Pool pool
    int device
    pthread_mutex_t mutex
    pthread_cond_t vacated
    uint64_t busy[2]
    CUstream streams[2][<int>STREAMS]

cdef Station stations[<int>MAX_DEVICES]


cdef Status pin(Pool* pool, void** slab) noexcept nogil:
    cdef Status token = activate_relaxed(existing_context((<Station*>pool).device))
    return restore(token, vendor.cuMemHostAlloc(slab, RUN_BYTES, CU_MEMHOSTALLOC_PORTABLE)) if token >= 0 else token


cdef void initialise() noexcept:
    cdef int device
    for device in range(<int>MAX_DEVICES):
        stations[device].device = device
        open_pool(&stations[device].pool, pin)
        pthread_mutex_init(&stations[device].mutex, NULL)
        pthread_cond_init(&stations[device].vacated, NULL)


initialise()


cdef int occupy(Station* station, bint write) noexcept nogil:
    pthread_mutex_lock(&station.mutex)
    while ~station.busy[write] == 0:
        pthread_cond_wait(&station.vacated, &station.mutex)
    cdef int number = trailing_zeros(~station.busy[write])
    station.busy[write] |= <uint64_t>1 << number
    pthread_mutex_unlock(&station.mutex)
    return number


cdef void vacate(Station* station, bint write, int number) noexcept nogil:
    pthread_mutex_lock(&station.mutex)
    station.busy[write] &= ~(<uint64_t>1 << number)
    pthread_cond_broadcast(&station.vacated)
    pthread_mutex_unlock(&station.mutex)


cdef Status enqueue_copies(CUstream* stream, const Transfer* items, const Transfer* staged, int count) noexcept nogil:
    cdef Copy[<int>RUN_LIMIT] copies
    cdef int index
    for index in range(count):
        if items.write:
            copies[index] = Copy(staged[index].ptr, items[index].ptr, 0, HOST, items.device)
        else:
            copies[index] = Copy(items[index].ptr, staged[index].ptr, 0, items.device, HOST)
        copies[index].nbytes = bytes_to_copy(&staged[index])
    cdef Status status = vendor.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) if stream[0] == NULL else 0
    return status or enqueue_batch(stream[0], False, copies, count)


cdef Status begin_copy(const Transfer* items, const Transfer* staged, int count) noexcept nogil:
    cdef Station* station = &stations[items.device]
    cdef int number = occupy(station, items.write)
    cdef Status status = activate_relaxed(existing_context(items.device))
    if status >= 0:
        status = restore(status, enqueue_copies(&station.streams[items.write][number], items, staged, count))
    return first_failure(status, end_copy(items, number)) if status < 0 else number  # some may be on the stream


cdef Status end_copy(const Transfer* item, Status number) noexcept nogil:
    cdef Station* station = &stations[item.device]
    cdef CUstream stream = station.streams[item.write][number]
    cdef Status token = activate_relaxed(existing_context(item.device))
    cdef Status status = vendor.cuStreamSynchronize(stream) if stream != NULL else 0  # even with no context
    vacate(station, item.write, <int>number)
    return restore(token, status) if token >= 0 else token


cdef Pool* pool_of(const Transfer* transfer) noexcept nogil:
    return &stations[transfer.device].pool


cdef bint reaches(int device) noexcept nogil:
    return existing_context(device) != NULL


staging_engine.gate, staging_engine.reaches = gate_of(CUDA_RUNTIME), reaches
staging_engine.pool_of, staging_engine.begin_copy, staging_engine.end_copy = pool_of, begin_copy, end_copy
complete_relay(&staging_engine)


cdef void unpin(Pool* pool, void* slab) noexcept nogil:
    vendor.cuMemFreeHost(slab)


cdef Status dismantle(void* argument) noexcept nogil:
    cdef Station* station = <Station*>argument
    cdef int write, number
    free_idle(&station.pool, unpin)
    pthread_mutex_lock(&station.mutex)
    for write in range(2):
        for number in range(<int>STREAMS):
            if station.streams[write][number] != NULL and not station.busy[write] >> number & 1:
                vendor.cuStreamDestroy_v2(station.streams[write][number])
                station.streams[write][number] = NULL
    pthread_mutex_unlock(&station.mutex)
    return 0


def release_idle():
    """Free the buffers and streams that are not in use, so that a test can count what is left."""
    cdef int device
    cdef ContextState* context
    with nogil:
        for device in range(<int>MAX_DEVICES):
            context = existing_context(device)
            if context != NULL and pass_gate(context.resource.gate) == 0 and stations[device].pool.slabs[0] != NULL:
                call_relaxed(context, dismantle, &stations[device])
