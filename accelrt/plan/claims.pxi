# Give a resource to one thread at a time, in such a way that a forked child can take it from a thread that is gone.

from libc.stdint cimport uint64_t

from accelrt._core.resource cimport Resource, enter, leave
from accelrt._core.status cimport RUNNING, Status, refused
from accelrt._core.threads cimport atomic_add, atomic_replace, atomic_store, pthread_atfork


cdef extern from * nogil:
    "static __thread uint64_t accelrt_thread_number;"
    uint64_t thread_number "accelrt_thread_number"  # from 1, given at its first claim and never given again

cdef uint64_t numbered = 0
cdef uint64_t numbered_at_fork = 0
cdef uint64_t survivor = 0


cdef void note_fork() noexcept nogil:
    global numbered_at_fork, survivor
    numbered_at_fork, survivor = numbered, thread_number


pthread_atfork(NULL, NULL, note_fork)


cdef inline Status claim(Resource* resource, uint64_t* claimant, bint has_entered) noexcept nogil:
    """`claimant` is a word of the resource's own. It is 0, or a thread's number and a bit for `has_entered`."""
    global thread_number
    cdef uint64_t found = 0
    if thread_number == 0:
        thread_number = atomic_add(&numbered, 1) + 1
    while not atomic_replace(claimant, &found, thread_number << 1 | has_entered):
        if found >> 1 > numbered_at_fork or (found != 0 and found >> 1 == survivor):
            return refused(RUNNING)
    if found & 1:
        leave(resource, 0)  # in place of the thread that is gone
    return 0


cdef Status enter_claimed(Resource* resource, uint64_t* claimant) noexcept nogil:
    """Like enter_alone."""
    cdef Status status = enter(resource)
    if status < 0:
        return status
    status = claim(resource, claimant, True)
    return leave(resource, status) if status < 0 else 0


cdef Status leave_claimed(Resource* resource, uint64_t* claimant, Status result) noexcept nogil:
    atomic_store(claimant, 0)
    return leave(resource, result)
