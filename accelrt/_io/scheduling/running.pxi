# Run a piece, without the scheduler's lock, and record what it came to.
#
# A request's result starts as its size, and each piece can only lower it: to where the file ended, or to a failure.

from libc.errno cimport errno
from libc.stdint cimport int64_t
from posix.unistd cimport fdatasync

from accelrt._core.invariant cimport invariant
from accelrt._core.status cimport Status, system_failure
from accelrt._io.buffers cimport find_memory, lay_out
from accelrt._io.state cimport (
    CACHED,
    DISK,
    GROUPED,
    LOOSE_LIMIT,
    NONE,
    RUN_LIMIT,
    SYNC,
    Job,
    Piece,
    Request,
    Transfer,
    are_neighbours,
    bytes_to_copy,
    copy_through,
    move,
    move_run,
    part_of,
    stretch_length,
)

cdef enum:
    AT_ONCE_BYTES = 64 << 10


cdef inline Transfer* transfer_of(Piece* piece, int index) noexcept nogil:
    return &piece.first[index].transfer if piece.count else &piece.part


cdef int list_transfers(Piece* piece, Transfer* items) noexcept nogil:
    cdef int index, count = max(piece.count, 1)
    invariant(count <= RUN_LIMIT)
    for index in range(count):
        items[index] = transfer_of(piece, index)[0]
    return count


cdef void fail_piece(Piece* piece, Status status) noexcept nogil:
    cdef int index
    for index in range(max(piece.count, 1)):
        transfer_of(piece, index).result = status


cdef void read_cached(Piece* piece, Transfer* items, int count) noexcept nogil:
    """What is not in the page cache is marked for `record`, and counts as not read."""
    cdef int first = 0, length, index
    while first < count:
        length = stretch_length(items + first, count - first)
        if not items.engine.move_cached(piece.first.file, items + first, length):
            for index in range(first, first + length):
                if items[index].result < items[index].size:
                    piece.first[index].way, items[index].result = DISK, 0
        first += length


cdef bint move_chunk(Piece* piece, Transfer* chunk) noexcept nogil:
    if piece.way == CACHED:
        return chunk.engine.move_cached(piece.first.file, chunk, 1)
    cdef Transfer rest = part_of(chunk, chunk.result, chunk.size - chunk.result)
    cdef Status count = move(piece.first.file, &rest)
    chunk.result = chunk.result + count if count >= 0 else count
    return True


cdef bint move_piece(Piece* piece) noexcept nogil:
    cdef Transfer[<int>RUN_LIMIT] own, staged
    cdef Transfer* items = own
    cdef int index, count = list_transfers(piece, own)
    cdef bint is_done = True
    if piece.loan.pool != NULL:
        items = staged
        lay_out(piece.first.file, own, staged, count, piece.loan.ptr)
    if piece.count == 0:
        is_done = move_chunk(piece, items)
    elif piece.way == CACHED:
        read_cached(piece, items, count)
    else:
        move_run(piece.first.file, items, count)
    for index in range(count):
        transfer_of(piece, index).result = items[index].result
    return is_done


cdef bint run_piece(Piece* piece) noexcept nogil:
    """False if it stopped where it would have had to wait for the disk. It is then to be run again, as BLOCKING."""
    if piece.way == SYNC:
        piece.part.result = 0 if fdatasync(piece.first.file.descriptor) == 0 else system_failure(errno)
        return True
    if piece.first.engine.run != NULL:
        return piece.first.engine.run(piece)
    cdef Status status = 0 if piece.loan.pool == NULL else find_memory(&piece.loan)
    if status < 0:
        fail_piece(piece, status)
    return status < 0 or move_piece(piece)


cdef bint copy_piece(Piece* piece) noexcept nogil:
    """Between a relayed piece's buffer and its device. False if that failed."""
    cdef Transfer[<int>RUN_LIMIT] items, staged
    cdef int index, count = list_transfers(piece, items)
    cdef int64_t nbytes = 0
    for index in range(count):
        nbytes += bytes_to_copy(&items[index])
    cdef Status status = find_memory(&piece.loan) if nbytes else 0
    if nbytes and status == 0:
        lay_out(piece.first.file, items, staged, count, piece.loan.ptr)
        status = copy_through(items, staged, count)
    if status < 0:
        fail_piece(piece, status)
    return status == 0


cdef void add_cold(Job* job, Request* request) noexcept nogil:
    cdef int64_t index = request - job.requests
    if job.cursor.first_cold == NONE:
        job.cursor.first_cold = index
    else:
        job.requests[job.last_cold].next = index
    job.last_cold, request.transfer.result = index, request.transfer.size


cdef void record(Piece* piece) noexcept nogil:
    cdef Job* job = piece.job
    cdef Transfer* whole = &piece.first.transfer
    cdef Status result = piece.part.result
    cdef int64_t index
    if piece.way == SYNC:
        for index in range(job.count if result < 0 else 0):
            if job.requests[index].file == piece.first.file and job.requests[index].transfer.result >= 0:
                job.requests[index].transfer.result = result
    elif piece.count and piece.first.engine.run == NULL:
        for index in range(piece.count if piece.way == CACHED else 0):
            if piece.first[index].way == DISK:
                add_cold(job, piece.first + index)
    elif piece.way != GROUPED and result != piece.part.size and whole.result >= 0:
        whole.result = min(whole.result, result + (piece.part.offset - whole.offset if result >= 0 else 0))


cdef void give_up(Job* job, Status reason) noexcept nogil:
    """Fail whatever has not been cut, or not synced. Nothing of the job is in flight."""
    cdef Request* request
    cdef int64_t index = job.cursor.first_cold, member
    while index != NONE:
        job.requests[index].transfer.result, index = reason, job.requests[index].next
    for index in range(job.count):
        request = &job.requests[index]
        if request.way == GROUPED:
            member = index if index >= job.cursor.next and request.leads else NONE
            while member != NONE:
                job.requests[member].transfer.result, member = reason, job.requests[member].next
        elif request.transfer.result > 0 and (index >= job.cursor.next or job.cursor.next_sync < job.count):
            request.transfer.result = reason


cdef bint read_at_once(Job* job) noexcept nogil:
    """Finish a few small reads here and now, if they are in the page cache. That costs less than handing them over."""
    cdef Transfer[<int>LOOSE_LIMIT] items
    cdef Request* requests = job.requests
    cdef int index, first = 0
    if job.nbytes > AT_ONCE_BYTES or job.count > LOOSE_LIMIT:
        return False
    for index in range(job.count):
        if requests[index].way != CACHED or requests[index].engine.move_cached == NULL:
            return False
        items[index] = requests[index].transfer
    for index in range(1, job.count + 1):
        if index < job.count and requests[index].file == requests[first].file:
            if are_neighbours(&items[index - 1], &items[index]):
                continue
        if not requests[first].engine.move_cached(requests[first].file, &items[first], index - first):
            return False
        first = index
    for index in range(job.count):
        requests[index].transfer.result = items[index].result
    return True
