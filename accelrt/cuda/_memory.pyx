"""One allocation of device or pinned memory, and the steps that copy and fill such memory."""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.anchor cimport anchor_of
from accelrt._core.resource cimport pass_gate
from accelrt._core.span cimport HOST
from accelrt._core.status cimport check, first_failure, is_vendor_code
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt.cuda._capture cimport reclaim_captures
from accelrt.cuda._context cimport bind_relaxed, unbind
from accelrt.cuda._dispose cimport dispose
from accelrt.cuda._ledger cimport Ledger, reclaim, reclaim_waiting
from accelrt.cuda._stream_steps cimport stream_enter, stream_leave
from accelrt.raw cimport CU_MEMHOSTALLOC_PORTABLE, CUDA_ERROR_OUT_OF_MEMORY, CUdeviceptr

from accelrt.errors import Busy, Error

cdef enum:
    CONSUMER_LIMIT = 16


cdef Status free_device(void* address) noexcept nogil:
    return vendor.cuMemFree_v2(<CUdeviceptr>address)


cdef Status free_pinned(void* address) noexcept nogil:
    return vendor.cuMemFreeHost(address)


@cython.final
cdef class Memory(Tracked):
    """Arrays, exports, running calls, graphs and plans refer to it. It is freed after the last, and after its work."""

    cdef int require_in_place(self) except -1:
        if self.anchor is not None and self.anchor.has_moved():
            raise ValueError("an array of another library was resized or moved while accelrt still had its address")
        return 0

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

    def __del__(self):
        if self.context == NULL or Py_IsFinalizing() or pass_gate(self.context.resource.gate) < 0:
            return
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
    return memory


cdef Memory handle_keeper(ContextState* context, Release release):
    """A module or a graph must outlive enqueued work as memory must, so its handle goes in the `ptr` of one."""
    cdef Memory memory = Memory.__new__(Memory)
    memory.context, memory.device, memory.release = context, context.device, release
    return memory


cdef Status obtain(Memory memory) noexcept:
    cdef Status status
    with nogil:
        status = bind_relaxed(memory.context)
        if status >= 0 and memory.device == HOST:
            status = unbind(status, vendor.cuMemHostAlloc(<void**>&memory.ptr, memory.nbytes, CU_MEMHOSTALLOC_PORTABLE))
        elif status >= 0:
            status = unbind(status, vendor.cuMemAlloc_v2(<CUdeviceptr*>&memory.ptr, memory.nbytes))
    return status


cdef Memory allocate(ContextState* context, int64_t nbytes, bint pinned):
    cdef Memory memory = handle_keeper(context, free_pinned if pinned else free_device)
    memory.nbytes, memory.device = nbytes, HOST if pinned else context.device
    if nbytes == 0:
        return memory
    reclaim_captures()
    reclaim()
    cdef Status status = obtain(memory)
    if is_vendor_code(status, CUDA_ERROR_OUT_OF_MEMORY) and reclaim_waiting():
        status = obtain(memory)
    check(status)
    return memory


cdef Status enqueue_copy(CUstream stream, const Copy* copy) noexcept nogil:
    if copy.nbytes == 0:
        return 0
    if copy.source_device == HOST:
        return vendor.cuMemcpyHtoDAsync_v2(<CUdeviceptr>copy.target, copy.source, copy.nbytes, stream)
    if copy.target_device == HOST:
        return vendor.cuMemcpyDtoHAsync_v2(copy.target, <CUdeviceptr>copy.source, copy.nbytes, stream)
    return vendor.cuMemcpyAsync(<CUdeviceptr>copy.target, <CUdeviceptr>copy.source, copy.nbytes, stream)


cdef Status enqueue_fill(CUstream stream, const Fill* fill) noexcept nogil:
    cdef CUdeviceptr target = <CUdeviceptr>fill.target
    cdef const unsigned int* words = fill.pattern
    cdef int64_t done = 0, step
    cdef Status status = 0
    if fill.nbytes == 0:
        return 0
    if fill.itemsize == 1:
        return vendor.cuMemsetD8Async(target, <unsigned char>words[0], fill.nbytes, stream)
    if fill.itemsize == 2:
        return vendor.cuMemsetD16Async(target, <unsigned short>words[0], fill.nbytes // 2, stream)
    if fill.itemsize == 4 or words[0] == words[1] == words[2] == words[3]:
        return vendor.cuMemsetD32Async(target, words[0], fill.nbytes // 4, stream)
    # The driver has no wider memset: write one element, then keep doubling it.
    while status == 0 and done < fill.itemsize:
        status = vendor.cuMemsetD32Async(target + done, words[done // 4], 1, stream)
        done += 4
    while status == 0 and done < fill.nbytes:
        step = min(done, fill.nbytes - done)
        status = vendor.cuMemcpyAsync(target + done, target, step, stream)
        done += step
    return status


cdef Status complete(ContextState* context, Status enqueued) noexcept nogil:
    # Wait even after a failure, since part of the work may be on the stream.
    cdef Status waited = vendor.cuStreamSynchronize(context.transfers)
    return first_failure(enqueued, waited)


cdef Status copy_on(StreamState* stream, const Copy* copy) noexcept nogil:
    cdef Status entered = stream_enter(stream)
    return stream_leave(stream, entered, enqueue_copy(stream.handle, copy)) if entered >= 0 else entered


cdef Status copy_blocking(ContextState* context, const Copy* copy) noexcept nogil:
    cdef Status bound = bind_relaxed(context)
    return unbind(bound, complete(context, enqueue_copy(context.transfers, copy))) if bound >= 0 else bound


cdef Status fill_blocking(ContextState* context, const Fill* fill) noexcept nogil:
    cdef Status bound = bind_relaxed(context)
    return unbind(bound, complete(context, enqueue_fill(context.transfers, fill))) if bound >= 0 else bound
