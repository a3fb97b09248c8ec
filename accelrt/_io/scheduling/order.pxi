# The list of the jobs that may start, best first, and a job's end.

from accelrt._core.invariant cimport invariant
from accelrt._core.neuron_memory cimport end_booking
from accelrt._core.status cimport ABORTED, refused
from accelrt._core.threads cimport atomic_add, atomic_store, atomic_store_pointer, pthread_cond_broadcast
from accelrt._io.threads cimport microseconds_now

cdef enum:
    URGENT_MICROSECONDS = 1000000


cdef inline Job** hint_for(Activity* now, int64_t rank) noexcept nogil:
    return &now.hints[<uint64_t>rank % HINTS]


cdef inline void put_after(Activity* now, Job* earlier, Job* job) noexcept nogil:
    """finish_at_once reads `first` without the lock."""
    atomic_store_pointer(<void**>(&now.first if earlier == NULL else &earlier.later), job)


cdef void enlist(Activity* now, Job* job) noexcept nogil:
    cdef Job* earlier = hint_for(now, job.rank)[0]
    if earlier == NULL or earlier.rank != job.rank:
        earlier = now.last if now.last != NULL and now.last.rank >= job.rank else NULL
    job.later = now.first if earlier == NULL else earlier.later
    while job.later != NULL and job.later.rank >= job.rank:
        earlier, job.later = job.later, job.later.later
    job.earlier, job.listed = earlier, True
    put_after(now, earlier, job)
    (&now.last if job.later == NULL else &job.later.earlier)[0] = job
    hint_for(now, job.rank)[0] = job
    if job.priority > now.last.priority:
        now.urgent_priority, now.urgent_until = job.priority, microseconds_now() + URGENT_MICROSECONDS


cdef void unlist(Activity* now, Job* job) noexcept nogil:
    put_after(now, job.earlier, job.later)
    (&now.last if job.later == NULL else &job.later.earlier)[0] = job.earlier
    if hint_for(now, job.rank)[0] == job:
        hint_for(now, job.rank)[0] = job.earlier if job.earlier != NULL and job.earlier.rank == job.rank else NULL
    job.listed = False


cdef void count_results(Stats* stats, const Job* job) noexcept nogil:
    cdef int64_t index, nbytes = 0, cancelled = 0, failed = 0
    cdef Status result
    for index in range(job.count):
        result = job.requests[index].transfer.result
        nbytes += max(result, 0)
        cancelled += result == refused(ABORTED)
        failed += result < 0
    atomic_add(&stats.bytes_written if job.write else &stats.bytes_read, nbytes)
    atomic_add(&stats.completed, job.count - failed)
    if failed:
        atomic_add(&stats.cancelled, cancelled)
        atomic_add(&stats.failed, failed - cancelled)


cdef void settle(Activity* now, Job* job, Status reason) noexcept nogil:
    """End a job that has nothing in flight. What it has not done fails with `reason`."""
    cdef void (*on_done)(Job*) noexcept nogil
    invariant(job.in_flight == 0 and not job.done)
    on_done = job.on_done
    if reason < 0:
        give_up(job, reason)
    if job.listed:
        unlist(now, job)
    if job.booking.footprint != NULL:
        end_booking(&job.booking)
    count_results(&now.stats, job)
    if job.waiters:
        pthread_cond_broadcast(&job.settled)
    atomic_store(&job.done, True)
    if on_done != NULL:  # and then whoever that tells keeps the job for it
        on_done(job)


cdef void settle_if_over(Activity* now, Job* job) noexcept nogil:
    if job.in_flight == 0 and is_exhausted(job):
        settle(now, job, refused(ABORTED) if job.aborted else 0)
