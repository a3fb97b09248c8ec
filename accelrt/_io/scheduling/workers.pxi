# The threads that run pieces.

from accelrt._core.threads cimport pthread_cond_signal, pthread_cond_wait, pthread_mutex_lock, pthread_mutex_unlock
from accelrt._io.threads cimport copier_count, start_thread, thread_setting

cdef enum:
    LEAST_WORKERS = 4  # that ACCELRT_IO_THREADS leaves for separate calls
    WORKER_STACK_BYTES = 1 << 20


cdef void wake_if_needed(Activity* now) noexcept nogil:
    """Only as many are woken at once as the other CPUs can start. Each then wakes the next, if there is still work.

    That takes the waking off the thread that submits, and short pieces are done before most of it is needed.
    """
    cdef bint is_wanted = now.sleeping and now.for_workers.count > now.available - now.sleeping
    if is_wanted and now.wakings < max(copier_count() - 1, 1):
        now.sleeping, now.wakings = now.sleeping - 1, now.wakings + 1
        pthread_cond_signal(&now.work_posted)


cdef void* work(void* argument) noexcept nogil:
    cdef Scheduler* scheduler = <Scheduler*>argument
    cdef Activity* now = &scheduler.now
    cdef Piece* piece
    cdef bint is_over
    pthread_mutex_lock(&now.mutex)
    while not now.stopping:
        if now.for_workers.count == 0:
            now.sleeping += 1
            while not now.wakings and not now.stopping:
                pthread_cond_wait(&now.work_posted, &now.mutex)
            now.wakings -= 1
            continue
        piece = collect(&now.for_workers)
        now.available -= 1
        wake_if_needed(now)
        is_over = carry_out(scheduler, piece)
        now.available += 1
        piece.job.on_workers -= 1
        if is_over:
            end_piece(scheduler, piece)
            vacate(now, piece)
        dispatch(scheduler)
    pthread_mutex_unlock(&now.mutex)
    return NULL


cdef bint add_worker(Scheduler* scheduler) noexcept nogil:
    cdef Activity* now = &scheduler.now
    cdef int limit = min(scheduler.depth, max(thread_setting() or DEPTH_LIMIT, <int>LEAST_WORKERS))
    if now.workers >= limit or start_thread(&scheduler.threads[now.workers], work, scheduler, WORKER_STACK_BYTES) < 0:
        return False
    now.workers, now.available = now.workers + 1, now.available + 1
    return True


cdef void hand_on(Scheduler* scheduler, Piece* piece) noexcept nogil:
    """To a worker. If none is free and no more can start, it waits for one."""
    cdef Activity* now = &scheduler.now
    if now.available <= now.for_workers.count:
        add_worker(scheduler)
    piece.job.on_workers += 1
    post(&now.for_workers, piece)
    wake_if_needed(now)
