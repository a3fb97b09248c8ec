# A step has no GIL, so no ledger hears of its work. The caller keeps its own arrays, but cannot keep what an object
# owns: a layer's weight, a kernel's code, the arrays of a bound call or a graph.

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status, stash_exception
from accelrt.cuda._call cimport Call
from accelrt.cuda._memory cimport give_stream_to_c, give_to_c
from accelrt.cuda._order.bundle cimport Bundle
from accelrt.cuda._order.ledger cimport Ledger, ledger_of
from accelrt.cuda._order.stream_steps cimport StreamState, capture_of, may_be_capturing, stream_enter, stream_leave
from accelrt.cuda._order.work cimport hold_in_capture


cdef tuple memories_of(Handle owner):
    return (<Bundle>owner.owned()[0]).memories if type(owner) is Call else owner.owned()


cdef int hand_to_c(object owner, StreamState* stream) except -1:
    """`stream` is the one that it works on, if it has one."""
    if stream != NULL:
        give_stream_to_c(<Ledger>stream.ledger)
    return give_to_c(memories_of(owner))


cdef Status hold_in_graph(Resource* owner, StreamState* stream, Status capture) noexcept with gil:
    try:
        for memory in memories_of(<Handle>owner.holder):
            hold_in_capture(ledger_of(stream), capture, memory)
    except BaseException as error:
        return stash_exception(error)
    return 0


cdef Status hold_if_captured(void* owner, StreamState* stream) noexcept nogil:
    """After a step of that object. Only a step in a capture takes the GIL."""
    cdef Status token = 0
    if not may_be_capturing(stream):
        return 0
    cdef Status capture = stream_enter(stream, &token)
    if capture == 0:
        capture = stream_leave(stream, token, capture_of(stream))
    return hold_in_graph(<Resource*>owner, stream, capture) if capture > 0 else capture
