# The lines in which jobs wait, best first, and a job's end.
#
# A job starts in the open line. One that has to wait for something goes to a line with the others that wait for the
# same, so that dispatch passes over them all at once.

from accelrt._core.invariant cimport invariant
from accelrt._core.neuron_memory cimport end_booking
from accelrt._core.status cimport ABORTED, refused
from accelrt._core.threads cimport atomic_add, atomic_store, pthread_cond_broadcast
from accelrt._io.threads cimport microseconds_now

cdef enum:
    URGENT_MICROSECONDS = 1000000


cdef inline bint precedes(const Job* job, const Job* other) noexcept nogil:
    return job.rank > other.rank or (job.rank == other.rank and job.sequence < other.sequence)


cdef inline Job** hint_for(Line* line, int64_t rank) noexcept nogil:
    return &line.hints[<uint64_t>rank % HINTS]


cdef void put_after(Line* line, Job* earlier, Job* job) noexcept nogil:
    job.line, job.earlier, job.later = line, earlier, line.first if earlier == NULL else earlier.later
    (&line.first if earlier == NULL else &earlier.later)[0] = job
    (&line.last if job.later == NULL else &job.later.earlier)[0] = job
    if job.later == NULL or job.later.rank != job.rank:
        hint_for(line, job.rank)[0] = job


cdef void join_line(Line* line, Job* job) noexcept nogil:
    cdef Job* earlier = hint_for(line, job.rank)[0]
    if line.first == NULL or precedes(job, line.first):
        put_after(line, NULL, job)
        return
    if earlier == NULL or earlier.rank != job.rank:
        earlier = line.last if precedes(line.last, job) else line.first
    while precedes(job, earlier):
        earlier = earlier.earlier
    while earlier.later != NULL and precedes(earlier.later, job):
        earlier = earlier.later
    put_after(line, earlier, job)


cdef void leave_line(Job* job) noexcept nogil:
    cdef Line* line = <Line*>job.line
    (&line.first if job.earlier == NULL else &job.earlier.later)[0] = job.later
    (&line.last if job.later == NULL else &job.later.earlier)[0] = job.earlier
    if hint_for(line, job.rank)[0] == job:
        hint_for(line, job.rank)[0] = job.earlier if job.earlier != NULL and job.earlier.rank == job.rank else NULL
    job.line = NULL


cdef Line* line_for(Activity* now, const void* cause) noexcept nogil:
    """NULL if nothing waits for that."""
    cdef int index
    for index in range(now.line_count):
        if now.lines[index].cause == cause:
            return now.lines[index]
    return NULL


cdef const Job* worst_job(const Activity* now) noexcept nogil:
    cdef const Job* worst = now.open.last
    cdef int index
    for index in range(now.line_count):
        if now.lines[index].last != NULL and (worst == NULL or precedes(worst, now.lines[index].last)):
            worst = now.lines[index].last
    return worst


cdef void enlist(Activity* now, Job* job) noexcept nogil:
    now.sequence += 1
    job.sequence = now.sequence
    join_line(&now.open, job)
    atomic_store(&now.listed, now.listed + 1)
    if job.priority > worst_job(now).priority:
        now.urgent_priority, now.urgent_until = job.priority, microseconds_now() + URGENT_MICROSECONDS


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
    restore_order(job)
    if job.line != NULL:
        leave_line(job)
        atomic_store(&now.listed, now.listed - 1)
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
