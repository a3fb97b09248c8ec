# Give a new file the owner, the group and the permissions of those that it replaces, and never more.

from libc.errno cimport EACCES, EINVAL, ELOOP, ENODATA, ENOENT, ENOSYS, ENOTDIR, EOPNOTSUPP, EPERM, errno
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memset
from posix.stat cimport S_ISLNK, S_ISREG, fchmod, fstat, lstat, stat, struct_stat
from posix.types cimport mode_t, uid_t
from posix.unistd cimport fchown

from accelrt._core.status cimport OUT_OF_MEMORY, Status, refused, system_failure


cdef extern from "<sys/xattr.h>" nogil:
    ssize_t getxattr(const char* path, const char* name, void* value, size_t size)
    int fsetxattr(int descriptor, const char* name, const void* value, size_t size, int flags)
    int fremovexattr(int descriptor, const char* name)

cdef const char* ACL = "system.posix_acl_access"
cdef uid_t NOBODY = <uid_t>-1  # which fchown takes as no change


cdef inline Status unless_not_allowed(int result) noexcept nogil:
    """Not every user may give a file away, and not every file system has owners, modes or lists."""
    if result >= 0 or errno in (EPERM, EACCES, EINVAL, ENOSYS, EOPNOTSUPP, ENODATA):
        return 0
    return system_failure(errno)


cdef inline mode_t for_another_group(const Access* access) noexcept nogil:
    """People then move between the group and the others, so each of those keeps only what both had."""
    cdef mode_t both = 0 if access.acl != NULL else access.mode & access.mode >> 3 & 0o7
    return access.mode & 0o700 | both << 3 | both


cdef Status read_acl(Access* access, const char* path) noexcept nogil:
    access.acl_size = getxattr(path, ACL, NULL, 0)
    if access.acl_size <= 0:
        return unless_not_allowed(<int>access.acl_size)
    access.acl = <char*>malloc(access.acl_size)
    if access.acl == NULL:
        return refused(OUT_OF_MEMORY)
    access.acl_size = getxattr(path, ACL, access.acl, access.acl_size)
    return 0 if access.acl_size > 0 else system_failure(errno)


cdef bint have_one_acl(const Access* one, const Access* other) noexcept nogil:
    if one.acl == NULL or other.acl == NULL:
        return one.acl == other.acl
    return one.acl_size == other.acl_size and memcmp(one.acl, other.acl, one.acl_size) == 0


cdef void narrow(Access* access, const Access* other) noexcept nogil:
    """Leave what both allow. Both are known."""
    access.mode &= other.mode
    if access.owner != other.owner:
        access.owner = NOBODY
    if not have_one_acl(access, other):
        access.mode &= 0o700
    if access.group != other.group:
        access.mode = for_another_group(access)


cdef Status add_file(Access* access, const char* path) noexcept nogil:
    """Narrow it to what that file allows too. Returns its size, or 0 if there is no such file."""
    cdef Access found
    cdef struct_stat facts
    cdef int result = lstat(path, &facts)
    cdef bint is_link = result == 0 and S_ISLNK(facts.st_mode)
    if is_link:
        result = stat(path, &facts)
    if result != 0:
        return 0 if errno in (ENOENT, ENOTDIR, ELOOP, EACCES) else system_failure(errno)
    if not S_ISREG(facts.st_mode):
        return 0
    # Stores of blobs keep them read-only, which does not mean that what takes a link's place should be.
    found = Access(True, facts.st_uid, facts.st_gid, facts.st_mode & 0o777 | (0o200 if is_link else 0), NULL, 0)
    cdef Status status = read_acl(&found, path)
    if status == 0 and not access.known:
        access[0] = found
        return facts.st_size
    if status == 0:
        narrow(access, &found)
    free(found.acl)
    return status or facts.st_size


cdef Status grant(const Access* access, int descriptor) noexcept nogil:
    """To a file that nobody else can have opened yet."""
    cdef struct_stat facts
    cdef mode_t mode = access.mode
    cdef Status status = 0
    if fstat(descriptor, &facts) != 0:
        return system_failure(errno)
    if facts.st_gid != access.group and fchown(descriptor, NOBODY, access.group) != 0:
        status, mode = unless_not_allowed(-1), for_another_group(access)
    if access.acl == NULL or mode & 0o77 == 0:  # it may have one from its folder
        status = status or unless_not_allowed(fremovexattr(descriptor, ACL))
    elif status == 0 and fsetxattr(descriptor, ACL, access.acl, access.acl_size, 0) != 0:
        status, mode = unless_not_allowed(-1), mode & 0o700
    status = status or unless_not_allowed(fchmod(descriptor, mode))
    if status == 0 and facts.st_uid != access.owner:
        status = unless_not_allowed(fchown(descriptor, access.owner, NOBODY))
    return status


cdef void forget(Access* access) noexcept nogil:
    free(access.acl)
    memset(access, 0, sizeof(Access))
