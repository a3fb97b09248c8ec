# Cut a job into pieces, run one, and record what it came to. Only run_piece is called without the scheduler's lock.
#
# A request's result starts as its size, and each piece can only lower it: to where the file ended, or to a failure.

from libc.errno cimport errno
from libc.stdint cimport int64_t, uint64_t
from posix.stat cimport S_ISREG, fstat, struct_stat
from posix.unistd cimport fdatasync

from accelrt._core.invariant cimport invariant
from accelrt._core.span cimport HOST
from accelrt._core.status cimport Status, system_failure
from accelrt._core.threads cimport atomic_add, atomic_load, atomic_store
from accelrt._io.state cimport (
    BLOCKING,
    CACHED,
    DEVICE_THREADS,
    DIRECT_ALIGNMENT,
    DISK,
    GROUPED,
    NO_WAY,
    NONE,
    RUN_BYTES,
    RUN_LIMIT,
    SYNC,
    Engine,
    FileState,
    Job,
    Piece,
    Request,
    Transfer,
    Way,
    move,
    move_run,
    part_of,
)
from accelrt._io.threads cimport copier_count

cdef enum:
    LEAST_CHUNK = 512 << 10    # less than this, or fewer than
    LEAST_RUN = 8              # this many requests, is not worth another thread
    MOST_CHUNK = 8 << 20       # also bounds the time between two looks for Ctrl-C
    DIRECT_CHUNK = 1 << 20
    COLD_BYTES = 256 << 10     # a larger read of uncached data stays on a thread, which shares the copying
    AT_ONCE_BYTES = 64 << 10

cdef uint64_t sync_marks = 0


cdef int64_t size_of(const FileState* file) noexcept nogil:
    cdef struct_stat facts
    if fstat(file.descriptor, &facts) != 0:
        return 0
    return facts.st_size if S_ISREG(facts.st_mode) else <int64_t>1 << 62


cdef void mark_files(Job* job) noexcept nogil:
    """Find each file's first request. Another job may overwrite a mark, which costs only a second sync."""
    cdef uint64_t mark = atomic_add(&sync_marks, 1) + 1
    cdef Request* request
    cdef int64_t index
    for index in range(job.count):
        request = &job.requests[index]
        if request.file != NULL:
            request.leads = atomic_load(&request.file.sync_mark) != mark
            atomic_store(&request.file.sync_mark, mark)


cdef Status start_job(Job* job) noexcept nogil:
    """Make it ready to be cut from its beginning. Its requests are admitted."""
    cdef FileState* measured = NULL
    cdef Request* request
    cdef int64_t index, file_size = 0, threads
    cdef Status (*group)(Job*) noexcept nogil
    cdef bint has_device = False
    job.nbytes, job.booking.footprint, group = 0, NULL, NULL
    for index in range(job.count):
        request = &job.requests[index]
        if request.transfer.direct and request.file != NULL and request.file != measured and not job.write:
            measured, file_size = request.file, size_of(request.file)
        request.way = BLOCKING if request.engine.way_of == NULL else request.engine.way_of(request, file_size)
        request.leads, request.next, request.transfer.result = False, NONE, request.transfer.size
        job.nbytes += min(request.transfer.size, <int64_t>1 << 32)
        if request.way == GROUPED:
            group = request.engine.group
        has_device |= request.transfer.device != HOST
    threads = max(job.nbytes // LEAST_CHUNK, job.count // LEAST_RUN, 1)
    job.copiers = <int>min(threads, copier_count())
    threads = min(threads, <int64_t>DEVICE_THREADS) if has_device else job.copiers
    job.chunk = min(max(job.nbytes // (2 * threads) // LEAST_CHUNK, 1) * LEAST_CHUNK, <int64_t>MOST_CHUNK)
    job.run_limit = RUN_LIMIT if threads == 1 else <int>min(job.count // (2 * threads) + 1, <int64_t>RUN_LIMIT)
    job.next, job.turn, job.first_cold, job.last_cold, job.aborted = 0, 0, NONE, NONE, False
    job.next_sync = 0 if job.sync else job.count
    if job.sync:
        mark_files(job)
    return 0 if group == NULL else group(job)


cdef void start_task(Job* job, Request* request, const Engine* engine) noexcept nogil:
    """In place of start_job, for work that is no transfer. The job and its one request are all zeros."""
    job.requests, job.count, job.first_cold, job.next_sync = request, 1, NONE, 1
    request.engine, request.way, request.transfer.device = engine, BLOCKING, HOST
    request.transfer.size = request.transfer.result = 1  # one thing is to be done


cdef bint takes_turns(const Request* request) noexcept nogil:
    """Writes to one file go one at a time, and in order, where the kernel would queue them anyway or needs that."""
    if request.file == NULL or not request.transfer.write:
        return False
    return request.file.in_order or (request.engine.queues_writes and not request.transfer.direct)


cdef inline bint needs_cutting(const Request* request) noexcept nogil:
    return request.leads if request.way == GROUPED else request.transfer.size != 0


cdef Request* next_request(Job* job, Way* way) noexcept nogil:
    """The one that the next piece would be cut from, and how; or NULL."""
    cdef Request* request
    way[0] = NO_WAY
    if job.aborted:
        return NULL
    if job.first_cold != NONE:
        request = &job.requests[job.first_cold]
        way[0] = DISK if request.transfer.size <= COLD_BYTES else BLOCKING
        return request
    while job.next < job.count:
        request = &job.requests[job.next]
        if needs_cutting(request):
            way[0] = BLOCKING if request.way == CACHED and atomic_load(&request.file.always_waits) else request.way
            return request
        job.next += 1
    if job.in_flight and job.next_sync == 0:  # the first sync comes after the last write
        return NULL
    while job.next_sync < job.count:
        request = &job.requests[job.next_sync]
        if request.leads and request.file != NULL:
            way[0] = SYNC
            return request
        job.next_sync += 1
    return NULL


cdef bint is_exhausted(Job* job) noexcept nogil:
    """Whether it is finished, given that nothing of it is in flight."""
    cdef Way way
    return next_request(job, &way) == NULL


cdef inline int64_t chunk_for(const Job* job, const Request* request) noexcept nogil:
    if request.transfer.direct:
        return DIRECT_CHUNK if request.transfer.device == HOST else 2 * RUN_BYTES
    return MOST_CHUNK // 2 if takes_turns(request) else job.chunk


cdef void cut_run(Job* job, Piece* piece) noexcept nogil:
    """Neighbours in the job that go the same way. A direct one goes alone, since the disk wants many at once."""
    cdef Request* first = piece.first
    cdef Request* other
    cdef int64_t room = chunk_for(job, first)
    cdef int64_t limit = min(job.run_limit, job.count - job.next) if not first.transfer.direct else 1
    if first.transfer.device != HOST:
        room = min(room, <int64_t>RUN_BYTES)
    while piece.count < limit:
        other = first + piece.count
        if other.file != first.file or other.way != first.way or other.transfer.device != first.transfer.device:
            break
        if other.engine != first.engine or not 0 < other.transfer.size <= room - piece.nbytes:
            break
        piece.nbytes += other.transfer.size
        piece.count += 1
    job.next += piece.count


cdef bint cut_chunk(Job* job, Piece* piece) noexcept nogil:
    """False if the request is all handed out, or has failed, or the file has ended."""
    cdef Transfer* whole = &piece.first.transfer
    # Threads that read neighbouring chunks defeat the kernel's readahead, so each gets a stretch of the request.
    # Writes stay in order, so that a full disk leaves no long hole.
    cdef int64_t stretches = 1 if whole.write or whole.direct else job.copiers
    cdef int64_t chunk = chunk_for(job, piece.first)
    cdef int64_t skew = whole.offset % DIRECT_ALIGNMENT  # chunks meet at block boundaries, so no two share a page
    cdef int64_t turns = ((skew + whole.size - 1) // (chunk * stretches) + 1) * stretches
    cdef int64_t start = 0, end = 0
    cdef bint found = False
    while job.turn < turns and whole.result > 0 and not found:
        end = (job.turn % stretches * (turns // stretches) + job.turn // stretches + 1) * chunk - skew
        start = max(end - chunk, 0)
        job.turn += 1
        found = start < whole.result
    if found:
        piece.part = part_of(whole, start, min(end, whole.size) - start)
        piece.count, piece.nbytes = 0, piece.part.size
    if not found or job.turn == turns:
        job.next, job.turn = job.next + 1, 0
    return found


cdef bint cut(Job* job, Piece* piece) noexcept nogil:
    """Take the piece that next_request has just announced. False if there turns out to be none in that request."""
    cdef Request* request = next_request(job, &piece.way)
    cdef int64_t index = request - job.requests
    piece.job, piece.first, piece.count, piece.nbytes = job, request, 1, request.transfer.size
    piece.part = part_of(&request.transfer, 0, request.transfer.size)
    if index == job.first_cold:
        job.first_cold = request.next
    elif piece.way == SYNC:
        job.next_sync, piece.nbytes = job.next_sync + 1, 0
    elif piece.way == GROUPED:
        job.next, piece.nbytes = job.next + 1, min(piece.nbytes, <int64_t>MOST_CHUNK // 2)
    elif request.engine.run != NULL:
        job.next += 1
    elif request.transfer.size > chunk_for(job, request):
        return cut_chunk(job, piece)
    else:
        cut_run(job, piece)
    return True


cdef void move_rest(Piece* piece) noexcept nogil:
    cdef Transfer rest = part_of(&piece.part, piece.part.result, piece.part.size - piece.part.result)
    cdef Status count = move(piece.first.file, &rest)
    piece.part.result = piece.part.result + count if count >= 0 else count


cdef void move_requests(Piece* piece) noexcept nogil:
    cdef Transfer[<int>RUN_LIMIT] transfers
    cdef int index
    invariant(piece.count <= RUN_LIMIT)
    for index in range(piece.count):
        transfers[index] = piece.first[index].transfer
    move_run(piece.first.file, transfers, piece.count)
    for index in range(piece.count):
        piece.first[index].transfer.result = transfers[index].result


cdef bint run_piece(Piece* piece) noexcept nogil:
    """False if it stopped where it would have had to wait for the disk. It is then to be run again, as BLOCKING."""
    cdef const Engine* engine = piece.first.engine
    cdef Request* request
    cdef int index
    if piece.way == SYNC:
        piece.part.result = 0 if fdatasync(piece.first.file.descriptor) == 0 else system_failure(errno)
    elif engine.run != NULL:
        return engine.run(piece)
    elif piece.way == CACHED and piece.count == 0:
        return engine.move_cached(piece.first.file, &piece.part)
    elif piece.way == CACHED:
        for index in range(piece.count):
            request = piece.first + index
            if not engine.move_cached(request.file, &request.transfer):
                request.way = DISK
    elif piece.count > 1:
        move_requests(piece)
    else:
        move_rest(piece)
    return True


cdef void add_cold(Job* job, Request* request) noexcept nogil:
    cdef int64_t index = request - job.requests
    if job.first_cold == NONE:
        job.first_cold = index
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
    elif piece.way == CACHED and piece.count and piece.first.engine.run == NULL:
        for index in range(piece.count):
            if piece.first[index].way == DISK:
                add_cold(job, piece.first + index)
    elif piece.way != GROUPED and piece.count <= 1 and result != piece.part.size and whole.result >= 0:
        whole.result = min(whole.result, result + (piece.part.offset - whole.offset if result >= 0 else 0))


cdef void give_up(Job* job, Status reason) noexcept nogil:
    """Fail whatever has not been cut, or not synced. Nothing of the job is in flight."""
    cdef Request* request
    cdef int64_t index = job.first_cold, member
    while index != NONE:
        job.requests[index].transfer.result, index = reason, job.requests[index].next
    for index in range(job.count):
        request = &job.requests[index]
        if request.way == GROUPED:
            member = index if index >= job.next and request.leads else NONE
            while member != NONE:
                job.requests[member].transfer.result, member = reason, job.requests[member].next
        elif request.transfer.result > 0 and (index >= job.next or job.next_sync < job.count):
            request.transfer.result = reason


cdef bint read_at_once(Job* job) noexcept nogil:
    """Finish a few small reads here and now, if they are in the page cache. That costs less than handing them over."""
    cdef Request* request
    cdef int64_t index
    if job.nbytes > AT_ONCE_BYTES or job.count > RUN_LIMIT:
        return False
    for index in range(job.count):
        if job.requests[index].way != CACHED or job.requests[index].engine.run != NULL:
            return False
    for index in range(job.count):
        request = &job.requests[index]
        if not request.engine.move_cached(request.file, &request.transfer):
            request.transfer.result = request.transfer.size
            return False
    return True
