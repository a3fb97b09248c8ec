cimport cython
from libc.stdint cimport int64_t

from accelrt._core.resource cimport pass_gate
from accelrt._core.span cimport Span
from accelrt._core.status cimport check
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.ledger cimport Ledger, holding
from accelrt.cuda._order.lookup cimport as_ledger


@cython.final
cdef class Waits:
    cdef dict needed       # the epoch to wait for, in each ledger
    cdef set if_possible   # ledgers on which others may have work, which are awaited unless they capture
    cdef set devices       # those to wait for as a whole
    cdef dict consumers    # what was known of each memory's consumers
    cdef list checkpoints  # (ledger, checkpoint)

    cdef int need(self, Ledger ledger, int64_t epoch) except -1
    cdef int add_uses(self, dict uses) except -1
    cdef int add_stream(self, Ledger ledger) except -1
    cdef int add_memory(self, Memory memory, bint guess) except -1
    cdef int add_consumers(self, Memory memory, dict consumers, bint guess) except -1
    cdef int add(self, object owner, const Span* span, object stream) except -1
    cdef int pin(self) except -1
    cdef int wait(self) except -1
    cdef int order_before(self, Ledger consumer) except -1


cdef Ledger capturing_ledger(Memory memory)
cdef Ledger source_ledger(Memory memory)
cdef int await_all_uses(Memory memory) except -1
cdef int await_foreign(const Span* span) except -1
cdef int await_bytes(const char* ptr, int64_t extent) except -1


cdef inline int await_uses(Memory memory) except -1:
    """Wait for every stream that may still be using any of it."""
    check(pass_gate(memory.context.resource.gate))
    return 0 if not memory.captured and memory.await_only_use() else await_all_uses(memory)


cdef inline int settle(object owner, const Span* span, object stream) except -1:
    """Before a blocking transfer: wait for `stream`, or if that is None, for whatever may still be using the array."""
    if stream is None and span.stream == NULL and type(owner) is not Memory and len(holding) == 0:
        return 0
    if stream is not None:
        return as_ledger(stream, span.device).drain()
    return await_uses(<Memory>owner) if type(owner) is Memory else await_foreign(span)
