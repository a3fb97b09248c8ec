"""Streams, as users see them: handles on a ledger, each of which can be closed."""

cimport cython
from cpython.number cimport PyIndex_Check
from libc.stdint cimport int64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, Handle, Resource, enter, leave, pass_gate
from accelrt._core.status cimport CLOSED, Status, check, refused
from accelrt._core.threads cimport atomic_add, atomic_store, atomic_sub
from accelrt.cuda._context cimport ContextState, activate, activate_relaxed, primary_context, restore
from accelrt.cuda._event cimport Event, stream_wait
from accelrt.cuda._order.capture cimport capture_on
from accelrt.cuda._order.ledger cimport Ledger, new_ledger, on_this_thread
from accelrt.cuda._order.lookup cimport as_ledger, find_ledger, handle_of, make_known
from accelrt.cuda._order.stream_steps cimport (
    is_done,
    is_legacy,
    may_wait,
    stream_enter,
    stream_leave,
    stream_synchronize,
)
from accelrt.cuda._order.work cimport stream_follow
from accelrt.raw cimport CUstream

from _weakref import ref

from accelrt.errors import Busy


cdef Status stream_query(StreamState* stream) noexcept nogil:
    cdef Status status = enter(&stream.resource)
    if status < 0:
        return status
    status = activate_relaxed(stream.context)
    if status >= 0:
        status = restore(status, may_wait(stream) or is_done(vendor.cuStreamQuery(stream.handle)))
    return leave(&stream.resource, status)


cdef int as_priority(object priority, ContextState* context) except? -1:
    """The driver would change one that is out of range, and not say so."""
    cdef int least = 0, greatest = 0
    cdef Status status
    if not PyIndex_Check(priority):
        raise TypeError(f"priority must be an integer, not {type(priority).__name__}")
    if priority == 0:
        return 0
    with nogil:
        status = activate(context)
        if status >= 0:
            status = restore(status, vendor.cuCtxGetStreamPriorityRange(&least, &greatest))
    check(status)
    if not greatest <= priority <= least:
        raise ValueError(f"priority must be from {greatest}, the most urgent, to {least}, not {priority}")
    return priority


cdef Status end_wrapper(Resource* resource) noexcept nogil:
    atomic_sub(&(<Ledger>(<StreamState*>resource).ledger).wrappers, 1)
    return 0


cdef Stream owner_of(Ledger ledger):
    cdef Stream owner = ledger.owner()
    if owner is None:
        check(refused(CLOSED))
    return owner


cdef Stream wrapper_of(Ledger ledger, object source):
    cdef Stream stream = Stream.__new__(Stream)
    stream.lender = ledger.lender if ledger.owner is None else owner_of(ledger)
    stream.begin(&stream.borrowed.resource, CUDA_RUNTIME, &ledger.state.resource, end_wrapper)
    stream.ledger, stream.borrowed.ledger = ledger, ledger.state.ledger
    stream.borrowed.context, stream.borrowed.handle = ledger.state.context, ledger.state.handle
    stream.borrowed.shared = True
    if is_legacy(ledger.state.handle):  # in the spelling that it was given
        stream.borrowed.handle = <CUstream>handle_of(source)
    atomic_add(&ledger.wrappers, 1)
    return stream


cdef Stream as_stream(object source, int device):
    """A `stream=` argument, for an object that keeps it. Only the closing of what it was given closes the result."""
    cdef Ledger ledger = as_ledger(source, device)
    if ledger.owner is not None:
        return owner_of(ledger)
    return source if type(source) is Stream else wrapper_of(ledger, source)


@cython.final
cdef class Stream(StreamHandle):
    """Stream(device=0, priority=0)\n--\n
    A non-blocking stream in the device's primary context. Kernels of a lower `priority` number start sooner.

    The arrays of enqueued work stay alive until that work is seen to be done, and close() waits for it.
    """

    def __cinit__(self):
        self.state = &self.borrowed

    def __init__(self, device=0, priority=0):
        if self.resource != NULL:
            raise TypeError("this Stream is already initialised")
        cdef ContextState* context = primary_context(device)
        self.ledger = new_ledger(context, as_priority(priority, context))
        self.state, self.resource = &self.ledger.state, &self.ledger.state.resource
        self.ledger.owner = ref(self)
        make_known(self.ledger)

    @staticmethod
    def wrap(stream, device=None):
        """Borrow another library's stream: an object with __cuda_stream__, torch's, CuPy's or a handle.

        Closing the result waits for accelrt's work on the stream, and leaves other wrappers of it open. Do that before
        a bare handle is destroyed. `device` is needed only for a default stream.
        """
        if type(stream) is Stream and device is None:
            device = stream.device
        return wrapper_of(find_ledger(stream, device, 0), stream)

    def synchronize(self):
        """Wait for all the work on the stream."""
        if self.ledger is None:
            check(refused(CLOSED))
        cdef Ledger ledger = on_this_thread(self.ledger)
        cdef int64_t epoch = ledger.mark()
        cdef Status status
        with nogil:
            status = stream_synchronize(self.state)
        check(status)
        ledger.release(epoch)

    def query(self):
        """Whether all the work on the stream is done."""
        self.require_open()
        cdef Ledger ledger = on_this_thread(self.ledger)
        cdef int64_t epoch = ledger.mark()
        cdef Status status
        with nogil:
            status = stream_query(self.state)
        if check(status):
            ledger.release(epoch)
        return status == 1

    def record(self, Event event=None):
        """Record `event`, or a new one, on this stream, and return it."""
        return (Event(self.device) if event is None else event).record(self)

    def wait(self, other):
        """Make later work on this stream wait for an Event, or for the work now on another stream."""
        cdef Ledger ledger = as_ledger(self, 0), first
        cdef Status status
        if type(other) is Event:
            with nogil:
                status = stream_wait(&ledger.state, &(<Event>other).state)
        else:
            first = as_ledger(other, ledger.state.context.device)
            with nogil:
                status = stream_follow(&ledger.state, &first.state)
        if check(status):
            capture_on(ledger, status)

    def capture(self, update=None):
        """`with stream.capture() as graph:` records what is enqueued in the block, and runs none of it.

        With `update`, the block gives that graph new work: in place where the driver can, and else by replacing it.
        """
        from accelrt.cuda._graph import graph_on

        return graph_on(as_stream(self, 0), update)

    cdef int refuse_preparing(self, str what) except -1:
        if as_ledger(self, 0).capture():
            raise Busy(f"{what} cannot be made while its stream captures a graph: prepare it first, before the capture")
        return 0

    @property
    def device(self):
        """Its device's ordinal."""
        self.require_open()
        return self.state.context.device

    @property
    def priority(self):
        """Its priority: 0 as a rule, and the lower the more urgent."""
        cdef int priority = 0
        cdef Status status, token = 0
        self.require_open()
        with nogil:
            status = stream_enter(self.state, &token)
            if status == 0:
                status = stream_leave(self.state, token, vendor.cuStreamGetPriority(self.state.handle, &priority))
        check(status)
        return priority

    @property
    def handle(self):
        """The CUstream, as an integer."""
        self.require_open()
        atomic_store(&self.ledger.state.shared, True)
        return <uintptr_t>self.state.handle

    def __cuda_stream__(self):
        return 0, self.handle

    def __eq__(self, other):
        if type(other) is not Stream:
            return NotImplemented
        return self is other or (self.ledger is not None and self.ledger is (<Stream>other).ledger)

    def __hash__(self):
        return hash(self.ledger)

    def __repr__(self):
        if self.closed:
            return "<accelrt.cuda.Stream, closed>"
        return f"<accelrt.cuda.Stream {<uintptr_t>self.state.handle:#x} on device {self.state.context.device}>"

    cdef int await_noted_work(self) except -1:
        cdef Ledger ledger = on_this_thread(self.ledger)
        try:
            return ledger.wait_through(ledger.last_used)
        except Busy:
            return 0  # the capture keeps the stream, and the ledger what it holds

    def close(self):
        """Wait for the work that accelrt enqueued, and release the stream. Closing twice is harmless."""
        try:
            if not self.closed and self.ledger.owner is None and pass_gate(self.resource.gate) == 0:
                self.await_noted_work()
                self.ledger.vouched = False
        finally:
            Handle.close(self)

    cdef int shut(self) except -1:
        cdef Ledger ledger = self.ledger
        try:
            if self.closed or pass_gate(self.resource.gate) < 0:
                return 0
            if self.state == &ledger.state or (ledger.owner is None and ledger.has_orphans()):
                return self.await_noted_work()
            # A wrapper may be made for a single call, so dropping one does not wait as a rule.
            return ledger.add_checkpoint() if ledger.owner is None and ledger.held else 0
        finally:
            Handle.shut(self)
