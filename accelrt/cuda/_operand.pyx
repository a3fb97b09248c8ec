"""The slow paths of _operand.pxd, which foreign arrays take."""

from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport is_open
from accelrt._core.span cimport HOST, extent_of, from_plain_tensor, is_plain_tensor, torch_stream
from accelrt._core.status cimport CLOSED, Status, check, is_vendor_code, refused
from accelrt.cuda._context cimport activate, restore
from accelrt.cuda._driver cimport ensure_init
from accelrt.cuda._order.ledger cimport ledger_of
from accelrt.cuda._order.work cimport add_foreign_stream
from accelrt.raw cimport (
    CU_MEMORYTYPE_HOST,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    CUDA_ERROR_INVALID_VALUE,
    CUdeviceptr,
    CUpointer_attribute,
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
    """Whether its first byte is."""
    cdef unsigned int memory_type = 0
    cdef Status status
    with nogil:
        status = vendor.cuPointerGetAttribute(&memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, <CUdeviceptr>span.ptr)
    return not is_vendor_code(status, CUDA_ERROR_INVALID_VALUE) and check(status) == 0


cdef Status mapped_bytes(const Span* span, CUdeviceptr* address) noexcept nogil:
    """How many of its bytes the device finds one after another, from `address` on."""
    cdef CUpointer_attribute[3] attributes = [
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE
    ]
    cdef CUdeviceptr mapped, start, first = <CUdeviceptr>span.ptr
    cdef size_t size, reached = 0
    cdef (void*)[3] values = [&mapped, &start, &size]
    cdef Status status
    while reached < <size_t>span.nbytes:
        mapped = start = size = 0
        status = vendor.cuPointerGetAttributes(3, attributes, values, first + reached)
        address[0] = address[0] or mapped
        if status < 0 or mapped == 0 or mapped != address[0] + reached:
            return status or reached
        # The range may be given in the host's addresses or in the device's.
        if start <= mapped < start + size:
            reached += start + size - mapped
        else:
            reached = start + size - first if start + size > first + reached else <size_t>span.nbytes
    return reached


cdef char* address_for_kernels(const Span* span, ContextState* context, str name) except? NULL:
    """Of pinned host memory. Some devices have their own address for what was pinned after its allocation."""
    cdef CUdeviceptr address = 0
    cdef Status count
    with nogil:
        count = activate(context)
        if count >= 0:
            count = restore(count, mapped_bytes(span, &address))
    if check(count) == 0 and span.nbytes:
        raise ValueError(f"{name} is in host memory whose start is not pinned: pin all of it, or copy it to the device")
    if count < span.nbytes:
        raise ValueError(f"{name} is in host memory that is only partly pinned: pin all of it")
    return <char*>address


cdef int take_tensor(Operands* operands, object tensor, Span* span, int wanted, str name) except -1:
    """torch has one current stream for each device, and is slow to say which."""
    owner = from_plain_tensor(tensor, span, name)
    require(span, wanted, name)
    add_operand(operands, owner, tensor, span.ptr, extent_of(span), span.device, wanted & WRITABLE)
    if span.device == HOST:
        return 0
    if span.device != operands.torch_device:
        operands.torch_stream, operands.torch_device = torch_stream(span.device), span.device
        add_foreign_stream(operands, span.device, <CUstream>operands.torch_stream)
    span.stream, operands.items[operands.count - 1].streamed = operands.torch_stream, True
    return 0


cdef int take_foreign(Operands* operands, object source, Span* span, int wanted, str name) except -1:
    if not is_open(&operands.stream.resource):
        check(refused(CLOSED))
    if is_plain_tensor(source):
        return take_tensor(operands, source, span, wanted, name)
    owner = span_from(source, span, wanted, name, ledger_of(operands.stream))
    if span.device == UNKNOWN_DEVICE:
        locate(span, name)
    add_operand(operands, owner, source, span.ptr, extent_of(span), span.device, wanted & WRITABLE)
    if span.stream != NULL:
        operands.items[operands.count - 1].streamed = True
        add_foreign_stream(operands, span.device, <CUstream>span.stream)
    return 0


cdef int refuse_device(const Span* span, int device, str name) except -1:
    place = "in host memory" if span.device == HOST else f"on device {span.device}"
    raise ValueError(f"{name} must be on device {device}, but is {place}")
