# The account of the pieces in flight, and the stages of one.
#
# A relayed piece has a buffer, and two stages: the disk's part and the copy. Each may have another thread, or the ring.

from accelrt._core.invariant cimport invariant
from accelrt._core.threads cimport atomic_store, pthread_mutex_lock, pthread_mutex_unlock
from accelrt._io.buffers cimport give_back
from accelrt._io.state cimport BLOCKING, CACHED, DISK, NO_TURN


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


cdef inline void count_disk_part(Activity* now, Piece* piece, int sign) noexcept nogil:
    piece.is_counted = sign > 0
    if piece.way == CACHED:
        now.copying += sign
    else:
        now.disk_bytes += sign * piece.nbytes


cdef void begin_piece(Scheduler* scheduler, Piece* piece) noexcept nogil:
    cdef Activity* now = &scheduler.now
    piece.job.in_flight += 1
    atomic_store(&piece.job.started, True)
    piece.turn, piece.is_halfway = NO_TURN, False
    if needs_turn(piece.first, piece.way):
        line_up(now, piece)
    if piece.way == CACHED:
        now.copying_rank = piece.job.rank
    count_disk_part(now, piece, 1)
    now.relayed += is_relayed(piece.first, piece.way)


cdef void end_piece(Scheduler* scheduler, Piece* piece) noexcept nogil:
    cdef Activity* now = &scheduler.now
    if piece.turn != NO_TURN:
        pass_turn(scheduler, piece)
    if piece.is_counted:
        count_disk_part(now, piece, -1)
    if piece.loan.pool != NULL:
        give_back(&piece.loan)
    now.relayed -= is_relayed(piece.first, piece.way)
    record(piece)
    piece.job.in_flight -= 1
    settle_if_over(now, piece.job)


cdef inline void vacate(Activity* now, Piece* piece) noexcept nogil:
    piece.next, now.vacant = now.vacant, piece
    now.stats.in_flight -= 1


cdef void do_disk_part(Scheduler* scheduler, Piece* piece) noexcept nogil:
    """On this thread, without the lock meanwhile. For a piece with no buffer that is all of it."""
    cdef Activity* now = &scheduler.now
    pthread_mutex_unlock(&now.mutex)
    if not run_piece(piece):  # it is about to wait for the disk, so another thread may have its CPU
        pthread_mutex_lock(&now.mutex)
        count_disk_part(now, piece, -1)
        piece.way = BLOCKING
        count_disk_part(now, piece, 1)
        dispatch(scheduler)
        pthread_mutex_unlock(&now.mutex)
        run_piece(piece)
    pthread_mutex_lock(&now.mutex)


cdef bint do_copy(Activity* now, Piece* piece) noexcept nogil:
    pthread_mutex_unlock(&now.mutex)
    cdef bint succeeded = copy_piece(piece)
    pthread_mutex_lock(&now.mutex)
    return succeeded


cdef void leave_disk(Activity* now, Piece* piece) noexcept nogil:
    """A relayed read is in its buffer."""
    count_disk_part(now, piece, -1)
    piece.is_halfway = True


cdef bint carry_out(Scheduler* scheduler, Piece* piece) noexcept nogil:
    """As much of a piece as this thread is to do. False if the rest is left to the ring, or waits for its turn."""
    cdef Activity* now = &scheduler.now
    if piece.loan.pool != NULL and not piece.part.write:
        if not piece.is_halfway:
            do_disk_part(scheduler, piece)
            leave_disk(now, piece)
            dispatch(scheduler)
        do_copy(now, piece)
        return True
    if piece.loan.pool != NULL and not piece.is_halfway:
        if not do_copy(now, piece):
            return True
        piece.is_halfway = True
        if piece.way == DISK and has_ring(scheduler):
            give_to_ring(scheduler, piece)
            return False
        if piece.turn != NO_TURN and not take_turn(now, piece):
            return False
    do_disk_part(scheduler, piece)
    return True
