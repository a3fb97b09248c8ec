"""The one owner of every request in flight: it chooses the next piece, and gives it to a thread or to io_uring.

Whichever thread changes something, by submitting or by finishing a piece, calls dispatch under the lock. No thread here
ever takes the GIL. A job belongs to its maker, and may be freed as soon as `done` is set.
"""

from libc.errno cimport EAGAIN
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.unistd cimport usleep

from accelrt._core.invariant cimport invariant
from accelrt._core.resource cimport HOST_RUNTIME, open_resource
from accelrt._core.signals cimport SIGNAL_PERIOD_MS, poll_signals
from accelrt._core.span cimport HOST
from accelrt._core.status cimport ABORTED, FORKED, OUT_OF_MEMORY, refused, system_failure
from accelrt._core.threads cimport (
    atomic_add,
    atomic_load,
    atomic_load_pointer,
    atomic_store,
    atomic_store_pointer,
    pthread_atfork,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_signal,
    pthread_cond_wait,
    pthread_join,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from accelrt._core.workers cimport init_monotonic, microseconds_now, start_thread, wait_until
from accelrt.cufile._job cimport (
    cut,
    give_up,
    is_exhausted,
    next_request,
    read_at_once,
    record,
    run_piece,
    start_job,
    takes_turns,
)
from accelrt.cufile._limits cimport copier_count, thread_setting
from accelrt.cufile._move cimport by_cufile
from accelrt.cufile._state cimport BLOCKING, CACHED, DISK, Request, Way
from accelrt.cufile._uring cimport (
    ring_add,
    ring_close,
    ring_next,
    ring_open,
    ring_submit_and_wait,
    ring_take_back,
    ring_wake,
)

cdef enum:
    SMALL_BYTES = 256 << 10     # a job of reads this small overtakes larger ones of its priority
    # What the disk has been asked for is the time that an urgent request has to wait behind it.
    DISK_BYTES_PER_SLOT = 256 << 10
    DISK_BYTES_LEAST = 16 << 20
    DISK_BYTES_WHEN_URGENT = 2 << 20
    URGENT_MICROSECONDS = 1000000
    DEVICE_THREADS = 16         # as many as there are pinned buffers for
    STREAM_THREADS = 8          # for a large uncached read, each with the kernel's readahead behind it
    LEAST_WORKERS = 4           # that ACCELRT_IO_THREADS leaves for separate calls
    SKIP_LIMIT = 64             # how many jobs that have to wait dispatch looks past
    WORKER_STACK_BYTES = 1 << 20
    CALLER_LIMIT = 1024

cdef Scheduler* newest = NULL
cdef pthread_mutex_t registry_mutex
cdef uint64_t generation = 1  # counts forks


# The order of the jobs.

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
    count_results(&now.stats, job)
    if job.waiters:
        pthread_cond_broadcast(&job.settled)
    atomic_store(&job.done, True)
    if on_done != NULL:  # and then whoever that tells keeps the job for it
        on_done(job)


cdef void settle_if_over(Activity* now, Job* job) noexcept nogil:
    if job.in_flight == 0 and is_exhausted(job):
        settle(now, job, refused(ABORTED) if job.aborted else 0)


# Pieces in flight.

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


# The thread engine.

cdef void* work(void* argument) noexcept nogil:
    cdef Scheduler* scheduler = <Scheduler*>argument
    cdef Activity* now = &scheduler.now
    cdef Piece* piece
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
        carry_out(scheduler, piece)
        now.available += 1
        piece.job.on_workers -= 1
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


cdef void give_to_worker(Activity* now, Piece* piece) noexcept nogil:
    piece.job.on_workers += 1
    post(&now.for_workers, piece)
    if now.sleeping and now.for_workers.count > now.available - now.sleeping:
        now.sleeping, now.wakings = now.sleeping - 1, now.wakings + 1
        pthread_cond_signal(&now.work_posted)


# The io_uring engine.

cdef void give_to_ring(Scheduler* scheduler, Piece* piece) noexcept nogil:
    post(&scheduler.now.for_ring, piece)
    if scheduler.now.ring_sleeping:
        scheduler.now.ring_sleeping = False
        ring_wake(&scheduler.ring)


cdef void end_on_ring(Scheduler* scheduler, Piece* piece, int count) noexcept nogil:
    """A short count or a failure goes to a thread, whose ordinary call says what it means."""
    piece.part.result = max(count, 0)
    if piece.part.result == piece.part.size:
        end_piece(scheduler, piece)
        vacate(&scheduler.now, piece)
    else:
        give_to_worker(&scheduler.now, piece)


cdef void* serve_ring(void* argument) noexcept nogil:
    cdef Scheduler* scheduler = <Scheduler*>argument
    cdef Activity* now = &scheduler.now
    cdef Ring* ring = &scheduler.ring
    cdef Piece* piece
    cdef int descriptor, count = 0, in_ring = 0
    cdef Status status
    pthread_mutex_lock(&now.mutex)
    while not now.stopping and (in_ring or now.for_ring.count or not now.ring_failed):
        while now.for_ring.count:
            piece, in_ring = collect(&now.for_ring), in_ring + 1
            descriptor = piece.first.file.direct_descriptor if piece.part.direct else piece.first.file.descriptor
            ring_add(ring, piece.part.write, descriptor, piece.part.ptr, piece.part.size, piece.part.offset, piece)
        now.ring_sleeping = True
        pthread_mutex_unlock(&now.mutex)
        status = ring_submit_and_wait(ring)
        if status < 0:
            usleep(1000)  # what the kernel already has still completes
        pthread_mutex_lock(&now.mutex)
        now.ring_sleeping = False
        now.ring_failed |= status < 0
        while True:
            count = 0
            piece = <Piece*>ring_take_back(ring) if status < 0 else NULL
            piece = piece if piece != NULL else <Piece*>ring_next(ring, &count)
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
    if scheduler.uses_ring and not now.ring_started and not now.ring_failed and (now.workers or add_worker(scheduler)):
        now.ring_failed = ring_open(&scheduler.ring, scheduler.depth) < 0
        if not now.ring_failed:
            now.ring_started = start_thread(&scheduler.ring_thread, serve_ring, scheduler, WORKER_STACK_BYTES) == 0
            if not now.ring_started:
                ring_close(&scheduler.ring)
    return now.ring_started and not now.ring_failed


# Choosing what starts.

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
    cdef int share = DEPTH_LIMIT
    if request.way == CACHED and request.transfer.size > job.chunk:
        share = max(job.copiers, <int>STREAM_THREADS)
    elif request.file != NULL and by_cufile(request.file, &request.transfer):
        # Where cuFile copies through the host, more threads than CPUs only contend for its locks.
        share = DEVICE_THREADS if request.file.gpudirect else max(copier_count(), 2)
    elif request.transfer.device != HOST:
        share = DEVICE_THREADS
    elif request.file == NULL and job.write and not (job.sync or request.transfer.direct):
        share = max(copier_count(), 2)  # it fills the page cache, and more would contend for the folder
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


# Jobs.

cdef void accept_job(Scheduler* scheduler, Job* job, bint attended) noexcept nogil:
    """From now on it can be waited for."""
    cdef bint hurried = attended or (not job.write and job.nbytes <= SMALL_BYTES)
    job.scheduler, job.generation, job.rank = scheduler, generation, 2 * <int64_t>job.priority + hurried
    job.attended, job.listed, job.started, job.done = attended, False, False, False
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
    cdef bint for_caller = request != NULL and not (way == DISK and has_ring(scheduler))
    if for_caller and not must_wait_its_turn(scheduler, request, way):
        if cut(job, &piece):
            begin_piece(scheduler, &piece)
            dispatch(scheduler)
            carry_out(scheduler, &piece)
            end_piece(scheduler, &piece)
        if job.done:
            dispatch(scheduler)
        return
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
            return interruption or start_job(job) or run_job(scheduler, job, watch)
        pthread_mutex_lock(&now.mutex)
        if interruption:
            atomic_store(&job.aborted, True)
    pthread_mutex_unlock(&now.mutex)
    return interruption


cdef bint finish_at_once(Scheduler* scheduler, Job* job) noexcept nogil:
    """With no other job waiting, it overtakes nothing."""
    if atomic_load_pointer(<void**>&scheduler.now.first) != NULL or not read_at_once(job):
        return False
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


# A scheduler's life.

cdef void start_afresh(Scheduler* scheduler) noexcept nogil:
    cdef Activity* now = &scheduler.now
    cdef int index
    memset(now, 0, sizeof(Activity))
    pthread_mutex_init(&now.mutex, NULL)
    pthread_cond_init(&now.work_posted, NULL)
    for index in range(scheduler.depth):
        scheduler.pieces[index].next, now.vacant = now.vacant, &scheduler.pieces[index]


cdef void lock_registry() noexcept nogil:
    pthread_mutex_lock(&registry_mutex)


cdef void unlock_registry() noexcept nogil:
    pthread_mutex_unlock(&registry_mutex)


cdef void forget_parent() noexcept nogil:
    global generation
    cdef Scheduler* scheduler = newest
    generation += 1
    while scheduler != NULL:
        if scheduler.now.ring_started:
            ring_close(&scheduler.ring)  # which the parent goes on using
        start_afresh(scheduler)
        scheduler = scheduler.older
    unlock_registry()


pthread_mutex_init(&registry_mutex, NULL)
pthread_atfork(lock_registry, unlock_registry, forget_parent)


cdef Status close_scheduler(Resource* resource) noexcept nogil:
    """It has no job, since each has a use of it."""
    cdef Scheduler* scheduler = <Scheduler*>resource
    cdef Activity* now = &scheduler.now
    cdef Scheduler** link = &newest
    cdef int index
    lock_registry()
    while link[0] != scheduler:
        link = &link[0].older
    link[0] = scheduler.older
    unlock_registry()
    pthread_mutex_lock(&now.mutex)
    now.stopping = True
    pthread_cond_broadcast(&now.work_posted)
    pthread_mutex_unlock(&now.mutex)
    if now.ring_started:
        ring_wake(&scheduler.ring)
        pthread_join(scheduler.ring_thread, NULL)
        ring_close(&scheduler.ring)
    for index in range(now.workers):
        pthread_join(scheduler.threads[index], NULL)
    free(scheduler.pieces)
    return 0


cdef Status open_scheduler(Scheduler* scheduler, int depth, bint uses_ring) noexcept nogil:
    """It starts no thread and opens no descriptor until there is work for them."""
    global newest
    scheduler.depth, scheduler.uses_ring, scheduler.writer_limit = depth, uses_ring, depth + CALLER_LIMIT
    scheduler.pieces = <Piece*>calloc(
        1, depth * (sizeof(Piece) + sizeof(pthread_t)) + scheduler.writer_limit * sizeof(FileState*)
    )
    if scheduler.pieces == NULL:
        return refused(OUT_OF_MEMORY)
    scheduler.threads = <pthread_t*>(scheduler.pieces + depth)
    scheduler.writers = <FileState**>(scheduler.threads + depth)
    start_afresh(scheduler)
    cdef Status status = open_resource(&scheduler.resource, HOST_RUNTIME, NULL, close_scheduler)
    if status < 0:
        free(scheduler.pieces)
        return status
    lock_registry()
    scheduler.older, newest = newest, scheduler
    unlock_registry()
    return 0
