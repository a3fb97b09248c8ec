"""Move host memory with system calls, apart from the blocks that cuFile is rewriting."""

from libc.errno cimport EAGAIN, EINTR, EINVAL, EIO, ENOSYS, EOPNOTSUPP, errno
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from posix.fcntl cimport F_SETFL, O_DIRECT, fcntl
from posix.stat cimport S_ISREG, fstat, struct_stat
from posix.stdlib cimport posix_memalign
from posix.uio cimport iovec
from posix.unistd cimport pread, pwrite

from accelrt._core.resource cimport HOST_RUNTIME, gate_of
from accelrt._core.status cimport OUT_OF_MEMORY, Status, refused, system_failure
from accelrt._core.threads cimport atomic_load, atomic_store, pthread_atfork
from accelrt._io.state cimport ANY_THREADS, BLOCKING, CACHED, DIRECT_ALIGNMENT, DISK, Job, Request, Way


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
    ssize_t preadv2(int descriptor, const iovec* parts, int count, long offset, int flags)

cdef enum:
    BOUNCE_BYTES = 1 << 20
    RWF_NOWAIT = 8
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


cdef Status direct_call(const FileState* file, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    """O_DIRECT takes whole blocks at aligned addresses. Part of a block goes through the page cache."""
    cdef int64_t into_block = offset % DIRECT_ALIGNMENT
    cdef void* bounce = NULL
    cdef struct_stat facts
    if not write and fstat(file.descriptor, &facts) == 0 and S_ISREG(facts.st_mode):
        size = min(size, max(facts.st_size - offset, 1))  # or the kernel would fill the rest of the last block
    if into_block or size < DIRECT_ALIGNMENT:
        return cached_call(file, ptr, min(size, DIRECT_ALIGNMENT - into_block), offset, write)
    size -= size % DIRECT_ALIGNMENT
    if <uintptr_t>ptr % DIRECT_ALIGNMENT == 0:
        return system_call(file.direct_descriptor, ptr, size, offset, write)
    size = min(size, <int64_t>BOUNCE_BYTES)
    if posix_memalign(&bounce, DIRECT_ALIGNMENT, size) != 0:
        return refused(OUT_OF_MEMORY)
    if write:
        memcpy(bounce, ptr, size)
    cdef Status count = system_call(file.direct_descriptor, <char*>bounce, size, offset, write)
    if count > 0 and not write:
        memcpy(ptr, bounce, count)
    free(bounce)
    return count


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


cdef bint read_if_cached(FileState* file, Transfer* piece) noexcept nogil:
    cdef iovec rest
    cdef ssize_t count = 1
    piece.result = 0
    if file.in_memory:
        piece.result = posix_transfer(file, piece)
        return True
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


def is_uncached(int descriptor, int64_t offset):
    """False where the file system will not say. Some builds of Python, such as conda's, lack os.RWF_NOWAIT."""
    cdef char byte
    cdef iovec part = iovec(&byte, 1)
    cdef bint would_wait
    with nogil:
        would_wait = preadv2(descriptor, &part, 1, offset, RWF_NOWAIT) < 0 and errno == EAGAIN
    return would_wait
