"""One allocation of device or pinned memory."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.dlpack cimport DL_CUDA
from accelrt._core.resource cimport enter, is_open, leave, pass_gate
from accelrt._core.span cimport HOST, STRIDED, Span, anchor_of, exchange_api, span_from
from accelrt._core.status cimport check, is_vendor_code
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt.cuda._context cimport activate_relaxed, primary_context, restore
from accelrt.cuda._dispose cimport dispose
from accelrt.cuda._order.capture cimport reclaim_captures
from accelrt.cuda._order.ledger cimport after_work, note_use, reclaim, reclaim_waiting, uses_of_bytes
from accelrt.cuda._order.stream_steps cimport StreamState, explicit, may_wait
from accelrt.raw cimport CU_MEMHOSTALLOC_PORTABLE, CUDA_ERROR_OUT_OF_MEMORY, CUdeviceptr

from _weakref import ref

from accelrt.errors import Busy, Closed, Error

cdef enum:
    CONSUMER_LIMIT = 16

cdef str MOVED = "an array of another library was resized or moved while accelrt still had its address"
cdef dict streams_in_c = {}  # weakly, the ledgers of those on which a C caller can enqueue


cdef int refuse_moved() except -1:
    raise ValueError(MOVED)


cdef int give_stream_to_c(Ledger ledger) except -1:
    key = id(ledger)
    if key not in streams_in_c:
        streams_in_c[key] = ref(ledger, lambda _: streams_in_c.pop(key, None))
    return 0


cdef int give_to_c(tuple memories) except -1:
    """From now on, waiting for them and freeing them come after all the work on the streams that C callers have."""
    cdef Memory memory
    for memory in memories:
        memory.is_in_c = True
        memory.expose()
    return 0


cdef list ledgers_in_c(Memory memory):
    cdef list found = []
    cdef Ledger ledger
    for reference in streams_in_c.copy().values():
        ledger = reference()
        if ledger is None or ledger.state.context != memory.context or not is_open(&ledger.state.resource):
            continue
        if ledger.is_kept() and ledger.is_valid() and ledger.is_reachable():
            found.append(ledger)
    return found


cdef Status free_device(void* address) noexcept nogil:
    return vendor.cuMemFree_v2(<CUdeviceptr>address)


cdef Status free_pinned(void* address) noexcept nogil:
    return vendor.cuMemFreeHost(address)


cdef Status return_to_pool(StreamState* stream, char** address) noexcept nogil:
    """It leaves NULL in `address` once the driver has been given it."""
    cdef Status status = enter(&stream.resource)
    if status < 0:
        return status
    cdef Status token = activate_relaxed(stream.context)
    status = may_wait(stream) if token >= 0 else token
    if status == 0:
        status = vendor.cuMemFreeAsync(<CUdeviceptr>address[0], stream.handle)
        address[0] = NULL
    return leave(&stream.resource, restore(token, status))


cdef bint is_used_elsewhere(Memory memory, Ledger ledger) except -1:
    """By way of another object over the same bytes."""
    return bool((uses_of_bytes(memory.ptr, memory.nbytes) or {}).keys() - {ledger})


@cython.final
cdef class Memory(Tracked):
    """Arrays, exports, running calls, graphs and plans refer to it. It is freed after the last, and after its work."""

    cdef int require_in_place(self) except -1:
        if self.anchor is not None and self.anchor.has_moved():
            raise ValueError(
                f"{MOVED}: a {type(self.anchor.source).__name__}, which had {self.anchor.place.nbytes} bytes at "
                f"{<uintptr_t>self.anchor.place.ptr:#x}"
            )
        return 0

    cdef int follow(self, object source, char* ptr) except -1:
        self.source, self.source_ptr, self.exchange, self.is_foreign = source, ptr, exchange_api(type(source)), True
        return 0

    cdef CUstream producer_stream(self, Ledger consumer) except? NULL:
        """The one on which its source may be in use now, or NULL. It asks as a direct call would, for `consumer`."""
        cdef Span span
        span.stream = NULL
        if self.exchange != NULL:
            self.exchange.current_stream(DL_CUDA, self.device, &span.stream)
            return explicit(<CUstream>span.stream)
        try:
            span_from(self.source, &span, STRIDED, "an array that accelrt keeps", consumer)
        except Closed:  # it stands for an Array, through which nothing can be enqueued any more
            return NULL
        if span.ptr != self.source_ptr and not span.readonly:  # one that exports copies is read-only
            refuse_moved()
        return <CUstream>span.stream

    cdef int count_export(self, object stream, int change) except -1:
        """Each change makes a new tuple, by whose identity forget_ended knows that there has been none since."""
        self.expose()
        created = {}
        with cython.critical_section(self):
            self.consumers = created if self.consumers is None else self.consumers
            self.consumers[stream] = (self.consumers.get(stream, (0,))[0] + change,)
        return self.await_ended_exports() if change > 0 and len(self.consumers) > CONSUMER_LIMIT else 0

    cdef dict known_consumers(self):
        return {} if self.consumers is None else self.consumers.copy()

    cdef int forget_ended(self, dict consumers) except -1:
        """The streams of `consumers` have been awaited. A consumer may drop its array with work in flight, so only now
        can those with no live export be forgotten."""
        for stream, count in consumers.items():
            with cython.critical_section(self):
                if count[0] == 0 and self.consumers.get(stream) is count:
                    del self.consumers[stream]
        return 0

    cdef int await_ended_exports(self) except -1:
        cdef Ledger ledger
        for stream, count in self.known_consumers().items():
            if type(stream) is Ledger and count[0] == 0:
                ledger = stream
                try:
                    if ledger.is_valid() and ledger.is_reachable():
                        ledger.drain()
                except Busy:
                    continue
                self.forget_ended({stream: count})
        return 0

    cdef bint free_in_order(self) except -1:
        """Enqueue the free on the stream that allocated it. False if anything else may still be using it."""
        cdef Ledger ledger = self.pooled_on
        if ledger is None or self.ptr == NULL or self.consumers or not ledger.is_kept() or not ledger.is_reachable():
            return False
        if self.uses().keys() - {ledger} or (self.exposed and is_used_elsewhere(self, ledger)):
            return False
        with nogil:
            return_to_pool(&ledger.state, &self.ptr)
        return self.ptr == NULL

    def __del__(self):
        self.is_dropped = True
        if self.context == NULL or Py_IsFinalizing() or pass_gate(self.context.resource.gate) < 0:
            return
        for ledger in ledgers_in_c(self) if self.is_in_c else ():
            note_use(ledger, self)
        if self.free_in_order():
            return
        self.pooled_on = None  # the ledger may now come to hold it
        self.hand_over()
        if self.consumers:
            try:
                self.await_ended_exports()
            except Error:
                pass  # nobody is there to tell

    def __dealloc__(self):
        if self.release != NULL and not Py_IsFinalizing():
            with nogil:
                dispose(self.context, self.release, self.ptr)


cdef Memory borrow_memory(ContextState* context, object source, object lender, char* ptr, int64_t nbytes, int device):
    """The bytes of `source`, another library's array or None, which `lender` keeps alive."""
    cdef Memory memory = handle_keeper(context, NULL)
    memory.lender, memory.ptr, memory.nbytes, memory.device = lender, ptr, nbytes, device
    memory.anchor, memory.exposed = None if source is None else anchor_of(source), True
    memory.is_foreign = memory.anchor is not None
    if source is not None and device != HOST:
        memory.follow(source, ptr)
    return memory


cdef Memory handle_keeper(ContextState* context, Release release):
    """A module or a graph must outlive enqueued work as memory must, so its handle goes in the `ptr` of one."""
    cdef Memory memory = Memory.__new__(Memory)
    memory.context, memory.device, memory.release = context, context.device, release
    return memory


cdef Status take_from_pool(StreamState* stream, Memory memory) noexcept nogil:
    return enter(&stream.resource) or leave(
        &stream.resource, vendor.cuMemAllocAsync(<CUdeviceptr*>&memory.ptr, memory.nbytes, stream.handle)
    )


cdef Status try_to_obtain(Memory memory) noexcept:
    cdef StreamState* stream = NULL if memory.pooled_on is None else &memory.pooled_on.state
    cdef Status token, status
    with nogil:
        token = activate_relaxed(memory.context)
        if token < 0:
            return token
        if stream != NULL:
            status = take_from_pool(stream, memory)
        elif memory.device == HOST:
            status = vendor.cuMemHostAlloc(<void**>&memory.ptr, memory.nbytes, CU_MEMHOSTALLOC_PORTABLE)
        else:
            status = vendor.cuMemAlloc_v2(<CUdeviceptr*>&memory.ptr, memory.nbytes)
        return restore(token, status)


cdef int obtain(Memory memory) except -1:
    reclaim_captures()
    reclaim()
    cdef Status status = try_to_obtain(memory)
    if is_vendor_code(status, CUDA_ERROR_OUT_OF_MEMORY) and reclaim_waiting():
        status = try_to_obtain(memory)
    if memory.pooled_on is not None and memory.ptr != NULL:
        note_use(memory.pooled_on, memory)  # it exists only once the stream gets there
    return <int>check(status)


cdef Memory allocate(ContextState* context, int64_t nbytes, bint pinned):
    cdef Memory memory = handle_keeper(context, free_pinned if pinned else free_device)
    memory.nbytes, memory.device = nbytes, HOST if pinned else context.device
    if nbytes:
        obtain(memory)
    return memory


cdef Memory allocate_on(Ledger ledger, int64_t nbytes):
    """From the driver's pool. In a capture that would make memory which exists only while the graph runs."""
    if nbytes == 0 or ledger.capture():
        return allocate(ledger.state.context, nbytes, False)
    cdef Memory memory = handle_keeper(ledger.state.context, free_device)
    memory.nbytes, memory.pooled_on = nbytes, ledger
    obtain(memory)
    after_work(ledger, False)
    return memory


def free_bytes(device):
    cdef ContextState* context = primary_context(device)
    cdef size_t available = 0, total = 0
    cdef Status status
    reclaim_captures()
    reclaim()
    with nogil:
        status = activate_relaxed(context)
        if status >= 0:
            status = restore(status, vendor.cuMemGetInfo_v2(&available, &total))
    check(status)
    return available
