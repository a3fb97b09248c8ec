# The choice of the piece that starts next.

from accelrt._io.buffers cimport try_to_borrow
from accelrt._io.state cimport BLOCKING, CACHED, DISK, Cursor, Request, Way
from accelrt._io.threads cimport copier_count, microseconds_now, thread_setting

cdef enum:
    # What the disk has been asked for is the time that an urgent request has to wait behind it.
    DISK_BYTES_PER_SLOT = 256 << 10
    DISK_BYTES_LEAST = 16 << 20
    DISK_BYTES_WHEN_URGENT = 2 << 20
    MOVE_LIMIT = 64  # between lines, in one dispatch: jobs that lack two things could otherwise all move each time

# What a job can wait for, apart from a file's turn and a pool's buffers. Only their addresses count.
cdef char its_own_pieces, a_cpu, an_urgent_job, the_disk, a_thread


cdef const void* lack_of_room(Scheduler* scheduler, const Job* job, const Request* request, Way way) noexcept nogil:
    """What such a piece has to wait for, or NULL."""
    cdef Activity* now = &scheduler.now
    if way == CACHED:
        if now.copying < copier_count() or (job.in_flight == 0 and job.rank > now.copying_rank):
            return NULL
        return &a_cpu
    if job.priority < now.urgent_priority and now.disk_bytes >= DISK_BYTES_WHEN_URGENT:
        if microseconds_now() < now.urgent_until:
            return &an_urgent_job
    if not request.transfer.direct:
        return NULL
    if now.disk_bytes < max(<int64_t>scheduler.depth * DISK_BYTES_PER_SLOT, <int64_t>DISK_BYTES_LEAST):
        return NULL
    return NULL if job.in_flight == 0 and job.rank > worst_job(now).rank else &the_disk


cdef const void* lack_of_thread(Scheduler* scheduler, const Job* job, const Request* request) noexcept nogil:
    cdef int share = DEPTH_LIMIT if request.engine.threads == NULL else request.engine.threads(job, request)
    if job.on_workers + job.attended >= min(share, thread_setting() or DEPTH_LIMIT):
        return &its_own_pieces
    return NULL if scheduler.now.available > scheduler.now.for_workers.count or add_worker(scheduler) else &a_thread


cdef bint is_spoken_for(Activity* now, const void* cause) noexcept nogil:
    """Whether a better job is waiting for it."""
    cdef Line* line = line_for(now, cause)
    return now.lacks_lines if line == NULL else line.is_stuck


cdef bint has_turn(Activity* now, const Job* job, const Request* request) noexcept nogil:
    if is_spoken_for(now, request.file):
        return False
    return may_line_up(now, request.file) if is_relayed(request, BLOCKING) else may_write(now, request.file, job, NULL)


cdef const void* lack_of_buffer(Scheduler* scheduler, Piece* piece) noexcept nogil:
    cdef Activity* now = &scheduler.now
    cdef Request* request = piece.first
    cdef bint write = piece.part.write
    cdef Pool* pool = request.engine.pool_of(&request.transfer)
    cdef const void* buffers = &pool.written[write]  # reads and writes wait apart
    if not is_spoken_for(now, buffers):
        if try_to_borrow(pool, &piece.loan, buffer_bytes(piece), write, piece.job.priority):
            return NULL
    if now.relayed:
        return buffers
    # Only other schedulers have buffers, and their end wakes nothing here. So a thread waits for one, and does it all.
    piece.way = BLOCKING
    if takes_turns(request) and not may_write(now, request.file, piece.job, NULL):
        return request.file
    return lack_of_thread(scheduler, piece.job, request)


cdef const void* start_piece(Scheduler* scheduler, Job* job, Request* request, Way way) noexcept nogil:
    """What the job has to wait for, or NULL."""
    cdef Activity* now = &scheduler.now
    cdef Piece* piece = now.vacant
    cdef Cursor uncut = job.cursor
    cdef bint relayed = is_relayed(request, way)
    if needs_turn(request, way) and not has_turn(now, job, request):
        return request.file
    cdef const void* lack = lack_of_room(scheduler, job, request, way)
    cdef bint by_ring = lack == NULL and way == DISK and not (relayed and job.write) and has_ring(scheduler)
    if lack == NULL and not by_ring:
        lack = lack_of_thread(scheduler, job, request)
    if lack != NULL or not cut(job, piece):
        return lack
    lack = lack_of_buffer(scheduler, piece) if relayed else NULL
    if lack != NULL:
        job.cursor = uncut
        return lack
    now.vacant = piece.next
    now.stats.in_flight += 1
    now.stats.most_in_flight = max(now.stats.most_in_flight, now.stats.in_flight)
    begin_piece(scheduler, piece)
    if by_ring and (not relayed or piece.loan.ptr != NULL):  # a buffer's first use allocates, which takes a thread
        give_to_ring(scheduler, piece)
    else:
        hand_on(scheduler, piece)
    return NULL


cdef void hold_back(Activity* now, Job* job, const void* cause) noexcept nogil:
    """Those that are under way stay in the open line. They are few, and what they lack keeps changing."""
    cdef Line* line = line_for(now, cause)
    if line == NULL and now.line_count == LINE_LIMIT:
        now.lacks_lines = True
        return
    if line == NULL:
        line, now.line_count = now.lines[now.line_count], now.line_count + 1
        line.cause = cause
    line.is_stuck = True
    if job.in_flight == 0 and not job.attended:
        leave_line(job)
        join_line(line, job)


cdef void review_lines(Activity* now) noexcept nogil:
    cdef Line* line
    cdef int index
    now.lacks_lines = False
    for index in range(now.line_count - 1, -1, -1):
        line = now.lines[index]
        line.is_stuck = False
        if line.first == NULL:
            now.line_count -= 1
            now.lines[index], now.lines[now.line_count] = now.lines[now.line_count], line


cdef Line* line_before(Activity* now, const Job* job) noexcept nogil:
    """The one whose first job is to be tried before this one, which may be NULL; or NULL."""
    cdef Line* best = NULL
    cdef Line* line
    cdef int index
    for index in range(now.line_count):
        line = now.lines[index]
        if line.first != NULL and not line.is_stuck and (job == NULL or precedes(line.first, job)):
            best, job = line, line.first
    return best


cdef void dispatch(Scheduler* scheduler) noexcept nogil:
    cdef Activity* now = &scheduler.now
    cdef Job* job = now.open.first
    cdef Job* later
    cdef Line* origin
    cdef Request* request
    cdef const void* lack
    cdef Way way
    cdef int moves = 0
    review_lines(now)
    while now.vacant != NULL:
        origin = line_before(now, job)
        if origin != NULL:
            later, job = job, origin.first
            leave_line(job)
            put_after(&now.open, now.open.last if later == NULL else later.earlier, job)
        if job == NULL:
            return
        request, later = next_request(job, &way), job.later
        if request == NULL:
            settle_if_over(now, job)
        else:
            lack = start_piece(scheduler, job, request, way)
            if lack == NULL:
                continue
            # A file's writes keep their order by waiting in its line, whatever they lack.
            lack = request.file if needs_turn(request, way) else lack
            if origin != NULL and origin.cause != lack:
                moves += 1
                origin.is_stuck = moves >= MOVE_LIMIT
            hold_back(now, job, lack)
        job = later
