cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dlpack cimport DLExchange
from accelrt._core.span cimport Anchor
from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._order.ledger cimport Ledger, Tracked
from accelrt.raw cimport CUstream

# An export's consumer works on a stream that is given by its Ledger, or by one of these.
cdef enum:
    UNNAMED_STREAM = 1  # it named none
    UNKNOWN_STREAM = 2  # it named a handle that may be destroyed at any time, and so cannot be kept


@cython.final
cdef class Memory(Tracked):
    cdef object __weakref__
    cdef bint is_dropped     # its finalizer has run, so only ledgers may have it
    cdef ContextState* context
    cdef int device          # HOST when it is pinned
    cdef bint readonly
    cdef Release release     # frees `ptr`; NULL when it is borrowed
    cdef Ledger pooled_on    # the stream that took it from the driver's pool, or None
    cdef object lender       # keeps borrowed memory alive
    cdef Anchor anchor       # tells if the lender has moved its bytes; None if it cannot
    cdef object source       # another library's array, whose current stream each use follows; or None
    cdef DLExchange* exchange  # that library's quick way to name the stream, or NULL
    cdef char* source_ptr
    cdef bint is_foreign     # it has an anchor or a source
    cdef bint is_in_c        # a C caller may enqueue work on it, which no ledger hears of
    cdef Status captured     # the last capture that used it, until that is seen to have ended
    cdef dict consumers      # for each of their streams, a tuple of the count of live exports; or None

    cdef int require_in_place(self) except -1
    cdef int follow(self, object source, char* ptr) except -1
    cdef CUstream producer_stream(self, Ledger consumer) except? NULL
    cdef int count_export(self, object stream, int change) except -1
    cdef dict known_consumers(self)
    cdef int forget_ended(self, dict consumers) except -1
    cdef int await_ended_exports(self) except -1
    cdef bint free_in_order(self) except -1


cdef int refuse_moved() except -1
cdef int give_stream_to_c(Ledger ledger) except -1
cdef int give_to_c(tuple memories) except -1
cdef list ledgers_in_c(Memory memory)
cdef Memory allocate(ContextState* context, int64_t nbytes, bint pinned)
cdef Memory allocate_on(Ledger ledger, int64_t nbytes)
cdef Memory borrow_memory(ContextState* context, object source, object lender, char* ptr, int64_t nbytes, int device)
cdef Memory handle_keeper(ContextState* context, Release release)
cdef Status free_pinned(void* address) noexcept nogil
