"""What the engines share that move a device's memory through host buffers.

As a rule the scheduler hands a buffer between the disk and the copy. Here one thread does both, as for a path.
"""

from libc.stdint cimport int64_t, uintptr_t

from accelrt._core.status cimport Status, first_failure
from accelrt._io.buffers cimport borrow, find_memory, give_back, lay_out
from accelrt._io.state cimport (
    BLOCKING,
    CACHED,
    DEVICE_THREADS,
    DIRECT_ALIGNMENT,
    DISK,
    RUN_BYTES,
    RUN_LIMIT,
    FileState,
    Job,
    Loan,
    Request,
    Transfer,
    Way,
    bytes_in_buffer,
    copy_through,
    move,
    move_run,
    part_of,
    place_in_buffer,
)

cdef enum:
    HALF_BYTES = RUN_BYTES // 2


cdef Status take_buffer(FileState* file, const Transfer* transfer, Loan* loan, int64_t nbytes) noexcept nogil:
    borrow(transfer.engine.pool_of(transfer), loan, nbytes, transfer.write, file.priority)
    return find_memory(loan)


cdef Status run_through(FileState* file, Transfer* items, Transfer* staged, int count) noexcept nogil:
    """They fit one buffer. Unless this fails, each has its result."""
    cdef Loan loan
    cdef Status status = take_buffer(file, items, &loan, bytes_in_buffer(items, count))
    cdef int index
    if status == 0:
        lay_out(file, items, staged, count, loan.ptr)
        status = copy_through(items, staged, count) if items.write else 0
    if status == 0:
        move_run(file, staged, count)
        status = 0 if items.write else copy_through(items, staged, count)
    give_back(&loan)
    for index in range(count if status == 0 else 0):
        items[index].result = staged[index].result
    return status


cdef void relay_run(FileState* file, Transfer* items, int count) noexcept nogil:
    cdef Transfer[<int>RUN_LIMIT] staged
    cdef Status status = run_through(file, items, staged, count)
    cdef int index
    for index in range(count if status < 0 else 0):
        items[index].result = status


# A large transfer takes the buffer's halves in turn, so that one is copied while the disk has the other.
cdef struct Half:
    Transfer part
    Transfer staged


cdef Half half_at(FileState* file, const Transfer* whole, int64_t done, char* buffer, int turn) noexcept nogil:
    cdef Half half
    cdef int64_t room = HALF_BYTES - (whole.offset + done) % DIRECT_ALIGNMENT
    half.part = part_of(whole, done, min(whole.size - done, room))
    lay_out(file, &half.part, &half.staged, 1, buffer + turn % 2 * HALF_BYTES)
    return half


cdef Status read_by_halves(FileState* file, const Transfer* whole, char* buffer) noexcept nogil:
    cdef Half half = half_at(file, whole, 0, buffer, 0)
    cdef Status count = move(file, &half.staged), copying
    cdef int64_t done = 0
    cdef int turn = 0
    while count > 0:
        half.staged.result, done, turn = count, done + count, turn + 1
        copying = whole.engine.begin_copy(&half.part, &half.staged, 1)
        if copying < 0:
            return copying
        if count == half.part.size and done < whole.size:
            half = half_at(file, whole, done, buffer, turn)
            count = move(file, &half.staged)
        else:
            count = 0
        count = first_failure(count, whole.engine.end_copy(whole, copying))
    return count or done


cdef Status write_by_halves(FileState* file, const Transfer* whole, char* buffer) noexcept nogil:
    cdef Half half = half_at(file, whole, 0, buffer, 0), following
    cdef Status status = copy_through(&half.part, &half.staged, 1), copying
    cdef int64_t done = half.part.size
    cdef int turn = 1
    while status >= 0 and done < whole.size:
        following = half_at(file, whole, done, buffer, turn)
        copying = whole.engine.begin_copy(&following.part, &following.staged, 1)
        if copying < 0:
            return copying
        status = move(file, &half.staged)
        status = first_failure(status, whole.engine.end_copy(whole, copying))
        half, done, turn = following, done + following.part.size, turn + 1
    status = move(file, &half.staged) if status >= 0 else status
    return status if status < 0 else whole.size


cdef Status relay_transfer(FileState* file, const Transfer* transfer) noexcept nogil:
    cdef Transfer item = transfer[0], staged
    cdef Loan loan
    if transfer.size <= RUN_BYTES - place_in_buffer(0, NULL, transfer):
        return run_through(file, &item, &staged, 1) or item.result
    cdef Status status = take_buffer(file, transfer, &loan, RUN_BYTES)
    if status == 0 and transfer.write:
        status = write_by_halves(file, transfer, loan.ptr)
    elif status == 0:
        status = read_by_halves(file, transfer, loan.ptr)
    give_back(&loan)
    return status


cdef Way way_of(const Request* request, int64_t file_size) noexcept nogil:
    """That of its bytes between the file and a buffer."""
    cdef Request staged = request[0]
    if request.file.for_host.way_of == NULL:
        return BLOCKING
    if request.transfer.direct and not request.transfer.write:
        return DISK  # a buffer has room for whole blocks
    staged.transfer.ptr = <char*><uintptr_t>place_in_buffer(0, NULL, &request.transfer)
    return request.file.for_host.way_of(&staged, file_size)


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    cdef int threads = request.file.for_host.threads(job, request)
    return DEVICE_THREADS if request.way == CACHED else threads


cdef void complete_relay(Engine* engine) noexcept nogil:
    engine.way_of, engine.threads, engine.move, engine.move_run = way_of, threads_for, relay_transfer, relay_run
