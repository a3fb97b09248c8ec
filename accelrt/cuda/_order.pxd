from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._stream_steps cimport StreamState, explicit
from accelrt.raw cimport CUstream

cdef enum:
    MAX_OPERANDS = 128

# Another stream, on which an operation's arrays may be in use.
cdef struct Producer:
    ContextState* context
    CUstream handle
    Status capture

cdef struct Producers:
    int count
    Producer items[<int>MAX_OPERANDS]


cdef Status stream_follow(StreamState* stream, StreamState* first) noexcept nogil
cdef Status order_with_producers(StreamState* stream, Producers* producers, bint producers_first) noexcept nogil

# The stream must be entered and its context current. `capture` is the one that it is in, or 0.
cdef Status follow_producers(StreamState* stream, Producers* producers, Status capture) noexcept nogil
cdef Status lead_producers(StreamState* stream, const Producers* producers, Status capture) noexcept nogil
cdef Status prepare_to_join(StreamState* stream) noexcept nogil


cdef inline bint add_producer(
    Producers* producers, const StreamState* stream, ContextState* context, CUstream handle
) noexcept nogil:
    """False if there is no room."""
    cdef int index
    if context == stream.context and explicit(handle) == explicit(stream.handle):
        return True
    for index in range(producers.count):
        if producers.items[index].handle == handle and producers.items[index].context == context:
            return True
    if producers.count == MAX_OPERANDS:
        return False
    producers.items[producers.count] = Producer(context, handle, 0)
    producers.count += 1
    return True
