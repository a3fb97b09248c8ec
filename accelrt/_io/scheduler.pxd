from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Resource
from accelrt._core.signals cimport Watch
from accelrt._core.status cimport Status
from accelrt._core.threads cimport pthread_cond_t, pthread_mutex_t, pthread_t
from accelrt._io.state cimport Engine, Job, Piece, Request, RingEngine

cdef enum:
    DEFAULT_DEPTH = 64
    DEPTH_LIMIT = 1024
    HINTS = 8
    LINE_LIMIT = 128

cdef struct Inbox:
    Piece* first
    Piece* last
    int count

cdef struct Line:
    Job* first
    Job* last
    Job* hints[<int>HINTS]  # the last job of some ranks, so that most insertions need no search
    const void* cause       # what its jobs wait for
    bint is_stuck           # in this dispatch

cdef struct Stats:
    uint64_t submitted  # these six change atomically
    uint64_t completed
    uint64_t failed
    uint64_t cancelled
    uint64_t bytes_read
    uint64_t bytes_written
    int64_t in_flight
    int64_t most_in_flight
    int64_t waiting
    int64_t threads

# All that a forked child starts afresh. The mutex guards it.
cdef struct Activity:
    pthread_mutex_t mutex
    pthread_cond_t work_posted
    Stats stats
    bint stopping
    Line open
    Line* lines[<int>LINE_LIMIT]  # the first `line_count` are in use
    Line line_room[<int>LINE_LIMIT]
    int line_count
    bint lacks_lines            # in this dispatch
    uint64_t listed             # how many jobs are in all of those; finish_at_once reads it without the lock
    uint64_t sequence
    Piece* vacant               # as many as the depth allows to start
    int64_t disk_bytes          # asked of the disk by the pieces in flight
    int copying                 # threads that are bound by the CPU
    int64_t copying_rank        # of the piece that last joined them
    int urgent_priority         # lower ones leave room for it,
    int64_t urgent_until        # until this time
    Piece* writes               # those in flight that take turns, in the order in which they were cut
    int relayed                 # the pieces in flight that go through a buffer
    Inbox for_workers
    int workers
    int available               # workers that have no piece
    int sleeping                # those of them that nobody has woken
    int wakings
    Inbox for_ring
    bint ring_started
    bint ring_failed
    bint ring_sleeping

cdef struct Scheduler:
    Resource resource
    int depth
    Piece* pieces
    pthread_t* threads
    const RingEngine* ring_engine  # or NULL
    void* ring
    pthread_t ring_thread
    Scheduler* older
    Activity now


cdef Status open_scheduler(Scheduler* scheduler, int depth, const RingEngine* ring_engine) noexcept nogil
cdef Stats stats_of(Scheduler* scheduler) noexcept nogil
cdef bint uses_ring(Scheduler* scheduler) noexcept nogil
cdef bint is_inherited(const Job* job) noexcept nogil

# These take a job on which start_job has been called. The caller has entered the scheduler until the job is done.
cdef Status run_job(Scheduler* scheduler, Job* job, Watch* watch) noexcept nogil
cdef bint finish_at_once(Scheduler* scheduler, Job* job) noexcept nogil
cdef void accept_job(Scheduler* scheduler, Job* job, bint attended) noexcept nogil
cdef Status submit_job(Job* job, bint held) noexcept nogil
cdef void release_job(Job* job, Status verdict) noexcept nogil
cdef bint abort_job(Job* job, bint only_unstarted) noexcept nogil
cdef Status wait_job(Job* job, int64_t microseconds, Watch* watch) noexcept nogil


cdef Status start_job(Job* job) noexcept nogil
cdef void start_task(Job* job, Request* request, const Engine* engine) noexcept nogil
