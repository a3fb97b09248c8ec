# Turn each Python argument of a launch into the bytes that the driver is given.

cimport cython
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from accelrt._core.dtypes cimport BFLOAT16, OPAQUE, UINT64, DType, dtype_facts, dtype_from, dtype_name
from accelrt._core.span cimport HOST, READABLE, STRIDED, WRITABLE, Span, extent_of, host_span_from, require_rising
from accelrt.cuda._array cimport Array
from accelrt.cuda._memory cimport refuse_moved
from accelrt.cuda._operand cimport address_for_kernels, require_device, take_operand
from accelrt.cuda._order.work cimport Operands
from accelrt.cuda._tensor_map cimport TensorMap

cdef enum FieldKind:
    NUMBER
    POINTER
    BYTES
    TENSOR_MAP
    STRUCT
    CONSTANT
    SPREAD_OUT

cdef enum:
    NUMBER_ROOM = 16  # pack_scalar may write this much
    VALUE_ALIGNMENT = 128
    MAX_VALUE_BYTES = 52 << 10  # the driver's limit, and room to align each value and each tensor map

cdef dict KINDS = {
    "number": NUMBER, "pointer": POINTER, "bytes": BYTES, "tensor_map": TENSOR_MAP, "struct": STRUCT,
    "constant": CONSTANT, "spread": SPREAD_OUT,
}


@cython.final
@cython.internal
cdef class Field:
    """One argument, or one member of it: see Parameter in _signature.py."""

    cdef FieldKind kind
    cdef int offset  # among the values of a launch
    cdef int size
    cdef DType dtype        # OPAQUE for a pointer that takes any
    cdef DType other_dtype  # which a pointer takes too
    cdef int wanted         # of a pointer's array
    cdef int64_t multiple
    cdef bint is_plain      # a number with room after it, and nothing more to check
    cdef bint of_triton
    cdef str label
    cdef tuple members
    cdef object value
    cdef object expand


cdef int add_slot(KernelState* kernel, int size, int alignment, int64_t multiple) except -1:
    """Returns its offset."""
    alignment = max(alignment, <int>NUMBER_ROOM)
    cdef int offset = (kernel.value_bytes + alignment - 1) // alignment * alignment
    kernel.slots[kernel.count] = Slot(offset, size, multiple)
    kernel.count, kernel.value_bytes = kernel.count + 1, offset + max(size, <int>NUMBER_ROOM)
    return offset


cdef Field new_field(KernelState* kernel, object parameter, str label, int offset):
    """With an offset of -1 it is an argument of its own, and gets a slot."""
    cdef Field field = Field.__new__(Field)
    dtypes = [dtype_from(name) for name in parameter.dtypes] or [OPAQUE]
    field.kind, field.size = KINDS[parameter.kind], parameter.size
    field.dtype, field.other_dtype = dtypes[0], dtypes[-1]
    field.wanted = (READABLE if parameter.const else WRITABLE) | (STRIDED if parameter.strided else 0)
    field.multiple, field.of_triton, field.label = parameter.multiple, parameter.of_triton, label
    field.value, field.expand = parameter.value, parameter.expand
    field.is_plain = field.kind == NUMBER and offset < 0 and field.multiple == 1 and field.dtype != BFLOAT16
    if offset < 0 and field.kind not in (CONSTANT, SPREAD_OUT):
        is_integral = field.of_triton and (field.kind == POINTER or field.dtype <= UINT64)
        offset = add_slot(kernel, field.size, parameter.alignment, field.multiple if is_integral else 1)
    field.offset, members = offset, []
    for number, member in enumerate(parameter.members, 1):
        within = label if field.expand is not None else f"member {member.name or number} of {label}"
        members.append(new_field(kernel, member, within, offset + member.offset if field.kind == STRUCT else -1))
    field.members = tuple(members)
    return field


cdef int refuse_pointer(Field field, const Span* span) except -1:
    if field.dtype != OPAQUE and span.dtype not in (field.dtype, field.other_dtype):
        what = "uint64 addresses" if field.other_dtype != field.dtype else dtype_name(field.dtype)
        advice = "" if field.of_triton else "; a void* in the signature takes any dtype"
        raise TypeError(f"{field.label} must be an array of {what}, not {dtype_name(span.dtype)}{advice}")
    if field.multiple <= dtype_facts[<int>span.dtype].itemsize:
        raise ValueError(f"{field.label} is not aligned to its elements")
    cause = "Triton compiled the kernel for" if field.of_triton else "its type needs"
    raise ValueError(f"{field.label} is not aligned: {cause} an address that is a multiple of {field.multiple}")


cdef inline int pack_pointer(Operands* operands, Field field, object source, char* target) except -1:
    cdef Span span
    if source is None and not field.of_triton:  # Triton compiles another kernel for None
        (<uint64_t*>target)[0] = 0
        return 0
    take_operand(operands, source, &span, field.wanted, field.label)
    if not span.contiguous:
        require_rising(&span, field.label)
        span.nbytes = extent_of(&span)
    if span.device != HOST:
        require_device(&span, operands.stream.context.device, field.label)
    elif type(source) is not Array:
        span.ptr = address_for_kernels(&span, operands.stream.context, field.label)
    if <uintptr_t>span.ptr & (field.multiple - 1) or (
        span.dtype != field.dtype and span.dtype != field.other_dtype and field.dtype != OPAQUE
    ):
        refuse_pointer(field, &span)
    (<uint64_t*>target)[0] = <uintptr_t>span.ptr
    return 0


cdef int pack_number(Field field, object value, char* target) except -1:
    cdef uint64_t[2] room
    cdef float single
    pack_scalar(value, field.dtype, room, field.label)
    if field.dtype <= UINT64 and room[0] & (field.multiple - 1):
        raise ValueError(f"{field.label} is {value}, but Triton compiled the kernel for a multiple of {field.multiple}")
    if field.dtype == BFLOAT16 and field.of_triton:  # its launcher cuts off where others round
        single = value
        memcpy(room, <char*>&single + 2, 2)
    memcpy(target, room, field.size)
    return 0


cdef int pack_bytes(Field field, object value, char* target) except -1:
    cdef Span span
    _owner = host_span_from(value, &span, READABLE, field.label)
    if span.nbytes != field.size:
        raise ValueError(f"{field.label} must have {field.size} bytes, but has {span.nbytes}")
    memcpy(target, span.ptr, field.size)
    return 0


cdef int pack_tensor_map(Operands* operands, Field field, TensorMap map, char* target) except -1:
    """A map does not say whether the kernel writes by it."""
    cdef Span span
    take_operand(operands, map.array, &span, STRIDED, field.label)
    require_device(&span, operands.stream.context.device, field.label)
    if span.ptr != map.place.ptr or extent_of(&span) != map.place.nbytes:
        refuse_moved()
    operands.items[operands.count - 1].written = not span.readonly
    memcpy(target, &map.map, field.size)
    return 0


cdef int check_constant(Field field, object value) except -1:
    if value is field.value or (PyLong_CheckExact(value) and PyLong_CheckExact(field.value) and value == field.value):
        return 0
    from accelrt.cuda._triton import is_constant

    if not is_constant(value, field.value):
        shown = "an array" if getattr(value, "shape", ()) else repr(value)
        raise ValueError(f"{field.label} is {shown}, but Triton compiled the kernel for {field.value!r}")
    return 0


cdef tuple members_of(Field field, object value):
    if field.expand is not None:
        return field.expand(value, field.label)
    if not isinstance(value, (tuple, list)):
        raise TypeError(f"{field.label} must be a tuple of {len(field.members)} values, not {type(value).__name__}")
    if len(value) != len(field.members):
        raise ValueError(f"{field.label} must be a tuple of {len(field.members)} values, not of {len(value)}")
    return tuple(value)


cdef int pack_other(Operands* operands, Field field, object value, char* values, list kept) except -1:
    """`kept` gets what the operands borrow, and the caller does not have."""
    if field.kind == NUMBER:
        return pack_number(field, value, values + field.offset)
    if field.kind == CONSTANT:
        return check_constant(field, value)
    if field.kind == TENSOR_MAP and type(value) is TensorMap:
        return pack_tensor_map(operands, field, value, values + field.offset)
    if field.kind == TENSOR_MAP and not isinstance(value, (bytes, bytearray, memoryview)):
        raise TypeError(f"{field.label} must be a cuda.tensor_map(), or the bytes of one, not {type(value).__name__}")
    if field.kind in (BYTES, TENSOR_MAP):
        return pack_bytes(field, value, values + field.offset)
    cdef tuple members = members_of(field, value)
    kept.append(members)
    if field.kind == STRUCT:
        memset(values + field.offset, 0, field.size)
    return pack_fields(operands, field.members, PySequence_Fast_ITEMS(members), values, kept)


cdef inline int pack_fields(Operands* operands, tuple fields, PyObject** given, char* values, list kept) except -1:
    cdef PyObject** each = PySequence_Fast_ITEMS(fields)
    cdef Py_ssize_t index
    cdef Field field
    for index in range(len(fields)):
        field = <Field>each[index]
        if field.kind == POINTER:
            pack_pointer(operands, field, <object>given[index], values + field.offset)
        elif field.is_plain:
            pack_scalar(<object>given[index], field.dtype, values + field.offset, field.label)
        else:
            pack_other(operands, field, <object>given[index], values, kept)
    return 0
