"""Many copies in one call."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport int64_t

from accelrt._core.span cimport READABLE, WRITABLE, Span
from accelrt._core.status cimport Status
from accelrt.cuda._batch cimport enqueue_batch
from accelrt.cuda._copy cimport prepare_copy, require_copy_stream, take_end
from accelrt.cuda._ledger cimport Ledger
from accelrt.cuda._lookup cimport as_ledger
from accelrt.cuda._moves cimport Copy, Walk, enqueue_copy
from accelrt.cuda._order cimport MAX_OPERANDS
from accelrt.cuda._work cimport Argument, Operand, Operands, Work, enqueue

# A pair with a view in it, which is no part of a batch.
cdef struct Strided:
    int64_t number
    Walk walk
    Strided* later


@cython.final
@cython.internal
cdef class Copies:
    cdef Copy* copies
    cdef int64_t count
    cdef Operand* operands  # there may be more than Operands has room for
    cdef Strided* strided
    cdef Strided** end_of_strided

    def __dealloc__(self):
        cdef Strided* done
        while self.strided != NULL:
            done, self.strided = self.strided, self.strided.later
            PyMem_Free(done)
        PyMem_Free(self.copies)
        PyMem_Free(self.operands)

    cdef int add_strided(self, const Walk* walk) except -1:
        cdef Strided* added = <Strided*>PyMem_Malloc(sizeof(Strided))
        if added == NULL:
            raise MemoryError
        added.number, added.walk, added.later = self.count, walk[0], NULL
        self.end_of_strided[0] = added
        self.end_of_strided = &added.later
        return 0

    cdef int add(self, Operands* operands, object target, object source) except -1:
        cdef Span to, origin
        cdef Walk walk
        if operands.producers.count > MAX_OPERANDS - 2:
            raise ValueError(f"the arrays are on more than {MAX_OPERANDS - 2} streams of other libraries")
        take_end(operands, target, &to, WRITABLE, "target")
        forget_repeat(operands)
        take_end(operands, source, &origin, READABLE, "source")
        forget_repeat(operands)
        prepare_copy(&self.copies[self.count], &walk, &to, &origin)
        require_copy_stream(operands.stream, &to, &origin)
        if walk.ndim:
            self.add_strided(&walk)
        self.count += 1
        return 0


cdef inline void forget_repeat(Operands* operands) noexcept:
    """Pages of one pool share a Memory, which needs to be held only once."""
    cdef Operand* newest = &operands.items[operands.count - 1]
    cdef int earlier
    for earlier in range(max(operands.count - 3, 0), operands.count - 1):
        if operands.items[earlier].owner == newest.owner:
            Py_XDECREF(newest.owner)
            operands.count -= 1
            return


cdef int take_pairs(Operands* operands, void* details, void** arguments) except -1:
    cdef Copies many = <Copies>details
    operands.items = many.operands
    for pair in <tuple>arguments[0]:
        if type(pair) is not tuple or len(<tuple>pair) != 2:
            raise TypeError(f"pair {many.count} must be a tuple (target, source), not {type(pair).__name__}")
        try:
            many.add(operands, (<tuple>pair)[0], (<tuple>pair)[1])
        except (OverflowError, TypeError, ValueError) as error:
            if len(error.args) == 1:
                error.args = (f"{error}, in pair {many.count}",)
            raise
    return 0


cdef Status copies_step(const Work* work, void* details) noexcept nogil:
    cdef Copy* copies = (<Copies>details).copies
    cdef Strided* strided = (<Copies>details).strided
    cdef int64_t done = 0
    cdef Status status = 0
    while status == 0 and strided != NULL:
        status = enqueue_batch(work, copies + done, strided.number - done)
        status = status or enqueue_copy(work.stream.handle, &copies[strided.number], &strided.walk)
        done, strided = strided.number + 1, strided.later
    return status or enqueue_batch(work, copies + done, (<Copies>details).count - done)


def copy_many_async(pairs, stream):
    """Enqueue copy_async(target, source) for each pair, with the same result. All are checked before any is enqueued.

    Neighbours are merged, and where the driver allows it they all go in one call.
    """
    cdef Ledger ledger = as_ledger(stream, 0)
    # The tuples keep every array referenced, whatever happens to the caller's lists meanwhile.
    cdef tuple given = tuple([tuple(pair) if type(pair) is list else pair for pair in pairs])
    cdef Copies many = Copies.__new__(Copies)
    cdef Argument[1] arguments = [<void*>given]
    many.copies = <Copy*>PyMem_Malloc(len(given) * sizeof(Copy))
    many.operands = <Operand*>PyMem_Malloc(2 * len(given) * sizeof(Operand))
    many.end_of_strided = &many.strided
    if many.copies == NULL or many.operands == NULL:
        raise MemoryError
    enqueue(&ledger.state.resource, &ledger.state, take_pairs, copies_step, <PyObject*>many, arguments)
