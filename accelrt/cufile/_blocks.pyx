"""cuFile writes part of a block by reading, changing and writing all of it, which would undo any write in between.

So it does that alone in its file. Writes by system calls may run beside one another.
"""

from accelrt._core.threads cimport pthread_atfork
from accelrt.cufile._state cimport DIRECT_ALIGNMENT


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
