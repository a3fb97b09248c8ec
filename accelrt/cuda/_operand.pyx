"""The slow paths of _operand.pxd, which foreign arrays take."""

from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport add_overflows, multiply_overflows
from accelrt._core.dtypes cimport dtype_facts
from accelrt._core.resource cimport enter, leave, pass_gate
from accelrt._core.span cimport HOST
from accelrt._core.status cimport is_vendor_code
from accelrt.cuda._context cimport ContextState, primary_context
from accelrt.cuda._driver cimport ensure_init
from accelrt.cuda._memory cimport borrow_memory
from accelrt.cuda._stream cimport as_stream, explicit, order_streams, stream_over, wait_for
from accelrt.raw cimport (
    CU_MEMORYTYPE_HOST,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    CUDA_ERROR_INVALID_VALUE,
    CUdeviceptr,
    CUstream,
)


cdef int locate(Span* span, str name) except -1:
    """Ask the driver where the memory is: the CUDA Array Interface gives only its address."""
    cdef CUdeviceptr first = <CUdeviceptr>span.ptr
    cdef unsigned int memory_type = 0
    cdef int device = 0
    cdef Status status = 0
    ensure_init()
    if span.nbytes:
        with nogil:
            status = (
                vendor.cuPointerGetAttribute(&memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, first)
                or vendor.cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, first)
            )
            if status == 0 and span.contiguous:
                status = vendor.cuPointerGetAttribute(
                    &memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, first + span.nbytes - 1
                )
    if is_vendor_code(status, CUDA_ERROR_INVALID_VALUE):
        raise ValueError(f"{name} claims {span.nbytes} bytes at {<uintptr_t>span.ptr:#x}, which are not CUDA memory")
    check(status)
    span.device = HOST if memory_type == CU_MEMORYTYPE_HOST else device
    return 0


cdef bint is_pinned(const Span* span) except -1:
    """Whether a kernel can reach this host memory."""
    cdef unsigned int memory_type = 0
    cdef Status status
    with nogil:
        status = vendor.cuPointerGetAttribute(&memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, <CUdeviceptr>span.ptr)
    return not is_vendor_code(status, CUDA_ERROR_INVALID_VALUE) and check(status) == 0


cdef Stream stream_to_await(object owner, const Span* span, object stream):
    if stream is not None:
        return as_stream(stream, span.device)
    if type(owner) is Memory:
        check(pass_gate((<Memory>owner).context.resource.gate))
        return (<Memory>owner).last_stream()
    return stream_over(primary_context(max(span.device, 0)), <CUstream>span.stream, None)


cdef int64_t extent_of(const Span* span) noexcept:
    cdef int64_t extent = dtype_facts[<int>span.dtype].itemsize, reach
    cdef int axis
    if span.contiguous:
        return span.nbytes
    for axis in range(span.ndim):
        if multiply_overflows(span.strides[axis], span.shape[axis] - 1, &reach) or add_overflows(
            extent, reach, &extent
        ):
            return 0  # whoever takes strides refuses these
    return max(extent, 0)


cdef int take_foreign(Operands* operands, object source, Span* span, int wanted, str name) except -1:
    cdef Stream stream = <Stream>operands.stream
    stream.require_open()
    # A producer that is told of a capturing stream would try to order it, and break the capture.
    owner = span_from(source, span, wanted, name, explicit(stream.state.handle) if stream.recording is None else NULL)
    if span.device == UNKNOWN_DEVICE:
        locate(span, name)
    add_operand(operands, owner, source, span.ptr, extent_of(span), span.device, wanted & WRITABLE)
    operands.items[operands.count - 1].producer = span.stream
    operands.foreign |= span.stream != NULL
    return 0


cdef bint producer_is_new(const Operands* operands, int index) noexcept:
    cdef const Operand* operand = &operands.items[index]
    cdef int earlier
    for earlier in range(index):
        if operands.items[earlier].producer == operand.producer and operands.items[earlier].device == operand.device:
            return False
    return operand.producer != NULL


cdef Status order_with_producers(Operands* operands, bint producers_first) except? -1:
    cdef Stream stream = <Stream>operands.stream
    cdef ContextState* ours = stream.state.context
    cdef ContextState* theirs
    cdef CUstream producer
    cdef bint capturing = stream.recording is not None
    cdef Status status = 0
    cdef int index, device
    for index in range(operands.count):
        if not producer_is_new(operands, index):
            continue
        producer, device = <CUstream>operands.items[index].producer, operands.items[index].device
        theirs = ours if device in (HOST, ours.device) else primary_context(device)
        if theirs == ours and producer == explicit(stream.state.handle):
            continue
        with nogil:
            status = enter(&stream.state.resource)
            if status == 0:
                if capturing:  # a graph cannot depend on work outside it, so that work is awaited now
                    status = wait_for(theirs, producer) if producers_first else 0
                elif producers_first:
                    status = order_streams(theirs, producer, ours, stream.state.handle)
                else:
                    status = order_streams(ours, stream.state.handle, theirs, producer)
                status = leave(&stream.state.resource, status)
        if status < 0:
            break
    return status


cdef Memory memory_of(const Operand* operand, Stream stream):
    owner = <object>operand.owner
    if type(owner) is Memory:
        return <Memory>owner
    return borrow_memory(stream.state.context, owner, operand.ptr, operand.extent, operand.device)


cdef int refuse_device(const Span* span, int device, str name) except -1:
    place = "in host memory" if span.device == HOST else f"on device {span.device}"
    raise ValueError(f"{name} must be on device {device}, but is {place}")
