# Hand arrays to other libraries, through DLPack and the CUDA Array Interface.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free

from accelrt._core cimport dlpack
from accelrt._core.arguments cimport as_count
from accelrt._core.dtypes cimport MAX_DIMS, DTypeFacts, dtype_facts, dtype_name
from accelrt._core.resource cimport is_open
from accelrt._core.span cimport HOST, Span, delete_unclaimed, shape_of, strides_of
from accelrt._core.status cimport ACROSS_CAPTURES, Status, check, refused
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt.cuda._memory cimport UNKNOWN_STREAM, UNNAMED_STREAM, Memory
from accelrt.cuda._order.ledger cimport Ledger, foreign_ledger
from accelrt.cuda._order.lookup cimport client_ledgers, known_ledger
from accelrt.cuda._order.waits cimport Waits, await_uses, capturing_ledger, source_ledger
from accelrt.cuda._order.work cimport stream_follow
from accelrt.raw cimport CUstream

cdef struct Exported:
    dlpack.DLManagedTensorVersioned versioned
    dlpack.DLManagedTensor plain
    PyObject* loan
    int64_t shape[<int>MAX_DIMS]
    int64_t strides[<int>MAX_DIMS]


@cython.final
@cython.internal
@cython.no_gc
cdef class Loan:
    """A live DLPack export: it keeps the memory, which meanwhile follows the consumer's stream."""

    cdef Memory memory
    cdef object stream

    def __dealloc__(self):
        if self.memory is not None:
            self.memory.count_export(self.stream, -1)


cdef Loan lend_to(Memory memory, object stream):
    cdef Loan loan = Loan.__new__(Loan)
    loan.memory, loan.stream = memory, stream
    memory.count_export(stream, 1)
    return loan


cdef int order_consumer(Memory memory, Ledger consumer) except -1:
    """Make the consumer's stream wait for all the work on the memory."""
    cdef Ledger captured = capturing_ledger(memory)
    cdef Waits waits = Waits.__new__(Waits)
    cdef Status status
    if captured is not None and captured is not consumer:
        if consumer.capture() != memory.captured:
            check(refused(ACROSS_CAPTURES))
        with nogil:
            status = stream_follow(&consumer.state, &captured.state)
        check(status)
    waits.add_memory(memory, False)
    return waits.order_before(consumer)


cdef object meet_consumer(Memory memory, object stream):
    """Order the stream that __dlpack__ was given, and return what the memory is to follow."""
    if memory.device == HOST:
        await_uses(memory)
    if memory.device == HOST or stream == -1:
        return UNNAMED_STREAM
    cdef CUstream handle = <CUstream><uintptr_t>(0 if stream is None else as_count(stream, "stream"))
    cdef Ledger consumer = known_ledger(handle, memory.context)
    if consumer is None or not consumer.lasting:
        _clients = client_ledgers(memory.device)  # as a rule it is the consumer's current stream
        consumer = known_ledger(handle, memory.context)
    if consumer is not None and consumer.is_kept():
        order_consumer(memory, consumer)
        return consumer
    order_consumer(memory, consumer or foreign_ledger(memory.context, handle))
    return UNKNOWN_STREAM


cdef CUstream one_stream_for(Memory memory) except? NULL:
    """For a protocol that names one stream: one that uses it, made to wait for the other uses; or NULL."""
    cdef Ledger ledger = capturing_ledger(memory) or source_ledger(memory) or (memory.latest() or [None])[-1]
    cdef Waits waits = Waits.__new__(Waits)
    memory.expose()
    waits.add_memory(memory, False)
    if ledger is not None and ledger.is_valid() and ledger.is_reachable() and is_open(&ledger.state.resource):
        waits.order_before(ledger)
        return ledger.state.handle
    waits.wait()
    return NULL


cdef void drop(void* manager) noexcept nogil:
    # Consumers call this from any thread, and some of them after the interpreter has gone.
    if not Py_IsFinalizing():
        with gil:
            Py_XDECREF((<Exported*>manager).loan)
    free(manager)


cdef void delete_versioned(dlpack.DLManagedTensorVersioned* tensor) noexcept nogil:
    drop(tensor.manager)


cdef void delete_plain(dlpack.DLManagedTensor* tensor) noexcept nogil:
    drop(tensor.manager)


cdef object dlpack_capsule(Memory memory, const Span* span, object stream, bint versioned):
    if memory.readonly and not versioned:
        raise BufferError("the array is read-only, which DLPack can say only from version 1.0")
    cdef Loan loan = lend_to(memory, meet_consumer(memory, stream))
    cdef Exported* exported = <Exported*>calloc(1, sizeof(Exported))
    if exported == NULL:
        raise MemoryError
    cdef dlpack.DLTensor* tensor = &exported.versioned.tensor if versioned else &exported.plain.tensor
    cdef int64_t stride = 1, itemsize = dtype_facts[<int>span.dtype].itemsize
    cdef int axis
    for axis in range(span.ndim - 1, -1, -1):
        exported.shape[axis] = span.shape[axis]
        exported.strides[axis] = stride if span.contiguous else span.strides[axis] // itemsize
        stride *= max(span.shape[axis], 1)
    tensor.data, tensor.ndim, tensor.shape, tensor.strides = span.ptr, span.ndim, exported.shape, exported.strides
    # Pinned memory goes out as the CPU's, which more consumers take than DL_CUDA_HOST.
    tensor.device_type = dlpack.DL_CPU if span.device == HOST else dlpack.DL_CUDA
    tensor.device_id = max(span.device, 0)
    tensor.code, tensor.lanes = dtype_facts[<int>span.dtype].dlpack_code, 1
    tensor.bits = itemsize * 8
    Py_INCREF(loan)
    exported.loan = <PyObject*>loan
    if not versioned:
        exported.plain.manager, exported.plain.deleter = exported, delete_plain
        return dlpack.new_capsule(&exported.plain, "dltensor", delete_unclaimed)
    exported.versioned.version = dlpack.DLVersion(dlpack.DL_MAJOR, dlpack.DL_MINOR)
    exported.versioned.manager, exported.versioned.deleter = exported, delete_versioned
    exported.versioned.flags = dlpack.DL_READ_ONLY if memory.readonly else 0
    return dlpack.new_capsule(&exported.versioned, "dltensor_versioned", delete_unclaimed)


cdef dict cuda_array_interface(Memory memory, const Span* span):
    cdef DTypeFacts* facts = &dtype_facts[<int>span.dtype]
    # AttributeError, so that a consumer which probes with hasattr goes on to DLPack.
    if span.device == HOST:
        raise AttributeError("a pinned array has no __cuda_array_interface__: it is in host memory")
    if not facts.kind:
        raise AttributeError(f"__cuda_array_interface__ cannot describe {dtype_name(span.dtype)}: use DLPack")
    cdef CUstream stream = one_stream_for(memory)
    memory.count_export(UNNAMED_STREAM, 1)  # for good: nothing says when the consumer is done
    return {
        "version": 3,
        "data": (<uintptr_t>span.ptr if span.nbytes else 0, memory.readonly),
        "shape": shape_of(span),
        "strides": None if span.contiguous else strides_of(span),
        "typestr": f"{'|' if facts.itemsize == 1 else '<'}{chr(facts.kind)}{facts.itemsize}",
        "stream": <uintptr_t>stream if stream != NULL else None,
    }
