"""What is in flight. There is one Ledger for each CUDA stream, and no other module touches its record.

A ledger counts time in epochs. Work is noted after its enqueue, in the epoch that is open then; a wait or a checkpoint
closes that epoch before it asks the driver. So whatever was noted in a closed epoch lies before the wait, and once the
wait returns, `done` may rise to it. A Tracked memory knows its last epoch in every ledger that may still be using it,
and a ledger does not refer back, so there is no cycle. If the memory is dropped first, it hands itself over to those
ledgers as an orphan. Another library's array cannot do that, so it is held from the start. A hold goes when its epoch
is done, and whoever gives up a stream's last use waits for it first.

A graph has thousands of memories, and a kernel reaches its module's variables. So one Tracked may stand for a group of
others, and a use of the whole group is noted once.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, uintptr_t
from posix.unistd cimport usleep

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, Resource, enter_if_alive, gate_of, leave, open_resource, pass_gate
from accelrt._core.status cimport CAPTURING, CLOSED, check, first_failure, refused, stash_exception
from accelrt._core.threads cimport Py_IsFinalizing, atomic_add, atomic_store, atomic_sub
from accelrt.cuda._context cimport activate, activate_relaxed, restore
from accelrt.cuda._dispose cimport call_relaxed, dispose, return_event, stock_events, take_event
from accelrt.cuda._order.stream_steps cimport (
    capture_of,
    explicit,
    is_done,
    is_legacy,
    may_be_capturing,
    may_wait,
    wait_for,
)
from accelrt.raw cimport CU_STREAM_NON_BLOCKING, CU_STREAM_PER_THREAD

from _thread import _local

from accelrt.errors import Busy

include "tracked.pxi"

cdef enum:
    CHECKPOINT_LIMIT = 8
    # The host waits for the oldest checkpoint once a stream is this far behind.
    HOLD_LIMIT = 2048
    HELD_MEBIBYTES_LIMIT = 2048
    STREAM_LIMIT = 128  # the host waits for some streams, if this many are really busy
    SCAN_LIMIT = 16  # indexing the holds costs about as much as scanning them this often

holding, crowd = set(), CROWD
cdef dict legacy_ledgers = {}
cdef object this_thread = _local()


@cython.final
cdef class Hold:
    """Bytes that work in flight uses."""


cdef Hold new_hold(object source, object owner, char* ptr, int64_t extent, int64_t epoch):
    cdef Hold hold = Hold.__new__(Hold)
    hold.source, hold.owner, hold.ptr, hold.extent, hold.epoch = source, owner, ptr, extent, epoch
    return hold


cdef bint covers(Hold hold, const char* ptr, int64_t extent) noexcept:
    if max(hold.ptr, <char*>ptr) >= min(hold.ptr + hold.extent, <char*>ptr + extent):
        return False
    if hold.parts is None:
        return True
    cdef const Place* parts = <Place*><char*>hold.parts
    cdef Place part
    for part in parts[:len(hold.parts) // sizeof(Place)]:
        if part.ptr < ptr + extent and ptr < part.ptr + part.nbytes:
            return True
    return False


cdef int stamp_hold(StampedRanges index, Hold hold) except -1:
    if hold.parts is None:
        return index.stamp(hold.ptr, hold.extent, hold.epoch)
    cdef const Place* parts = <Place*><char*>hold.parts
    cdef Place part
    for part in parts[:len(hold.parts) // sizeof(Place)]:
        index.stamp(part.ptr, part.nbytes, hold.epoch)
    return 0


cdef inline object identity(object thing):
    return <uintptr_t><PyObject*>thing


@cython.final
cdef class Checkpoint:
    """An event that comes after all the work of `epoch`."""

    cdef bint reached(self, bint wait) except -1:
        cdef Status token, status
        with nogil:
            status = token = activate_relaxed(self.context)
            if token >= 0:
                status = vendor.cuEventSynchronize(self.event) if wait else vendor.cuEventQuery(self.event)
                status = restore(token, is_done(status))
        return check(status) == 1

    def __dealloc__(self):
        if self.event != NULL and not Py_IsFinalizing():
            with nogil:
                return_event(self.context, self.event)


cdef Status record_checkpoint(StreamState* stream, CUevent* event) noexcept nogil:
    cdef Status token = activate(stream.context)
    if token < 0:
        return token
    return restore(
        token, may_wait(stream) or take_event(stream.context, event) or vendor.cuEventRecord(event[0], stream.handle)
    )


cdef Status enter_unless_finished(Ledger ledger) noexcept nogil:
    """Enter the stream, even a closed one. CLOSED says that it is gone, and that its work is done."""
    cdef Status status = enter_if_alive(&ledger.state.resource)
    while status == refused(CLOSED) and not atomic_load(&ledger.finished):  # its last user is waiting for it
        status = pass_gate(ledger.state.resource.gate) or status
        usleep(100)
    return status


@cython.final
cdef class Ledger:
    def __cinit__(self):
        self.epoch, self.held, self.checkpoints, self.workspaces, self.vouched = 1, {}, [], {}, True
        self.state.ledger = <PyObject*>self

    def __dealloc__(self):
        if self.is_counted:
            atomic_sub(&foreign_count, 1)

    def stream_for_dlpack(self):
        """What to pass to a producer's __dlpack__. Were it told of a capturing stream, it would ruin the capture."""
        return -1 if self.capture() else <uintptr_t>explicit(self.state.handle)

    cdef bint is_valid(self) noexcept:
        """False when its owner may have destroyed the stream, having closed a wrapper of it."""
        return self.lasting or self.vouched

    cdef bint is_kept(self) noexcept:
        """Whether something vouches for the stream's handle beyond the present call."""
        return self.lasting or self.lender is not None or self.wrappers != 0

    cdef bint is_reachable(self) except -1:
        """Whether this thread can name the stream."""
        return on_this_thread(self) is self

    cdef Status capture(self) except -1:
        """The number of the capture that the stream is in, or 0."""
        cdef Status token, status
        if not may_be_capturing(&self.state):
            return 0
        with nogil:
            status = enter_unless_finished(self)
            if status == 0:
                token = activate(self.state.context)
                status = leave(&self.state.resource, restore(token, capture_of(&self.state)) if token >= 0 else token)
        return 0 if status == refused(CLOSED) else check(status)

    cdef int hold(self, object source, object owner, char* ptr, int64_t extent) except -1:
        """Keep another library's array for work that has just been enqueued. Using it again adds nothing."""
        cdef Hold known
        key = identity(source)
        with cython.critical_section(self):
            self.last_used, self.vouched = self.epoch, True
            known = self.held.get(key)
            if known is not None and known.ptr == ptr and known.extent == extent:
                if self.index is not None and known.epoch != self.epoch:
                    self.index.stamp(ptr, extent, self.epoch)
                known.epoch = self.epoch
                return 0
        return self.file_hold(key, new_hold(source, owner, ptr, extent, self.epoch), True)

    cdef int file_hold(self, object key, Hold hold, bint exposed) except -1:
        cdef Hold known
        with cython.critical_section(self):
            if hold.epoch <= self.done:
                return 0
            known = self.held.get(key)
            if known is not None and known.owner is not None:  # the same object, when it was other memory
                self.held[identity(known)] = known
            self.held[key] = hold
            holding.add(self)
            if self.index is not None:
                stamp_hold(self.index, hold)
            if exposed:
                self.lowest = min(self.lowest, hold.ptr) if self.lowest != NULL else hold.ptr
                self.highest = max(self.highest, hold.ptr + hold.extent)
            if hold.owner is not None:
                self.unchecked_holds += 1
                self.unchecked_bytes += min(hold.extent, <int64_t>HELD_MEBIBYTES_LIMIT << 20)
        return 0

    cdef int64_t last_use_of(self, const char* ptr, int64_t extent) except -1:
        """The newest epoch in which work may use these bytes by way of another object, or 0."""
        cdef int64_t epoch = 0
        cdef Hold hold
        if self.index is None and self.scans >= SCAN_LIMIT:
            self.index_holds()
        with cython.critical_section(self):
            if self.index is not None:
                return self.index.highest(ptr, extent)
            self.scans += 1
            for hold in self.held.values():
                if hold.epoch > epoch and covers(hold, ptr, extent):
                    epoch = hold.epoch
        return epoch

    cdef int index_holds(self) except -1:
        cdef StampedRanges index = StampedRanges.__new__(StampedRanges)
        cdef Hold hold
        with cython.critical_section(self):
            for hold in self.held.values():
                stamp_hold(index, hold)
            self.index = index
        return 0

    cdef bint has_orphans(self) except -1:
        cdef Hold hold
        with cython.critical_section(self):
            for hold in self.held.values():
                if isinstance(hold.owner, Tracked):
                    return True
        return False

    cdef int64_t mark(self) noexcept:
        """Close the open epoch, and return it."""
        with cython.critical_section(self):
            self.epoch += 1
            return self.epoch - 1

    cdef int release(self, int64_t epoch) except -1:
        """Note that the work of `epoch` is done."""
        with cython.critical_section(self):
            self.done = max(self.done, epoch)
            if not self.held and not self.checkpoints:
                return 0
        return self.let_go(epoch)

    cdef int let_go(self, int64_t epoch) except -1:
        global crowd
        # Making a container can run finalizers, and dropping one runs destructors. Neither happens in between.
        cdef dict held = {}
        cdef list checkpoints = []
        cdef Hold hold
        cdef Checkpoint checkpoint
        with cython.critical_section(self):
            for key, hold in self.held.items():
                if hold.epoch > epoch:
                    held[key] = hold
            for checkpoint in self.checkpoints:
                if checkpoint.epoch > epoch:
                    checkpoints.append(checkpoint)
            self.held, held = held, self.held
            self.index, self.scans = None, 0
            self.checkpoints, checkpoints = checkpoints, self.checkpoints
            if not self.held:
                self.unchecked_holds = self.unchecked_bytes = 0
                self.lowest = self.highest = NULL
                holding.discard(self)
                crowd = min(crowd, len(holding) + CROWD)
        return 0

    cdef Checkpoint checkpoint_after(self, int64_t epoch):
        """The first that there is, or None."""
        cdef Checkpoint checkpoint
        with cython.critical_section(self):
            for checkpoint in self.checkpoints:
                if checkpoint.epoch >= epoch:
                    return checkpoint
        return None

    cdef Checkpoint new_checkpoint(self):
        """One after all the work so far, or None if the stream is gone. It raises Busy in a capture."""
        cdef Checkpoint checkpoint = Checkpoint.__new__(Checkpoint)
        cdef Status status
        checkpoint.context, checkpoint.epoch = self.state.context, self.mark()
        with nogil:
            status = enter_unless_finished(self) or leave(
                &self.state.resource, record_checkpoint(&self.state, &checkpoint.event)
            )
        if status == refused(CLOSED):
            return None
        check(status)
        return checkpoint

    cdef int add_checkpoint(self) except -1:
        """Make the work so far such that it can be awaited without the stream. A capturing stream gets none."""
        cdef Checkpoint checkpoint, replaced
        cdef int64_t holds, nbytes
        if self.last_used <= self.done or not self.is_reachable():
            return 0
        with cython.critical_section(self):
            holds, nbytes = self.unchecked_holds, self.unchecked_bytes
            self.unchecked_holds = self.unchecked_bytes = 0
        if self.checkpoint_after(self.last_used) is not None:
            return 0
        try:
            checkpoint = self.new_checkpoint()
        except Busy:
            return 0
        if checkpoint is None:
            return 0
        checkpoint.holds, checkpoint.nbytes = holds, nbytes
        with cython.critical_section(self):
            if len(self.checkpoints) >= CHECKPOINT_LIMIT:
                replaced = self.checkpoints.pop()
                checkpoint.holds += replaced.holds
                checkpoint.nbytes += replaced.nbytes
            self.checkpoints.append(checkpoint)
        return 0

    cdef int poll(self) except -1:
        """Let go of what is known to be done, without waiting."""
        cdef Checkpoint checkpoint
        for checkpoint in self.checkpoints[:]:
            if not checkpoint.reached(False):
                break
            self.release(checkpoint.epoch)
        return 0

    cdef int limit_held(self) except -1:
        """Add a checkpoint, and wait if the device is so far behind that memory would grow without bound."""
        cdef int64_t holds = 0, nbytes = 0
        cdef Checkpoint checkpoint
        self.add_checkpoint()
        self.poll()
        cdef list checkpoints = self.checkpoints[:]
        for checkpoint in checkpoints:
            holds += checkpoint.holds
            nbytes += checkpoint.nbytes
        if len(checkpoints) > 2 and (holds > HOLD_LIMIT or nbytes >> 20 > HELD_MEBIBYTES_LIMIT):
            self.wait_through((<Checkpoint>checkpoints[len(checkpoints) // 2]).epoch)
        return 0

    cdef int drain(self) except -1:
        """Wait for all the work on the stream, noted or not. It raises Busy in a capture."""
        cdef int64_t epoch = self.mark()
        cdef Status status
        with nogil:
            status = enter_unless_finished(self) or leave(&self.state.resource, wait_for(&self.state))
        if status != refused(CLOSED):
            check(status)
        return self.release(epoch)

    cdef Checkpoint checkpoint_for(self, int64_t epoch):
        """One after the work of `epoch`, made now if need be; or None if there is nothing to wait for."""
        if epoch <= self.done:
            return None
        cdef Checkpoint checkpoint = self.checkpoint_after(epoch)
        if checkpoint is not None:
            return checkpoint
        if self.is_reachable():
            return self.new_checkpoint()
        # Each call on a per-thread stream ends with a checkpoint, so the work after the last has yet to return.
        with cython.critical_section(self):
            return self.checkpoints[-1] if self.checkpoints else None

    cdef int wait_through(self, int64_t epoch) except -1:
        """Wait for the work of `epoch`, and where a checkpoint allows it, for no more."""
        if epoch <= self.done:
            return 0
        if self.checkpoint_after(epoch) is None and self.is_reachable():
            return self.drain()
        return self.wait_at(self.checkpoint_for(epoch))

    cdef int wait_at(self, Checkpoint checkpoint) except -1:
        if checkpoint is not None:
            checkpoint.reached(True)
            self.release(checkpoint.epoch)
        return 0


cdef Status wait_unless_captured(void* stream) noexcept nogil:
    if may_wait(<StreamState*>stream) == refused(CAPTURING):
        return 0
    return vendor.cuStreamSynchronize((<StreamState*>stream).handle)


cdef Status destroy_stream(void* stream) noexcept nogil:
    return vendor.cuStreamDestroy_v2(<CUstream>stream)


cdef Status release_all(PyObject* ledger) noexcept nogil:
    with gil:
        try:
            return (<Ledger>ledger).release(INT64_MAX)
        except BaseException as error:
            return stash_exception(error)


cdef Status finish(Resource* resource) noexcept nogil:
    """The driver destroys a stream without waiting, and then nothing could wait for its work."""
    cdef StreamState* stream = <StreamState*>resource
    cdef Status status = call_relaxed(stream.context, wait_unless_captured, stream) if stream.handle != NULL else 0
    atomic_store(&(<Ledger>stream.ledger).finished, True)
    status = first_failure(status, dispose(stream.context, destroy_stream, stream.handle))
    return first_failure(status, release_all(stream.ledger))


cdef Status create_stream(CUstream* handle, int priority) noexcept nogil:
    if priority == 0:
        return vendor.cuStreamCreate(handle, CU_STREAM_NON_BLOCKING)
    return vendor.cuStreamCreateWithPriority(handle, CU_STREAM_NON_BLOCKING, priority)


cdef Ledger new_ledger(ContextState* context, int priority):
    """That of a new stream. The caller closes its resource."""
    cdef Ledger ledger = Ledger.__new__(Ledger)
    cdef Status status
    ledger.state.context, ledger.lasting = context, True
    with nogil:
        status = stock_events(context) or activate(context)
        if status >= 0:
            status = restore(status, create_stream(&ledger.state.handle, priority))
        status = status or open_resource(&ledger.state.resource, CUDA_RUNTIME, NULL, finish)
        if status < 0:
            dispose(context, destroy_stream, ledger.state.handle)
    check(status)
    return ledger


cdef Ledger foreign_ledger(ContextState* context, CUstream handle):
    cdef Ledger ledger = Ledger.__new__(Ledger)
    cdef Status status
    ledger.state.context, ledger.state.handle, ledger.state.shared = context, handle, True
    ledger.is_counted = <uintptr_t>handle > CU_STREAM_PER_THREAD
    atomic_add(&foreign_count, ledger.is_counted)
    with nogil:
        status = stock_events(context) or open_resource(&ledger.state.resource, CUDA_RUNTIME, NULL, NULL)
    check(status)
    return ledger


cdef Ledger default_ledger(ContextState* context, CUstream handle):
    """That of the device's legacy stream, or of this thread's default stream on it."""
    cdef dict ledgers = legacy_ledgers if is_legacy(handle) else this_thread.__dict__
    cdef Ledger ledger = ledgers.get(context.device)
    if ledger is None:
        ledger = foreign_ledger(context, explicit(handle))
        ledger.lasting, ledger.per_thread = True, not is_legacy(handle)
        ledger = ledgers.setdefault(context.device, ledger)
    return ledger


cdef dict uses_of_bytes(const char* ptr, int64_t extent):
    """As Tracked.uses, but of any object that covers these bytes; or None, quickly, if none does."""
    cdef Ledger ledger
    cdef bint likely = False
    with cython.critical_section(holding):
        for ledger in holding:
            likely |= ledger.lowest < ptr + extent and ptr < ledger.highest
    if not likely or pass_gate(gate_of(CUDA_RUNTIME)) < 0:  # host I/O goes on in a forked child
        return None
    cdef dict found = {}
    for ledger in tuple(holding):
        if epoch := ledger.last_use_of(ptr, extent):
            found[ledger] = epoch
    return found


cdef int thin_out(list ledgers) except -1:
    """Let go of what they have finished, and wait for half of them if too much is left."""
    cdef Ledger ledger
    cdef Checkpoint checkpoint
    cdef int64_t nbytes = 0
    cdef list busy = []
    for ledger in ledgers:
        if ledger.is_kept() and ledger.is_valid():
            ledger.add_checkpoint()
        ledger.poll()
        if checkpoints := ledger.checkpoints[:]:
            busy.append((ledger, checkpoints[-1]))
            for checkpoint in checkpoints:
                nbytes += checkpoint.nbytes
    if len(busy) >= STREAM_LIMIT or nbytes >> 20 > HELD_MEBIBYTES_LIMIT:
        for ledger, checkpoint in busy[:len(busy) // 2]:
            ledger.wait_at(checkpoint)
    return 0


cdef int thin_out_holding() except -1:
    global crowd
    crowd = len(holding) + CROWD  # for the calls of other threads and of finalizers meanwhile
    thin_out(list(holding))
    crowd = len(holding) + CROWD
    return 0


cdef int reclaim() except -1:
    """Free what finished work has left behind, on any stream. It never waits."""
    cdef Ledger ledger
    for ledger in tuple(holding):
        if wants_checkpoint(ledger):
            ledger.add_checkpoint()
        if ledger.checkpoints:
            ledger.poll()
    return 0


cdef bint wait_for_holds(bint own_streams) except -1:
    cdef Ledger ledger
    cdef bint waited = False
    for ledger in tuple(holding):
        if (own_streams or ledger.owner is None) and pass_gate(ledger.state.resource.gate) == 0:
            try:
                ledger.wait_through(ledger.last_used)
                waited = True
            except Busy:
                pass
    return waited


cdef bint reclaim_waiting() except -1:
    """Wait for all that streams hold, and free it. False if there was nothing to wait for."""
    return wait_for_holds(True)


def release_foreign():
    """Let go of what other libraries' streams hold, so that a test can count what is left."""
    wait_for_holds(False)
