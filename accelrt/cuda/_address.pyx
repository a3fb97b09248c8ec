"""Arrays over device memory that is known only by its address."""

from libc.stdint cimport int64_t, uint64_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count, as_shape, byte_size
from accelrt._core.dtypes cimport DType, dtype_facts, dtype_from, dtype_name
from accelrt._core.span cimport HOST, STRIDED, Span, span_from
from accelrt._core.status cimport Status, check, is_vendor_code
from accelrt.cuda._array cimport Array, array_over, memory_in
from accelrt.cuda._context cimport ContextState, primary_context
from accelrt.cuda._memory cimport Memory, borrow_memory
from accelrt.raw cimport (
    CU_MEMORYTYPE_DEVICE,
    CU_MEMORYTYPE_HOST,
    CU_POINTER_ATTRIBUTE_CONTEXT,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    CU_POINTER_ATTRIBUTE_MAPPED,
    CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
    CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    CUDA_ERROR_INVALID_VALUE,
    CUcontext,
    CUdeviceptr,
    CUpointer_attribute,
)

cdef enum:
    ATTRIBUTE_COUNT = 6

# What the driver knows of an address.
cdef struct Place:
    CUcontext context  # NULL for a pool's memory, and for pieces that are mapped into a reserved range
    unsigned int memory_type
    int device
    uint64_t mapped
    CUdeviceptr start
    size_t size


cdef Status look_up(CUdeviceptr address, Place* place) noexcept nogil:
    """All is 0 for an address that is not CUDA's."""
    place[0] = Place(NULL, 0, 0, 0, 0, 0)
    cdef CUpointer_attribute[<int>ATTRIBUTE_COUNT] attributes = [
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_MAPPED,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ]
    cdef (void*)[<int>ATTRIBUTE_COUNT] values = [
        &place.context, &place.memory_type, &place.device, &place.mapped, &place.start, &place.size
    ]
    return vendor.cuPointerGetAttributes(ATTRIBUTE_COUNT, attributes, values, address)


cdef inline bint is_on(const Place* place, int device) noexcept nogil:
    return place.mapped != 0 and place.memory_type == CU_MEMORYTYPE_DEVICE and place.device == device


cdef Status end_of_piece(CUdeviceptr address, const Place* place) noexcept nogil:
    """A reserved range, such as one of torch's expandable segments, has memory only where a piece is mapped."""
    cdef CUdeviceptr start = 0, end = place.start + place.size
    cdef size_t size = 0
    cdef Status status = (
        vendor.cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, address)
        or vendor.cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_MAPPING_SIZE, address)
    )
    if status < 0 and not is_vendor_code(status, CUDA_ERROR_INVALID_VALUE):
        return status
    return min(end, start + size) if start + size > address else end


cdef Status usable_bytes(CUdeviceptr address, int64_t wanted, const Place* first) noexcept nogil:
    """How many bytes of that device's memory follow the address. It looks no further than `wanted`."""
    if first.context != NULL:
        return first.start + first.size - address
    cdef Place place = first[0]
    cdef CUdeviceptr reached = address
    cdef Status status
    while place.context == NULL and is_on(&place, first.device) and place.start + place.size > reached:
        status = end_of_piece(reached, &place)
        if status < 0:
            return status
        reached = status
        if <int64_t>(reached - address) >= wanted:
            break
        status = look_up(reached, &place)
        if status < 0:
            return status
    return reached - address


cdef int require_device_bytes(CUdeviceptr address, int64_t nbytes, int device) except -1:
    cdef Place place
    cdef Status usable
    if address == 0:
        raise ValueError("address is null")
    with nogil:
        usable = look_up(address, &place)
        if usable == 0 and is_on(&place, device):
            usable = usable_bytes(address, nbytes, &place)
    if check(usable) >= nbytes:
        return 0
    if is_on(&place, device):
        raise ValueError(f"shape needs {nbytes} bytes, but the allocation ends {usable} bytes after {address:#x}")
    if is_on(&place, place.device):
        raise ValueError(f"address {address:#x} is on device {place.device}, and not on device {device}")
    if place.memory_type == CU_MEMORYTYPE_HOST:
        raise ValueError(f"address {address:#x} is in pinned host memory, and not on device {device}")
    raise ValueError(f"address {address:#x} is not in device memory: it is the host's, or it has been freed")


cdef int follow_owner(Memory memory, object owner) except -1:
    cdef Span span
    cdef Memory whole
    if type(owner) is Memory:
        whole = owner
        return 0 if whole.source is None else memory.follow(whole.source, whole.source_ptr)
    if not (hasattr(owner, "__dlpack__") or hasattr(owner, "__cuda_array_interface__")):
        return 0
    try:
        span_from(owner, &span, STRIDED, "owner", None)
    except (BufferError, TypeError, ValueError):  # an owner may be anything
        return 0
    return memory.follow(owner, span.ptr) if span.device != HOST else 0


def from_address(address, shape, dtype, device=0, owner=None):
    """An Array over device memory that the caller manages, such as a page of a torch pool. It keeps `owner` alive.

    The memory must stay allocated while the array, or work on it, lasts. If `owner` is another library's device array,
    each use follows that library's current stream. Otherwise name the stream on which others use the memory.
    """
    cdef CUdeviceptr start = as_count(address, "address")
    cdef tuple extents = as_shape(shape, "shape")
    cdef DType element = dtype_from(dtype)
    cdef int64_t nbytes = byte_size(extents, element), itemsize = dtype_facts[<int>element].itemsize
    cdef ContextState* context = primary_context(device)
    if start % itemsize:
        raise ValueError(f"address {start:#x} is not a multiple of {itemsize}, as dtype {dtype_name(element)} needs")
    if nbytes:
        require_device_bytes(start, nbytes, context.device)
    lender = memory_in(owner) if type(owner) is Array else owner  # an Array lets go of its memory when it is closed
    cdef Memory memory = borrow_memory(context, None, lender, <char*>start, nbytes, context.device)
    follow_owner(memory, lender)
    return array_over(memory, memory.ptr, extents, element)
