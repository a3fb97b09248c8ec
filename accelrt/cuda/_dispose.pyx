"""Give handles back to the vendor without breaking a graph capture, accelrt's or another library's."""

from libc.stdlib cimport free, malloc

from accelrt._core.resource cimport pass_gate
from accelrt._core.status cimport first_failure
from accelrt._core.threads cimport (
    atomic_add,
    atomic_load,
    atomic_sub,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt.cuda._context cimport activate_relaxed, restore

include "spares.pxi"

cdef struct Postponed:
    ContextState* context
    Release release
    void* handle
    Postponed* later

# What waits for the last capture to end, oldest first: children were given up before their parents.
cdef Postponed* oldest = NULL
cdef Postponed** end_of_queue = &oldest
cdef pthread_mutex_t queue_mutex
pthread_mutex_init(&queue_mutex, NULL)


cdef Status call_relaxed(ContextState* context, Release call, void* handle) noexcept nogil:
    """Make a call that another library's capture would otherwise take for a mistake."""
    cdef Status token = activate_relaxed(context)
    if token < 0:
        token = activate_relaxed(context)  # a second try, since the alternative is a leak
    return restore(token, call(handle)) if token >= 0 else token


cdef bint postpone(ContextState* context, Release release, void* handle) noexcept nogil:
    global end_of_queue
    cdef Postponed* entry = NULL
    pthread_mutex_lock(&queue_mutex)
    if atomic_load(&open_captures):
        entry = <Postponed*>malloc(sizeof(Postponed))
    if entry != NULL:
        entry[0] = Postponed(context, release, handle, NULL)
        end_of_queue[0] = entry
        end_of_queue = &entry.later
    pthread_mutex_unlock(&queue_mutex)
    return entry != NULL


cdef Status dispose(ContextState* context, Release release, void* handle) noexcept nogil:
    """Every CUDA destructor comes through here."""
    if handle == NULL or pass_gate(context.resource.gate) < 0:
        return 0
    if atomic_load(&open_captures) and postpone(context, release, handle):
        return 0
    return call_relaxed(context, release, handle)


cdef void capture_opened() noexcept nogil:
    atomic_add(&open_captures, 1)


cdef Status capture_closed() noexcept nogil:
    global oldest, end_of_queue
    cdef Postponed* entry = NULL
    cdef Postponed* later
    cdef Status status = 0
    pthread_mutex_lock(&queue_mutex)
    if atomic_sub(&open_captures, 1) == 1:
        entry, oldest, end_of_queue = oldest, NULL, &oldest
    pthread_mutex_unlock(&queue_mutex)
    while entry != NULL:
        status = first_failure(status, dispose(entry.context, entry.release, entry.handle))
        later = entry.later
        free(entry)
        entry = later
    return status
