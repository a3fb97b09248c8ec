"""One allocation of device or pinned memory, and the steps that copy and fill such memory."""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.span cimport HOST
from accelrt._core.status cimport check, first_failure
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt.cuda._context cimport bind, unbind
from accelrt.cuda._dispose cimport dispose
from accelrt.cuda._stream cimport stream_enter, stream_leave
from accelrt.raw cimport CU_MEMHOSTALLOC_PORTABLE, CUdeviceptr, CUstream


cdef Status free_device(void* address) noexcept nogil:
    return vendor.cuMemFree_v2(<CUdeviceptr>address)


cdef Status free_pinned(void* address) noexcept nogil:
    return vendor.cuMemFreeHost(address)


@cython.final
cdef class Memory:
    """Arrays, exports, running calls and streams all refer to it, and the last to let go frees it."""

    cdef int used_on(self, Stream stream) except -1:
        """Note that work which uses it has just been enqueued."""
        with cython.critical_section(self):
            if self.stream is not stream or self.position <= stream.fence:
                self.position = stream.hold(self, self.nbytes)
                self.stream = stream
        return 0

    cdef Stream last_stream(self):
        with cython.critical_section(self):
            return self.stream

    cdef int settle(self) except -1:
        cdef Stream stream = self.last_stream()
        return stream.drain() if stream is not None else 0

    def __dealloc__(self):
        if self.release != NULL and not Py_IsFinalizing():
            with nogil:
                dispose(self.context, self.release, self.ptr)


cdef Memory borrow_memory(ContextState* context, object lender, char* ptr, int64_t nbytes, int device):
    cdef Memory memory = handle_keeper(context, NULL)
    memory.lender, memory.ptr, memory.nbytes, memory.device = lender, ptr, nbytes, device
    return memory


cdef Memory handle_keeper(ContextState* context, Release release):
    """A module or a graph must outlive enqueued work as memory must, so its handle goes in the `ptr` of one."""
    cdef Memory memory = Memory.__new__(Memory)
    memory.context, memory.device, memory.release = context, context.device, release
    return memory


cdef Memory allocate(ContextState* context, int64_t nbytes, bint pinned):
    cdef Memory memory = handle_keeper(context, free_pinned if pinned else free_device)
    cdef Status status
    memory.nbytes, memory.device = nbytes, HOST if pinned else context.device
    if nbytes == 0:
        return memory
    with nogil:
        status = bind(context)
        if status >= 0 and pinned:
            status = unbind(status, vendor.cuMemHostAlloc(<void**>&memory.ptr, nbytes, CU_MEMHOSTALLOC_PORTABLE))
        elif status >= 0:
            status = unbind(status, vendor.cuMemAlloc_v2(<CUdeviceptr*>&memory.ptr, nbytes))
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
    cdef Status bound = bind(context)
    return unbind(bound, complete(context, enqueue_copy(context.transfers, copy))) if bound >= 0 else bound


cdef Status fill_on(StreamState* stream, const Fill* fill) noexcept nogil:
    cdef Status entered = stream_enter(stream)
    return stream_leave(stream, entered, enqueue_fill(stream.handle, fill)) if entered >= 0 else entered


cdef Status fill_blocking(ContextState* context, const Fill* fill) noexcept nogil:
    cdef Status bound = bind(context)
    return unbind(bound, complete(context, enqueue_fill(context.transfers, fill))) if bound >= 0 else bound
