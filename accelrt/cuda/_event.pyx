"""Events. One that was last recorded in a capture has a meaning only inside that capture.

A timing event is different: each launch of the graph records it. The driver lets no stream join a capture by way of
such a record, so a second event stands in for that.
"""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, enter, leave
from accelrt._core.status cimport ACROSS_CAPTURES, CAPTURED_EVENT, CAPTURING, NOT_TIMED, check, refused, stash_exception
from accelrt._core.threads cimport atomic_load, atomic_load_pointer, atomic_replace, atomic_store
from accelrt.cuda._context cimport activate, activate_relaxed, primary_context, restore
from accelrt.cuda._dispose cimport destroy_event, dispose, return_event, take_event
from accelrt.cuda._memory cimport handle_keeper
from accelrt.cuda._order.capture cimport capture_on, open_capture
from accelrt.cuda._order.ledger cimport Ledger, ledger_of
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.stream_steps cimport capture_of, is_done, is_legacy, stream_enter, stream_leave
from accelrt.cuda._order.work cimport hold_in_capture, prepare_to_join
from accelrt.raw cimport CU_EVENT_DISABLE_TIMING, CU_EVENT_RECORD_EXTERNAL


cdef Status destroy_event_state(Resource* resource) noexcept nogil:
    cdef EventState* event = <EventState*>resource
    if event.timing:  # a keeper has its handle
        return return_event(event.context, <CUevent>event.link)
    return dispose(event.context, destroy_event, event.handle)


cdef Status keep_for_graph(EventState* event, StreamState* stream, Status capture) noexcept nogil:
    with gil:
        try:
            return hold_in_capture(ledger_of(stream), capture, (<Event>event.resource.holder).owned()[0])
        except BaseException as error:
            return stash_exception(error)


cdef Status record_for_timing(EventState* event, StreamState* stream, Status capture) noexcept nogil:
    cdef CUevent link = NULL
    cdef uint64_t absent = 0
    cdef Status status = keep_for_graph(event, stream, capture)
    if status == 0 and atomic_load_pointer(&event.link) == NULL:
        status = take_event(event.context, &link)
        if status == 0 and not atomic_replace(<uint64_t*>&event.link, &absent, <uintptr_t>link):
            status = return_event(event.context, link)
    return (
        status
        or vendor.cuEventRecordWithFlags(event.handle, stream.handle, CU_EVENT_RECORD_EXTERNAL)
        or vendor.cuEventRecord(<CUevent>atomic_load_pointer(&event.link), stream.handle)
    )


cdef Status admit(StreamState* stream, Status capture) noexcept nogil:
    with gil:
        try:
            capture_on(ledger_of(stream), capture)
            return 0
        except BaseException as error:
            return stash_exception(error)


cdef Status if_still_open(EventState* event, Status capture) noexcept nogil:
    with gil:
        try:
            if open_capture(capture) is not None:
                return capture
            return 0 if event.timing or atomic_load(&event.shared) else refused(CAPTURED_EVENT)
        except BaseException as error:
            return stash_exception(error)


cdef inline Status capture_of_event(EventState* event) noexcept nogil:
    """The open capture that it belongs to, or 0. It fails if that capture has ended."""
    cdef Status capture = <Status>atomic_load(&event.capture)
    return if_still_open(event, capture) if capture else 0


cdef Status record_on(EventState* event, StreamState* stream) noexcept nogil:
    cdef Status capture = capture_of(stream)
    cdef Status status = admit(stream, capture) if capture > 0 else capture
    if event.timing and capture > 0:
        status = status or record_for_timing(event, stream, capture)
    else:
        status = status or vendor.cuEventRecord(event.handle, stream.handle)
    if status == 0:
        atomic_store(&event.capture, capture)
        atomic_store(&event.recorded, True)
    return status


cdef Status wait_on(EventState* event, StreamState* stream) noexcept nogil:
    """By the rules of _order.pyx."""
    cdef Status theirs = capture_of_event(event), ours = capture_of(stream)
    if theirs < 0 or ours < 0:
        return min(theirs, ours)
    cdef CUevent handle = <CUevent>atomic_load_pointer(&event.link) if event.timing and theirs else event.handle
    if theirs == ours or (not theirs and atomic_load(&event.shared)):
        if atomic_load(&event.shared):  # another library's capture may be behind it
            atomic_store(&stream.shared, True)
        return vendor.cuStreamWaitEvent(stream.handle, handle, 0)
    if not theirs:
        return event_synchronize(event) if atomic_load(&event.recorded) else 0
    if ours or is_legacy(stream.handle):
        return refused(ACROSS_CAPTURES)
    return prepare_to_join(stream) or vendor.cuStreamWaitEvent(stream.handle, handle, 0) or admit(stream, theirs)


cdef inline Status on_stream(
    EventState* event, StreamState* stream, Status (*step)(EventState*, StreamState*) noexcept nogil
) noexcept nogil:
    cdef Status status = enter(&event.resource)
    if status < 0:
        return status
    cdef Status token = 0
    status = stream_enter(stream, &token) or stream_leave(stream, token, step(event, stream))
    return leave(&event.resource, status)


cdef Status event_record(EventState* event, StreamState* stream) noexcept nogil:
    return on_stream(event, stream, record_on)


cdef Status stream_wait(StreamState* stream, EventState* event) noexcept nogil:
    return on_stream(event, stream, wait_on)


ctypedef Status (*Ask)(CUevent event) noexcept nogil


cdef Status on_host(EventState* event, Ask call) noexcept nogil:
    cdef Status status = enter(&event.resource)
    if status < 0:
        return status
    status = capture_of_event(event)
    status = refused(CAPTURING) if status > 0 else status or activate_relaxed(event.context)
    if status >= 0:
        status = restore(status, call(event.handle))
    return leave(&event.resource, status)


cdef Status event_synchronize(EventState* event) noexcept nogil:
    return on_host(event, <Ask>vendor.cuEventSynchronize)


cdef Status event_query(EventState* event) noexcept nogil:
    """1 if its work is done, or else 0."""
    return is_done(on_host(event, <Ask>vendor.cuEventQuery))


cdef Status elapsed(CUevent start, EventState* end, float* milliseconds) noexcept nogil:
    cdef Status status = enter(&end.resource)
    if status < 0:
        return status
    status = activate_relaxed(end.context)
    if status >= 0:
        status = restore(status, vendor.cuEventElapsedTime(milliseconds, start, end.handle))
    return leave(&end.resource, status)


cdef Status event_elapsed(EventState* start, EventState* end, float* milliseconds) noexcept nogil:
    """It waits for both."""
    cdef Status status = event_synchronize(start) or event_synchronize(end)
    if status == 0 and not (start.timing and end.timing and start.context == end.context):
        return refused(NOT_TIMED)
    return status or enter(&start.resource) or leave(&start.resource, elapsed(start.handle, end, milliseconds))


@cython.final
cdef class Event(Handle):
    """Event(device=0, *, timing=False)\n--\n
    A point in a stream's work. With timing=True, two events measure the device time between them.

    In asyncio, `await event` waits for the marked work and leaves the event loop free.
    """

    def __init__(self, device=0, *, timing=False):
        cdef ContextState* context = primary_context(device)
        cdef unsigned int flags = 0 if timing else CU_EVENT_DISABLE_TIMING
        cdef Status status
        self.begin(&self.state.resource, CUDA_RUNTIME, NULL, destroy_event_state)
        self.state.context, self.state.timing = context, timing
        with nogil:
            status = activate(context)
            if status >= 0:
                status = restore(status, vendor.cuEventCreate(&self.state.handle, flags))
        if self.state.timing:  # a graph that records it must be able to keep it
            keeper = handle_keeper(context, destroy_event)
            keeper.ptr = <char*>self.state.handle
            self.own((keeper,))
        check(status)

    def record(self, stream):
        """Mark the work that is on the stream so far. Returns the event."""
        cdef Ledger ledger = as_ledger(stream, self.device)
        cdef Status status
        if ledger.state.context != self.state.context:
            device = ledger.state.context.device
            raise ValueError(f"stream is on device {device}, but the event is on device {self.device}")
        with nogil:
            status = event_record(&self.state, &ledger.state)
        check(status)
        return self

    def synchronize(self):
        """Wait for the marked work."""
        cdef Status status
        with nogil:
            status = event_synchronize(&self.state)
        check(status)

    def query(self):
        """Whether the marked work is done."""
        cdef Status status
        with nogil:
            status = event_query(&self.state)
        return check(status) == 1

    def __await__(self):
        from accelrt.cuda._awaiting import wait

        return wait(self).__await__()

    def milliseconds_since(self, Event start):
        """The device time from `start` to this event. It waits for both."""
        cdef float milliseconds = 0
        cdef Status status
        with nogil:
            status = event_elapsed(&start.state, &self.state, &milliseconds)
        check(status)
        return milliseconds

    @property
    def device(self):
        """Its device's ordinal."""
        self.require_open()
        return self.state.context.device

    @property
    def handle(self):
        """The CUevent, as an integer."""
        self.require_open()
        atomic_store(&self.state.shared, True)
        return <uintptr_t>self.state.handle
