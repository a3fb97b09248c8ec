# A job is the requests of one call. The scheduler cuts it into pieces, and each piece is in flight once.

from libc.stdint cimport int64_t, uint64_t

from accelrt._core.status cimport Status
from accelrt._core.threads cimport pthread_cond_t
from accelrt.cufile._paths cimport Claims
from accelrt.cufile._state cimport Request, Transfer, Way

cdef struct Job:
    Request* requests
    int64_t count
    bint write
    bint sync
    bint allows_holes
    int priority
    void (*on_done)(Job*) noexcept nogil  # called with the scheduler's lock; or NULL
    Status (*task)(Job*) noexcept nogil   # only for start_task

    # Set by start_job.
    Claims claims       # only if it writes paths, and then its maker calls withdraw_all at the end
    int64_t nbytes
    int64_t chunk       # of a large request that is not direct
    int run_limit
    int copiers         # how many threads its cached reads can use
    int64_t next        # the request to cut from,
    int64_t turn        # and how many chunks it has given
    int64_t first_cold  # the small reads that were not in the page cache
    int64_t last_cold
    int64_t next_sync
    uint64_t aborted

    # The scheduler's, under its lock.
    void* scheduler
    uint64_t generation
    int64_t rank
    Job* earlier
    Job* later
    bint listed
    bint attended       # a thread that waits for it also works on it
    int in_flight
    int on_workers
    int waiters
    uint64_t started
    uint64_t done
    pthread_cond_t settled

cdef struct Piece:
    Job* job
    Request* first
    int count        # of whole requests; 0 for a chunk of one
    Way way
    Transfer part    # the chunk, or what is left of a request. Its result is the bytes moved so far, or a failure.
    int64_t nbytes   # what it asks of the disk at once
    bint has_turn
    Piece* next


cdef Status start_job(Job* job) noexcept nogil
cdef void start_task(Job* job, Request* request, Status (*task)(Job*) noexcept nogil) noexcept nogil
cdef Request* next_request(Job* job, Way* way) noexcept nogil
cdef bint takes_turns(const Request* request) noexcept nogil
cdef bint cut(Job* job, Piece* piece) noexcept nogil
cdef bint run_piece(Piece* piece) noexcept nogil
cdef void record(Piece* piece) noexcept nogil
cdef bint is_exhausted(Job* job) noexcept nogil
cdef void give_up(Job* job, Status reason) noexcept nogil
cdef bint read_at_once(Job* job) noexcept nogil
