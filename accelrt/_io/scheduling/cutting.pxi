# Cut a job into pieces.

from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from posix.stat cimport S_ISREG, fstat, struct_stat

from accelrt._core.span cimport HOST
from accelrt._core.status cimport Status
from accelrt._core.threads cimport atomic_add, atomic_load, atomic_store
from accelrt._io.state cimport (
    BLOCKING,
    CACHED,
    DEVICE_THREADS,
    DIRECT_ALIGNMENT,
    DISK,
    GROUPED,
    LARGE_READ_BYTES,
    LOOSE_LIMIT,
    NO_WAY,
    NONE,
    RUN_BYTES,
    RUN_LIMIT,
    SYNC,
    Cursor,
    Engine,
    FileState,
    Job,
    Piece,
    Request,
    Transfer,
    Way,
    are_neighbours,
    part_of,
    place_in_buffer,
)
from accelrt._io.threads cimport copier_count

cdef enum:
    LEAST_CHUNK = 512 << 10    # less than this, or fewer than
    LEAST_RUN = 8              # this many requests, is not worth another thread
    MOST_CHUNK = 8 << 20       # also bounds the time between two looks for Ctrl-C
    DIRECT_CHUNK = 1 << 20
    COLD_BYTES = 256 << 10     # a larger read of uncached data stays on a thread, which shares the copying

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
    cdef int64_t index, file_size = 0, threads, reviewed = job.count if job.write else 0
    cdef Status (*group)(Job*) noexcept nogil
    cdef bint has_device = False
    job.nbytes, job.start, job.end, job.booking.footprint, group = 0, INT64_MAX, 0, NULL, NULL
    sort_neighbours(job)
    for index in range(job.count):
        request = &job.requests[index]
        if request.transfer.size >= LARGE_READ_BYTES and index >= reviewed and disk_engine(request).review != NULL:
            reviewed = index + disk_engine(request).review(request, job.count - index)
        if request.transfer.direct and request.file != NULL and request.file != measured and not job.write:
            measured, file_size = request.file, size_of(request.file)
        request.way = BLOCKING if request.engine.way_of == NULL else request.engine.way_of(request, file_size)
        request.leads, request.next, request.transfer.result = False, NONE, request.transfer.size
        job.nbytes += min(request.transfer.size, <int64_t>1 << 32)
        job.start = min(job.start, request.transfer.offset)
        job.end = max(job.end, request.transfer.offset + request.transfer.size)
        if request.way == GROUPED:
            group = request.engine.group
        has_device |= request.transfer.device != HOST
    threads = max(job.nbytes // LEAST_CHUNK, job.count // LEAST_RUN, 1)
    job.copiers = <int>min(threads, copier_count())
    threads = min(threads, <int64_t>DEVICE_THREADS) if has_device else job.copiers
    job.chunk = min(max(job.nbytes // (2 * threads) // LEAST_CHUNK, 1) * LEAST_CHUNK, <int64_t>MOST_CHUNK)
    job.run_limit = LOOSE_LIMIT if threads == 1 else <int>min(job.count // (2 * threads) + 1, <int64_t>LOOSE_LIMIT)
    job.cursor, job.last_cold, job.aborted = Cursor(0, 0, NONE, 0 if job.sync else job.count), NONE, False
    if job.sync:
        mark_files(job)
    return 0 if group == NULL else group(job)


cdef void start_task(Job* job, Request* request, const Engine* engine) noexcept nogil:
    """In place of start_job, for work that is no transfer. The job and its one request are all zeros."""
    job.requests, job.count, job.cursor = request, 1, Cursor(0, 0, NONE, 1)
    request.engine, request.way, request.transfer.device = engine, BLOCKING, HOST
    request.transfer.size = request.transfer.result = 1  # one thing is to be done


cdef inline bint is_relayed(const Request* request, Way way) noexcept nogil:
    return request.engine.pool_of != NULL and way != SYNC


cdef inline const Engine* disk_engine(const Request* request) noexcept nogil:
    return request.engine if request.engine.pool_of == NULL else request.file.for_host


cdef bint takes_turns(const Request* request) noexcept nogil:
    """Writes to one file go one at a time, and in order, where the kernel would queue them anyway or needs that."""
    if request.file == NULL or not request.transfer.write:
        return False
    return request.file.in_order or (disk_engine(request).queues_writes and not request.transfer.direct)


cdef inline bint needs_cutting(const Request* request) noexcept nogil:
    return request.leads if request.way == GROUPED else request.transfer.size != 0


cdef Request* next_request(Job* job, Way* way) noexcept nogil:
    """The one that the next piece would be cut from, and how; or NULL."""
    cdef Request* request
    way[0] = NO_WAY
    if job.aborted:
        return NULL
    if job.cursor.first_cold != NONE:
        request = &job.requests[job.cursor.first_cold]
        way[0] = DISK if request.transfer.size <= COLD_BYTES else BLOCKING
        return request
    while job.cursor.next < job.count:
        request = &job.requests[job.cursor.next]
        if needs_cutting(request):
            way[0] = BLOCKING if request.way == CACHED and atomic_load(&request.file.always_waits) else request.way
            return request
        job.cursor.next += 1
    if job.in_flight and job.cursor.next_sync == 0:  # the first sync comes after the last write
        return NULL
    while job.cursor.next_sync < job.count:
        request = &job.requests[job.cursor.next_sync]
        if request.leads and request.file != NULL:
            way[0] = SYNC
            return request
        job.cursor.next_sync += 1
    return NULL


cdef bint is_exhausted(Job* job) noexcept nogil:
    """Whether it is finished, given that nothing of it is in flight."""
    cdef Way way
    return next_request(job, &way) == NULL


cdef inline int64_t chunk_for(const Job* job, const Request* request) noexcept nogil:
    cdef int64_t most = RUN_BYTES if request.engine.pool_of != NULL else MOST_CHUNK
    if request.transfer.direct:
        return DIRECT_CHUNK if request.transfer.device == HOST else min(2 * <int64_t>RUN_BYTES, most)
    return min(MOST_CHUNK // 2 if takes_turns(request) else job.chunk, most)


cdef int64_t buffer_bytes(const Piece* piece) noexcept nogil:
    """Only neighbours share a direct piece, so only its start is shifted."""
    return place_in_buffer(0, NULL, &piece.part) + piece.nbytes


cdef inline bint go_the_same_way(const Request* one, const Request* other) noexcept nogil:
    if other.file != one.file or other.way != one.way or other.engine != one.engine:
        return False
    return other.transfer.device == one.transfer.device and other.transfer.size != 0


cdef void cut_run(Job* job, Piece* piece, bint is_cold) noexcept nogil:
    """Add the requests that follow it. Where the disk wants many at once, only neighbours in the file go together."""
    cdef Request* last = piece.first
    cdef Request* end = job.requests + job.count
    cdef bint merges = disk_engine(last).merges
    cdef int stretches = 1 if is_cold or last.transfer.direct else job.run_limit
    cdef int64_t room = chunk_for(job, last)
    if last.transfer.device != HOST:
        room = RUN_BYTES - place_in_buffer(0, NULL, &last.transfer)
    elif not last.transfer.direct:
        room = max(room, <int64_t>RUN_BYTES)
    while piece.count < RUN_LIMIT and last + 1 < end and go_the_same_way(last, last + 1):
        stretches -= not (merges and are_neighbours(&last.transfer, &last[1].transfer))
        if stretches == 0 or last[1].transfer.size > room - piece.nbytes:
            break
        if is_cold and last.next != last + 1 - job.requests:
            break
        last, piece.count = last + 1, piece.count + 1
        piece.nbytes += last.transfer.size
    if is_cold:
        job.cursor.first_cold = last.next
    else:
        job.cursor.next += piece.count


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
    while job.cursor.turn < turns and whole.result > 0 and not found:
        end = (job.cursor.turn % stretches * (turns // stretches) + job.cursor.turn // stretches + 1) * chunk - skew
        start = max(end - chunk, 0)
        job.cursor.turn += 1
        found = start < whole.result
    if found:
        piece.part = part_of(whole, start, min(end, whole.size) - start)
        piece.count, piece.nbytes = 0, piece.part.size
    if not found or job.cursor.turn == turns:
        job.cursor.next, job.cursor.turn = job.cursor.next + 1, 0
    return found


cdef bint cut(Job* job, Piece* piece) noexcept nogil:
    """Take the piece that next_request has just announced. False if there turns out to be none in that request."""
    cdef Request* request = next_request(job, &piece.way)
    cdef int64_t index = request - job.requests
    cdef int64_t skew = place_in_buffer(0, NULL, &request.transfer) if request.engine.pool_of != NULL else 0
    piece.job, piece.first, piece.count, piece.nbytes = job, request, 1, request.transfer.size
    piece.part = part_of(&request.transfer, 0, request.transfer.size)
    piece.loan.pool = NULL
    if index == job.cursor.first_cold:
        cut_run(job, piece, True)
    elif piece.way == SYNC:
        job.cursor.next_sync, piece.nbytes = job.cursor.next_sync + 1, 0
    elif piece.way == GROUPED:
        job.cursor.next, piece.nbytes = job.cursor.next + 1, min(piece.nbytes, <int64_t>MOST_CHUNK // 2)
    elif request.engine.run != NULL:
        job.cursor.next += 1
    elif request.transfer.size > chunk_for(job, request) - skew:
        return cut_chunk(job, piece)
    else:
        cut_run(job, piece, False)
    return True
