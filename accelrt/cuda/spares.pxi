# What is kept for reuse: events, so that ordering creates nothing, and the handles of cuBLAS and cuDNN.
#
# Destroying such a handle waits for the whole device. cuBLAS so ruins any thread's capture, and nothing can tell
# whether there is one. So a process keeps as many as it has had open at once.

from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, gate_of, pass_gate
from accelrt._core.status cimport Status
from accelrt._core.threads cimport (
    atomic_add,
    atomic_load,
    atomic_load_pointer,
    atomic_replace,
    atomic_sub,
    atomic_swap_pointer,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt.cuda._context cimport MAX_DEVICES, ContextState, activate, restore
from accelrt.raw cimport CU_EVENT_DISABLE_TIMING, CUevent

cdef enum:
    EVENTS_STOCKED = 12  # a stream's checkpoints, and a few for ordering
    EVENTS_KEPT = 64

cdef struct Shelf:
    uint64_t stocked
    void* events[<int>EVENTS_KEPT]  # each slot changes hands atomically, so hot calls take no lock

cdef struct Spare:
    ContextState* context
    Release destroy
    const char* kind
    void* handle
    Spare* older

cdef Shelf shelves[<int>MAX_DEVICES]
cdef uint64_t event_count = 0  # on a shelf or lent
cdef Spare* newest = NULL
cdef pthread_mutex_t handles_mutex
pthread_mutex_init(&handles_mutex, NULL)


cdef Status destroy_event(void* event) noexcept nogil:
    return vendor.cuEventDestroy_v2(<CUevent>event)


cdef Status create_event(CUevent* event) noexcept nogil:
    cdef Status status = vendor.cuEventCreate(event, CU_EVENT_DISABLE_TIMING)
    if status == 0:
        atomic_add(&event_count, 1)
    return status


cdef Status stock_events(ContextState* context) noexcept nogil:
    """Give the device its first events, once."""
    cdef Shelf* shelf = &shelves[context.device]
    cdef CUevent event = NULL
    if atomic_load(&shelf.stocked) >= EVENTS_STOCKED:
        return 0
    cdef Status token = activate(context), status = 0
    if token < 0:
        return token
    while status == 0 and atomic_add(&shelf.stocked, 1) < EVENTS_STOCKED:
        status = create_event(&event) or return_event(context, event)
    return restore(token, status)


cdef Status take_event(ContextState* context, CUevent* event) noexcept nogil:
    """The context must be current."""
    cdef void** events = shelves[context.device].events
    cdef int slot
    for slot in range(<int>EVENTS_KEPT):
        if atomic_load_pointer(&events[slot]) != NULL:
            event[0] = <CUevent>atomic_swap_pointer(&events[slot], NULL)
            if event[0] != NULL:
                return 0
    return create_event(event)


cdef Status return_event(ContextState* context, CUevent event) noexcept nogil:
    """A stream that waits for it may still be waiting: the driver noted what it marked at the time."""
    cdef uint64_t* events = <uint64_t*>shelves[context.device].events
    cdef uint64_t vacant
    cdef int slot
    if event == NULL:
        return 0
    for slot in range(<int>EVENTS_KEPT):
        vacant = 0
        if atomic_load(&events[slot]) == 0 and atomic_replace(&events[slot], &vacant, <uint64_t>event):
            return 0
    atomic_sub(&event_count, 1)
    return dispose(context, destroy_event, event)


cdef void* take_handle(ContextState* context, Release destroy) noexcept nogil:
    """A spare handle of the kind that `destroy` frees, or NULL. Its stream and modes are its last owner's."""
    cdef Spare** link = &newest
    cdef Spare* spare
    cdef void* handle = NULL
    pthread_mutex_lock(&handles_mutex)
    while link[0] != NULL and (link[0].context != context or link[0].destroy != destroy):
        link = &link[0].older
    spare = link[0]
    if spare != NULL:
        handle, link[0] = spare.handle, spare.older
    pthread_mutex_unlock(&handles_mutex)
    free(spare)
    return handle


cdef Status return_handle(ContextState* context, Release destroy, const char* kind, void* handle) noexcept nogil:
    global newest
    cdef Spare* spare = <Spare*>malloc(sizeof(Spare)) if handle != NULL else NULL
    if spare == NULL:
        return dispose(context, destroy, handle)
    pthread_mutex_lock(&handles_mutex)
    spare[0] = Spare(context, destroy, kind, handle, newest)
    newest = spare
    pthread_mutex_unlock(&handles_mutex)
    return 0


def counts():
    """How many of each kind there are, so that a test can tell them from leaks."""
    cdef dict found = {"event": atomic_load(&event_count)}
    cdef Spare* spare
    if pass_gate(gate_of(CUDA_RUNTIME)) < 0:  # a fork may have caught the mutex locked
        return found
    with nogil:
        pthread_mutex_lock(&handles_mutex)
    try:
        spare = newest
        while spare != NULL:
            kind = spare.kind.decode()
            found[kind], spare = found.get(kind, 0) + 1, spare.older
    finally:
        pthread_mutex_unlock(&handles_mutex)
    return found


def destroy_handles():
    """For a test that counts what is left. No thread may be capturing."""
    global newest
    cdef Spare* spare
    cdef Spare* older
    if pass_gate(gate_of(CUDA_RUNTIME)) < 0:
        return
    with nogil:
        pthread_mutex_lock(&handles_mutex)
        spare, newest = newest, NULL
        pthread_mutex_unlock(&handles_mutex)
        while spare != NULL:
            dispose(spare.context, spare.destroy, spare.handle)
            older = spare.older
            free(spare)
            spare = older
