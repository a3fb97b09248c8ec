# The turns of the writes to one file, which go one at a time.
#
# A write from a device lines up when it is cut, and takes its turn once its bytes are on the host. So its copy holds up
# only the writes that must come after it.

from accelrt._io.state cimport BLOCKING, COPIED, COPYING, WRITING, FileState, Job, Piece, Request, Way

cdef enum:
    LINED_UP_LIMIT = 16  # for one file


cdef inline bint needs_turn(const Request* request, Way way) noexcept nogil:
    return way == BLOCKING and takes_turns(request)


cdef bint may_write(const Activity* now, const FileState* file, const Job* job, const Piece* own) noexcept nogil:
    """`own` is the job's piece in the line, or NULL for one that would join its end."""
    cdef const Piece* piece = now.writes
    cdef bint is_earlier = True
    while piece != NULL:
        is_earlier &= piece != own
        if piece.first.file == file:
            if piece.turn == WRITING:
                return False
            if is_earlier and (file.in_order or (piece.job.start < job.end and job.start < piece.job.end)):
                return False
        piece = piece.next_write
    return True


cdef bint may_line_up(const Activity* now, const FileState* file) noexcept nogil:
    cdef const Piece* piece = now.writes
    cdef int count = 0
    while piece != NULL:
        count, piece = count + (piece.first.file == file), piece.next_write
    return count < LINED_UP_LIMIT


cdef void line_up(Activity* now, Piece* piece) noexcept nogil:
    cdef Piece** link = &now.writes
    while link[0] != NULL:
        link = &link[0].next_write
    link[0], piece.next_write, piece.turn = piece, NULL, WRITING if piece.loan.pool == NULL else COPYING


cdef bint take_turn(Activity* now, Piece* piece) noexcept nogil:
    """If it cannot yet, pass_turn gives it to a worker later."""
    piece.turn = WRITING if may_write(now, piece.first.file, piece.job, piece) else COPIED
    return piece.turn == WRITING


cdef void pass_turn(Scheduler* scheduler, Piece* ended) noexcept nogil:
    cdef Piece** link = &scheduler.now.writes
    while link[0] != ended:
        link = &link[0].next_write
    link[0] = ended.next_write
    cdef Piece* piece = scheduler.now.writes
    while piece != NULL:
        if piece.first.file == ended.first.file and piece.turn == COPIED and take_turn(&scheduler.now, piece):
            hand_on(scheduler, piece)
            return
        piece = piece.next_write
