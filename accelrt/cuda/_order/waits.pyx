"""Gather the streams that may still be using some arrays, and wait for them: now, later, or on another stream."""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.span cimport HOST, extent_of
from accelrt._core.status cimport CAPTURING, Status, refused
from accelrt.cuda._context cimport ContextState, activate, activate_relaxed, primary_context, restore
from accelrt.cuda._memory cimport UNNAMED_STREAM, ledgers_in_c
from accelrt.cuda._order.capture cimport Capture, any_capture_is_open, open_capture
from accelrt.cuda._order.ledger cimport Checkpoint, default_ledger, uses_of_bytes
from accelrt.cuda._order.lookup cimport client_ledgers, ledger_at
from accelrt.raw cimport CUstream

from accelrt.errors import Busy


cdef Ledger capturing_ledger(Memory memory):
    """That of the stream which last used it in a capture that is still open, or None."""
    cdef Status number = memory.captured
    cdef Capture capture = open_capture(number) if number else None
    if capture is not None:
        return capture.held.get(memory)
    if memory.captured == number:
        memory.captured = 0
    return None


cdef Ledger producer_of(const Span* span):
    return ledger_at(<CUstream>span.stream, primary_context(max(span.device, 0)))


cdef Ledger source_ledger(Memory memory):
    """That of the stream which the memory's own library is on now, or None."""
    cdef CUstream handle = NULL if memory.source is None else memory.producer_stream(None)
    return ledger_at(handle, memory.context) if handle != NULL else None


cdef int await_device(int device) except -1:
    cdef ContextState* context = primary_context(device)
    cdef Status status
    if any_capture_is_open():
        raise Busy(
            "the array was exported on a stream that accelrt does not know, and the whole device cannot be awaited "
            "during a graph's capture: pass that stream as stream=, or keep a cuda.Stream.wrap of it"
        )
    with nogil:
        status = activate_relaxed(context)
        if status >= 0:
            status = restore(status, vendor.cuCtxSynchronize())
    return <int>check(status)


@cython.final
cdef class Waits:
    def __cinit__(self):
        self.needed, self.if_possible, self.devices, self.consumers, self.checkpoints = {}, set(), set(), {}, []

    cdef int need(self, Ledger ledger, int64_t epoch) except -1:
        self.needed[ledger] = max(<int64_t>self.needed.get(ledger, 0), epoch)
        return 0

    cdef int add_uses(self, dict uses) except -1:
        if uses is not None:
            for ledger, epoch in uses.items():
                self.need(ledger, epoch)
        return 0

    cdef int add_stream(self, Ledger ledger) except -1:
        """All its work so far, whoever enqueued it."""
        if not ledger.is_reachable():  # the legacy stream waits for every thread's default stream
            ledger = default_ledger(ledger.state.context, NULL)
        return self.need(ledger, ledger.epoch)

    cdef int add_memory(self, Memory memory, bint guess) except -1:
        """With `guess`, also the streams that a consumer may have moved to since it named one."""
        cdef Ledger latest
        if memory in self.consumers:
            return 0
        consumers = self.consumers[memory] = memory.known_consumers()
        self.add_uses(memory.uses())
        if not memory.exposed:
            return 0
        if (producer := source_ledger(memory)) is not None:
            self.add_stream(producer)
        self.add_uses(uses_of_bytes(memory.ptr, memory.nbytes))
        # Whoever has its address may have enqueued more behind accelrt's last use.
        for latest in memory.latest():
            if latest.is_valid() and latest.is_reachable():
                self.if_possible.add(latest)
        if memory.is_in_c:
            self.if_possible.update(ledgers_in_c(memory))
        return self.add_consumers(memory, consumers, guess)

    cdef int add_consumers(self, Memory memory, dict consumers, bint guess) except -1:
        for stream in consumers:
            if type(stream) is Ledger and (<Ledger>stream).is_valid():
                self.add_stream(stream)
            elif stream != UNNAMED_STREAM:
                self.devices.add(memory.context.device)
            elif guess and memory.device != HOST:
                self.if_possible.add(default_ledger(memory.context, NULL))
        if consumers and guess:
            self.if_possible.update(client_ledgers(memory.context.device))
        return 0

    cdef int add(self, object owner, const Span* span, object stream) except -1:
        """What settle would wait for."""
        if stream is not None:
            return self.add_stream(as_ledger(stream, span.device))
        if type(owner) is Memory:
            check(pass_gate((<Memory>owner).context.resource.gate))
            if capturing_ledger(owner) is not None:
                check(refused(CAPTURING))
            return self.add_memory(owner, True)
        if span.stream != NULL:
            self.add_stream(producer_of(span))
        return self.add_uses(uses_of_bytes(span.ptr, extent_of(span)))

    cdef int pin(self) except -1:
        """Mark the work so far with events, so that a later wait, on any thread, is for that work and no more."""
        cdef Ledger ledger
        for ledger in self.if_possible:
            try:
                self.checkpoints.append((ledger, ledger.new_checkpoint()))
                self.needed.pop(ledger, None)
            except Busy:
                pass
        for ledger, epoch in self.needed.items():
            self.checkpoints.append((ledger, ledger.checkpoint_for(epoch)))
        self.if_possible.clear()
        self.needed.clear()
        return 0

    cdef int wait(self) except -1:
        cdef Ledger ledger
        cdef Memory memory
        for device in self.devices:
            await_device(device)
        for ledger in self.if_possible:
            try:
                ledger.drain()
            except Busy:
                pass
        for ledger, epoch in self.needed.items():
            ledger.wait_through(epoch)
        for ledger, checkpoint in self.checkpoints:
            ledger.wait_at(checkpoint)
        for memory, consumers in self.consumers.items():
            memory.forget_ended(consumers)
        return 0

    cdef int order_before(self, Ledger consumer) except -1:
        """Make a stream wait in place of the host. A capturing one cannot, so then the host does."""
        cdef Checkpoint checkpoint
        cdef Status status
        self.consumers.clear()  # they are not seen to be done
        self.needed.pop(consumer, None)
        self.if_possible.discard(consumer)
        if consumer.capture():
            return self.wait()
        self.pin()
        for device in self.devices:
            await_device(device)
        for _, checkpoint in self.checkpoints:
            if checkpoint is not None:
                with nogil:
                    status = activate(consumer.state.context)
                    if status >= 0:
                        status = restore(status, vendor.cuStreamWaitEvent(consumer.state.handle, checkpoint.event, 0))
                check(status)
        return 0


cdef int await_all_uses(Memory memory) except -1:
    cdef Waits waits = Waits.__new__(Waits)
    waits.add(memory, NULL, None)
    return waits.wait()


cdef int await_bytes(const char* ptr, int64_t extent) except -1:
    """Wait for accelrt's work on these bytes, whichever object it was given for them."""
    cdef Ledger ledger
    if uses := uses_of_bytes(ptr, extent):
        for ledger, epoch in uses.items():
            ledger.wait_through(epoch)
    return 0


cdef int await_foreign(const Span* span) except -1:
    if span.stream != NULL:
        producer_of(span).drain()
    return await_bytes(span.ptr, extent_of(span))
