"""The POSIX route to a device: through two pinned buffers, so that the disk and the copy work at once."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, gate_of, pass_gate
from accelrt._core.span cimport HOST
from accelrt._core.status cimport Status, first_failure
from accelrt._core.threads cimport (
    pthread_cond_init,
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt._io.engines.system_calls cimport system_calls_engine
from accelrt._io.state cimport DEVICE_THREADS, DIRECT_ALIGNMENT, FileState, Job, Request, Transfer
from accelrt.cuda._context cimport MAX_DEVICES, ContextState, activate_relaxed, existing_context, restore
from accelrt.cuda._dispose cimport call_relaxed
from accelrt.raw cimport (
    CU_EVENT_DISABLE_TIMING,
    CU_MEMHOSTALLOC_PORTABLE,
    CU_STREAM_NON_BLOCKING,
    CUdeviceptr,
    CUevent,
    CUstream,
)

# A device pins 16 x 2 x 2 MiB at most, and only as much as its threads have needed at once.
cdef enum:
    LANE_LIMIT = DEVICE_THREADS
    BUFFER_BYTES = 2 << 20
    BUFFER_PITCH = BUFFER_BYTES + DIRECT_ALIGNMENT

cdef struct Lane:
    char* pinned
    CUstream stream
    CUevent copied[2]
    bint busy

cdef struct Lanes:
    pthread_mutex_t mutex
    pthread_cond_t vacated
    Lane lanes[<int>LANE_LIMIT]

cdef Lanes by_device[<int>MAX_DEVICES]


cdef void initialise() noexcept:
    cdef int device
    for device in range(<int>MAX_DEVICES):
        pthread_mutex_init(&by_device[device].mutex, NULL)
        pthread_cond_init(&by_device[device].vacated, NULL)


initialise()


cdef Lane* occupy(Lanes* pool) noexcept nogil:
    cdef int index
    pthread_mutex_lock(&pool.mutex)
    while True:
        for index in range(<int>LANE_LIMIT):
            if not pool.lanes[index].busy:
                pool.lanes[index].busy = True
                pthread_mutex_unlock(&pool.mutex)
                return &pool.lanes[index]
        pthread_cond_wait(&pool.vacated, &pool.mutex)


cdef void vacate(Lanes* pool, Lane* lane) noexcept nogil:
    pthread_mutex_lock(&pool.mutex)
    lane.busy = False
    pthread_cond_signal(&pool.vacated)
    pthread_mutex_unlock(&pool.mutex)


cdef Status equip(Lane* lane) noexcept nogil:
    """Make whatever the lane still lacks."""
    cdef Status status = 0
    cdef int side
    if lane.pinned == NULL:
        status = vendor.cuMemHostAlloc(<void**>&lane.pinned, 2 * BUFFER_PITCH, CU_MEMHOSTALLOC_PORTABLE)
    if status == 0 and lane.stream == NULL:
        status = vendor.cuStreamCreate(&lane.stream, CU_STREAM_NON_BLOCKING)
    for side in range(2):
        if status == 0 and lane.copied[side] == NULL:
            status = vendor.cuEventCreate(&lane.copied[side], CU_EVENT_DISABLE_TIMING)
    return status


cdef inline char* buffer_of(const Lane* lane, const Transfer* piece, int64_t done) noexcept nogil:
    # Shifted like the file offset, so that whole blocks land on aligned addresses for O_DIRECT.
    return lane.pinned + side_of(done) * BUFFER_PITCH + piece.offset % DIRECT_ALIGNMENT


cdef inline int side_of(int64_t done) noexcept nogil:
    return done // BUFFER_BYTES % 2


cdef inline int64_t length_at(const Transfer* piece, int64_t done) noexcept nogil:
    return min(piece.size - done, <int64_t>BUFFER_BYTES)


cdef inline Status on_disk(
    FileState* file, const Transfer* piece, char* buffer, int64_t start, int64_t size
) noexcept nogil:
    """Move a part of the piece between the file and a pinned buffer."""
    cdef Transfer part = Transfer(buffer, size, piece.offset + start, HOST, piece.write, piece.direct, 0, NULL, NULL)
    return system_calls_engine.move(file, &part)


cdef Status read_through(FileState* file, Lane* lane, const Transfer* piece) noexcept nogil:
    cdef int64_t done = 0, wanted = 0
    cdef Status count = 0, status = 0
    cdef char* buffer
    while done < piece.size and count == wanted:
        buffer, wanted = buffer_of(lane, piece, done), length_at(piece, done)
        if done >= 2 * BUFFER_BYTES:
            status = vendor.cuEventSynchronize(lane.copied[side_of(done)])
        count = status or on_disk(file, piece, buffer, done, wanted)
        if count <= 0:
            return count or done
        status = vendor.cuMemcpyHtoDAsync_v2(<CUdeviceptr>(piece.ptr + done), buffer, count, lane.stream)
        if status == 0 and done + 2 * BUFFER_BYTES < piece.size:
            status = vendor.cuEventRecord(lane.copied[side_of(done)], lane.stream)
        if status < 0:
            return status
        done += count
    return done


cdef Status fetch(Lane* lane, const Transfer* piece, int64_t done) noexcept nogil:
    if done >= piece.size:
        return 0
    return vendor.cuMemcpyDtoHAsync_v2(
        buffer_of(lane, piece, done), <CUdeviceptr>(piece.ptr + done), length_at(piece, done), lane.stream
    ) or vendor.cuEventRecord(lane.copied[side_of(done)], lane.stream)


cdef Status write_through(FileState* file, Lane* lane, const Transfer* piece) noexcept nogil:
    cdef int64_t done = 0
    cdef Status status = fetch(lane, piece, 0)
    while status >= 0 and done < piece.size:
        status = (
            fetch(lane, piece, done + BUFFER_BYTES)
            or vendor.cuEventSynchronize(lane.copied[side_of(done)])
            or on_disk(file, piece, buffer_of(lane, piece, done), done, length_at(piece, done))
        )
        done += BUFFER_BYTES
    return status if status < 0 else piece.size


cdef Status staged_transfer(FileState* file, const Transfer* piece) noexcept nogil:
    cdef Status token = activate_relaxed(existing_context(piece.device))
    if token < 0:
        return token
    cdef Lanes* pool = &by_device[piece.device]
    cdef Lane* lane = occupy(pool)
    cdef Status status = equip(lane)
    if status == 0:
        status = write_through(file, lane, piece) if piece.write else read_through(file, lane, piece)
        status = first_failure(status, vendor.cuStreamSynchronize(lane.stream))
    vacate(pool, lane)
    return restore(token, status)


cdef inline char* place_for(const Transfer* item, char** free) noexcept nogil:
    """Pack a run into a lane's buffers, each shifted as buffer_of shifts a piece."""
    cdef char* place = free[0] + item.offset % DIRECT_ALIGNMENT
    free[0] += ((item.offset % DIRECT_ALIGNMENT + item.size) // DIRECT_ALIGNMENT + 1) * DIRECT_ALIGNMENT
    return place


cdef Status read_run(FileState* file, Lane* lane, Transfer* items, int count) noexcept nogil:
    cdef char* free = lane.pinned
    cdef char* place
    cdef Status status = 0
    cdef int index
    for index in range(count):
        place = place_for(&items[index], &free)
        items[index].result = on_disk(file, &items[index], place, 0, items[index].size)
        if items[index].result > 0:
            status = vendor.cuMemcpyHtoDAsync_v2(<CUdeviceptr>items[index].ptr, place, items[index].result, lane.stream)
        if status < 0:
            break
    return first_failure(status, vendor.cuStreamSynchronize(lane.stream))


cdef Status write_run(FileState* file, Lane* lane, Transfer* items, int count) noexcept nogil:
    cdef char* free = lane.pinned
    cdef Status status = 0
    cdef int index
    for index in range(count):
        status = status or vendor.cuMemcpyDtoHAsync_v2(
            place_for(&items[index], &free), <CUdeviceptr>items[index].ptr, items[index].size, lane.stream
        )
    status, free = first_failure(status, vendor.cuStreamSynchronize(lane.stream)), lane.pinned
    for index in range(count if status == 0 else 0):
        items[index].result = on_disk(file, &items[index], place_for(&items[index], &free), 0, items[index].size)
    return status


cdef Status run_on_a_lane(FileState* file, Transfer* items, int count) noexcept nogil:
    """Small transfers, which with their padding fit a lane's two buffers, and so need one wait between them all."""
    cdef Lanes* pool = &by_device[items.device]
    cdef Lane* lane = occupy(pool)
    cdef Status status = equip(lane)
    if status == 0:
        status = write_run(file, lane, items, count) if items.write else read_run(file, lane, items, count)
    vacate(pool, lane)
    return status


cdef void staged_run(FileState* file, Transfer* items, int count) noexcept nogil:
    cdef int index
    cdef Status status = activate_relaxed(existing_context(items.device))
    if status >= 0:
        status = restore(status, run_on_a_lane(file, items, count))
    for index in range(count if status < 0 else 0):
        items[index].result = status


cdef bint reaches(int device) noexcept nogil:
    return existing_context(device) != NULL


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    return LANE_LIMIT


staging_engine.gate, staging_engine.queues_writes = gate_of(CUDA_RUNTIME), True
staging_engine.reaches, staging_engine.threads = reaches, threads_for
staging_engine.move, staging_engine.move_run = staged_transfer, staged_run


cdef Status dismantle(void* argument) noexcept nogil:
    cdef Lane* lane = <Lane*>argument
    cdef int side
    for side in range(2):
        if lane.copied[side] != NULL:
            vendor.cuEventDestroy_v2(lane.copied[side])
    if lane.stream != NULL:
        vendor.cuStreamDestroy_v2(lane.stream)
    vendor.cuMemFreeHost(lane.pinned)
    memset(lane, 0, sizeof(Lane))
    return 0


def release_idle():
    """Free the lanes that are not in use, so that a test can count what is left."""
    cdef int device, index
    cdef ContextState* context
    with nogil:
        for device in range(<int>MAX_DEVICES):
            context = existing_context(device)
            if context == NULL or pass_gate(context.resource.gate) < 0:
                continue
            pthread_mutex_lock(&by_device[device].mutex)
            for index in range(<int>LANE_LIMIT):
                if not by_device[device].lanes[index].busy and by_device[device].lanes[index].pinned != NULL:
                    call_relaxed(context, dismantle, &by_device[device].lanes[index])
            pthread_mutex_unlock(&by_device[device].mutex)
