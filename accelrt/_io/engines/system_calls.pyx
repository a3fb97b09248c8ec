"""Move host memory with system calls, apart from the blocks that cuFile is rewriting."""

from libc.errno cimport EFAULT, EINTR, EINVAL, EIO, ENOSYS, EOPNOTSUPP, errno
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from posix.fcntl cimport F_SETFL, O_DIRECT, fcntl
from posix.mman cimport madvise, mincore
from posix.stat cimport S_ISREG, fstat, struct_stat
from posix.stdlib cimport posix_memalign
from posix.uio cimport iovec
from posix.unistd cimport _SC_PAGESIZE, pread, pwrite, sysconf

from accelrt._core.resource cimport HOST_RUNTIME, gate_of
from accelrt._core.status cimport OUT_OF_MEMORY, Status, refused, system_failure
from accelrt._core.threads cimport atomic_load, atomic_store, pthread_atfork
from accelrt._io.state cimport (
    ANY_THREADS,
    BLOCKING,
    CACHED,
    DIRECT_ALIGNMENT,
    DISK,
    LARGE_READ_BYTES,
    RUN_LIMIT,
    Job,
    Request,
    Way,
    part_of,
    stretch_length,
)

include "cold_reads.pxi"


# cuFile writes part of a block by reading, changing and writing all of it, which would undo any write in between.
#
# So it does that alone in its file. Writes by system calls may run beside one another.

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_rwlock_t:
        pass
    ctypedef struct pthread_rwlockattr_t:
        pass
    enum:
        PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP
    int pthread_rwlockattr_init(pthread_rwlockattr_t*)
    int pthread_rwlockattr_setkind_np(pthread_rwlockattr_t*, int kind)
    int pthread_rwlock_init(pthread_rwlock_t*, const pthread_rwlockattr_t*)
    int pthread_rwlock_rdlock(pthread_rwlock_t*)
    int pthread_rwlock_wrlock(pthread_rwlock_t*)
    int pthread_rwlock_unlock(pthread_rwlock_t*)

cdef enum:
    LOCK_COUNT = 64

cdef pthread_rwlock_t locks[<int>LOCK_COUNT]  # by inode


cdef void renew_locks() noexcept nogil:
    cdef pthread_rwlockattr_t fair
    cdef int index
    pthread_rwlockattr_init(&fair)
    pthread_rwlockattr_setkind_np(&fair, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP)
    for index in range(<int>LOCK_COUNT):
        pthread_rwlock_init(&locks[index], &fair)


renew_locks()
pthread_atfork(NULL, NULL, renew_locks)  # the threads that held them do not exist in the child


cdef bint writes_part_of_a_block(const Transfer* piece) noexcept nogil:
    return piece.write and (piece.offset | piece.size) % DIRECT_ALIGNMENT != 0


cdef void* lock_blocks(const FileState* file, const Transfer* piece, bint by_cufile) noexcept nogil:
    """Hand the result to unlock_blocks."""
    cdef pthread_rwlock_t* lock = &locks[file.inode % LOCK_COUNT]
    if not writes_part_of_a_block(piece):
        return NULL
    if by_cufile:
        pthread_rwlock_wrlock(lock)
    else:
        pthread_rwlock_rdlock(lock)
    return lock


cdef void unlock_blocks(void* lock) noexcept nogil:
    if lock != NULL:
        pthread_rwlock_unlock(<pthread_rwlock_t*>lock)


# Move host memory with system calls.

cdef extern from "<sys/uio.h>" nogil:
    ssize_t preadv(int descriptor, const iovec* parts, int count, long offset)
    ssize_t pwritev(int descriptor, const iovec* parts, int count, long offset)
    ssize_t preadv2(int descriptor, const iovec* parts, int count, long offset, int flags)

cdef enum:
    BOUNCE_BYTES = 1 << 20
    RWF_NOWAIT = 8
    POPULATE_WRITE = 23  # MADV_POPULATE_WRITE, which came with Linux 5.14; before that it fails, and does no harm
    STREAM_THREADS = 8  # for a large uncached read, each with the kernel's readahead behind it


cdef inline Status system_call(int descriptor, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    cdef ssize_t count
    while True:
        count = pwrite(descriptor, ptr, size, offset) if write else pread(descriptor, ptr, size, offset)
        if count >= 0:
            return count
        if errno != EINTR:
            return system_failure(errno)


cdef Status cached_call(const FileState* file, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    if file.descriptor != file.direct_descriptor:
        return system_call(file.descriptor, ptr, size, offset, write)
    if fcntl(file.descriptor, F_SETFL, 0) != 0:
        return system_failure(errno)
    cdef Status count = system_call(file.descriptor, ptr, size, offset, write)
    return count if fcntl(file.descriptor, F_SETFL, O_DIRECT) == 0 else system_failure(errno)


cdef Status bounced_call(const FileState* file, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    """A read takes all the blocks that it touches. A write is of whole blocks."""
    cdef int64_t skew = offset % DIRECT_ALIGNMENT, wanted = min(size, BOUNCE_BYTES - skew)
    cdef int64_t blocks = (skew + wanted + DIRECT_ALIGNMENT - 1) // DIRECT_ALIGNMENT * DIRECT_ALIGNMENT
    cdef void* bounce = NULL
    if posix_memalign(&bounce, DIRECT_ALIGNMENT, blocks) != 0:
        return refused(OUT_OF_MEMORY)
    if write:
        memcpy(bounce, ptr, wanted)
    cdef Status count = system_call(file.direct_descriptor, <char*>bounce, blocks, offset - skew, write)
    if count > 0 and not write:
        count = min(max(count - skew, 0), wanted)
        memcpy(ptr, <char*>bounce + skew, count)
    free(bounce)
    return count


cdef Status direct_call(const FileState* file, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    """O_DIRECT takes whole blocks at aligned addresses. A write of part of a block goes through the page cache."""
    cdef int64_t into_block = offset % DIRECT_ALIGNMENT
    cdef bint is_in_step = (<uintptr_t>ptr - offset) % DIRECT_ALIGNMENT == 0
    cdef struct_stat facts
    if not write and fstat(file.descriptor, &facts) == 0 and S_ISREG(facts.st_mode):
        size = min(size, facts.st_size - offset)  # or the kernel would fill the rest of the last block
        if size <= 0:
            return cached_call(file, ptr, 1, offset, write)
    if not write and (not is_in_step or (size < LARGE_READ_BYTES and (offset | size) % DIRECT_ALIGNMENT)):
        return bounced_call(file, ptr, size, offset, write)
    if into_block or size < DIRECT_ALIGNMENT:
        size = min(size, DIRECT_ALIGNMENT - into_block)
        return cached_call(file, ptr, size, offset, write) if write else bounced_call(file, ptr, size, offset, write)
    size -= size % DIRECT_ALIGNMENT
    if not is_in_step:
        return bounced_call(file, ptr, size, offset, write)
    cdef Status count = system_call(file.direct_descriptor, ptr, size, offset, write)
    # The kernel cannot pin every kind of memory, such as that of some drivers.
    return count if count != system_failure(EFAULT) else cached_call(file, ptr, size, offset, write)


cdef inline Status call_until_done(const FileState* file, const Transfer* piece) noexcept nogil:
    cdef int64_t done = 0
    cdef Status count
    while done < piece.size:
        if piece.direct:
            count = direct_call(file, piece.ptr + done, piece.size - done, piece.offset + done, piece.write)
        else:
            count = system_call(file.descriptor, piece.ptr + done, piece.size - done, piece.offset + done, piece.write)
        if count <= 0:
            return count or (system_failure(EIO) if piece.write else done)
        done += count
    return done


cdef Status posix_transfer(FileState* file, const Transfer* piece) noexcept nogil:
    if not piece.write:
        return call_until_done(file, piece)
    cdef void* lock = lock_blocks(file, piece, False)
    cdef Status status = call_until_done(file, piece)
    unlock_blocks(lock)
    return status


cdef inline char* page_of(char* ptr) noexcept nogil:
    return ptr - <uintptr_t>ptr % sysconf(_SC_PAGESIZE)


cdef void populate_if_fresh(const FileState* file, const Transfer* read) noexcept nogil:
    """For memory that was never touched, a fault for each page would cost more than the copy."""
    cdef char* start = page_of(read.ptr)
    cdef unsigned char state = 1
    cdef struct_stat facts
    mincore(page_of(read.ptr + read.size // 2), 1, &state)
    if not state & 1 and fstat(file.descriptor, &facts) == 0 and facts.st_size > read.offset:
        madvise(start, read.ptr - start + min(read.size, facts.st_size - read.offset), POPULATE_WRITE)


cdef bint read_one_if_cached(FileState* file, Transfer* piece) noexcept nogil:
    cdef iovec rest
    cdef ssize_t count = 1
    while piece.result < piece.size and count > 0 and not atomic_load(&file.always_waits):
        rest.iov_base, rest.iov_len = piece.ptr + piece.result, piece.size - piece.result
        count = preadv2(file.descriptor, &rest, 1, piece.offset + piece.result, RWF_NOWAIT)
        piece.result += max(count, 0)
    if count < 0 and errno in (EOPNOTSUPP, ENOSYS, EINVAL):
        atomic_store(&file.always_waits, True)
    # Linux 5.9 and 5.10 answer 0 for data that is not cached, so an ordinary read confirms the end of the file.
    if count == 0:
        count = system_call(file.descriptor, <char*>rest.iov_base, rest.iov_len, piece.offset + piece.result, False)
        return count == 0
    return piece.result == piece.size


# Neighbours in the file are first tried in one call. Single calls move what that leaves, and so learn why it did.

cdef Transfer list_parts(const Transfer* items, int count, iovec* parts) noexcept nogil:
    """Returns the stretch of the file that they make."""
    cdef Transfer whole = part_of(items, 0, 0)
    cdef int index
    for index in range(count):
        parts[index], whole.size = iovec(items[index].ptr, items[index].size), whole.size + items[index].size
    return whole


cdef void share_out(Transfer* items, int count, int64_t nbytes) noexcept nogil:
    cdef int index
    for index in range(count):
        items[index].result = min(max(nbytes, 0), items[index].size)
        nbytes -= items[index].size


cdef bint suits_o_direct(const FileState* file, const Transfer* whole, const iovec* parts, int count) noexcept nogil:
    cdef struct_stat facts
    cdef uintptr_t bits = whole.offset
    cdef int index
    for index in range(count):
        bits |= <uintptr_t>parts[index].iov_base | parts[index].iov_len
    if bits % DIRECT_ALIGNMENT or whole.write:
        return bits % DIRECT_ALIGNMENT == 0
    return fstat(file.descriptor, &facts) == 0 and whole.offset + whole.size <= facts.st_size


cdef int64_t move_by_bounce(const FileState* file, Transfer* whole, const iovec* parts, int count) noexcept nogil:
    cdef int64_t skew = whole.offset % DIRECT_ALIGNMENT, done = 0
    cdef void* bounce = NULL
    cdef int index
    if posix_memalign(&bounce, DIRECT_ALIGNMENT, skew + whole.size) != 0:
        return 0
    whole.ptr = <char*>bounce + skew
    for index in range(count if whole.write else 0):
        memcpy(whole.ptr + done, parts[index].iov_base, parts[index].iov_len)
        done += parts[index].iov_len
    cdef Status moved = call_until_done(file, whole)
    for index in range(0 if whole.write else count):
        if done < moved:
            memcpy(parts[index].iov_base, whole.ptr + done, min(<int64_t>parts[index].iov_len, moved - done))
        done += parts[index].iov_len
    free(bounce)
    return moved


cdef int64_t move_together(FileState* file, const Transfer* items, int count) noexcept nogil:
    """The bytes that were moved, or a negative number."""
    cdef iovec[<int>RUN_LIMIT] parts
    cdef Transfer whole = list_parts(items, count, parts)
    cdef int descriptor = file.direct_descriptor if whole.direct else file.descriptor
    cdef int64_t moved
    cdef int index = 1
    while index < count and items[index].ptr == items[index - 1].ptr + items[index - 1].size:
        index += 1
    cdef void* lock = lock_blocks(file, &whole, False)
    if index == count:
        moved = call_until_done(file, &whole)
    elif whole.direct and not suits_o_direct(file, &whole, parts, count):
        moved = move_by_bounce(file, &whole, parts, count)
    elif whole.write:
        moved = pwritev(descriptor, parts, count, whole.offset)
    else:
        moved = preadv(descriptor, parts, count, whole.offset)
    unlock_blocks(lock)
    return moved


cdef void move_several(FileState* file, Transfer* items, int count) noexcept nogil:
    cdef Transfer rest
    cdef int length, index
    while count:
        length = stretch_length(items, count)
        share_out(items, length, move_together(file, items, length) if length > 1 else 0)
        for index in range(length):
            rest = part_of(&items[index], items[index].result, items[index].size - items[index].result)
            rest.result = posix_transfer(file, &rest) if rest.size else 0
            items[index].result = rest.result + (items[index].result if rest.result >= 0 else 0)
        items, count = items + length, count - length


cdef int64_t read_together_if_cached(const FileState* file, const Transfer* items, int count) noexcept nogil:
    cdef iovec[<int>RUN_LIMIT] parts
    list_parts(items, count, parts)
    return preadv2(file.descriptor, parts, count, items.offset, RWF_NOWAIT)


cdef bint read_if_cached(FileState* file, Transfer* items, int count) noexcept nogil:
    cdef int index
    for index in range(count):
        if items[index].size >= LARGE_READ_BYTES:
            populate_if_fresh(file, &items[index])
    if file.in_memory:
        move_several(file, items, count)
        return True
    share_out(items, count, read_together_if_cached(file, items, count) if count > 1 else 0)
    for index in range(count):
        if not read_one_if_cached(file, &items[index]):
            return False
    return True


cdef Way way_of(const Request* request, int64_t file_size) noexcept nogil:
    cdef const Transfer* transfer = &request.transfer
    if not transfer.direct:
        return BLOCKING if transfer.write else CACHED
    if (<uintptr_t>transfer.ptr | transfer.offset | transfer.size) % DIRECT_ALIGNMENT:
        return BLOCKING
    if transfer.write:
        return BLOCKING if request.file.in_order else DISK
    return DISK if transfer.offset + transfer.size <= file_size else BLOCKING  # or the last block would be filled


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    if request.way == CACHED and request.transfer.size > job.chunk:
        return max(job.copiers, <int>STREAM_THREADS)
    return ANY_THREADS


system_calls_engine.gate, system_calls_engine.queues_writes = gate_of(HOST_RUNTIME), True
system_calls_engine.way_of, system_calls_engine.threads = way_of, threads_for
system_calls_engine.move, system_calls_engine.move_cached = posix_transfer, read_if_cached
system_calls_engine.move_run, system_calls_engine.merges = move_several, True
system_calls_engine.review = review_reads
