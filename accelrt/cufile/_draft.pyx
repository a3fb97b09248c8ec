"""A file that appears under its name only when it is complete.

Where the file system allows, it has no name until then, so that even a crash leaves nothing. Elsewhere it has a hidden
one in the same folder.
"""

from libc.errno cimport EEXIST, EINTR, EINVAL, EISDIR, ENAMETOOLONG, ENOENT, EOPNOTSUPP, errno
from libc.stdint cimport uint64_t
from libc.stdio cimport rename, snprintf
from libc.string cimport strcpy, strlen, strrchr
from posix.fcntl cimport O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_RDONLY, O_WRONLY, open
from posix.stat cimport S_ISDIR, S_ISLNK, S_ISREG, fchmod, lstat, stat, struct_stat
from posix.stdlib cimport realpath
from posix.unistd cimport F_OK, W_OK, access, close, fsync, getpid, unlink

from accelrt._core.status cimport system_failure
from accelrt._core.threads cimport atomic_add


cdef extern from "<fcntl.h>" nogil:
    enum:
        O_TMPFILE
        AT_FDCWD
        AT_SYMLINK_FOLLOW
    int linkat(int old_folder, const char* old, int new_folder, const char* new, int flags)

cdef bint can_name_descriptors = access("/proc/thread-self/fd", F_OK) == 0
cdef uint64_t drafts = 0


cdef inline Status checked(int result) noexcept nogil:
    return 0 if result >= 0 else system_failure(errno)


cdef Status find_target(Draft* draft, const char* path, bint follow, struct_stat* old) noexcept nogil:
    """As open() would, it respects a read-only file. It never replaces a folder or a device."""
    if strlen(path) >= PATH_BYTES:
        return system_failure(ENAMETOOLONG)
    strcpy(draft.target, path)
    if lstat(path, old) != 0:
        return 0 if errno == ENOENT else system_failure(errno)
    if S_ISLNK(old.st_mode) and not follow:
        return 0
    if S_ISLNK(old.st_mode) and (realpath(path, draft.target) == NULL or stat(draft.target, old) != 0):
        return system_failure(errno)
    if not S_ISREG(old.st_mode):
        return system_failure(EISDIR if S_ISDIR(old.st_mode) else EINVAL)
    draft.replaces = True
    return checked(access(draft.target, W_OK))


cdef void choose_temporary(Draft* draft) noexcept nogil:
    snprintf(
        draft.temporary, sizeof(draft.temporary), "%s.accelrt-%d-%lu.tmp", draft.folder, getpid(),
        <unsigned long>atomic_add(&drafts, 1),
    )


cdef Status create(Draft* draft) noexcept nogil:
    if can_name_descriptors:
        draft.descriptor = open(draft.folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0o666)
        if draft.descriptor >= 0 or errno not in (EOPNOTSUPP, EISDIR, EINVAL):
            return checked(draft.descriptor)
    while True:  # another machine's process may have this one's number
        choose_temporary(draft)
        draft.descriptor = open(draft.temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0o666)
        draft.named = draft.descriptor >= 0
        if draft.named or errno != EEXIST:
            return checked(draft.descriptor)


cdef Status open_draft(Draft* draft, const char* path, bint follow) noexcept nogil:
    cdef struct_stat old
    draft.descriptor, draft.named, draft.replaces = -1, False, False
    cdef Status status = find_target(draft, path, follow, &old)
    if status < 0:
        return status
    strcpy(draft.folder, draft.target)
    cdef char* last_slash = strrchr(draft.folder, b"/")
    if last_slash == NULL:
        strcpy(draft.folder, "./")
    else:
        last_slash[1] = 0
    status = create(draft)
    if status == 0 and draft.replaces:
        fchmod(draft.descriptor, old.st_mode & 0o777)  # not every file system has modes
    return status


cdef Status link_as(Draft* draft, const char* name) noexcept nogil:
    cdef char[48] itself
    snprintf(itself, sizeof(itself), "/proc/thread-self/fd/%d", draft.descriptor)
    return checked(linkat(AT_FDCWD, itself, AT_FDCWD, name, AT_SYMLINK_FOLLOW))


cdef Status close_draft(Draft* draft) noexcept nogil:
    cdef int descriptor = draft.descriptor
    draft.descriptor = -1
    return 0 if close(descriptor) == 0 or errno == EINTR else system_failure(errno)


cdef Status take_name(Draft* draft) noexcept nogil:
    cdef Status status = system_failure(EEXIST)
    if not draft.named and not draft.replaces:
        status = link_as(draft, draft.target)
        if status != system_failure(EEXIST):
            return status or close_draft(draft)
    while not draft.named:  # a link cannot replace a file, and a rename can
        choose_temporary(draft)
        status = link_as(draft, draft.temporary)
        if status < 0 and status != system_failure(EEXIST):
            return status
        draft.named = status == 0
    # A network's file system may report a failed write only at the close.
    status = close_draft(draft) or checked(rename(draft.temporary, draft.target))
    draft.named = status < 0
    return status


cdef Status sync_folder(Draft* draft) noexcept nogil:
    draft.descriptor = open(draft.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
    return checked(draft.descriptor) or checked(fsync(draft.descriptor))


cdef Status publish_draft(Draft* draft, bint sync) noexcept nogil:
    if not sync:
        return take_name(draft)
    return checked(fsync(draft.descriptor)) or take_name(draft) or sync_folder(draft)


cdef void discard_draft(Draft* draft) noexcept nogil:
    if draft.descriptor >= 0:
        close(draft.descriptor)
    if draft.named:
        unlink(draft.temporary)
