from accelrt._core.status cimport Status

cdef enum:
    PATH_BYTES = 4096

cdef struct Draft:
    int descriptor
    bint named     # it exists under `temporary`
    bint replaces
    char target[<int>PATH_BYTES]
    char folder[<int>PATH_BYTES]
    char temporary[<int>PATH_BYTES + 64]


# Call discard_draft afterwards, whatever these return. Without `follow` a symbolic link is itself replaced.
cdef Status open_draft(Draft* draft, const char* path, bint follow) noexcept nogil
cdef Status publish_draft(Draft* draft, bint sync) noexcept nogil
cdef void discard_draft(Draft* draft) noexcept nogil
