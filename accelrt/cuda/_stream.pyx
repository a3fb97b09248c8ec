"""Streams and events, and the holding of whatever enqueued work still uses."""

cimport cython
from cpython.list cimport PyList_GET_SIZE

from accelrt._core.arguments cimport as_count
from accelrt._core.resource cimport CUDA_RUNTIME, enter_if_alive, is_open, pass_gate
from accelrt._core.status cimport CAPTURING, CLOSED, check, first_failure, is_vendor_code, refused
from accelrt._core.threads cimport atomic_store
from accelrt.cuda._context cimport primary_context
from accelrt.cuda._dispose cimport call_relaxed, dispose
from accelrt.cuda._driver cimport ensure_init
from accelrt.raw cimport (
    CU_EVENT_DISABLE_TIMING,
    CU_STREAM_CAPTURE_STATUS_NONE,
    CU_STREAM_NON_BLOCKING,
    CU_STREAM_PER_THREAD,
    CUDA_ERROR_NOT_READY,
    CUcontext,
    CUdevice,
    CUstreamCaptureStatus,
)

from _weakref import ref

from accelrt.errors import Busy

# The Stream of each handle, weakly. Were another library's stream wrapped afresh for each call, each
# wrapper would wait for the stream as it went.
cdef dict known = {}


cdef Status destroy_event(void* event) noexcept nogil:
    return vendor.cuEventDestroy_v2(<CUevent>event)


cdef Status destroy_stream(void* stream) noexcept nogil:
    return vendor.cuStreamDestroy_v2(<CUstream>stream)


cdef Status destroy_event_state(Resource* resource) noexcept nogil:
    cdef EventState* event = <EventState*>resource
    return dispose(event.context, destroy_event, event.handle)


cdef Status destroy_stream_state(Resource* resource) noexcept nogil:
    cdef StreamState* stream = <StreamState*>resource
    return dispose(stream.context, destroy_stream, stream.handle)


cdef inline Status is_done(Status queried) noexcept nogil:
    if queried == 0:
        return 1
    return 0 if is_vendor_code(queried, CUDA_ERROR_NOT_READY) else queried


cdef Status refuse_if_capturing(CUstream stream) noexcept nogil:
    cdef CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE
    cdef Status status = vendor.cuStreamIsCapturing(stream, &capture)
    return refused(CAPTURING) if status == 0 and capture != CU_STREAM_CAPTURE_STATUS_NONE else status


cdef Status wait_unless_capturing(void* stream) noexcept nogil:
    return refuse_if_capturing(<CUstream>stream) or vendor.cuStreamSynchronize(<CUstream>stream)


cdef Status wait_for(ContextState* context, CUstream stream) noexcept nogil:
    return call_relaxed(context, wait_unless_capturing, stream)


cdef Status order_streams(
    ContextState* first_context, CUstream first, ContextState* then_context, CUstream then
) noexcept nogil:
    """Make work that is enqueued on `then` from now on wait for what is on `first` so far."""
    if first_context == then_context and explicit(first) == explicit(then):
        return 0
    cdef CUevent event = NULL
    cdef Status status = bind(first_context)
    if status >= 0:
        status = unbind(
            status, vendor.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) or vendor.cuEventRecord(event, first)
        )
    if status >= 0:
        status = bind(then_context)
    if status >= 0:
        status = unbind(status, vendor.cuStreamWaitEvent(then, event, 0))
    return first_failure(status, dispose(first_context, destroy_event, event))


cdef Status event_record(EventState* event, StreamState* stream) noexcept nogil:
    cdef Status status = enter(&event.resource)
    if status < 0:
        return status
    status = stream_enter(stream)
    if status >= 0:
        status = stream_leave(stream, status, vendor.cuEventRecord(event.handle, stream.handle))
    return leave(&event.resource, status)


cdef Status stream_wait(StreamState* stream, EventState* event) noexcept nogil:
    cdef Status status = enter(&event.resource)
    if status < 0:
        return status
    status = stream_enter(stream)
    if status >= 0:
        status = stream_leave(stream, status, vendor.cuStreamWaitEvent(stream.handle, event.handle, 0))
    return leave(&event.resource, status)


cdef Status on_event(EventState* event, Status (*call)(CUevent) noexcept nogil) noexcept nogil:
    cdef Status status = enter(&event.resource)
    if status < 0:
        return status
    status = bind(event.context)
    if status >= 0:
        status = unbind(status, call(event.handle))
    return leave(&event.resource, status)


cdef Status event_synchronize(EventState* event) noexcept nogil:
    return on_event(event, vendor.cuEventSynchronize)


@cython.final
cdef class Event(Handle):
    """A point in a stream's work. With timing=True, two events measure the device time between them."""

    def __init__(self, device=0, *, timing=False):
        cdef ContextState* context = primary_context(device)
        cdef unsigned int flags = 0 if timing else CU_EVENT_DISABLE_TIMING
        cdef Status status
        self.begin(&self.state.resource, CUDA_RUNTIME, NULL, destroy_event_state)
        self.state.context, self.timing = context, timing
        with nogil:
            status = bind(context)
            if status >= 0:
                status = unbind(status, vendor.cuEventCreate(&self.state.handle, flags))
        check(status)

    def record(self, stream):
        """Mark the work that is on the stream so far. Returns the event."""
        cdef Stream target = as_stream(stream, self.device)
        cdef Status status
        if target.state.context != self.state.context:
            raise ValueError(f"stream is on device {target.device}, but the event is on device {self.device}")
        with nogil:
            status = event_record(&self.state, &target.state)
        check(status)
        self.note_record(target)
        return self

    cdef int note_record(self, Stream stream) except -1:
        with cython.critical_section(self, stream):
            _replaced, self.recording = self.recording, stream.recording
        return 0

    cdef int refuse_captured(self) except -1:
        with cython.critical_section(self):
            recording = self.recording
        if recording is not None and recording.is_open:
            check(refused(CAPTURING))
        return 0

    def synchronize(self):
        """Wait for the marked work."""
        cdef Status status
        self.refuse_captured()
        with nogil:
            status = event_synchronize(&self.state)
        check(status)

    def query(self):
        """Whether the marked work is done."""
        cdef Status status
        self.refuse_captured()
        with nogil:
            status = is_done(on_event(&self.state, vendor.cuEventQuery))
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
        return <uintptr_t>self.state.handle


cdef Status elapsed(CUevent start, EventState* end, float* milliseconds) noexcept nogil:
    cdef Status status = enter(&end.resource)
    if status < 0:
        return status
    status = bind(end.context)
    if status >= 0:
        status = unbind(status, vendor.cuEventElapsedTime(milliseconds, start, end.handle))
    return leave(&end.resource, status)


cdef uintptr_t handle_of(object stream) except? 0:
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        return as_count((protocol() if callable(protocol) else protocol)[1], "stream")
    # Older torch and CuPy, and a bare handle.
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not hasattr(handle, "__index__") or hasattr(stream, "shape"):
        raise TypeError(f"stream must be a CUDA stream or its handle, not {type(stream).__name__}")
    return as_count(handle, "stream")


cdef ContextState* context_of(CUstream stream) except NULL:
    cdef CUcontext owner = NULL
    cdef CUdevice device = 0
    cdef Status status
    ensure_init()
    with nogil:
        status = vendor.cuStreamGetCtx(stream, &owner) or vendor.cuCtxPushCurrent_v2(owner)
        if status == 0:
            status = unbind(1, vendor.cuCtxGetDevice(&device))
    check(status)
    cdef ContextState* context = primary_context(device)
    if context.handle != owner:
        raise ValueError("stream belongs to a private context; accelrt works in the primary one")
    return context


cdef Stream stream_over(ContextState* context, CUstream handle, object lender):
    cdef Stream stream = Stream.__new__(Stream)
    cdef Resource* parent = &(<Stream>lender).state.resource if type(lender) is Stream else NULL
    stream.begin(&stream.state.resource, CUDA_RUNTIME, parent, NULL)
    stream.state.context, stream.state.handle, stream.state.shared, stream.lender = context, handle, True, lender
    return stream


cdef ContextState* context_for(object source, uintptr_t handle, object device, int default_device) except NULL:
    if handle <= CU_STREAM_PER_THREAD:
        # Every device has default streams with these handles. torch's object says whose it is.
        return primary_context(getattr(source, "device_index", default_device) if device is None else device)
    cdef ContextState* context = context_of(<CUstream>handle)
    if device is not None and primary_context(device) != context:
        raise ValueError(f"device is {device}, but the stream is on device {context.device}")
    return context


cdef object key_of(uintptr_t handle, int device):
    if handle > CU_STREAM_PER_THREAD:
        return handle
    return handle, device


cdef Stream known_stream(object key):
    reference = known.get(key)
    cdef Stream stream = reference() if reference is not None else None
    return stream if stream is not None and is_open(&stream.state.resource) else None


cdef Stream make_known(Stream stream):
    key = key_of(<uintptr_t>stream.state.handle, stream.state.context.device)
    known[key] = ref(stream, lambda dead: known.pop(key, None) if known.get(key) is dead else None)
    return stream


cdef Stream wrapper_of(ContextState* context, uintptr_t handle, object source):
    return known_stream(key_of(handle, context.device)) or make_known(stream_over(context, <CUstream>handle, source))


cdef Stream as_stream(object source, int device):
    """A `stream=` argument, as the one Stream that holds that stream's arrays and knows of its capture.

    A default stream that names no device is taken to be on `device`.
    """
    cdef Stream stream
    cdef uintptr_t handle
    if type(source) is Stream:
        stream = <Stream>source
    else:
        handle = handle_of(source)
        stream = known_stream(handle) or wrapper_of(context_for(source, handle, None, max(device, 0)), handle, source)
    stream.require_open()
    return <Stream>stream.lender if type(stream.lender) is Stream else stream


@cython.final
cdef class Stream(Handle):
    """A non-blocking stream in the device's primary context.

    It keeps the arrays of enqueued work alive until that work is seen to be done, and close() waits for it.
    """

    def __cinit__(self):
        self.held = []
        self.checkpoints = []

    def __init__(self, device=0):
        cdef ContextState* context = primary_context(device)
        cdef Status status
        self.begin(&self.state.resource, CUDA_RUNTIME, NULL, destroy_stream_state)
        self.state.context = context
        with nogil:
            status = bind(context)
            if status >= 0:
                status = unbind(status, vendor.cuStreamCreate(&self.state.handle, CU_STREAM_NON_BLOCKING))
        check(status)
        make_known(self)

    @staticmethod
    def wrap(stream, device=None):
        """Borrow another library's stream: an object with __cuda_stream__, torch's, CuPy's or a handle.

        There is one wrapper for each stream. Close it before a bare handle is destroyed.
        `device` is needed only for a default stream.
        """
        cdef uintptr_t handle = handle_of(stream)
        cdef Stream wrapper = wrapper_of(context_for(stream, handle, device, 0), handle, stream)
        if wrapper.lender is None:  # one of accelrt's own, which closing the result must not destroy
            return stream_over(wrapper.state.context, <CUstream>handle, wrapper)
        return wrapper

    def synchronize(self):
        """Wait for all the work on the stream."""
        cdef int64_t position = self.mark() if PyList_GET_SIZE(self.held) else 0
        cdef Status status
        with nogil:
            status = stream_synchronize(&self.state)
        check(status)
        if position:
            self.release_before(position)

    def query(self):
        """Whether all the work on the stream is done."""
        cdef int64_t position = self.mark()
        cdef Status status
        with nogil:
            status = stream_enter(&self.state)
            if status >= 0:
                status = stream_leave(
                    &self.state, status, may_wait(&self.state) or is_done(vendor.cuStreamQuery(self.state.handle))
                )
        if check(status):
            self.release_before(position)
        return status == 1

    def record(self, Event event=None):
        """Record `event`, or a new one, on this stream, and return it."""
        return (Event(self.device) if event is None else event).record(self)

    def wait(self, other):
        """Make later work on this stream wait for an Event, or for the work now on another stream."""
        cdef Event event = other if type(other) is Event else as_stream(other, self.device).record()
        cdef Status status
        with nogil:
            status = stream_wait(&self.state, &event.state)
        check(status)
        self.note_wait(event)

    cdef int note_wait(self, Event event) except -1:
        """A stream that waits for a captured event becomes part of that capture."""
        with cython.critical_section(event):
            recording = event.recording
        if recording is not None:
            recording.join(as_stream(self, 0))
        return 0

    def capture(self):
        """`with stream.capture() as graph:` records what is enqueued in the block, and runs none of it."""
        from accelrt.cuda._graph import graph_on

        return graph_on(as_stream(self, 0))

    cdef bint is_capturing(self) except -1:
        cdef Status status
        with nogil:
            status = stream_enter(&self.state)
            if status >= 0:
                status = stream_leave(&self.state, status, may_wait(&self.state))
        return status == refused(CAPTURING) or check(status) != 0

    cdef int refuse_preparing(self, str what) except -1:
        if self.is_capturing():
            raise Busy(f"{what} cannot be made while its stream captures a graph: prepare it first, before the capture")
        return 0

    @property
    def device(self):
        """Its device's ordinal."""
        self.require_open()
        return self.state.context.device

    @property
    def handle(self):
        """The CUstream, as an integer."""
        self.require_open()
        atomic_store(&self.state.shared, True)
        return <uintptr_t>self.state.handle

    def __cuda_stream__(self):
        return 0, self.handle

    def __repr__(self):
        if self.closed:
            return "<accelrt.cuda.Stream, closed>"
        return f"<accelrt.cuda.Stream {<uintptr_t>self.state.handle:#x} on device {self.state.context.device}>"

    cdef int64_t hold(self, object owner, int64_t nbytes) except -1:
        """Keep `owner` for work that has just been enqueued, and return a position beyond the fence.

        Holding comes after the enqueue and marking before the wait, so a wait covers all that it lets go.
        """
        with cython.critical_section(self):
            recording = self.recording
            if recording is None:
                self.held.append(owner)
                self.unchecked_bytes += min(nbytes, <int64_t>CHECKPOINT_BYTES)
                return self.released + PyList_GET_SIZE(self.held)
        recording.held.append(owner)
        return 0

    cdef int64_t mark(self) noexcept:
        with cython.critical_section(self):
            self.fence = self.released + PyList_GET_SIZE(self.held)
            return self.fence

    cdef int release_before(self, int64_t position) except -1:
        # The locals keep destructors, which may release the GIL, from running until the lists agree again.
        with cython.critical_section(self):
            if position <= self.released:
                return 0
            _owners, _checkpoints = self.held[:position - self.released], self.checkpoints
            del self.held[:position - self.released]
            self.released = position
            if position >= self.checked:
                self.checked, self.unchecked_bytes = position, 0
            if self.checkpoints:
                self.checkpoints = [checkpoint for checkpoint in self.checkpoints if checkpoint[0] > position]
        return 0

    cdef int limit_held(self) except -1:
        """Call this after each operation has held its arrays."""
        cdef int64_t unchecked = self.released + PyList_GET_SIZE(self.held) - self.checked
        if unchecked < (CHECKPOINT_LARGE_COUNT if self.unchecked_bytes >= CHECKPOINT_BYTES else CHECKPOINT_COUNT):
            return 0
        if self.is_capturing():
            return 0
        with cython.critical_section(self):
            position = self.checked = self.mark()
            self.unchecked_bytes = 0
        checkpoint = (position, self.record())
        with cython.critical_section(self):
            self.checkpoints.append(checkpoint)
            outstanding = self.checkpoints[:-1]
        if len(outstanding) >= CHECKPOINT_LIMIT:
            outstanding[0][1].synchronize()
        for position, event in outstanding:
            if not event.query():
                break
            self.release_before(position)
        return 0

    cdef int drain(self) except -1:
        """Like synchronize, but a stream that is gone has nothing to wait for."""
        cdef int64_t position = self.mark()
        cdef Status status
        with nogil:
            status = enter_if_alive(&self.state.resource)
            if status == 0:
                status = leave(&self.state.resource, wait_for(self.state.context, self.state.handle))
        if status != refused(CLOSED):
            check(status)
        return self.release_before(position)

    cdef int shut(self) except -1:
        try:
            if self.held and pass_gate(self.state.resource.gate) == 0:
                self.drain()
        finally:
            Handle.shut(self)
        return 0
