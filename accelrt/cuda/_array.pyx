"""Arrays in device memory and in pinned host memory."""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND, PyBUF_STRIDES, PyBUF_WRITABLE
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from accelrt._core cimport dlpack
from accelrt._core.arguments cimport as_shape
from accelrt._core.dtypes cimport dtype_facts, dtype_from, dtype_name, numpy_dtype
from accelrt._core.layout cimport byte_size, element_bytes, rows_at
from accelrt._core.resource cimport pass_gate
from accelrt._core.span cimport HOST, READABLE, WRITABLE, host_span_from, require, shape_of
from accelrt._core.status cimport Status
from accelrt.cuda._context cimport primary_context
from accelrt.cuda._export cimport cuda_array_interface, dlpack_capsule
from accelrt.cuda._ledger cimport Ledger
from accelrt.cuda._lookup cimport as_ledger
from accelrt.cuda._memory cimport Copy, Fill, allocate, copy_blocking, enqueue_fill, fill_blocking
from accelrt.cuda._waits cimport settle
from accelrt.cuda._work cimport Argument, Operands, Work, add_operand, enqueue


cdef Array array_over(Memory memory, char* address, tuple shape, DType dtype):
    cdef Array array = Array.__new__(Array)
    array.length = byte_size(shape, dtype)
    array.memory, array.address, array.element, array.rank = memory, address, dtype, len(shape)
    for axis, extent in enumerate(shape):
        array.extents[axis] = extent
    return array


cdef Array new_array(object shape, DType dtype, object device, bint pinned):
    cdef tuple extents = as_shape(shape, "shape")
    cdef int64_t nbytes = byte_size(extents, dtype)
    cdef Memory memory = allocate(primary_context(device), nbytes, pinned)
    return array_over(memory, memory.ptr, extents, dtype)


def empty(shape, dtype="float32", device=0):
    """An uninitialised array in device memory."""
    return new_array(shape, dtype_from(dtype), device, False)


def empty_pinned(shape, dtype="float32", device=0):
    """An uninitialised array in page-locked host memory, for fast copies. numpy.asarray gives a view of it."""
    return new_array(shape, dtype_from(dtype), device, True)


cdef Memory settled(Array array, Span* span, object stream):
    cdef Memory memory = describe(array, span)
    check(pass_gate(memory.context.resource.gate))
    settle(memory, span, stream)
    return memory


cdef Memory lend(Array array, Memory memory):
    """A consumer of a bare address holds the array, so the array must hold the memory even after close()."""
    with cython.critical_section(array):
        array.lent = memory
    memory.expose()
    return memory


cdef int prepare_fill(Fill* fill, const Span* span, object value) except -1:
    require(span, WRITABLE, "the array")
    cdef bytes element = element_bytes(value, span.dtype)
    fill.target, fill.nbytes, fill.itemsize = span.ptr, span.nbytes, len(element)
    cdef bytes pattern = element * (sizeof(fill.pattern) // len(element))
    memcpy(fill.pattern, <char*>pattern, sizeof(fill.pattern))
    return 0


cdef int take_fill(Operands* operands, void* fill, void** arguments) except -1:
    cdef Array array = <Array>arguments[0]
    cdef Span span
    cdef Memory memory = describe(array, &span)
    if span.device != operands.stream.context.device:
        raise ValueError(f"stream is on device {operands.stream.context.device}, but the array is {array!r}")
    add_operand(operands, memory, array, span.ptr, span.nbytes, span.device, True)
    return prepare_fill(<Fill*>fill, &span, <object>arguments[1])


cdef Status fill_step(const Work* work, void* fill) noexcept nogil:
    return enqueue_fill(work.stream.handle, <Fill*>fill)


@cython.final
cdef class Array:
    """A C-contiguous array in device or pinned memory. Slices, reshapes and views share its memory."""

    def __init__(self):
        raise TypeError("make an Array with cuda.empty, cuda.empty_pinned, cuda.to_device or cuda.view")

    @property
    def ptr(self):
        """The address of its first element."""
        cdef Span span
        describe(self, &span).expose()
        return <uintptr_t>span.ptr

    @property
    def nbytes(self):
        """Its size in bytes."""
        return self.length

    @property
    def shape(self):
        """Its extents."""
        return tuple([self.extents[axis] for axis in range(self.rank)])

    @property
    def ndim(self):
        """The number of its dimensions."""
        return self.rank

    @property
    def size(self):
        """The number of its elements."""
        return self.length // dtype_facts[<int>self.element].itemsize

    @property
    def dtype(self):
        """Its NumPy dtype. bfloat16 and the float8 types need ml_dtypes."""
        return numpy_dtype(self.element)

    @property
    def device(self):
        """Its device's ordinal, or None for a pinned array."""
        cdef Memory memory = memory_in(self)
        return None if memory.device == HOST else memory.device

    @property
    def closed(self):
        """Whether close() has been called."""
        return self.memory is None

    def close(self):
        """Let go of the memory. It is freed once no other view, export or enqueued work uses it."""
        with cython.critical_section(self):
            _memory, self.memory = self.memory, None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def __len__(self):
        if self.rank == 0:
            raise TypeError("a 0-dimensional array has no length")
        return self.extents[0]

    def __getitem__(self, index):
        """x[i] and x[a:b], along the first axis."""
        cdef Span span
        cdef Memory memory = describe(self, &span)
        shape, start = rows_at(shape_of(&span), span.nbytes, index)
        return array_over(memory, span.ptr + <int64_t>start, shape, span.dtype)

    def reshape(self, *shape):
        """The same elements in another shape. One extent may be -1."""
        cdef Span span
        cdef Memory memory = describe(self, &span)
        wanted = list(shape[0] if len(shape) == 1 and hasattr(shape[0], "__iter__") else shape)
        if wanted.count(-1) == 1:
            known = byte_size(as_shape([extent for extent in wanted if extent != -1], "shape"), span.dtype)
            if known and span.nbytes % known == 0:
                wanted[wanted.index(-1)] = span.nbytes // known
        if -1 in wanted or byte_size(as_shape(wanted, "shape"), span.dtype) != span.nbytes:
            raise ValueError(f"shape {tuple(wanted)} does not fit the {self.size} elements of {self.shape}")
        return array_over(memory, span.ptr, as_shape(wanted, "shape"), span.dtype)

    def view(self, dtype):
        """The same bytes as another dtype. The last extent changes with the item size."""
        cdef Span span
        cdef Memory memory = describe(self, &span)
        cdef DType wanted = dtype_from(dtype)
        cdef int64_t old_size = dtype_facts[<int>span.dtype].itemsize, new_size = dtype_facts[<int>wanted].itemsize
        if <uintptr_t>span.ptr % new_size:
            raise ValueError(f"dtype {dtype_name(wanted)} needs an address that is a multiple of {new_size}")
        if old_size != new_size:
            if span.ndim == 0 or span.shape[span.ndim - 1] * old_size % new_size:
                raise ValueError(f"dtype {dtype_name(wanted)} does not divide the last axis of {self!r}")
            span.shape[span.ndim - 1] = span.shape[span.ndim - 1] * old_size // new_size
        return array_over(memory, span.ptr, shape_of(&span), wanted)

    def numpy(self, *, stream=None):
        """A copy in a new NumPy array. It first waits for `stream`, by default for all that may be using the array."""
        import numpy

        cdef Span span, host
        cdef Memory memory = settled(self, &span, stream)
        result = numpy.empty(shape_of(&span), numpy_dtype(span.dtype))
        host_span_from(result, &host, READABLE, "the result")
        cdef Copy copy = Copy(host.ptr, span.ptr, span.nbytes, HOST, span.device)
        cdef Status status = 0
        if span.nbytes:
            with nogil:
                if span.device == HOST:
                    memcpy(host.ptr, span.ptr, span.nbytes)
                else:
                    status = copy_blocking(memory.context, &copy)
        check(status)
        return result

    def fill(self, value, *, stream=None):
        """Set every element, and wait until that is done. It first waits for `stream`, as numpy() does."""
        cdef Span span
        cdef Memory memory = settled(self, &span, stream)
        cdef Fill fill
        cdef Status status
        prepare_fill(&fill, &span, value)
        if span.device == HOST:
            self.__array__().fill(value)
            return
        with nogil:
            status = fill_blocking(memory.context, &fill)
        check(status)

    def fill_async(self, value, stream):
        """Enqueue the setting of every element of a device array."""
        cdef Ledger ledger = as_ledger(stream, memory_in(self).device)
        cdef Argument[2] arguments = [<void*>self, <void*>value]
        cdef Fill fill
        enqueue(&ledger.state.resource, &ledger.state, take_fill, fill_step, &fill, arguments)

    def __dlpack_device__(self):
        device = self.device
        return (dlpack.DL_CPU, 0) if device is None else (dlpack.DL_CUDA, device)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        cdef Span span
        cdef Memory memory = describe(self, &span)
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("an Array is exported in place, never as a copy: use .numpy() or cuda.copy")
        check(pass_gate(memory.context.resource.gate))
        return dlpack_capsule(memory, &span, stream, max_version is not None and max_version[0] >= dlpack.DL_MAJOR)

    @property
    def __cuda_array_interface__(self):
        cdef Span span
        return cuda_array_interface(lend(self, describe(self, &span)), &span)

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef Span span
        cdef Memory memory = describe(self, &span)
        if span.device != HOST:
            raise BufferError("the array is in device memory: copy it with .numpy()")
        if flags & PyBUF_FORMAT and not dtype_facts[<int>span.dtype].format[0]:
            raise BufferError(f"the buffer protocol cannot describe {dtype_name(span.dtype)}: use .view('uint8')")
        if flags & PyBUF_WRITABLE and span.readonly:
            raise BufferError("the array is read-only")
        lend(self, settled(self, &span, None))
        cdef Py_ssize_t* strides = <Py_ssize_t*>PyMem_Malloc(sizeof(Py_ssize_t) * (span.ndim + 1))
        if strides == NULL:
            raise MemoryError
        cdef Py_ssize_t stride = dtype_facts[<int>span.dtype].itemsize
        view.itemsize = stride
        for axis in range(span.ndim - 1, -1, -1):
            strides[axis] = stride
            stride *= span.shape[axis]
        view.buf, view.obj, view.len, view.readonly = span.ptr, self, span.nbytes, memory.readonly
        view.format = dtype_facts[<int>span.dtype].format if flags & PyBUF_FORMAT else NULL
        view.ndim = span.ndim if flags & PyBUF_ND else 1
        view.shape = <Py_ssize_t*>self.extents if flags & PyBUF_ND else NULL
        view.strides = strides if flags & PyBUF_STRIDES == PyBUF_STRIDES else NULL
        view.suboffsets, view.internal = NULL, strides

    def __releasebuffer__(self, Py_buffer* view):
        PyMem_Free(view.internal)

    def __array__(self, dtype=None, copy=None):
        import numpy

        if self.device is not None:
            raise TypeError("the array is in device memory: copy it with .numpy()")
        octets = self.reshape(self.size).view("uint8")
        view = numpy.frombuffer(octets, self.dtype).reshape(self.shape)
        return view.astype(view.dtype if dtype is None else dtype, copy=bool(copy))

    def __repr__(self):
        place = "closed" if self.closed else "pinned" if self.device is None else f"on device {self.device}"
        return f"<accelrt.cuda.Array {self.shape} {dtype_name(self.element)}, {place}>"
