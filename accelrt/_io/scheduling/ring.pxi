# The thread that hands pieces to a ring engine.

from posix.unistd cimport usleep

from accelrt._core.threads cimport pthread_mutex_lock, pthread_mutex_unlock
from accelrt._io.state cimport DIRECT_ALIGNMENT, Transfer, place_in_buffer
from accelrt._io.threads cimport start_thread


cdef void find_stretch(Piece* piece) noexcept nogil:
    """The piece's requests are neighbours. A buffer has room for the whole blocks that a direct read must take."""
    cdef Transfer* stretch = &piece.stretch
    stretch[0] = piece.part
    stretch.size = piece.nbytes
    if piece.loan.pool == NULL:
        stretch.ptr = stretch.ptr if piece.count <= 1 else NULL
        return
    cdef int64_t skew = place_in_buffer(0, NULL, stretch)
    stretch.ptr, stretch.offset, stretch.size = piece.loan.ptr, stretch.offset - skew, stretch.size + skew
    if stretch.direct:
        stretch.size = (stretch.size + DIRECT_ALIGNMENT - 1) // DIRECT_ALIGNMENT * DIRECT_ALIGNMENT


cdef void give_to_ring(Scheduler* scheduler, Piece* piece) noexcept nogil:
    find_stretch(piece)
    post(&scheduler.now.for_ring, piece)
    if scheduler.now.ring_sleeping:
        scheduler.now.ring_sleeping = False
        scheduler.ring_engine.wake(scheduler.ring)


cdef void end_on_ring(Scheduler* scheduler, Piece* piece, int count) noexcept nogil:
    """A short count or a failure goes to a thread, whose ordinary call says what it means."""
    if count < piece.part.offset - piece.stretch.offset + piece.nbytes:
        hand_on(scheduler, piece)
        return
    piece.part.result = piece.part.size
    if piece.loan.pool != NULL and not piece.part.write:
        leave_disk(&scheduler.now, piece)
        hand_on(scheduler, piece)
    else:
        end_piece(scheduler, piece)
        vacate(&scheduler.now, piece)


cdef void* serve_ring(void* argument) noexcept nogil:
    cdef Scheduler* scheduler = <Scheduler*>argument
    cdef Activity* now = &scheduler.now
    cdef const RingEngine* engine = scheduler.ring_engine
    cdef void* ring = scheduler.ring
    cdef Piece* piece
    cdef int count = 0, in_ring = 0
    cdef Status status
    pthread_mutex_lock(&now.mutex)
    while not now.stopping and (in_ring or now.for_ring.count or not now.ring_failed):
        while now.for_ring.count:
            engine.add(ring, collect(&now.for_ring))
            in_ring += 1
        now.ring_sleeping = True
        pthread_mutex_unlock(&now.mutex)
        status = engine.wait(ring)
        if status < 0:
            usleep(1000)  # what the kernel already has still completes
        pthread_mutex_lock(&now.mutex)
        now.ring_sleeping = False
        now.ring_failed |= status < 0
        while True:
            count = 0
            piece = engine.take_back(ring) if status < 0 else NULL
            piece = piece if piece != NULL else engine.next(ring, &count)
            if piece == NULL:
                break
            in_ring -= 1
            end_on_ring(scheduler, piece, count)
        dispatch(scheduler)
    pthread_mutex_unlock(&now.mutex)
    return NULL


cdef bint has_ring(Scheduler* scheduler) noexcept nogil:
    """It starts on first need, with a worker to fall back on."""
    cdef Activity* now = &scheduler.now
    if scheduler.ring_engine == NULL:
        return False
    if not now.ring_started and not now.ring_failed and (now.workers or add_worker(scheduler)):
        now.ring_failed = scheduler.ring_engine.open(scheduler.ring, scheduler.depth) < 0
        if not now.ring_failed:
            now.ring_started = start_thread(&scheduler.ring_thread, serve_ring, scheduler, WORKER_STACK_BYTES) == 0
            if not now.ring_started:
                now.ring_failed = True
                scheduler.ring_engine.close(scheduler.ring)
    return now.ring_started and not now.ring_failed
