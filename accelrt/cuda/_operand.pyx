"""The slow paths of _operand.pxd, which foreign arrays take."""

from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport is_open
from accelrt._core.span cimport HOST, extent_of
from accelrt._core.status cimport CLOSED, Status, check, is_vendor_code, refused
from accelrt.cuda._context cimport ContextState, primary_context
from accelrt.cuda._driver cimport ensure_init
from accelrt.cuda._ledger cimport ledger_of
from accelrt.cuda._order cimport add_producer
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


cdef int take_foreign(Operands* operands, object source, Span* span, int wanted, str name) except -1:
    cdef ContextState* context = operands.stream.context
    if not is_open(&operands.stream.resource):
        check(refused(CLOSED))
    owner = span_from(source, span, wanted, name, ledger_of(operands.stream))
    if span.device == UNKNOWN_DEVICE:
        locate(span, name)
    add_operand(operands, owner, source, span.ptr, extent_of(span), span.device, wanted & WRITABLE)
    if span.stream != NULL:
        operands.items[operands.count - 1].streamed = True
        if span.device not in (HOST, context.device):
            context = primary_context(span.device)
        add_producer(&operands.producers, operands.stream, context, <CUstream>span.stream)
    return 0


cdef int refuse_device(const Span* span, int device, str name) except -1:
    place = "in host memory" if span.device == HOST else f"on device {span.device}"
    raise ValueError(f"{name} must be on device {device}, but is {place}")
