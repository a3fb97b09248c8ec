cimport cython
from libc.stdint cimport uint64_t

from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._order.ledger cimport Ledger


@cython.final
cdef class Capture:
    cdef Status number
    cdef bint ended
    cdef dict held           # each memory that its work uses, and the ledger of the last such use
    cdef list members        # the ledgers of the streams that accelrt has seen in it, each entered until it ends
    cdef ContextState* context  # of the stream that began it, if accelrt did; or else NULL
    cdef list workspaces     # those that it shares with other graphs
    cdef dict scratch        # for the ledger of each stream, the memory that Triton's kernels use there
    cdef uint64_t* released  # the driver sets it when another library's graph is gone; NULL for accelrt's own

    cdef int admit(self, Ledger ledger) except -1
    cdef bint is_open(self) except -1
    cdef int end(self) except -1


cdef Capture new_capture(Ledger origin, Status number)
cdef Capture capture_on(Ledger ledger, Status number)
cdef Capture open_capture(Status number)
cdef bint any_capture_is_open() except -1
cdef int reclaim_captures() except -1
