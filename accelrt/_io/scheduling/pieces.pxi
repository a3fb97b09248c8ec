# The account of the pieces in flight.

from accelrt._core.invariant cimport invariant
from accelrt._core.threads cimport atomic_store, pthread_mutex_lock, pthread_mutex_unlock
from accelrt._io.state cimport BLOCKING, CACHED, Request, Way


cdef inline void post(Inbox* inbox, Piece* piece) noexcept nogil:
    piece.next = NULL
    (&inbox.last.next if inbox.count else &inbox.first)[0] = piece
    inbox.last = piece
    inbox.count += 1


cdef inline Piece* collect(Inbox* inbox) noexcept nogil:
    cdef Piece* piece = inbox.first
    invariant(inbox.count > 0)
    inbox.first = piece.next
    inbox.count -= 1
    return piece


cdef int writer_index(Scheduler* scheduler, const FileState* file) noexcept nogil:
    cdef int index
    for index in range(scheduler.now.writer_count):
        if scheduler.writers[index] == file:
            return index
    return -1


cdef inline bint must_wait_its_turn(Scheduler* scheduler, const Request* request, Way way) noexcept nogil:
    return way == BLOCKING and takes_turns(request) and (
        writer_index(scheduler, request.file) >= 0 or scheduler.now.writer_count == scheduler.writer_limit
    )


cdef void begin_piece(Scheduler* scheduler, Piece* piece) noexcept nogil:
    cdef Activity* now = &scheduler.now
    piece.job.in_flight += 1
    atomic_store(&piece.job.started, True)
    piece.has_turn = piece.way == BLOCKING and takes_turns(piece.first)
    if piece.has_turn:
        invariant(now.writer_count < scheduler.writer_limit)
        scheduler.writers[now.writer_count] = piece.first.file
        now.writer_count += 1
    if piece.way == CACHED:
        now.copying, now.copying_rank = now.copying + 1, piece.job.rank
    else:
        now.disk_bytes += piece.nbytes


cdef void end_piece(Scheduler* scheduler, Piece* piece) noexcept nogil:
    cdef Activity* now = &scheduler.now
    if piece.has_turn:
        scheduler.writers[writer_index(scheduler, piece.first.file)] = scheduler.writers[now.writer_count - 1]
        now.writer_count -= 1
    if piece.way == CACHED:
        now.copying -= 1
    else:
        now.disk_bytes -= piece.nbytes
    record(piece)
    piece.job.in_flight -= 1
    settle_if_over(now, piece.job)


cdef inline void vacate(Activity* now, Piece* piece) noexcept nogil:
    piece.next, now.vacant = now.vacant, piece
    now.stats.in_flight -= 1


cdef void carry_out(Scheduler* scheduler, Piece* piece) noexcept nogil:
    """Run a piece on this thread, without the lock meanwhile."""
    cdef Activity* now = &scheduler.now
    pthread_mutex_unlock(&now.mutex)
    if not run_piece(piece):  # it is about to wait for the disk, so another thread may have its CPU
        pthread_mutex_lock(&now.mutex)
        piece.way, now.copying, now.disk_bytes = BLOCKING, now.copying - 1, now.disk_bytes + piece.nbytes
        dispatch(scheduler)
        pthread_mutex_unlock(&now.mutex)
        run_piece(piece)
    pthread_mutex_lock(&now.mutex)
