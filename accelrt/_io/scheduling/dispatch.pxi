# The choice of the piece that starts next.

from accelrt._io.state cimport CACHED, DISK, Request, Way
from accelrt._io.threads cimport copier_count, microseconds_now, thread_setting

cdef enum:
    # What the disk has been asked for is the time that an urgent request has to wait behind it.
    DISK_BYTES_PER_SLOT = 256 << 10
    DISK_BYTES_LEAST = 16 << 20
    DISK_BYTES_WHEN_URGENT = 2 << 20
    SKIP_LIMIT = 64  # how many jobs that have to wait dispatch looks past


cdef bint disk_has_room(Scheduler* scheduler, const Job* job, const Request* request) noexcept nogil:
    cdef Activity* now = &scheduler.now
    if job.priority < now.urgent_priority and now.disk_bytes >= DISK_BYTES_WHEN_URGENT:
        if microseconds_now() < now.urgent_until:
            return False
    if not request.transfer.direct or (job.in_flight == 0 and job.rank > now.last.rank):
        return True
    return now.disk_bytes < max(<int64_t>scheduler.depth * DISK_BYTES_PER_SLOT, <int64_t>DISK_BYTES_LEAST)


cdef int thread_share(const Job* job, const Request* request) noexcept nogil:
    """How many threads a job may have for such a piece, the one that attends it among them."""
    cdef int share = DEPTH_LIMIT if request.engine.threads == NULL else request.engine.threads(job, request)
    return min(share, thread_setting() or DEPTH_LIMIT)


cdef bint may_start(Scheduler* scheduler, const Job* job, const Request* request, Way way) noexcept nogil:
    cdef Activity* now = &scheduler.now
    if way == CACHED:
        return now.copying < copier_count() or (job.in_flight == 0 and job.rank > now.copying_rank)
    return disk_has_room(scheduler, job, request) and not must_wait_its_turn(scheduler, request, way)


cdef bint start_piece(Scheduler* scheduler, Job* job, Request* request, Way way) noexcept nogil:
    """False if the job has to wait."""
    cdef Activity* now = &scheduler.now
    cdef Piece* piece = now.vacant
    if not may_start(scheduler, job, request, way):
        return False
    cdef bint by_ring = way == DISK and has_ring(scheduler)
    if not by_ring:
        if job.on_workers + job.attended >= thread_share(job, request):
            return False
        if now.available <= now.for_workers.count and not add_worker(scheduler):
            return False
    if not cut(job, piece):
        return True
    now.vacant = piece.next
    now.stats.in_flight += 1
    now.stats.most_in_flight = max(now.stats.most_in_flight, now.stats.in_flight)
    begin_piece(scheduler, piece)
    if by_ring:
        give_to_ring(scheduler, piece)
    else:
        give_to_worker(now, piece)
    return True


cdef void dispatch(Scheduler* scheduler) noexcept nogil:
    cdef Job* job = scheduler.now.first
    cdef Job* later
    cdef Request* request
    cdef Way way
    cdef int skipped = 0
    while job != NULL and scheduler.now.vacant != NULL and skipped < SKIP_LIMIT:
        request, later = next_request(job, &way), job.later
        if request == NULL:
            settle_if_over(&scheduler.now, job)
            job = later
        elif not start_piece(scheduler, job, request, way):
            job, skipped = later, skipped + 1
