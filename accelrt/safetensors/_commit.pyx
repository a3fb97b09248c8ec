"""Switch a folder from one checkpoint to another.

Python plans the switch, and may be interrupted anywhere. It is carried out here, under a lock and with no Python, if
the folder is still as it was planned for. So a signal handler that saves never meets its own thread's lock.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EACCES, EINTR, EINVAL, ENOENT, ENOSYS, EOPNOTSUPP, EPERM, ESTALE, errno
from libc.stdint cimport int64_t
from libc.stdio cimport rename
from libc.string cimport memcmp, strlen
from posix.fcntl cimport O_CLOEXEC, O_CREAT, O_NONBLOCK, O_RDONLY, O_RDWR, open
from posix.stat cimport fstat, lstat, struct_stat
from posix.unistd cimport F_OK, access, close, getpid, link, unlink

from accelrt._core.status cimport Status, system_failure
from accelrt._io.draft cimport (
    MAY_PUBLISH,
    Draft,
    Turn,
    end_turn,
    give_way,
    lock_file,
    sync_folder,
    take_name,
    take_turn,
    unlock_file,
)
from accelrt._io.replacement cimport Replacement, absolute_path
from accelrt._io.requests cimport check_io

import os


cdef extern from "<fcntl.h>" nogil:
    enum:
        O_NOFOLLOW

cdef extern from "<sys/stat.h>" nogil:
    int futimens(int descriptor, const void* times)

cdef enum:
    CHANGED = 1
    NO_LOCK = 1 << 30

cdef struct Stamp:
    int64_t inode
    int64_t size
    int64_t seconds
    int64_t nanoseconds

# Each list is of paths that end in a NUL, and ends in an empty one.
cdef struct Step:
    Draft* draft
    const char* sources
    const char* targets
    bint links
    const char* rival
    const char* obsolete

cdef struct Place:
    const char* folder
    const char* lock
    const char* mains[2]
    Stamp seen[2]


cdef bytes path_list(paths):
    return b"".join([absolute_path(path) + b"\0" for path in paths])


cdef inline const char* after(const char* path) noexcept nogil:
    return path + strlen(path) + 1


cdef void remove_all(const char* paths, const char* end) noexcept nogil:
    while paths[0] and paths != end:
        unlink(paths)
        paths = after(paths)


cdef Status take_stamp(Stamp* stamp, const char* path) noexcept nogil:
    cdef struct_stat facts
    stamp[0] = Stamp(0, 0, 0, 0)
    if lstat(path, &facts) != 0:
        return 0 if errno == ENOENT else system_failure(errno)
    stamp[0] = Stamp(facts.st_ino, facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec)
    return 0


cdef Status take_stamps(const Place* place, Stamp* stamps) noexcept nogil:
    return take_stamp(&stamps[0], place.mains[0]) or take_stamp(&stamps[1], place.mains[1])


cdef Status check_unchanged(const Place* place) noexcept nogil:
    cdef Stamp[2] now
    return take_stamps(place, now) or (CHANGED if memcmp(now, place.seen, sizeof(now)) else 0)


cdef Status lock_folder(const char* path) noexcept nogil:
    """A descriptor; or NO_LOCK where the file system has none. It is a file's, since NFS does not share a folder's."""
    cdef struct_stat locked, named
    cdef int descriptor, flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK
    cdef Status status
    while True:
        descriptor = open(path, O_CREAT | O_RDWR | flags, 0o666)
        if descriptor < 0 and errno == EACCES:  # another user's
            descriptor = open(path, O_RDONLY | flags)
        if descriptor < 0:
            return NO_LOCK if errno in (EACCES, EPERM, EINVAL, ENOENT, ENOSYS, EOPNOTSUPP) else system_failure(errno)
        status = lock_file(descriptor, True)
        if status == 0 and fstat(descriptor, &locked) == 0 and lstat(path, &named) == 0:
            if locked.st_ino == named.st_ino:  # else its last holder has removed it
                return descriptor
        elif status == 0 and errno != ENOENT:
            return descriptor
        close(descriptor)
        if status == system_failure(EINTR):
            return status
        if status < 0:
            unlink(path)
            return NO_LOCK


cdef void unlock_folder(const char* path, Status lock) noexcept nogil:
    if lock != NO_LOCK:
        unlink(path)
        unlock_file(<int>lock)
        close(<int>lock)


cdef Status switch(const Step* step, const char* folder, bint sync) noexcept nogil:
    """No file goes while what the storage has of the index may name it."""
    cdef const char* source = step.sources
    cdef const char* target = step.targets
    cdef Status status = 0
    while status == 0 and source[0]:
        if (link(source, target) if step.links else rename(source, target)) == 0:
            source, target = after(source), after(target)
        else:
            status = system_failure(errno)
    status = status or (sync_folder(folder) if sync and step.sources[0] else 0) or take_name(step.draft, sync)
    if not step.draft.published:
        remove_all(step.targets, target)
        return status
    status = status or (sync_folder(folder) if sync else 0)
    if status == 0 and step.rival[0]:
        if unlink(step.rival) == 0:
            status = sync_folder(folder) if sync else 0
        elif errno != ENOENT:
            status = system_failure(errno)
    if status == 0:
        remove_all(step.obsolete, NULL)
    return status


@cython.final
cdef class Switch:
    """Give files their names, publish the file that decides what loads, and remove its `rival` and the `obsolete`."""

    cdef Step step
    cdef Replacement main
    cdef tuple lists

    def __cinit__(self, Replacement main not None, obsolete, rival=None, sources=(), targets=(), bint links=False):
        self.main = main
        self.lists = path_list(sources), path_list(targets), path_list([rival] if rival else []), path_list(obsolete)
        main.file.close()
        self.step = Step(&main.draft, self.lists[0], self.lists[1], links, self.lists[2], self.lists[3])


@cython.final
cdef class FolderSave:
    """One save into a folder. Its hidden marker tells other savers that the shards with its `token` are not leftovers.

    close() removes those shards, unless the folder has been switched to them. `main` and `rival` name the files that
    decide what the folder loads.
    """

    cdef Place place
    cdef tuple names
    cdef Replacement marker
    cdef bytes shards
    cdef readonly object path
    cdef readonly str token

    def __cinit__(self, folder, str main, str rival):
        self.path, self.shards = os.fspath(folder), b""
        names = "", ".accelrt-lock.tmp", main, rival
        self.names = tuple([absolute_path(folder / name) for name in names])
        self.place.folder, self.place.lock, self.place.mains[0], self.place.mains[1] = self.names
        self.marker = Replacement(folder / main, marked=True, sweeps=True)
        self.token = (<bytes>self.marker.draft.temporary)[-12:-4].decode()
        self.marker.file.close()

    def add_shard(self, path):
        """Call it before the shard is written."""
        self.shards += path_list([path])
        with nogil:
            futimens(self.marker.draft.descriptor, NULL)

    def look(self):
        """Call it before the folder is read for a plan."""
        cdef Status status
        with nogil:
            status = take_stamps(&self.place, self.place.seen)
        check_io(self, status)

    def remove(self, leftovers):
        """Remove files that nothing named at the last look, unless another saver may have used their names since."""
        cdef bytes listed = path_list(leftovers)
        cdef const char* paths = listed
        cdef Status lock
        with nogil:
            lock = lock_folder(self.place.lock)
            if 0 <= lock != NO_LOCK:
                if check_unchanged(&self.place) == 0:
                    remove_all(paths, NULL)
                unlock_folder(self.place.lock, lock)

    cdef Status switch_in_turn(self, const Step* first, const Step* second, bint sync) noexcept nogil:
        cdef Turn turn = take_turn(&self.marker.claim)
        if turn != MAY_PUBLISH:
            return give_way(first.draft, turn, sync)
        cdef Status status = check_unchanged(&self.place)
        if status == 0 and access(self.marker.draft.temporary, F_OK) != 0:  # its shards may have gone with it
            status = system_failure(ESTALE if errno == ENOENT else errno)
        status = status or switch(first, self.place.folder, sync)
        if status == 0 and second != NULL:
            switch(second, self.place.folder, sync)  # the checkpoint is saved, whatever its shards are called
        end_turn(&self.marker.claim, status == 0, sync)
        return status

    def commit(self, Switch first not None, Switch second or None, bint sync):
        """False if the folder has changed since the last look. A save that a later one has overtaken does nothing."""
        cdef const Step* last = NULL if second is None else &second.step
        cdef Status status, lock
        with nogil:
            status = lock = lock_folder(self.place.lock)
            if lock >= 0:
                status = self.switch_in_turn(&first.step, last, sync)
                unlock_folder(self.place.lock, lock)
        if first.step.draft.published:
            self.shards = b""
        if lock == system_failure(EINTR):
            PyErr_CheckSignals()
            return False
        return check_io(self, status) != CHANGED

    def close(self):
        cdef bytes listed = self.shards if self.marker.process == getpid() else b""
        cdef const char* paths = listed
        self.shards = b""
        with nogil:
            remove_all(paths, NULL)
        self.marker.discard()
