"""The one owner of every request in flight: it chooses the next piece, and gives it to a thread or to a ring.

Whichever thread changes something, by submitting or by finishing a piece, calls dispatch under the lock. No thread here
ever takes the GIL. A job belongs to its maker, and may be freed as soon as `done` is set.
"""

from libc.errno cimport EAGAIN

from accelrt._core.signals cimport SIGNAL_PERIOD_MS, poll_signals
from accelrt._core.status cimport FORKED, refused, system_failure
from accelrt._core.threads cimport (
    atomic_add,
    atomic_load,
    atomic_store,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from accelrt._io.state cimport DISK, Pool, Request, Way
from accelrt._io.threads cimport init_monotonic, microseconds_now, wait_until

include "scheduling/order.pxi"
include "scheduling/turns.pxi"
include "scheduling/pieces.pxi"
include "scheduling/workers.pxi"
include "scheduling/ring.pxi"
include "scheduling/dispatch.pxi"
include "scheduling/life.pxi"
include "scheduling/sorting.pxi"
include "scheduling/cutting.pxi"
include "scheduling/running.pxi"

cdef enum:
    SMALL_BYTES = 256 << 10  # a job of reads this small overtakes larger ones of its priority


cdef void accept_job(Scheduler* scheduler, Job* job, bint attended) noexcept nogil:
    """From now on it can be waited for."""
    cdef bint hurried = attended or (not job.write and job.nbytes <= SMALL_BYTES)
    job.scheduler, job.generation, job.rank = scheduler, generation, 2 * <int64_t>job.priority + hurried
    job.attended, job.line, job.started, job.done = attended, NULL, False, False
    job.in_flight = job.on_workers = job.waiters = 0
    init_monotonic(&job.settled)


cdef bint is_inherited(const Job* job) noexcept nogil:
    """Whether it was under way when this process was forked. The threads that had its pieces are not here."""
    return job.generation != generation


cdef void doze(Activity* now, Job* job, int64_t deadline) noexcept nogil:
    job.waiters += 1
    wait_until(&job.settled, &now.mutex, deadline)
    job.waiters -= 1


cdef void attend(Scheduler* scheduler, Job* job) noexcept nogil:
    """Run a piece of the job, or else wait a while. The caller needs neither a slot nor a worker."""
    cdef Activity* now = &scheduler.now
    cdef Piece piece
    cdef Way way
    cdef Request* request = next_request(job, &way)
    if request != NULL and job.write and is_relayed(request, way):  # or it would keep the file's turn as it copies
        dispatch(scheduler)
        request = NULL if job.in_flight or job.done else next_request(job, &way)
    cdef bint for_caller = request != NULL and not (way == DISK and has_ring(scheduler))
    if for_caller and (not needs_turn(request, way) or may_write(now, request.file, job, NULL)):
        if cut(job, &piece):
            piece.way = BLOCKING if is_relayed(request, way) else way
            begin_piece(scheduler, &piece)
            dispatch(scheduler)
            carry_out(scheduler, &piece)
            end_piece(scheduler, &piece)
        if job.done:
            dispatch(scheduler)
        return
    if not job.done:
        settle_if_over(now, job)
    dispatch(scheduler)
    if not job.done:
        doze(now, job, microseconds_now() + (1000 if for_caller else SIGNAL_PERIOD_MS * 1000))


cdef Status run_job(Scheduler* scheduler, Job* job, Watch* watch) noexcept nogil:
    """Work on it until it is done. A failure is an interruption, after which nothing of it is in flight."""
    cdef Activity* now = &scheduler.now
    cdef Status interruption = 0
    job.on_done = NULL
    accept_job(scheduler, job, True)
    atomic_add(&now.stats.submitted, job.count)
    pthread_mutex_lock(&now.mutex)
    enlist(now, job)
    while not job.done:
        attend(scheduler, job)
        if watch == NULL or interruption or job.done:
            continue
        pthread_mutex_unlock(&now.mutex)
        interruption = poll_signals(watch)
        if is_inherited(job):  # a signal handler has forked
            restore_order(job)
            return interruption or start_job(job) or run_job(scheduler, job, watch)
        pthread_mutex_lock(&now.mutex)
        if interruption:
            atomic_store(&job.aborted, True)
    pthread_mutex_unlock(&now.mutex)
    return interruption


cdef bint finish_at_once(Scheduler* scheduler, Job* job) noexcept nogil:
    """With no other job waiting, it overtakes nothing."""
    if atomic_load(&scheduler.now.listed) or not read_at_once(job):
        return False
    restore_order(job)
    job.generation, job.done = generation, True
    atomic_add(&scheduler.now.stats.submitted, job.count)
    count_results(&scheduler.now.stats, job)
    return True


cdef Status submit_job(Job* job, bint held) noexcept nogil:
    """Start an accepted job, or with `held` leave that to release_job. If this fails, none of it is carried out."""
    cdef Scheduler* scheduler = <Scheduler*>job.scheduler
    cdef Activity* now = &scheduler.now
    cdef Status status = 0
    pthread_mutex_lock(&now.mutex)
    if not now.workers and not add_worker(scheduler):
        status = system_failure(EAGAIN)
    else:
        atomic_add(&now.stats.submitted, job.count)
        now.stats.waiting += held
        if not held:
            enlist(now, job)
            dispatch(scheduler)
    pthread_mutex_unlock(&now.mutex)
    return status


cdef void release_job(Job* job, Status verdict) noexcept nogil:
    """Start a held job, or if the verdict is a failure, fail it."""
    cdef Scheduler* scheduler = <Scheduler*>job.scheduler
    pthread_mutex_lock(&scheduler.now.mutex)
    scheduler.now.stats.waiting -= 1
    if verdict < 0:
        settle(&scheduler.now, job, verdict)
    else:
        enlist(&scheduler.now, job)
        dispatch(scheduler)
    pthread_mutex_unlock(&scheduler.now.mutex)


cdef bint abort_job(Job* job, bint only_unstarted) noexcept nogil:
    """Start no more of a job that is not held. False if it is done, or has started and was not to be stopped then."""
    cdef Scheduler* scheduler = <Scheduler*>job.scheduler
    if is_inherited(job) or atomic_load(&job.done):
        return False
    pthread_mutex_lock(&scheduler.now.mutex)
    cdef bint stopped = not job.done and not (only_unstarted and job.started)
    if stopped:
        atomic_store(&job.aborted, True)
        settle_if_over(&scheduler.now, job)
        dispatch(scheduler)
    pthread_mutex_unlock(&scheduler.now.mutex)
    return stopped


cdef Status wait_job(Job* job, int64_t microseconds, Watch* watch) noexcept nogil:
    """1 once it is done, or 0 after that long. A negative time is no limit."""
    cdef int64_t end = microseconds_now() + (microseconds if microseconds >= 0 else <int64_t>1 << 60)
    cdef Activity* now
    cdef Status status = 0
    while status == 0 and not atomic_load(&job.done):
        if is_inherited(job):
            return refused(FORKED)
        if microseconds_now() >= end:
            return 0
        now = &(<Scheduler*>job.scheduler).now
        pthread_mutex_lock(&now.mutex)
        if not job.done:
            doze(now, job, min(end, microseconds_now() + SIGNAL_PERIOD_MS * 1000))
        pthread_mutex_unlock(&now.mutex)
        status = poll_signals(watch)
    return status or 1


cdef Stats stats_of(Scheduler* scheduler) noexcept nogil:
    cdef Stats* live = &scheduler.now.stats
    cdef Stats stats
    pthread_mutex_lock(&scheduler.now.mutex)
    stats.in_flight, stats.most_in_flight, stats.waiting = live.in_flight, live.most_in_flight, live.waiting
    stats.threads = scheduler.now.workers + scheduler.now.ring_started
    pthread_mutex_unlock(&scheduler.now.mutex)
    stats.completed, stats.failed = atomic_load(&live.completed), atomic_load(&live.failed)
    stats.cancelled, stats.submitted = atomic_load(&live.cancelled), atomic_load(&live.submitted)
    stats.bytes_read, stats.bytes_written = atomic_load(&live.bytes_read), atomic_load(&live.bytes_written)
    return stats


cdef bint uses_ring(Scheduler* scheduler) noexcept nogil:
    pthread_mutex_lock(&scheduler.now.mutex)
    cdef bint has_failed = scheduler.now.ring_failed
    pthread_mutex_unlock(&scheduler.now.mutex)
    return scheduler.ring_engine != NULL and not has_failed
