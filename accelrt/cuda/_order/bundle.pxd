cimport cython
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport uint64_t

from accelrt._core.resource cimport Resource
from accelrt._core.status cimport Status, is_refusal
from accelrt.cuda._order.ledger cimport Ledger, Tracked, after_work, ledger_of, note_use
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._order.work cimport Enqueue, Operands, Work, run_work

# A word of another library's memory that changes if one of its arrays moves.
cdef struct Word:
    const uint64_t* address
    uint64_t value


@cython.final
cdef class Bundle:
    cdef tuple memories
    cdef tuple tracked    # what a use is noted in: the memories, or `group`
    cdef Tracked group    # stands for all of them, if they are many; or None
    cdef bint is_foreign  # some are another library's
    cdef bytes words      # an array of Word
    cdef tuple watched    # the anchors that need no asking while those words are unchanged
    cdef tuple asked      # the other anchors
    cdef tuple sources    # one memory for each stream that another library may be on

    cdef int sort_foreign(self) except -1
    cdef bint has_moved(self) except -1
    cdef int require_in_place(self) except -1
    cdef int add_producers(self, Operands* operands) except -1
    cdef int hold_captured(self, Ledger ledger, Status number) except -1


cdef Bundle bundle_of(object memories)
cdef Status run_with_producers(Bundle bundle, Work* work, Enqueue step, void* details) except? -1


cdef inline int note_bundle(Ledger ledger, Bundle bundle) except -1:
    cdef Py_ssize_t index
    for index in range(PyTuple_GET_SIZE(bundle.tracked)):
        note_use(ledger, <Tracked>PyTuple_GET_ITEM(bundle.tracked, index))
    return 0


cdef inline Status enqueue_bundle(
    Bundle bundle, Resource* resource, StreamState* stream, Enqueue step, void* details
) except? -1:
    """What `enqueue` does, for arrays that were taken earlier. It returns the step's status."""
    cdef Work work
    cdef Status status
    cdef Ledger ledger
    work.resource, work.stream, work.capture = resource, stream, -1
    if bundle.is_foreign:
        status = run_with_producers(bundle, &work, step, details)
    else:
        with nogil:
            status = run_work(&work, step, details, NULL)
    if work.capture < 0 or is_refusal(status):
        return status
    ledger = ledger_of(stream)
    if work.capture:
        bundle.hold_captured(ledger, work.capture)
    else:
        note_bundle(ledger, bundle)
        after_work(ledger, False)
    return status
