"""Take any array: find where its bytes are, and keep them there."""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport uintptr_t
from libc.string cimport strchr, strcmp

from accelrt._core cimport dlpack
from accelrt._core.arguments cimport add_overflows, as_count, as_shape, multiply_overflows
from accelrt._core.dlpack cimport DLTensor
from accelrt._core.dtypes cimport (
    OPAQUE,
    dtype_facts,
    dtype_of_dlpack,
    dtype_of_format,
    dtype_of_kind,
    dtype_of_numpy,
)
from accelrt.raw cimport CU_STREAM_LEGACY

import sys

include "strides.pxi"
include "torch_intake.pxi"


cdef extern from "numpy/ndarraytypes.h":
    # Only accessors that read the struct, which work without importing NumPy.
    ctypedef struct PyArrayObject
    ctypedef struct PyArray_Descr:
        char kind
        char byteorder
    enum:
        NPY_NTYPES_LEGACY
        NPY_ARRAY_C_CONTIGUOUS
        NPY_ARRAY_WRITEABLE
    char* PyArray_BYTES(PyArrayObject*)
    int PyArray_NDIM(PyArrayObject*)
    int PyArray_FLAGS(PyArrayObject*)
    int PyArray_TYPE(PyArrayObject*)
    Py_ssize_t* PyArray_DIMS(PyArrayObject*)
    Py_ssize_t* PyArray_STRIDES(PyArrayObject*)
    PyArray_Descr* PyArray_DESCR(PyArrayObject*)

# Learnt from the first arrays that come in: NumPy's array type, and the DType of each of its type numbers.
cdef PyTypeObject* ndarray_type = NULL
cdef DType numpy_types[<int>NPY_NTYPES_LEGACY]


cdef object span_from(object source, Span* span, int wanted, str name, object consumer):
    """Fill `span`, and return the object that keeps its memory alive.

    `consumer` is the Ledger of the stream that will use it, or None. Errors call the array `name`.
    """
    span.stream = NULL
    if Py_TYPE(source) == ndarray_type:
        owner = from_ndarray(source, span, name)
    elif is_plain_tensor(source):
        owner = from_plain_tensor(source, span, name)
        span.stream = NULL if span.device == HOST else torch_stream(span.device)
    elif is_ndarray(source):
        if (masks := sys.modules.get("numpy.ma")) is not None and masks.is_masked(source):
            raise ValueError(f"{name} has masked elements, which its memory does not show: pass its .filled() or .data")
        owner = from_ndarray(source, span, name)
    elif PyObject_CheckBuffer(source) and (not hasattr(type(source), "__dlpack__") or is_numpy_scalar(source)):
        owner = from_buffer(source, span, name)
    else:
        owner = from_exchange(source, span, name, consumer)
    require(span, wanted, name)
    return owner


cdef object host_span_from(object source, Span* span, int wanted, str name):
    owner = span_from(source, span, wanted, name, None)
    if span.device != HOST:
        raise ValueError(f"{name} must be in host memory, but is on a CUDA device")
    return owner


cdef int refuse_span(const Span* span, int wanted, str name) except -1:
    if wanted & WRITABLE and span.readonly:
        raise ValueError(f"{name} is read-only")
    raise ValueError(f"{name} must be C-contiguous, but is a strided view of shape {shape_of(span)}")


cdef tuple shape_of(const Span* span):
    return tuple([span.shape[axis] for axis in range(span.ndim)])


cdef tuple strides_of(const Span* span):
    return tuple([span.strides[axis] for axis in range(span.ndim)])


cdef int64_t extent_of(const Span* span) noexcept:
    """The bytes from its first element to past its last."""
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


cdef inline int set_ndim(Span* span, Py_ssize_t ndim, str name) except -1:
    if not 0 <= ndim <= MAX_DIMS:
        raise ValueError(f"{name} has {ndim} dimensions; the limit is {MAX_DIMS}")
    span.ndim = ndim
    return 0


cdef int measure(Span* span, int64_t itemsize, bint has_strides, str name) except -1:
    """Derive the size and the contiguity from a producer's word for shape and strides."""
    cdef int axis
    span.nbytes = itemsize
    span.contiguous = True
    for axis in range(span.ndim - 1, -1, -1):
        if span.shape[axis] < 0:
            raise ValueError(f"{name} has a negative extent in its shape {shape_of(span)}")
        if has_strides and span.shape[axis] != 1 and span.strides[axis] != span.nbytes:
            span.contiguous = False
        if multiply_overflows(span.nbytes, span.shape[axis], &span.nbytes):
            raise OverflowError(f"the size of {name} does not fit in 64 bits")
    if span.nbytes == 0:
        span.contiguous = True
    elif span.ptr == NULL:
        raise ValueError(f"{name} has a null data pointer")
    return 0


cdef bint is_ndarray(object source) noexcept:
    global ndarray_type
    cdef PyTypeObject* base = Py_TYPE(source)
    while base != NULL:
        if base == ndarray_type:
            return True
        if ndarray_type == NULL and strcmp(base.tp_name, "numpy.ndarray") == 0:
            if <object><PyObject*>base is getattr(sys.modules.get("numpy"), "ndarray", None):
                ndarray_type = base
                return True
        base = base.tp_base
    return False


cdef bint is_numpy_scalar(object source) except -1:
    """In newer releases it offers DLPack, which refuses a record."""
    return isinstance(source, getattr(sys.modules.get("numpy"), "generic", ()))


cdef object from_ndarray(object source, Span* span, str name):
    # Asking NumPy for a buffer costs as much as the rest of a call, and it refuses bfloat16.
    cdef PyArrayObject* array = <PyArrayObject*>source
    cdef int axis, number = PyArray_TYPE(array), flags = PyArray_FLAGS(array)
    cdef bint plain = 0 <= number < NPY_NTYPES_LEGACY and PyArray_DESCR(array).byteorder != b">"
    span.dtype = numpy_types[number] if plain else OPAQUE
    if span.dtype != OPAQUE:
        span.nbytes = dtype_facts[<int>span.dtype].itemsize
    else:
        dtype = <object>PyArray_DESCR(array)
        if dtype.hasobject:
            raise TypeError(f"{name} holds Python objects, not plain bytes")
        span.dtype, span.nbytes = dtype_of_numpy(dtype), dtype.itemsize
        if plain:
            numpy_types[number] = span.dtype
    span.ptr, span.device = PyArray_BYTES(array), HOST
    span.readonly = not flags & NPY_ARRAY_WRITEABLE
    span.contiguous = (flags & NPY_ARRAY_C_CONTIGUOUS) != 0
    set_ndim(span, PyArray_NDIM(array), name)
    for axis in range(span.ndim):
        span.shape[axis] = PyArray_DIMS(array)[axis]
        span.strides[axis] = PyArray_STRIDES(array)[axis]
        span.nbytes *= span.shape[axis]
    return source


cdef bint holds_objects(const char* format) noexcept:
    cdef bint in_field_name = False
    while format != NULL and format[0] != 0:
        if format[0] == b":":
            in_field_name = not in_field_name
        elif format[0] == b"O" and not in_field_name:
            return True
        format += 1
    return False


cdef bint is_pointer(const char* format) noexcept:
    """Whether it is that of one of ctypes' pointers: to a type, to a function, to text or to nothing."""
    if format != NULL and format[0] != 0 and strchr("@=<>", format[0]):
        format += 1
    return format != NULL and (format[0] in b"&X" or (format[0] in b"PzZ" and format[1] == 0))


cdef object from_buffer(object source, Span* span, str name):
    # The view keeps the export open, so a bytearray cannot be resized nor an mmap closed under a call.
    owner = PyMemoryView_FromObject(source)
    cdef Py_buffer* view = PyMemoryView_GET_BUFFER(owner)
    cdef int axis
    if holds_objects(view.format):
        raise TypeError(f"{name} holds Python objects, not plain bytes")
    if view.ndim == 0 and is_pointer(view.format):
        raise TypeError(
            f"{name} is a pointer, and its own bytes are only an address: pass an array over what it points to, "
            "such as (ctypes.c_char * size).from_address(address)"
        )
    span.ptr, span.device, span.readonly = <char*>view.buf, HOST, view.readonly
    span.dtype = dtype_of_format(view.format, view.itemsize)
    set_ndim(span, view.ndim, name)
    for axis in range(span.ndim):
        span.shape[axis], span.strides[axis] = view.shape[axis], view.strides[axis]
    measure(span, view.itemsize, True, name)
    if view.suboffsets != NULL:
        raise ValueError(f"{name} must be C-contiguous, but is an array of pointers")
    return owner


cdef object from_exchange(object source, Span* span, str name, object consumer):
    cdef dlpack.DLExchange* exchange = exchange_api(type(source))
    if hasattr(type(source), "is_neg"):
        return from_torch(exchange, source, span, name, consumer)
    if exchange != NULL:
        return from_dlpack_exchange(exchange, source, span, name)
    if hasattr(source, "__dlpack__"):
        return from_dlpack_method(source, span, name, consumer)
    interface = getattr(source, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(
            f"{name} must be an array (buffer protocol, DLPack or CUDA Array Interface), not {type(source).__name__}"
        )
    from_cuda_array_interface(interface, span, name)
    return source


cdef dlpack.DLExchange* exchange_api(type producer) except? NULL:
    capsule = getattr(producer, "__dlpack_c_exchange_api__", None)
    if not dlpack.capsule_is(<PyObject*>capsule, "dlpack_exchange_api"):
        return NULL
    cdef dlpack.DLExchange* api = <dlpack.DLExchange*>dlpack.capsule_pointer(<PyObject*>capsule, "dlpack_exchange_api")
    while api != NULL and api.version.major != dlpack.DL_MAJOR:
        api = api.older
    return api if api != NULL and api.export_tensor != NULL and api.current_stream != NULL else NULL


cdef void delete_unclaimed(PyObject* capsule) noexcept:
    """A consumer that takes the tensor over renames its capsule; otherwise the tensor goes with the capsule."""
    cdef dlpack.DLManagedTensorVersioned* versioned
    cdef dlpack.DLManagedTensor* plain
    if dlpack.capsule_is(capsule, "dltensor_versioned"):
        versioned = <dlpack.DLManagedTensorVersioned*>dlpack.capsule_pointer(capsule, "dltensor_versioned")
        if versioned.deleter != NULL:
            versioned.deleter(versioned)
    elif dlpack.capsule_is(capsule, "dltensor"):
        plain = <dlpack.DLManagedTensor*>dlpack.capsule_pointer(capsule, "dltensor")
        if plain.deleter != NULL:
            plain.deleter(plain)


cdef object from_dlpack_exchange(dlpack.DLExchange* api, object source, Span* span, str name):
    cdef dlpack.DLManagedTensorVersioned* managed = NULL
    api.export_tensor(<PyObject*>source, &managed)
    capsule = dlpack.new_capsule(managed, "dltensor_versioned", delete_unclaimed)
    from_capsule(capsule, span, name)
    if span.device != HOST:
        span.stream = current_stream(api, managed.tensor.device_type, span.device)
    return capsule


cdef void* current_stream(dlpack.DLExchange* api, int device_type, int device) except NULL:
    cdef void* stream = NULL
    api.current_stream(device_type, device, &stream)
    return stream if stream != NULL else <void*><uintptr_t>CU_STREAM_LEGACY


cdef dict interface_beside_dlpack(object source):
    """DLPack does not say which stream the producer is on, and the CUDA Array Interface may."""
    try:
        return dict(source.__cuda_array_interface__)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):  # as for a dtype that it cannot describe
        return {}


cdef bint is_immutable(object source, const Span* span) except -1:
    """These libraries hand out old capsules, and have no buffer or interface for some dtypes."""
    if type(source).__module__.partition(".")[0] in ("jax", "jaxlib", "pyarrow", "tensorflow"):
        return True
    try:
        return span.device == HOST and PyObject_CheckBuffer(source) and memoryview(source).readonly
    except (BufferError, RuntimeError, TypeError, ValueError):
        return False


cdef object from_dlpack_method(object source, Span* span, str name, object consumer):
    # A producer orders its work before the stream that it is given, which would ruin a capture on either. So where
    # its own stream is known it is given -1, and accelrt does the ordering.
    cdef dict interface = {}
    stream = awaited = None
    if source.__dlpack_device__()[0] in (dlpack.DL_CUDA, dlpack.DL_CUDA_MANAGED):
        interface = interface_beside_dlpack(source)
        if interface.get("stream") is not None:
            stream, awaited = -1, as_count(interface["stream"], "stream") or <int>CU_STREAM_LEGACY
        else:
            stream = <int>CU_STREAM_LEGACY if consumer is None else consumer.stream_for_dlpack()
            awaited = None if stream == -1 else stream
    try:
        capsule = source.__dlpack__(stream=stream, max_version=(dlpack.DL_MAJOR, dlpack.DL_MINOR))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = source.__dlpack__(stream=stream)
    from_capsule(capsule, span, name)
    if span.device != HOST and awaited is not None:
        span.stream = <void*><uintptr_t>awaited
    span.readonly |= bool(interface.get("data", (0, False))[1])  # which DLPack could not say before 1.0
    span.readonly = span.readonly or is_immutable(source, span)
    # Left unclaimed, the capsule frees the tensor when it goes.
    return capsule


cdef int from_capsule(object capsule, Span* span, str name) except -1:
    cdef dlpack.DLManagedTensorVersioned* versioned
    if dlpack.capsule_is(<PyObject*>capsule, "dltensor_versioned"):
        versioned = <dlpack.DLManagedTensorVersioned*>dlpack.capsule_pointer(<PyObject*>capsule, "dltensor_versioned")
        if versioned.version.major != dlpack.DL_MAJOR:
            raise ValueError(f"{name} uses DLPack {versioned.version.major}.x; accelrt reads {dlpack.DL_MAJOR}.x")
        # A write into a copy would be lost.
        span.readonly = (versioned.flags & (dlpack.DL_READ_ONLY | dlpack.DL_IS_COPIED)) != 0
        return from_dltensor(&versioned.tensor, span, name)
    if dlpack.capsule_is(<PyObject*>capsule, "dltensor"):
        span.readonly = False
        return from_dltensor(<dlpack.DLTensor*>dlpack.capsule_pointer(<PyObject*>capsule, "dltensor"), span, name)
    raise TypeError(f"{name}.__dlpack__() did not return an unused DLPack capsule")


cdef int from_dltensor(dlpack.DLTensor* tensor, Span* span, str name) except -1:
    cdef int axis
    cdef int64_t bits = <int64_t>tensor.bits * tensor.lanes
    if tensor.device_type in (dlpack.DL_CPU, dlpack.DL_CUDA_HOST):
        span.device = HOST
    elif tensor.device_type in (dlpack.DL_CUDA, dlpack.DL_CUDA_MANAGED) and tensor.device_id >= 0:
        span.device = tensor.device_id
    else:
        raise ValueError(
            f"{name} is on DLPack device ({tensor.device_type}, {tensor.device_id}), neither the host nor a CUDA device"
        )
    if bits == 0 or bits % 8:
        raise TypeError(f"{name} has elements of {bits} bits, which is not a whole number of bytes")
    span.dtype = dtype_of_dlpack(tensor.code, tensor.bits) if tensor.lanes == 1 else OPAQUE
    span.ptr = <char*>(<uintptr_t>tensor.data + tensor.byte_offset) if tensor.data != NULL else NULL
    set_ndim(span, tensor.ndim, name)
    if span.ndim > 0 and tensor.shape == NULL:
        raise ValueError(f"{name} has a null shape")
    for axis in range(span.ndim):
        span.shape[axis] = tensor.shape[axis]
        if tensor.strides != NULL and multiply_overflows(tensor.strides[axis], bits // 8, &span.strides[axis]):
            raise OverflowError(f"a stride of {name} does not fit in 64 bits")
    return measure(span, bits // 8, tensor.strides != NULL, name)


cdef int from_cuda_array_interface(object interface, Span* span, str name) except -1:
    cdef int axis
    cdef int64_t itemsize
    try:
        address, span.readonly = interface["data"]
        span.ptr = <char*><uintptr_t>as_count(address, "its address")
        shape = as_shape(interface["shape"][:MAX_DIMS + 1], "its shape")
        set_ndim(span, len(shape), "it")
        strides = interface.get("strides")
        if strides is not None and len(strides) != len(shape):
            raise ValueError("its strides do not match its shape")
        for axis in range(span.ndim):
            span.shape[axis] = shape[axis]
            if strides is not None:
                span.strides[axis] = strides[axis]
        typestr = interface["typestr"].encode("ascii")
        itemsize = int(typestr[2:])
        if typestr[0] not in b"<>|=" or not strchr("biufcV", typestr[1]) or typestr[1] == 0 or itemsize <= 0:
            raise ValueError(f"its typestr is {interface['typestr']!r}")
        span.dtype = dtype_of_kind(typestr[1], itemsize) if typestr[0] != ord(">") else OPAQUE
        if interface.get("mask") is not None:
            raise ValueError("it is masked")
        if (stream := interface.get("stream")) is not None:
            # The interface forbids 0, but some producers mean the default stream by it.
            span.stream = <void*><uintptr_t>(as_count(stream, "its stream") or CU_STREAM_LEGACY)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} has a __cuda_array_interface__ that cannot be used: {cause}") from None
    span.device = UNKNOWN_DEVICE
    return measure(span, itemsize, strides is not None, name)


# Tell whether an array is still where it was. NumPy and torch can move the bytes of one that is referenced.

@cython.final
cdef class Anchor:
    cdef int find(self, Place* place) except -1:
        cdef DLTensor tensor
        cdef Span span
        cdef int axis
        if self.exchange == NULL:
            span_from(self.source, &span, STRIDED, "the array", None)
            place[0] = Place(span.ptr, span.nbytes)
            return 0
        self.exchange.borrow_tensor(<PyObject*>self.source, &tensor)
        place[0] = Place(<char*>tensor.data + tensor.byte_offset, tensor.bits // 8)
        for axis in range(tensor.ndim):
            place.nbytes *= tensor.shape[axis]
        return 0

    cdef bint has_moved(self) except -1:
        cdef Place now
        try:
            self.find(&now)
        except (BufferError, RuntimeError, TypeError, ValueError):  # it has no plain memory at all any more
            return True
        if now.ptr != self.place.ptr or now.nbytes != self.place.nbytes:
            return True
        return self.base is not None and self.base.has_moved()


cdef Anchor anchor_of(object source):
    """None for an array that cannot move, such as a bytearray while it is exported."""
    if type(source) is memoryview:
        return anchor_of(source.obj)
    cdef DLExchange* exchange = exchange_api(type(source))
    if exchange == NULL and not is_ndarray(source) and not hasattr(source, "untyped_storage"):
        return None
    cdef Anchor anchor = Anchor.__new__(Anchor)
    anchor.source = source
    if exchange != NULL and exchange.borrow_tensor != NULL:
        anchor.exchange = exchange
    anchor.find(&anchor.place)
    if is_ndarray(source):
        anchor.base = anchor_of(source.base)
    return anchor
