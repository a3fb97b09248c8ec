"""A Neuron tensor's bytes, and the order of the work on them. Both accelrt.neuron and file I/O need that."""

cimport cython

from libc.stdlib cimport qsort
from accelrt._core.resource cimport enter, leave
from accelrt._core.status cimport check
from accelrt._core.threads cimport (
    Py_IsFinalizing,
    atomic_add,
    atomic_store,
    atomic_sub,
    pthread_atfork,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)

cdef pthread_mutex_t mutex  # its holder never needs the GIL
cdef pthread_cond_t ended
cdef Booking* latest
cdef uint64_t tickets = 0, generation = 0, places = 0


cdef class NeuronMemory(Handle):
    """The base of neuron.Tensor: bytes that have no address, and that only the runtime can copy."""


@cython.final
@cython.no_gc_clear
cdef class TensorUse:
    """While it exists, close() does not free the tensor."""

    def __dealloc__(self):
        if self.memory is not None and not Py_IsFinalizing():
            with nogil:
                leave(&self.memory.state.resource, 0)


cdef TensorUse use_tensor(NeuronMemory memory):
    cdef TensorUse use = TensorUse.__new__(TensorUse)
    check(enter(&memory.state.resource))
    use.memory = memory
    return use


cdef int64_t new_place(int64_t nbytes) noexcept nogil:
    return atomic_add(&places, nbytes)


cdef void start_afresh() noexcept nogil:
    global latest, generation
    pthread_mutex_init(&mutex, NULL)
    pthread_cond_init(&ended, NULL)
    latest, generation = NULL, generation + 1
    atomic_store(&bookings, 0)
    atomic_store(&transfer_bookings, 0)


start_afresh()
pthread_atfork(NULL, NULL, start_afresh)


cdef void book(Booking* booking, const Footprint* footprint, int kind) noexcept nogil:
    global latest, tickets
    pthread_mutex_lock(&mutex)
    tickets += 1
    booking[0] = Booking(footprint, kind, tickets, generation, latest, NULL)
    if latest != NULL:
        latest.later = booking
    latest = booking
    atomic_add(&bookings, 1)
    atomic_add(&transfer_bookings, kind == TRANSFER)
    pthread_mutex_unlock(&mutex)


cdef void end_booking(Booking* booking) noexcept nogil:
    """Calling it again, or for one that was never made, does nothing."""
    pthread_mutex_lock(&mutex)
    if booking.footprint != NULL and booking.generation == generation:
        (&latest if booking.later == NULL else &booking.later.earlier)[0] = booking.earlier
        if booking.earlier != NULL:
            booking.earlier.later = booking.later
        atomic_sub(&bookings, 1)
        atomic_sub(&transfer_bookings, booking.kind == TRANSFER)
        pthread_cond_broadcast(&ended)
    booking.footprint = NULL
    pthread_mutex_unlock(&mutex)


cdef int compare_starts(const void* one, const void* other) noexcept nogil:
    return ((<Touch*>one).start > (<Touch*>other).start) - ((<Touch*>one).start < (<Touch*>other).start)


cdef void sort_footprint(Footprint* footprint) noexcept nogil:
    """For one that writes all of its bytes or none. A transfer may have thousands of touches to search."""
    cdef Touch* touches = footprint.touches
    cdef int index, kept = 0
    qsort(touches, footprint.count, sizeof(Touch), compare_starts)
    for index in range(footprint.count):
        if kept and touches[index].start <= touches[kept - 1].end:
            touches[kept - 1].end = max(touches[kept - 1].end, touches[index].end)
        elif touches[index].start < touches[index].end:
            touches[kept] = touches[index]
            kept += 1
    footprint.count, footprint.written, footprint.is_sorted = kept, min(footprint.written, kept), True


cdef bint meets(const Touch* touch, const Footprint* footprint) noexcept nogil:
    cdef int index, middle, low = 0, high = footprint.count
    while footprint.is_sorted and high - low > 1:
        middle = (low + high) // 2
        if footprint.touches[middle - 1].end <= touch.start:
            low = middle
        else:
            high = middle
    for index in range(low, high):
        if max(touch.start, footprint.touches[index].start) < min(touch.end, footprint.touches[index].end):
            return True
    return False


cdef bint writes_into(const Footprint* writer, const Footprint* other) noexcept nogil:
    cdef int index
    for index in range(writer.written):
        if meets(&writer.touches[index], other):
            return True
    return False


cdef void await_bookings(const Footprint* footprint, const Booking* own, int kinds) noexcept nogil:
    """For those before `own`, or else those so far.

    Calls start in the order of their bookings, so any thread may wait for one. Transfers start by priority, so only a
    caller's thread may wait for one: a scheduler's might be the thread that the transfer needs.
    """
    pthread_mutex_lock(&mutex)
    cdef uint64_t last_ticket = tickets
    cdef const Booking* other = latest if own == NULL else own.earlier
    while other != NULL:
        if other.ticket > last_ticket or not other.kind & kinds or not (
            writes_into(other.footprint, footprint) or writes_into(footprint, other.footprint)
        ):
            other = other.earlier
            continue
        last_ticket = other.ticket
        pthread_cond_wait(&ended, &mutex)
        other = latest if own == NULL else own.earlier
    pthread_mutex_unlock(&mutex)
