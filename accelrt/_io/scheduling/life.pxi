# Open and close a scheduler, and start it afresh in a forked child.

from libc.stdlib cimport calloc, free
from libc.string cimport memset

from accelrt._core.resource cimport HOST_RUNTIME, open_resource
from accelrt._core.status cimport OUT_OF_MEMORY, refused
from accelrt._core.threads cimport (
    pthread_atfork,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_join,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)

cdef Scheduler* newest = NULL
cdef pthread_mutex_t registry_mutex
cdef uint64_t generation = 1  # counts forks


cdef void start_afresh(Scheduler* scheduler) noexcept nogil:
    cdef Activity* now = &scheduler.now
    cdef int index
    memset(now, 0, sizeof(Activity))
    pthread_mutex_init(&now.mutex, NULL)
    pthread_cond_init(&now.work_posted, NULL)
    for index in range(<int>LINE_LIMIT):
        now.lines[index] = &now.line_room[index]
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
            scheduler.ring_engine.close(scheduler.ring)  # which the parent goes on using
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
        scheduler.ring_engine.wake(scheduler.ring)
        pthread_join(scheduler.ring_thread, NULL)
        scheduler.ring_engine.close(scheduler.ring)
    for index in range(now.workers):
        pthread_join(scheduler.threads[index], NULL)
    free(scheduler.pieces)
    return 0


cdef Status open_scheduler(Scheduler* scheduler, int depth, const RingEngine* ring_engine) noexcept nogil:
    """It starts no thread and opens no descriptor until there is work for them."""
    global newest
    cdef size_t ring_bytes = 0 if ring_engine == NULL else ring_engine.ring_bytes
    scheduler.depth, scheduler.ring_engine = depth, ring_engine
    scheduler.pieces = <Piece*>calloc(1, depth * (sizeof(Piece) + sizeof(pthread_t)) + ring_bytes)
    if scheduler.pieces == NULL:
        return refused(OUT_OF_MEMORY)
    scheduler.threads = <pthread_t*>(scheduler.pieces + depth)
    scheduler.ring = scheduler.threads + depth
    start_afresh(scheduler)
    cdef Status status = open_resource(&scheduler.resource, HOST_RUNTIME, NULL, close_scheduler)
    if status < 0:
        free(scheduler.pieces)
        return status
    lock_registry()
    scheduler.older, newest = newest, scheduler
    unlock_registry()
    return 0
