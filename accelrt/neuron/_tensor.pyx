"""Tensors in a Neuron core's memory."""

cimport cython

from libc.stdint cimport uintptr_t
from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count, as_shape, byte_size, element_bytes, rows_at
from accelrt._core.dtypes cimport OPAQUE, UINT8, dtype_from, dtype_name, numpy_dtype
from accelrt._core.neuron_memory cimport CALL, TRANSFER, await_work_on, new_place
from accelrt._core.resource cimport Resource, enter, leave
from accelrt._core.span cimport READABLE, STRIDED, WRITABLE, host_span_from, shape_of
from accelrt._core.status cimport NEGATIVE_ARGUMENT, NULL_POINTER, OUT_OF_BOUNDS, check, refused
from accelrt.neuron._runtime cimport running
from accelrt.raw cimport NRT_TENSOR_PLACEMENT_DEVICE

from accelrt.errors import Unsupported

cdef enum:
    FILL_BYTES = 1 << 20


cdef inline Status enter_range(TensorState* tensor, int64_t offset, int64_t size) noexcept nogil:
    if offset < 0 or size < 0:
        return refused(NEGATIVE_ARGUMENT)
    return refused(OUT_OF_BOUNDS) if size > tensor.nbytes - offset else enter(&tensor.resource)


cdef inline Status use_range(TensorState* tensor, int64_t offset, int64_t size, bint writes) noexcept nogil:
    cdef Status status = enter_range(tensor, offset, size)
    if status == 0:
        await_work_on(tensor, offset, size, writes, CALL | TRANSFER)
    return status


cdef Status tensor_read(TensorState* tensor, void* target, int64_t offset, int64_t size) noexcept nogil:
    if target == NULL and size:
        return refused(NULL_POINTER)
    return use_range(tensor, offset, size, False) or leave(
        &tensor.resource, vendor.nrt_tensor_read(tensor.handle, target, offset, size) if size else 0
    )


cdef Status tensor_write(TensorState* tensor, const void* source, int64_t offset, int64_t size) noexcept nogil:
    if source == NULL and size:
        return refused(NULL_POINTER)
    return use_range(tensor, offset, size, True) or leave(
        &tensor.resource, vendor.nrt_tensor_write(tensor.handle, source, offset, size) if size else 0
    )


cdef Status tensor_copy(
    TensorState* target, int64_t offset, TensorState* source, int64_t source_offset, int64_t size
) noexcept nogil:
    cdef Status status = use_range(target, offset, size, True)
    if status < 0:
        return status
    status = use_range(source, source_offset, size, False) or leave(
        &source.resource,
        vendor.nrt_tensor_copy(source.handle, source_offset, target.handle, offset, size) if size else 0,
    )
    return leave(&target.resource, status)


cdef Status free_tensor(Resource* resource) noexcept nogil:
    cdef TensorState* tensor = <TensorState*>resource
    return vendor.nrt_tensor_free(&tensor.handle) if tensor.handle != NULL else 0


@cython.final
cdef class Tensor(NeuronMemory):
    """Tensor(shape, dtype="float32", core=0)\n--\n
    An uninitialised, C-contiguous tensor of that `shape` in the memory of a `core`. Offsets and sizes are bytes.
    """

    def __init__(self, shape, dtype="float32", core=0):
        cdef tuple extents = as_shape(shape, "shape")
        cdef DType element = dtype_from(dtype)
        cdef int64_t nbytes = byte_size(extents, element)
        cdef Runtime runtime = running()
        cdef int number = runtime.check_core(core)
        cdef Status status = 0
        if nbytes >> 32 and runtime.version < (2, 30):
            raise Unsupported(f"shape {extents} takes 4 GiB or more, which needs Neuron runtime 2.30 or later")
        runtime.begin_child(self, &self.state.resource, free_tensor)
        self.runtime, self.shape, self.element, self.core, self.storage = runtime, extents, element, number, object()
        if nbytes == 0:
            return
        with nogil:
            status = enter(&self.state.resource) or leave(
                &self.state.resource,
                vendor.nrt_tensor_allocate(NRT_TENSOR_PLACEMENT_DEVICE, number, nbytes, "", &self.state.handle),
            )
        check(status)
        self.state.nbytes, self.state.place = nbytes, new_place(nbytes)

    @staticmethod
    def from_numpy(array, core=0):
        """A new tensor on that `core`, with the shape, the dtype and the values of a host array."""
        cdef Span span
        _owner = host_span_from(array, &span, READABLE | STRIDED, "array")
        if span.dtype == OPAQUE:
            raise TypeError(f"array has a dtype that a tensor cannot hold: {getattr(array, 'dtype', 'unknown')}")
        if not span.contiguous:
            import numpy

            array = numpy.ascontiguousarray(array)
        tensor = Tensor(shape_of(&span), dtype_name(span.dtype), core)
        tensor.write(array)
        return tensor

    @property
    def _place(self):
        """What it shares with its slices, where in that it begins, and its dtype's name."""
        self.require_open()
        return self.storage, self.start, dtype_name(self.element)

    @property
    def handle(self):
        """The nrt_tensor_t pointer, as an integer; or None for an empty tensor."""
        self.require_open()
        return <uintptr_t>self.state.handle or None

    @property
    def nbytes(self):
        """Its size in bytes."""
        return self.state.nbytes

    @property
    def dtype(self):
        """Its NumPy dtype. bfloat16 and the float8 types need ml_dtypes."""
        return numpy_dtype(self.element)

    cdef bint has_shape_of(self, const Span* span) except -1:
        cdef int axis
        if span.ndim != len(self.shape):
            return False
        for axis in range(span.ndim):
            if span.shape[axis] != <int64_t>self.shape[axis]:
                return False
        return True

    cdef int64_t place(self, const Span* span, object offset, str name) except -1:
        """Check a host array against the tensor, and return where in the tensor it starts."""
        cdef int64_t start = 0 if offset is None else as_count(offset, "offset")
        self.require_open()
        if span.dtype != self.element and not (span.dtype == UINT8 and span.ndim == 1):
            raise TypeError(f"{name} is {dtype_name(span.dtype)}, but the tensor is {dtype_name(self.element)}")
        if offset is None:
            if span.nbytes != self.state.nbytes or (span.ndim > 1 and not self.has_shape_of(span)):
                raise ValueError(
                    f"{name} has shape {shape_of(span)}, but the tensor has shape {self.shape}; a part needs an offset"
                )
        elif span.nbytes > self.state.nbytes - start:
            raise ValueError(f"{name} has {span.nbytes} bytes at offset {start}, but the tensor has {self.nbytes}")
        return start

    def write(self, source, offset=None):
        """Copy in a host array of the tensor's dtype, or bytes: the whole tensor, or a part at `offset`."""
        cdef Span span
        cdef Status status
        _owner = host_span_from(source, &span, READABLE, "source")
        cdef int64_t start = self.place(&span, offset, "source")
        with nogil:
            status = tensor_write(&self.state, span.ptr, start, span.nbytes)
        check(status)

    def read(self, target, offset=None):
        """Fill a host array, with the whole tensor or from `offset`, and return it."""
        cdef Span span
        cdef Status status
        _owner = host_span_from(target, &span, WRITABLE, "target")
        cdef int64_t start = self.place(&span, offset, "target")
        with nogil:
            status = tensor_read(&self.state, span.ptr, start, span.nbytes)
        check(status)
        return target

    def numpy(self):
        """A copy in a new NumPy array."""
        import numpy

        self.require_open()
        return self.read(numpy.empty(self.shape, numpy_dtype(self.element)))

    cdef Tensor part(self, int64_t offset, tuple shape, DType dtype):
        cdef Tensor part = Tensor.__new__(Tensor)
        cdef int64_t nbytes = byte_size(shape, dtype)
        cdef Status status
        self.require_open()
        self.runtime.begin_child(part, &part.state.resource, free_tensor)
        part.runtime, part.shape, part.element, part.core = self.runtime, shape, dtype, self.core
        part.storage, part.start = self.storage, self.start + offset
        with nogil:
            status = enter(&part.state.resource) or leave(
                &part.state.resource,
                enter_range(&self.state, offset, nbytes) or leave(
                    &self.state.resource,
                    vendor.nrt_tensor_allocate_slice(self.state.handle, offset, nbytes, "", &part.state.handle)
                    if nbytes else 0,
                ),
            )
        check(status)
        part.state.nbytes, part.state.place = nbytes, self.state.place + offset
        return part

    def __getitem__(self, index):
        """t[i] and t[a:b], along the first axis. They share its memory, and may outlive it."""
        self.require_open()
        shape, offset = rows_at(self.shape, self.state.nbytes, index)
        return self.part(offset, shape, self.element)

    def slice(self, offset, shape, dtype="uint8"):
        """A tensor of any shape and dtype over its memory from `offset` on."""
        return self.part(as_count(offset, "offset"), as_shape(shape, "shape"), dtype_from(dtype))

    cdef bint overlaps(self, int64_t offset, int64_t size, Tensor other, int64_t other_at, int64_t other_size) noexcept:
        cdef int64_t distance = self.state.place + offset - other.state.place - other_at
        return size != 0 and other_size != 0 and -size < distance < other_size

    def copy_from(self, Tensor source, *, size=None, offset=0, source_offset=0):
        """Copy from another tensor without passing through the host: by default, all of it."""
        cdef int64_t to = as_count(offset, "offset"), origin = as_count(source_offset, "source_offset")
        cdef int64_t count = source.state.nbytes - origin if size is None else as_count(size, "size")
        cdef Status status
        self.require_open()
        source.require_open()
        if source.element != self.element and UINT8 not in (source.element, self.element):
            raise TypeError(f"source is {dtype_name(source.element)}, but the tensor is {dtype_name(self.element)}")
        if not 0 <= count <= min(self.state.nbytes - to, source.state.nbytes - origin):
            raise ValueError(f"size {count} from {source!r} at {origin} does not fit {self!r} at offset {to}")
        if self.overlaps(to, count, source, origin, count):
            raise ValueError("source overlaps the tensor")
        with nogil:
            status = tensor_copy(&self.state, to, &source.state, origin, count)
        check(status)

    def fill(self, value):
        """Set every element."""
        self.require_open()
        cdef bytes element = element_bytes(value, self.element)
        cdef int octet = element[0]
        cdef int64_t nbytes = self.state.nbytes
        cdef Status status
        if element.count(octet) < len(element):  # the runtime's memset takes a single byte
            chunk = memoryview(element * (min(nbytes, <int64_t>FILL_BYTES) // len(element)))
            for offset in range(0, <object>nbytes, FILL_BYTES):
                self.write(chunk[:nbytes - offset], offset)
            return
        with nogil:
            status = use_range(&self.state, 0, nbytes, True) or leave(
                &self.state.resource, vendor.nrt_tensor_memset(self.state.handle, 0, octet, nbytes) if nbytes else 0
            )
        check(status)

    def __repr__(self):
        place = "closed" if self.closed else f"on core {self.core}"
        return f"<accelrt.neuron.Tensor {self.shape} {dtype_name(self.element)}, {place}>"
