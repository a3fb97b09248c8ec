# Order a stream after other streams and before them, by events, without ruining a capture on either side.
#
# Two streams that are in the same capture, or both in none, are chained. A stream that follows a capturing one joins
# its capture. A graph cannot depend on work outside it, so for such work the host waits, once.

from cpython.object cimport PyObject

from accelrt._core cimport vendor
from accelrt._core.resource cimport enter, leave
from accelrt._core.status cimport ACROSS_CAPTURES, Status, first_failure, refused, stash_exception
from accelrt._core.threads cimport atomic_store
from accelrt.cuda._context cimport ContextState, activate, activate_relaxed, restore
from accelrt.cuda._dispose cimport return_event, take_event
from accelrt.cuda._order.ledger cimport Ledger, on_this_thread
from accelrt.cuda._order.stream_steps cimport (
    StreamState,
    ask_capture,
    capture_of,
    is_legacy,
    stream_enter,
    stream_leave,
)
from accelrt.raw cimport CUevent


cdef inline Status visit(ContextState* context, const StreamState* stream) noexcept nogil:
    """activate, given that the stream's context is current."""
    return activate(context) if context != stream.context else 0


cdef Status chain(const Producer* first, const Producer* then, const StreamState* stream) noexcept nogil:
    """Make work that is enqueued on `then` from now on wait for what is on `first` so far."""
    cdef CUevent event = NULL
    cdef Status status = visit(first.context, stream)
    if status >= 0:
        status = restore(status, take_event(first.context, &event) or vendor.cuEventRecord(event, first.handle))
    status = status or visit(then.context, stream)
    if status >= 0:
        status = restore(status, vendor.cuStreamWaitEvent(then.handle, event, 0))
    return first_failure(status, return_event(first.context, event))


cdef Status survey_producers(StreamState* stream, Producers* producers, Status capture) noexcept nogil:
    """Learn each one's capture, and return the one that the stream is in after following them."""
    cdef Producer* producer
    cdef Status token
    cdef int index
    for index in range(producers.count):
        producer = &producers.items[index]
        token = visit(producer.context, stream)
        producer.capture = restore(token, ask_capture(producer.handle)) if token >= 0 else token
        if producer.capture < 0:
            return producer.capture
        if producer.capture and (capture not in (0, producer.capture) or is_legacy(stream.handle)):
            return refused(ACROSS_CAPTURES)
        capture = capture or producer.capture
    return capture


cdef Status add_checkpoint(PyObject* ledger) noexcept nogil:
    with gil:
        try:
            return on_this_thread(<Ledger>ledger).add_checkpoint()
        except BaseException as error:
            return stash_exception(error)


cdef Status prepare_to_join(StreamState* stream) noexcept nogil:
    """The stream stays in a capture until that ends, and meanwhile its earlier work can be awaited only by an event."""
    cdef Status status = add_checkpoint(stream.ledger)
    atomic_store(&stream.shared, True)
    return status


cdef Status follow_producers(StreamState* stream, Producers* producers, Status capture) noexcept nogil:
    """Put the stream's later work after theirs so far. Returns the capture that the stream is then in, or 0."""
    cdef Producer ours = Producer(stream.context, stream.handle, capture)
    cdef Producer* producer
    cdef Status joined = survey_producers(stream, producers, capture)
    cdef Status status = prepare_to_join(stream) if joined > capture else min(joined, 0)
    cdef int index
    for index in range(producers.count):
        producer = &producers.items[index]
        if status < 0:
            break
        if producer.capture == joined:
            status = chain(producer, &ours, stream)
        else:
            status = activate_relaxed(producer.context)
            if status >= 0:
                status = restore(status, vendor.cuStreamSynchronize(producer.handle))
    return status or joined


cdef Status lead_producers(StreamState* stream, const Producers* producers, Status capture) noexcept nogil:
    """Put their later work after the stream's so far. They have been surveyed."""
    cdef Producer ours = Producer(stream.context, stream.handle, capture)
    cdef Status status = 0
    cdef int index
    for index in range(producers.count):
        if producers.items[index].capture == capture:
            status = first_failure(status, chain(&ours, &producers.items[index], stream))
    return status


cdef Status order_with_producers(StreamState* stream, Producers* producers, bint producers_first) noexcept nogil:
    """Either order, as a whole step. With the producers first, it returns what follow_producers does."""
    cdef Status token = 0
    cdef Status status = stream_enter(stream, &token)
    if status < 0:
        return status
    status = capture_of(stream)
    if status >= 0 and producers_first:
        status = follow_producers(stream, producers, status)
    elif status >= 0:
        status = min(survey_producers(stream, producers, status), 0) or lead_producers(stream, producers, status)
    return stream_leave(stream, token, status)


cdef Status stream_follow(StreamState* stream, StreamState* first) noexcept nogil:
    """Make the stream wait for the work now on `first`. Returns the capture that it is then in, or 0."""
    cdef Producers producers
    producers.count = 0
    add_producer(&producers, stream, first.context, first.handle)
    return enter(&first.resource) or leave(&first.resource, order_with_producers(stream, &producers, True))
