"""The one way to replace a file: a draft appears under its name only when it is complete.

Where the file system allows, it has no name until then, so that even a crash leaves nothing. Elsewhere it has a hidden
one in the same folder, which a later writer removes after a crash.
"""

from libc.errno cimport EACCES, EAGAIN, EEXIST, EINTR, EINVAL, EISDIR, ENAMETOOLONG, ENOENT, ENOSYS, EOPNOTSUPP, errno
from libc.stdio cimport rename, snprintf
from libc.string cimport memset, strcpy, strlen, strrchr
from posix.fcntl cimport O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_RDONLY, O_WRONLY, fcntl, open
from posix.stat cimport S_ISLNK, fstat, lstat, mkdir, struct_stat
from posix.unistd cimport F_OK, W_OK, access, close, fsync, unlink

from accelrt._core.status cimport LEAVES_HOLE, refused, system_failure

include "drafting/claim.pxi"
include "drafting/access.pxi"
include "drafting/leftovers.pxi"


cdef extern from "<fcntl.h>" nogil:
    enum:
        O_TMPFILE
        AT_FDCWD
        AT_SYMLINK_FOLLOW
        F_DUPFD_CLOEXEC
    int linkat(int old_folder, const char* old, int new_folder, const char* new, int flags)
    int syncfs(int descriptor)

cdef bint can_name_descriptors = access("/proc/thread-self/fd", F_OK) == 0


cdef inline Status checked(int result) noexcept nogil:
    return 0 if result >= 0 else system_failure(errno)


cdef Status respect_read_only(const Claim* claim) noexcept nogil:
    """As open() would."""
    cdef struct_stat facts
    if not claim.replaces or access(claim.path, W_OK) == 0 or errno == ENOENT:
        return 0
    cdef Status status = system_failure(errno)
    return 0 if lstat(claim.path, &facts) == 0 and S_ISLNK(facts.st_mode) else status


cdef void choose_temporary(Draft* draft) noexcept nogil:
    strcpy(draft.temporary, draft.folder)
    choose_hidden_name(draft.temporary + strlen(draft.folder))


cdef Status create_named(Draft* draft) noexcept nogil:
    cdef int mode = 0o600 if draft.claim.replaces or draft.inherited != NULL else 0o666
    while True:
        choose_temporary(draft)
        draft.descriptor = open(draft.temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode)
        draft.named = draft.descriptor >= 0
        if not draft.named and errno != EEXIST:
            return system_failure(errno)
        if draft.named and lock_file(draft.descriptor, False) != system_failure(EAGAIN):
            if access(draft.temporary, F_OK) == 0 or errno != ENOENT:
                return 0
        discard_draft(draft)  # a sweep came before the lock


cdef Status open_draft(Draft* draft, Claim* claim, const Access* inherited, bint named) noexcept nogil:
    draft.claim, draft.inherited = claim, inherited if inherited != NULL and inherited.known else NULL
    draft.descriptor, draft.named, draft.published = -1, False, False
    cdef Status status = claim.status or respect_read_only(claim)
    if status < 0:
        return status
    copy_folder(claim, draft.folder)
    if can_name_descriptors and not named:
        draft.descriptor = open(draft.folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0o666)
        if draft.descriptor >= 0 or errno not in (EOPNOTSUPP, EISDIR, EINVAL, ENOSYS):
            return checked(draft.descriptor)
    return create_named(draft)


cdef Status sync_descriptor(int descriptor) noexcept nogil:
    """Some file systems have no way to sync, as SMB has none for a folder."""
    return 0 if fsync(descriptor) == 0 or errno in (EINVAL, ENOSYS, EOPNOTSUPP) else system_failure(errno)


cdef Status sync_folder(const char* folder) noexcept nogil:
    cdef int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
    if descriptor < 0:
        return 0 if errno == EACCES else system_failure(errno)  # one may write in a folder that one may not read
    cdef Status status = sync_descriptor(descriptor)
    close(descriptor)
    return status


cdef Status make_folder(char* folder, bint sync) noexcept nogil:
    """And those above it. It is absolute, and is cut short and mended again meanwhile."""
    cdef char* slash = strrchr(folder, b"/")
    cdef Status status = checked(mkdir(folder, 0o777))
    if status == system_failure(ENOENT) and slash > folder:
        slash[0] = 0
        status = make_folder(folder, sync)
        slash[0] = b"/"
        status = status or checked(mkdir(folder, 0o777))
    status = 0 if status == system_failure(EEXIST) else status
    if status == 0 and sync:
        slash[0] = 0
        status = sync_folder(folder if slash > folder else <char*>"/")
        slash[0] = b"/"
    return status


cdef Status make_folders(const char* path, bint sync) noexcept nogil:
    """Those that the file at this absolute path is to be in."""
    cdef char[<int>PATH_BYTES] folder
    if strlen(path) >= PATH_BYTES:
        return system_failure(ENAMETOOLONG)
    strrchr(strcpy(folder, path), b"/")[0] = 0
    return make_folder(folder, sync) if folder[0] else 0


cdef Status close_draft(Draft* draft) noexcept nogil:
    cdef int descriptor = draft.descriptor
    draft.descriptor = -1
    return 0 if descriptor < 0 or close(descriptor) == 0 or errno == EINTR else system_failure(errno)


cdef Status flush(Draft* draft) noexcept nogil:
    """A network's file system may report a failed write only at a close. Closing a copy keeps the lock."""
    if is_on_a_local_disk(draft.claim.device):
        return 0
    cdef int copy = fcntl(draft.descriptor, F_DUPFD_CLOEXEC, 0)
    if copy < 0:
        return close_draft(draft)
    return 0 if close(copy) == 0 or errno == EINTR else system_failure(errno)


cdef Status take_after_old(Draft* draft) noexcept nogil:
    """It looks at the old file now, since that may have changed while the draft waited or was written."""
    cdef Access old
    memset(&old, 0, sizeof(old))
    cdef Status old_size = add_file(&old, draft.claim.path)
    cdef Status status = refused(LEAVES_HOLE) if draft.claim.hole < old_size else min(old_size, 0)
    if old.known and draft.inherited != NULL:
        narrow(&old, draft.inherited)
    if old.known or draft.inherited != NULL:
        status = status or grant(&old if old.known else draft.inherited, draft.descriptor)
    forget(&old)
    return status


cdef Status link_as(Draft* draft, const char* name) noexcept nogil:
    cdef char[48] itself
    snprintf(itself, sizeof(itself), "/proc/thread-self/fd/%d", draft.descriptor)
    return checked(linkat(AT_FDCWD, itself, AT_FDCWD, name, AT_SYMLINK_FOLLOW))


cdef Status give_hidden_name(Draft* draft) noexcept nogil:
    """A link cannot replace a file, and a rename can."""
    cdef Status status = system_failure(EEXIST)
    if draft.named:
        return 0
    lock_file(draft.descriptor, False)
    while status == system_failure(EEXIST):
        choose_temporary(draft)
        status = link_as(draft, draft.temporary)
    draft.named = status == 0
    return status


cdef Status rename_draft(Draft* draft) noexcept nogil:
    """NFS reports a failure if it loses the reply to a rename that succeeded."""
    cdef struct_stat ours, found
    cdef Status status = checked(rename(draft.temporary, draft.claim.path))
    if status < 0 and fstat(draft.descriptor, &ours) == 0 and lstat(draft.claim.path, &found) == 0:
        status = 0 if ours.st_ino == found.st_ino else status
    draft.named = status < 0
    return status


cdef Status take_name(Draft* draft, bint sync) noexcept nogil:
    """It closes the draft if it succeeds."""
    cdef Status status = system_failure(EEXIST)
    if not (draft.named or draft.claim.replaces or draft.inherited != NULL):
        status = (sync_descriptor(draft.descriptor) if sync else 0) or link_as(draft, draft.claim.path)
    if status == system_failure(EEXIST) and not (draft.claim.only_new and access(draft.claim.path, F_OK) == 0):
        status = take_after_old(draft) or (sync_descriptor(draft.descriptor) if sync else 0)
        status = status or give_hidden_name(draft) or flush(draft) or rename_draft(draft)
        unlock_file(draft.descriptor)
    draft.published = status == 0
    return close_draft(draft) if draft.published else status


cdef Status give_way(Draft* draft, Turn turn, bint sync) noexcept nogil:
    """To a later writer's file, which must then be as safe as this one was to be."""
    return draft.claim.status or (checked(syncfs(draft.descriptor)) if sync and turn == SUPERSEDED else 0)


cdef Status publish_draft(Draft* draft, bint sync) noexcept nogil:
    cdef Turn turn = take_turn(draft.claim)
    if turn != MAY_PUBLISH:
        return give_way(draft, turn, sync)
    cdef Status status = take_name(draft, sync) or (sync_folder(draft.folder) if sync else 0)
    end_turn(draft.claim, draft.published, sync and status == 0)
    return status


cdef void discard_draft(Draft* draft) noexcept nogil:
    close_draft(draft)
    if draft.named:
        unlink(draft.temporary)
    draft.named = False
