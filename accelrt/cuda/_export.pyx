"""Hand arrays to other libraries, through DLPack and the CUDA Array Interface."""

from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free

from accelrt._core cimport dlpack
from accelrt._core.arguments cimport as_count
from accelrt._core.dtypes cimport MAX_DIMS, DTypeFacts, dtype_facts, dtype_name
from accelrt._core.resource cimport enter_if_alive, is_open, leave
from accelrt._core.span cimport HOST, shape_of
from accelrt._core.status cimport CLOSED, Status, check, refused
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt.cuda._stream cimport Stream, explicit, order_streams
from accelrt.raw cimport CU_STREAM_LEGACY, CUstream

cdef struct Exported:
    dlpack.DLManagedTensorVersioned versioned
    dlpack.DLManagedTensor plain
    PyObject* memory
    int64_t shape[<int>MAX_DIMS]
    int64_t strides[<int>MAX_DIMS]


cdef void drop(void* manager) noexcept nogil:
    # Consumers call this from any thread, and some of them after the interpreter has gone.
    if not Py_IsFinalizing():
        with gil:
            Py_XDECREF((<Exported*>manager).memory)
    free(manager)


cdef void delete_versioned(dlpack.DLManagedTensorVersioned* tensor) noexcept nogil:
    drop(tensor.manager)


cdef void delete_plain(dlpack.DLManagedTensor* tensor) noexcept nogil:
    drop(tensor.manager)


cdef object dlpack_capsule(Memory memory, const Span* span, bint versioned):
    if memory.readonly and not versioned:
        raise BufferError("the array is read-only, which DLPack can say only from version 1.0")
    cdef Exported* exported = <Exported*>calloc(1, sizeof(Exported))
    if exported == NULL:
        raise MemoryError
    cdef dlpack.DLTensor* tensor = &exported.versioned.tensor if versioned else &exported.plain.tensor
    cdef int64_t stride = 1
    cdef int axis
    for axis in range(span.ndim - 1, -1, -1):
        exported.shape[axis], exported.strides[axis] = span.shape[axis], stride
        stride *= max(span.shape[axis], 1)
    tensor.data, tensor.ndim, tensor.shape, tensor.strides = span.ptr, span.ndim, exported.shape, exported.strides
    # Pinned memory goes out as the CPU's, which more consumers take than DL_CUDA_HOST.
    tensor.device_type = dlpack.DL_CPU if span.device == HOST else dlpack.DL_CUDA
    tensor.device_id = max(span.device, 0)
    tensor.code, tensor.lanes = dtype_facts[<int>span.dtype].dlpack_code, 1
    tensor.bits = dtype_facts[<int>span.dtype].itemsize * 8
    Py_INCREF(memory)
    exported.memory = <PyObject*>memory
    if not versioned:
        exported.plain.manager, exported.plain.deleter = exported, delete_plain
        return dlpack.new_capsule(&exported.plain, "dltensor", dlpack.delete_unclaimed)
    exported.versioned.version = dlpack.DLVersion(dlpack.DL_MAJOR, dlpack.DL_MINOR)
    exported.versioned.manager, exported.versioned.deleter = exported, delete_versioned
    exported.versioned.flags = dlpack.DL_READ_ONLY if memory.readonly else 0
    return dlpack.new_capsule(&exported.versioned, "dltensor_versioned", dlpack.delete_unclaimed)


cdef int order_consumer(Memory memory, object stream) except -1:
    """Make the stream that a DLPack consumer names wait for accelrt's work on the memory."""
    if memory.device == HOST:
        return memory.settle()
    cdef Stream last = memory.last_stream()
    if last is None or stream == -1:
        return 0
    cdef CUstream consumer = <CUstream><uintptr_t>(CU_STREAM_LEGACY if stream is None else as_count(stream, "stream"))
    cdef Status status
    with nogil:
        status = enter_if_alive(&last.state.resource)
        if status == 0:
            status = leave(
                &last.state.resource, order_streams(last.state.context, last.state.handle, memory.context, consumer)
            )
    if status != refused(CLOSED):
        check(status)
    return 0


cdef dict cuda_array_interface(Memory memory, const Span* span):
    cdef DTypeFacts* facts = &dtype_facts[<int>span.dtype]
    # AttributeError, so that a consumer which probes with hasattr goes on to DLPack.
    if span.device == HOST:
        raise AttributeError("a pinned array has no __cuda_array_interface__: it is in host memory")
    if not facts.kind:
        raise AttributeError(f"__cuda_array_interface__ cannot describe {dtype_name(span.dtype)}: use DLPack")
    cdef Stream last = memory.last_stream()
    stream = None
    if last is not None and is_open(&last.state.resource):
        stream = <uintptr_t>explicit(last.state.handle)
    return {
        "version": 3,
        "data": (<uintptr_t>span.ptr if span.nbytes else 0, memory.readonly),
        "shape": shape_of(span),
        "strides": None,
        "typestr": f"{'|' if facts.itemsize == 1 else '<'}{chr(facts.kind)}{facts.itemsize}",
        "stream": stream,
    }
