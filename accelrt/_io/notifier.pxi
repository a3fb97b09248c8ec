# The threads that take the GIL for finished jobs.
#
# One does all the work, until a callback keeps it waiting. Another then takes over, since the callback may be waiting
# for a later job. They are native threads, so they can start in a signal handler, late in a shutdown, or under gevent,
# and no signal handler ever runs on them.

from libc.stdint cimport int64_t
from posix.unistd cimport usleep

from accelrt._core.status cimport Status
from accelrt._core.threads cimport (
    pthread_atfork,
    pthread_cond_broadcast,
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_detach,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
    pthread_self,
    pthread_t,
)
from accelrt._io.state cimport Job
from accelrt._io.threads cimport init_monotonic, microseconds_now, start_thread, wait_until


cdef extern from * nogil:
    "static __thread int accelrt_is_notifier;"
    bint is_notifier "accelrt_is_notifier"

cdef enum:
    PATIENCE_MICROSECONDS = 10000
    MOST_IDLE = 2
    STOP_MILLISECONDS = 1000

cdef struct Crew:
    Noticed* first
    Noticed* last
    int threads
    int idle
    pthread_t leader    # the one that last took a job, while it has that; or 0
    int64_t overdue     # when another may take over from it
    bint watching       # an idle one will wake by then
    bint stopping

cdef pthread_mutex_t mutex  # its holder never needs the GIL
cdef pthread_cond_t posted
cdef Crew crew


cdef void reset() noexcept nogil:
    global crew, is_notifier
    pthread_mutex_init(&mutex, NULL)
    init_monotonic(&posted)
    crew, is_notifier = Crew(NULL, NULL, 0, 0, 0, 0, False, False), False


reset()
pthread_atfork(NULL, NULL, reset)


cdef void notice(Job* job) noexcept nogil:
    cdef Noticed* noticed = <Noticed*>job
    noticed.later = NULL
    pthread_mutex_lock(&mutex)
    if crew.first == NULL and not (crew.leader and crew.watching):
        pthread_cond_signal(&posted)
    (&crew.first if crew.first == NULL else &crew.last.later)[0] = noticed
    crew.last = noticed
    pthread_mutex_unlock(&mutex)


cdef Noticed* take_if_free() noexcept nogil:
    cdef Noticed* noticed = crew.first
    if crew.leader == pthread_self():
        crew.leader = 0
    if noticed == NULL or (crew.leader and microseconds_now() < crew.overdue):
        return NULL
    crew.first, crew.leader, crew.overdue = noticed.later, pthread_self(), microseconds_now() + PATIENCE_MICROSECONDS
    return noticed


cdef Noticed* next_notice(bint wait) noexcept nogil:
    """The thread has been counted as idle. It still is if the result is NULL, which after a wait means that it ends."""
    pthread_mutex_lock(&mutex)
    cdef Noticed* noticed = take_if_free()
    while noticed == NULL and wait and crew.idle <= MOST_IDLE and not (crew.stopping and crew.first == NULL):
        if crew.first == NULL or crew.watching:
            pthread_cond_wait(&posted, &mutex)
        else:
            crew.watching = True
            wait_until(&posted, &mutex, crew.overdue)
            crew.watching = False
        noticed = take_if_free()
    if noticed != NULL or wait:
        crew.idle -= 1
    if noticed == NULL and wait:
        pthread_cond_broadcast(&posted)  # it may have been the one to watch
    pthread_mutex_unlock(&mutex)
    return noticed


cdef int count(int* counter, int change) noexcept nogil:
    pthread_mutex_lock(&mutex)
    counter[0] += change
    cdef int total = counter[0]
    pthread_mutex_unlock(&mutex)
    return total


cdef void* serve(void* unused) noexcept with gil:
    global is_notifier
    cdef Noticed* noticed
    is_notifier = True
    while True:
        noticed = next_notice(False)
        if noticed == NULL:
            with nogil:
                noticed = next_notice(True)
        if noticed == NULL:
            break
        noticed.handle(noticed.owner)
        if not is_notifier:  # this is the child of a callback that forked
            return NULL
        count(&crew.idle, 1)
    count(&crew.threads, -1)
    return NULL


cdef Status add_thread() noexcept nogil:
    cdef pthread_t thread
    cdef Status status = start_thread(&thread, serve, NULL, 0)
    if status == 0:
        pthread_detach(thread)
        crew.threads, crew.idle = crew.threads + 1, crew.idle + 1
    return status


cdef Status start_notifier() noexcept nogil:
    pthread_mutex_lock(&mutex)
    cdef Status status = 0 if crew.threads else add_thread()
    pthread_mutex_unlock(&mutex)
    return status


cdef bint on_notifier() noexcept nogil:
    return is_notifier


cdef void expect_delay() noexcept nogil:
    """Call it before running what may block, so that another thread stands by."""
    if not is_notifier:
        return
    pthread_mutex_lock(&mutex)
    if crew.idle == 0:
        add_thread()
    elif crew.first != NULL and not crew.watching:
        pthread_cond_signal(&posted)
    pthread_mutex_unlock(&mutex)


cdef void stop_notifier() noexcept:
    """It has no work left, though a thread may be stuck on a lock that an interrupt left held."""
    with nogil:
        pthread_mutex_lock(&mutex)
        crew.stopping = True
        pthread_cond_broadcast(&posted)
        pthread_mutex_unlock(&mutex)
        for _ in range(10 * STOP_MILLISECONDS):
            if count(&crew.threads, 0) == 0:
                break
            usleep(100)
