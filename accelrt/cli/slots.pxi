# A request with its buffer, and the way by which the queue's threads hand it back.

from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from accelrt._core.threads cimport (
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt._io.state cimport Job, Request

cdef struct Slot:
    Job job  # first, so that a job leads to its slot
    Request request
    Returns* returns
    int64_t began
    int64_t ended
    bint is_spare
    Slot* next_spare
    Slot* next  # of the idle ones, or of the returned ones

cdef struct Line:
    Slot* first
    Slot* last
    int count

cdef struct Returns:
    pthread_mutex_t mutex
    pthread_cond_t enough
    Line line
    int wanted


cdef inline int64_t nanoseconds_now() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000000 + now.tv_nsec


cdef inline void join(Line* line, Slot* slot) noexcept nogil:
    (&line.last.next if line.count else &line.first)[0] = slot
    line.last = slot
    line.count += 1


cdef inline Slot* take_first(Line* line) noexcept nogil:
    cdef Slot* slot = line.first
    line.first = slot.next
    line.count -= 1
    return slot


cdef void hand_back(Job* job) noexcept nogil:
    cdef Slot* slot = <Slot*>job
    cdef Returns* returns = slot.returns
    pthread_mutex_lock(&returns.mutex)
    slot.ended = nanoseconds_now()
    join(&returns.line, slot)
    if returns.line.count == returns.wanted:
        pthread_cond_signal(&returns.enough)
    pthread_mutex_unlock(&returns.mutex)


cdef Line await_returns(Returns* returns, int wanted) noexcept nogil:
    """At least that many slots, in the order in which they ended."""
    pthread_mutex_lock(&returns.mutex)
    returns.wanted = wanted
    while returns.line.count < wanted:
        pthread_cond_wait(&returns.enough, &returns.mutex)
    cdef Line returned = returns.line
    returns.line.count = returns.wanted = 0
    pthread_mutex_unlock(&returns.mutex)
    return returned
