"""The steps that read and write a file: choose the route, and share large or many transfers among threads."""

from libc.errno cimport EIO
from libc.stdint cimport INT64_MAX

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.pool cimport pool_size, run_together
from accelrt._core.resource cimport CUDA_RUNTIME, Gate, enter, gate_of, leave, pass_gate
from accelrt._core.signals cimport poll_signals
from accelrt._core.span cimport HOST
from accelrt._core.status cimport (
    NEGATIVE_ARGUMENT,
    NO_SUCH_DEVICE,
    NOT_READABLE,
    NOT_WRITABLE,
    NULL_POINTER,
    OUT_OF_RANGE,
    refused,
    system_failure,
)
from accelrt._core.threads cimport (
    atomic_load,
    pthread_mutex_destroy,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt.cuda._context cimport ContextState, bind_relaxed, existing_context, unbind
from accelrt.cufile._batch cimport BATCH_LIMIT, batch_transfer
from accelrt.cufile._posix cimport posix_transfer
from accelrt.cufile._registry cimport Region, enter_region
from accelrt.cufile._staging cimport staged_transfer
from accelrt.cufile._state cimport BY_CUFILE, DIRECT_ALIGNMENT, UNDECIDED

cdef enum:
    SHARED_BYTES = 2 << 20     # less than this, in fewer than
    SHARED_COUNT = 16          # this many transfers, stays on the calling thread
    LEAST_CHUNK = 512 << 10
    MOST_CHUNK = 8 << 20       # also bounds the time between two looks for Ctrl-C

cdef Gate* cuda_gate = gate_of(CUDA_RUNTIME)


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
    transfer.ptr, transfer.device, transfer.write = span.ptr + skipped, span.device, write
    return 0


cdef inline Status admit_inline(FileState* file, const Transfer* transfer) noexcept nogil:
    if transfer.size < 0 or transfer.offset < 0:
        return refused(NEGATIVE_ARGUMENT)
    if transfer.size > INT64_MAX - transfer.offset:
        return refused(OUT_OF_RANGE)
    if transfer.ptr == NULL and transfer.size:
        return refused(NULL_POINTER)
    if not (file.writable if transfer.write else file.readable):
        return refused(NOT_WRITABLE if transfer.write else NOT_READABLE)
    if transfer.device == HOST:
        return pass_gate(cuda_gate) if file.cufile_only else 0
    if transfer.device < 0:
        return refused(NO_SUCH_DEVICE)
    if atomic_load(&file.route) == UNDECIDED or existing_context(transfer.device) == NULL:
        return file.prepare(file.owner, transfer.device)
    return pass_gate(cuda_gate)


cdef Status admit(FileState* file, const Transfer* transfer) noexcept nogil:
    """Check a transfer, and prepare the file for its device. The caller has entered the file."""
    return admit_inline(file, transfer)


cdef inline bint by_cufile(FileState* file, const Transfer* transfer) noexcept nogil:
    return file.cufile_only if transfer.device == HOST else atomic_load(&file.route) == BY_CUFILE


cdef inline Status cufile_transfer(FileState* file, const Transfer* piece) noexcept nogil:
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


cdef Status move_device(FileState* file, const Transfer* piece) noexcept nogil:
    cdef ContextState* context = existing_context(piece.device)
    cdef Status bound = bind_relaxed(context)
    if bound < 0:
        return bound
    if by_cufile(file, piece):
        return unbind(bound, cufile_transfer(file, piece))
    return unbind(bound, staged_transfer(file, context, piece))


cdef inline Status move(FileState* file, const Transfer* piece) noexcept nogil:
    """All of one piece, on this thread. Only the end of the file makes it short."""
    if piece.device != HOST:
        return move_device(file, piece) if piece.size else 0
    if file.cufile_only:
        return cufile_transfer(file, piece)
    return posix_transfer(file, piece.ptr, piece.size, piece.offset, piece.write)


cdef inline Transfer part_of(const Transfer* whole, int64_t start, int64_t size) noexcept nogil:
    return Transfer(whole.ptr + start, size, whole.offset + start, whole.device, whole.write, 0)


cdef void move_run(FileState* file, Transfer* items, int count) noexcept nogil:
    """Small transfers of one device."""
    cdef Status status = 0
    cdef Transfer rest
    cdef int index
    if count < 2 or not by_cufile(file, items) or atomic_load(&file.no_batches):
        for index in range(count):
            items[index].result = move(file, &items[index])
        return
    if items.device != HOST:
        status = bind_relaxed(existing_context(items.device))
    if status >= 0:
        status = unbind(status, batch_transfer(file, items, count))
    for index in range(count):
        if status < 0:
            items[index].result = status
        elif items[index].result < items[index].size:
            rest = part_of(&items[index], items[index].result, items[index].size - items[index].result)
            rest.result = move(file, &rest)
            items[index].result = rest.result + (items[index].result if rest.result >= 0 else 0)


# Threads take their next share from here: a chunk of a large item, or a run of small ones.
cdef struct Job:
    FileState* file
    Transfer* items
    int64_t count
    int64_t chunk
    int64_t run_limit
    int64_t threads
    Watch* watch
    pthread_mutex_t mutex  # guards the rest, and the results of large items
    int64_t item
    int64_t turn
    Status interruption


cdef int take_run(Job* job) noexcept nogil:
    cdef Transfer* first = &job.items[job.item]
    cdef int64_t length = 1, nbytes = first.size
    while (
        length < min(job.run_limit, job.count - job.item)
        and first.size
        and 0 < first[length].size <= job.chunk - nbytes
        and first[length].device == first.device
    ):
        nbytes += first[length].size
        length += 1
    job.item += length
    return <int>length


cdef bint take_chunk(Job* job, Transfer* piece) noexcept nogil:
    """False once the item is all handed out, or has failed, or the file has ended."""
    cdef Transfer* item = &job.items[job.item]
    # Threads that read neighbouring chunks defeat the kernel's readahead, so each gets a lane of the item.
    # Writes stay in order, so that a full disk leaves no long hole.
    cdef int64_t lanes = 1 if item.write else job.threads
    cdef int64_t skew = item.offset % DIRECT_ALIGNMENT  # chunks meet at block boundaries, so no two share a page
    cdef int64_t lane_chunks = (skew + item.size - 1) // (job.chunk * lanes) + 1
    cdef int64_t start, end
    while job.turn // lanes < lane_chunks and item.result > 0:
        end = (job.turn % lanes * lane_chunks + job.turn // lanes + 1) * job.chunk - skew
        start = max(end - job.chunk, 0)
        job.turn += 1
        if start < item.result:
            piece[0] = part_of(item, start, min(end, item.size) - start)
            return True
    job.item, job.turn = job.item + 1, 0
    return False


cdef void work(void* argument, bint is_caller) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Transfer* item
    cdef Transfer piece
    cdef int length
    cdef Status interruption
    pthread_mutex_lock(&job.mutex)
    while job.item < job.count and job.interruption == 0:
        item, length = &job.items[job.item], 0
        if item.size <= job.chunk:
            length = take_run(job)
        elif not take_chunk(job, &piece):
            continue
        pthread_mutex_unlock(&job.mutex)

        if length:
            move_run(job.file, item, length)
        else:
            piece.result = move(job.file, &piece)
        interruption = poll_signals(job.watch) if is_caller else 0

        pthread_mutex_lock(&job.mutex)
        job.interruption = job.interruption or interruption
        if not length and piece.result != piece.size and item.result >= 0:
            item.result = min(item.result, piece.result + (piece.offset - item.offset if piece.result >= 0 else 0))
    pthread_mutex_unlock(&job.mutex)


cdef Status transfer_all(FileState* file, Transfer* items, int64_t count, Watch* watch) noexcept nogil:
    """Give each admitted item its result. A failure here is an interruption. The caller has entered the file."""
    cdef Job job
    cdef int64_t index, total = 0, threads = 1
    for index in range(count):
        items[index].result = items[index].size
        total += min(items[index].size, <int64_t>1 << 32)
    if total >= SHARED_BYTES or count >= SHARED_COUNT:
        threads = min(<int64_t>pool_size(), max(total // LEAST_CHUNK, count // (SHARED_COUNT // 2)))
    job.file, job.items, job.count, job.watch = file, items, count, watch
    job.threads, job.item, job.turn, job.interruption = threads, 0, 0, 0
    job.chunk = min(max(total // (2 * threads) // LEAST_CHUNK, 1) * LEAST_CHUNK, <int64_t>MOST_CHUNK)
    job.run_limit = BATCH_LIMIT if threads == 1 else min(count // (2 * threads) + 1, <int64_t>BATCH_LIMIT)
    pthread_mutex_init(&job.mutex, NULL)
    run_together(work, &job, <int>threads)
    pthread_mutex_destroy(&job.mutex)
    return job.interruption


cdef Status file_transfer(FileState* file, Transfer* transfer, Watch* watch) noexcept nogil:
    cdef Status status = enter(&file.resource)
    if status < 0:
        return status
    status = admit_inline(file, transfer)
    if status == 0 and transfer.size < SHARED_BYTES:
        status = move(file, transfer)
    elif status == 0:
        status = transfer_all(file, transfer, 1, watch) or transfer.result
    return leave(&file.resource, status)
