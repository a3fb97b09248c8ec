from posix.types cimport gid_t, mode_t, uid_t

from accelrt._core.status cimport Status

# Who may use some files. All zeros is no file at all.
cdef struct Access:
    bint known
    uid_t owner
    gid_t group
    mode_t mode
    char* acl  # or NULL
    ssize_t acl_size


cdef Status add_file(Access* access, const char* path) noexcept nogil
cdef void narrow(Access* access, const Access* other) noexcept nogil
cdef Status grant(const Access* access, int descriptor) noexcept nogil
cdef void forget(Access* access) noexcept nogil
