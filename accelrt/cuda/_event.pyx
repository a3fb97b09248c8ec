"""Events. One that was last recorded in a capture has a meaning only inside that capture."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, enter, leave
from accelrt._core.status cimport ACROSS_CAPTURES, CAPTURED_EVENT, CAPTURING, check, refused, stash_exception
from accelrt._core.threads cimport atomic_load, atomic_store
from accelrt.cuda._context cimport activate, activate_relaxed, primary_context, restore
from accelrt.cuda._dispose cimport destroy_event, dispose
from accelrt.cuda._order.capture cimport capture_on, open_capture
from accelrt.cuda._order.ledger cimport Ledger, ledger_of
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.stream_steps cimport capture_of, is_done, is_legacy, stream_enter, stream_leave
from accelrt.cuda._order.work cimport prepare_to_join
from accelrt.raw cimport CU_EVENT_DISABLE_TIMING


cdef Status destroy_event_state(Resource* resource) noexcept nogil:
    cdef EventState* event = <EventState*>resource
    return dispose(event.context, destroy_event, event.handle)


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
            return 0 if atomic_load(&event.shared) else refused(CAPTURED_EVENT)
        except BaseException as error:
            return stash_exception(error)


cdef inline Status capture_of_event(EventState* event) noexcept nogil:
    """The open capture that it belongs to, or 0. It fails if that capture has ended."""
    cdef Status capture = <Status>atomic_load(&event.capture)
    return if_still_open(event, capture) if capture else 0


cdef Status record_on(EventState* event, StreamState* stream) noexcept nogil:
    cdef Status capture = capture_of(stream)
    cdef Status status = admit(stream, capture) if capture > 0 else capture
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
    if theirs == ours or (not theirs and atomic_load(&event.shared)):
        if atomic_load(&event.shared):  # another library's capture may be behind it
            atomic_store(&stream.shared, True)
        return vendor.cuStreamWaitEvent(stream.handle, event.handle, 0)
    if not theirs:
        return event_synchronize(event) if atomic_load(&event.recorded) else 0
    if ours or is_legacy(stream.handle):
        return refused(ACROSS_CAPTURES)
    return prepare_to_join(stream) or vendor.cuStreamWaitEvent(stream.handle, event.handle, 0) or admit(stream, theirs)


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


cdef Status elapsed(CUevent start, EventState* end, float* milliseconds) noexcept nogil:
    cdef Status status = enter(&end.resource)
    if status < 0:
        return status
    status = activate_relaxed(end.context)
    if status >= 0:
        status = restore(status, vendor.cuEventElapsedTime(milliseconds, start, end.handle))
    return leave(&end.resource, status)


@cython.final
cdef class Event(Handle):
    """Event(device=0, *, timing=False)\n--\n
    A point in a stream's work. With timing=True, two events measure the device time between them.
    """

    def __init__(self, device=0, *, timing=False):
        cdef ContextState* context = primary_context(device)
        cdef unsigned int flags = 0 if timing else CU_EVENT_DISABLE_TIMING
        cdef Status status
        self.begin(&self.state.resource, CUDA_RUNTIME, NULL, destroy_event_state)
        self.state.context, self.timing = context, timing
        with nogil:
            status = activate(context)
            if status >= 0:
                status = restore(status, vendor.cuEventCreate(&self.state.handle, flags))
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
            status = is_done(on_host(&self.state, <Ask>vendor.cuEventQuery))
        return check(status) == 1

    def milliseconds_since(self, Event start):
        """The device time from `start` to this event. It waits for both."""
        cdef float milliseconds = 0
        cdef Status status
        start.synchronize()
        self.synchronize()
        if not (self.timing and start.timing):
            raise ValueError("start and this event must both be created with timing=True")
        if start.state.context != self.state.context:
            raise ValueError(f"start is on device {start.device}, but this event is on device {self.device}")
        with nogil:
            status = enter(&start.state.resource)
            if status == 0:
                status = leave(&start.state.resource, elapsed(start.state.handle, &self.state, &milliseconds))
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
