from libc.stdint cimport int64_t, uint32_t

# What every step returns: a count or 0, or a negative number that packs a kind, a slot and a code.
# So `a() or b()` runs b only if a returns 0. Whatever is named `enter` returns 0 or a failure, and may stand first in
# such a chain. A count, and the token that `activate` returns for its `restore`, are tested with `< 0`.
ctypedef int64_t Status

cdef enum Kind:
    VENDOR = 1        # the slot's function returned the code
    SYSTEM = 2        # the code is errno
    UNSUPPORTED = 3   # the library lacks the slot's function
    REFUSED = 4       # the code is a Refusal
    RAISED = 5        # the code is the ticket of a stashed Python exception

# capi.pxd promises the values of Kind, and of some of these.
cdef enum Refusal:
    CLOSED = 1
    FORKED = 2
    EXITING = 3
    LOCK_REENTERED = 4
    LOCK_NOT_HELD = 5
    CONTEXT_NOT_PUSHED = 6
    NEGATIVE_ARGUMENT = 7
    OUT_OF_RANGE = 8
    NO_SUCH_DEVICE = 9
    UNKNOWN_MATH = 10
    NULL_POINTER = 11
    NOT_READABLE = 12
    NOT_WRITABLE = 13
    OUT_OF_MEMORY = 14
    CAPTURING = 15
    RUNNING = 16
    OUT_OF_BOUNDS = 17
    BAD_LEADING_DIMENSION = 18
    BAD_LAUNCH = 19
    BAD_LENGTHS = 20
    NOT_CAPTURED = 21
    MISALIGNED = 22
    LAUNCH_IN_CAPTURE = 23
    CAPTURED_EVENT = 24
    ACROSS_CAPTURES = 25
    ABORTED = 26
    BAD_REQUEST = 27
    LEAVES_HOLE = 28
    SHORT_COUNT = 29
    BAD_CLUSTER = 30
    NEEDS_HOPPER = 31
    NOT_AS_COMPILED = 32
    BAD_TENSOR_MAP = 33
    GRAPH_UPDATED = 34
    NO_ALGORITHM = 35
    BAD_DTYPE = 36
    NO_SUCH_VARIABLE = 37
    NOT_TIMED = 38
    NOT_SUBMITTABLE = 39
    OUT_OVERLAPS = 40
    TOO_MANY_ROWS = 41
    ROWS_OVERLAP = 42
    NO_SUCH_PAGE = 43
    PAGE_TWICE = 44


cdef inline Status failure(Kind kind, int slot, int code) noexcept nogil:
    return -((<int64_t>kind << 48) | (<int64_t>slot << 32) | <uint32_t>code)


cdef inline Status refused(Refusal reason) noexcept nogil:
    return failure(REFUSED, 0, reason)


cdef inline Status system_failure(int number) noexcept nogil:
    return failure(SYSTEM, 0, number)


cdef inline int vendor_code(Status status) noexcept nogil:
    """0 unless the status is a vendor's failure."""
    return <int><uint32_t>(-status) if status < 0 and (-status) >> 48 == VENDOR else 0


cdef inline bint is_vendor_code(Status status, int code) noexcept nogil:
    return vendor_code(status) == code


cdef inline Status first_failure(Status first, Status second) noexcept nogil:
    """The result of `first`, unless only the clean-up after it failed."""
    return second if second < 0 <= first else first


cdef object exception_for(Status status)
cdef Status raise_status(Status status) except -1
cdef Status stash_exception(object error) noexcept


cdef inline Status check(Status status) except -1:
    if status < 0:
        return raise_status(status)
    return status


cdef inline bint is_refusal(Status status) noexcept nogil:
    return status < 0 and (-status) >> 48 == REFUSED


cdef inline bint is_unsupported(Status status) noexcept nogil:
    return status < 0 and (-status) >> 48 == UNSUPPORTED
