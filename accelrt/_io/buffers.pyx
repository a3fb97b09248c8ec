"""The host buffers between a file and a device, which are lent by priority.

A scheduler's piece keeps its loan between threads, and so may need a worker to end it. Some room is therefore kept for
the threads that wait here, or all the workers could be waiting for loans that only a worker can end.
"""

from libc.stdint cimport uint64_t

from accelrt._core.span cimport HOST
from accelrt._core.threads cimport (
    atomic_load_pointer,
    atomic_store_pointer,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_wait,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from accelrt._io.state cimport RUN_BYTES, SLABS, place_in_buffer
from accelrt._io.threads cimport microseconds_now

cdef enum:
    UNITS = 64  # of a slab, each a bit of one word
    UNIT_BYTES = RUN_BYTES // UNITS
    KEPT_SLABS = 2
    # Stores leave room for loads. Those that wait and those that do not may each have this much.
    WRITE_UNITS = 12 * UNITS
    URGENT_MICROSECONDS = 100000  # after a refusal, lower priorities keep to half of the slabs for this long


cdef void open_pool(Pool* pool, Status (*allocate)(Pool* pool, void** slab) noexcept nogil) noexcept nogil:
    """The pool is all zeros. It allocates a slab only when that is first needed."""
    pool.allocate = allocate
    pthread_mutex_init(&pool.mutex, NULL)
    pthread_mutex_init(&pool.allocating, NULL)
    pthread_cond_init(&pool.lent, NULL)


cdef inline uint64_t bits_of(const Loan* loan) noexcept nogil:
    return ~<uint64_t>0 >> (UNITS - loan.units) << loan.start


cdef inline bint is_over_share(const Pool* pool, const Loan* loan) noexcept nogil:
    return loan.write and pool.written[loan.waits] + loan.units > WRITE_UNITS


cdef bint place(Pool* pool, Loan* loan, int slabs) noexcept nogil:
    """In the first stretch that is long enough, so that few slabs are ever allocated."""
    cdef int slab, start
    for slab in range(slabs):
        for start in range(0, UNITS - loan.units + 1 if ~pool.taken[slab] else 0):
            loan.start = start
            if pool.taken[slab] & bits_of(loan) == 0:
                pool.taken[slab] |= bits_of(loan)
                pool.written[loan.waits] += loan.write * loan.units
                loan.pool, loan.slab = pool, slab
                note_address(loan)
                return True
    return False


cdef inline void note_address(Loan* loan) noexcept nogil:
    cdef char* slab = <char*>atomic_load_pointer(&loan.pool.slabs[loan.slab])
    loan.ptr = NULL if slab == NULL else slab + loan.start * UNIT_BYTES


cdef void serve_waiters(Pool* pool) noexcept nogil:
    cdef Loan** link = &pool.waiting
    while link[0] != NULL:
        if is_over_share(pool, link[0]):
            link = &link[0].next
        elif place(pool, link[0], SLABS):
            link[0] = link[0].next
            pthread_cond_broadcast(&pool.lent)
        else:
            break


cdef inline Loan asking_for(int64_t nbytes, bint write, int priority, bint waits) noexcept nogil:
    cdef int units = <int>((max(nbytes, 1) - 1) // UNIT_BYTES + 1)
    return Loan(NULL, NULL, 0, 0, units, write, waits, priority, NULL)


cdef void borrow(Pool* pool, Loan* loan, int64_t nbytes, bint write, int priority) noexcept nogil:
    cdef Loan** link = &pool.waiting
    loan[0] = asking_for(nbytes, write, priority, True)
    pthread_mutex_lock(&pool.mutex)
    while link[0] != NULL and link[0].priority >= priority:
        link = &link[0].next
    loan.next, link[0] = link[0], loan
    serve_waiters(pool)
    while loan.pool == NULL:
        pthread_cond_wait(&pool.lent, &pool.mutex)
    pthread_mutex_unlock(&pool.mutex)


cdef bint try_to_borrow(Pool* pool, Loan* loan, int64_t nbytes, bint write, int priority) noexcept nogil:
    loan[0] = asking_for(nbytes, write, priority, False)
    pthread_mutex_lock(&pool.mutex)
    cdef Loan* waiter = pool.waiting
    while waiter != NULL and is_over_share(pool, waiter):
        waiter = waiter.next
    cdef bint gives_way = priority < pool.urgent_priority and microseconds_now() < pool.urgent_until
    if not is_over_share(pool, loan) and (waiter == NULL or waiter.priority < priority):
        if not place(pool, loan, SLABS // 2 if gives_way else SLABS - KEPT_SLABS) and not gives_way:
            pool.urgent_priority, pool.urgent_until = priority, microseconds_now() + URGENT_MICROSECONDS
    pthread_mutex_unlock(&pool.mutex)
    return loan.pool != NULL


cdef Status find_memory(Loan* loan) noexcept nogil:
    """Set its `ptr`, if that is NULL. It may allocate, which is slow."""
    cdef Pool* pool = loan.pool
    cdef void* slab = NULL
    cdef Status status = 0
    if loan.ptr == NULL:
        pthread_mutex_lock(&pool.allocating)
        if pool.slabs[loan.slab] == NULL:
            status = pool.allocate(pool, &slab)
            atomic_store_pointer(&pool.slabs[loan.slab], slab)
        pthread_mutex_unlock(&pool.allocating)
        note_address(loan)
    return status


cdef void give_back(Loan* loan) noexcept nogil:
    cdef Pool* pool = loan.pool
    pthread_mutex_lock(&pool.mutex)
    pool.taken[loan.slab] &= ~bits_of(loan)
    pool.written[loan.waits] -= loan.write * loan.units
    serve_waiters(pool)
    pthread_mutex_unlock(&pool.mutex)
    loan.pool = NULL


cdef void free_idle(Pool* pool, void (*release)(Pool* pool, void* slab) noexcept nogil) noexcept nogil:
    cdef int slab
    pthread_mutex_lock(&pool.mutex)
    for slab in range(<int>SLABS):
        if not pool.taken[slab] and pool.slabs[slab] != NULL:
            release(pool, pool.slabs[slab])
            pool.slabs[slab] = NULL
    pthread_mutex_unlock(&pool.mutex)


cdef void lay_out(
    const FileState* file, const Transfer* items, Transfer* staged, int count, char* buffer
) noexcept nogil:
    """Fill `staged` with the transfers between the file and the buffer that stand for `items`."""
    cdef int64_t end = 0
    cdef int index
    for index in range(count):
        end = place_in_buffer(end, &items[index - 1] if index else NULL, &items[index])
        staged[index] = items[index]
        staged[index].ptr, staged[index].device, staged[index].tensor = buffer + end, HOST, NULL
        staged[index].engine = file.for_host
        end += items[index].size
