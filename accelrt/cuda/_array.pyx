"""Arrays in device memory and in pinned host memory."""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_C_CONTIGUOUS,
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_READ,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBUF_WRITE,
)
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from accelrt._core cimport dlpack
from accelrt._core.arguments cimport as_shape, byte_size, element_bytes
from accelrt._core.dtypes cimport UINT8, dtype_facts, dtype_from, dtype_name, numpy_dtype
from accelrt._core.resource cimport pass_gate
from accelrt._core.span cimport (
    HOST,
    STRIDED,
    WRITABLE,
    host_span_from,
    may_overlap_itself,
    require,
    set_strides,
    shape_of,
    strides_of,
)
from accelrt._core.status cimport Status
from accelrt.cuda._context cimport primary_context
from accelrt.cuda._driver cimport as_ordinal
from accelrt.cuda._memory cimport allocate, allocate_on
from accelrt.cuda._moves cimport Copy, copy_blocking, enqueue_fill, fill_blocking, plan_walk
from accelrt.cuda._order.ledger cimport Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.waits cimport settle
from accelrt.cuda._order.work cimport Work, add_operand, begin_operands, end_operands, enqueue, follow_source

include "array_views.pxi"
include "array_exports.pxi"

cdef enum:
    WANTS_CONTIGUOUS = (PyBUF_C_CONTIGUOUS | PyBUF_F_CONTIGUOUS | PyBUF_ANY_CONTIGUOUS) & ~PyBUF_STRIDES


cdef inline Array measured(Array array):
    """Derive the rest from its shape and its strides, which are known to fit in its memory."""
    cdef Span* layout = &array.layout
    cdef int axis
    layout.nbytes = array.extent = dtype_facts[<int>layout.dtype].itemsize
    layout.contiguous = True
    for axis in range(layout.ndim - 1, -1, -1):
        if layout.shape[axis] != 1 and layout.strides[axis] != layout.nbytes:
            layout.contiguous = False
        layout.nbytes *= layout.shape[axis]
        array.extent += (layout.shape[axis] - 1) * layout.strides[axis]
    if layout.nbytes == 0:
        layout.contiguous, array.extent = True, 0
    return array


cdef Array array_over(Memory memory, char* address, tuple shape, DType dtype):
    cdef Array array = Array.__new__(Array)
    byte_size(shape, dtype)
    array.memory, array.layout.ptr, array.layout.dtype, array.layout.ndim = memory, address, dtype, len(shape)
    for axis, extent in enumerate(shape):
        array.layout.shape[axis] = extent
    set_strides(&array.layout)
    return measured(array)


cdef Array array_like(Memory memory, const Span* span):
    cdef Array array = Array.__new__(Array)
    array.memory, array.layout = memory, span[0]
    if span.contiguous:
        set_strides(&array.layout)
    return measured(array)


cdef inline Array blank_view(Array whole):
    cdef Array part = Array.__new__(Array)
    part.memory = memory_in(whole)
    if part.memory.anchor is not None:
        part.memory.require_in_place()
    return part


cdef Array new_array(object shape, DType dtype, object device, bint pinned):
    cdef tuple extents = as_shape(shape, "shape")
    cdef int64_t nbytes = byte_size(extents, dtype)
    cdef Memory memory = allocate(primary_context(device), nbytes, pinned)
    return array_over(memory, memory.ptr, extents, dtype)


@cython.embedsignature(False)  # in truth `device` defaults to the stream's, where there is one
def empty(shape, dtype="float32", device=None, *, stream=None):
    """empty(shape, dtype='float32', device=0, *, stream=None)\n--\n
An uninitialised array in device memory.

With `stream` it is on that stream's device, comes from the driver's pool, and is allocated and freed in the order of
that stream, with no wait. Another stream must wait for that one before it uses the array."""
    cdef DType element = dtype_from(dtype)
    if stream is None:
        return new_array(shape, element, 0 if device is None else device, False)
    cdef tuple extents = as_shape(shape, "shape")
    cdef Ledger ledger = as_ledger(stream, 0 if device is None else as_ordinal(device))
    if device is not None and as_ordinal(device) != ledger.state.context.device:
        raise ValueError(f"device is {device}, but the stream is on device {ledger.state.context.device}")
    cdef Memory memory = allocate_on(ledger, byte_size(extents, element))
    return array_over(memory, memory.ptr, extents, element)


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


cdef int prepare_fill(Filling* filling, const Span* span, object value) except -1:
    cdef Fill* fill = &filling.run
    require(span, WRITABLE | STRIDED, "the array")
    if may_overlap_itself(span):
        raise ValueError("the array's elements overlap one another, as an expanded tensor's do")
    cdef bytes element = element_bytes(value, span.dtype)
    fill.target, fill.itemsize, filling.walk.ndim = span.ptr, len(element), 0
    fill.nbytes = span.nbytes if span.contiguous else plan_walk(&filling.walk, span, span)
    cdef bytes pattern = element * (sizeof(fill.pattern) // len(element))
    memcpy(fill.pattern, <char*>pattern, sizeof(fill.pattern))
    return 0


cdef int take_fill(Operands* operands, Filling* filling, Array array, object value) except -1:
    cdef Span span
    cdef Memory memory = describe(array, &span)
    if span.device == HOST:
        raise ValueError("fill_async needs a device array, but this one is pinned: use fill()")
    if span.device != operands.stream.context.device:
        raise ValueError(f"stream is on device {operands.stream.context.device}, but the array is {array!r}")
    add_operand(operands, memory, array, span.ptr, array.extent, span.device, True)
    if memory.is_foreign:
        follow_source(operands, memory)
    return prepare_fill(filling, &span, value)


cdef Status fill_step(const Work* work, void* filling) noexcept nogil:
    return enqueue_fill(work.stream.handle, &(<Filling*>filling).run, &(<Filling*>filling).walk)


cdef object copy_to_host(Memory memory, const Span* span):
    """The host's array has a view's axes in the order of its memory, so that few calls copy it."""
    import numpy

    cdef Span host
    cdef Copy copy = Copy(NULL, span.ptr, span.nbytes, HOST, span.device)
    cdef Walk walk
    cdef Status status = 0
    shape, dtype = shape_of(span), numpy_dtype(span.dtype)
    if span.contiguous:
        result = numpy.empty(shape, dtype)
    else:
        order = numpy.argsort(numpy.negative(strides_of(span)), kind="stable")
        result = numpy.empty(numpy.take(shape, order), dtype).transpose(numpy.argsort(order))
    host_span_from(result, &host, STRIDED, "the result")
    copy.target, walk.ndim = host.ptr, 0
    if not span.contiguous:
        copy.nbytes = plan_walk(&walk, &host, span)
    if span.nbytes:
        with nogil:
            status = copy_blocking(memory.context, &copy, &walk)
    check(status)
    return result if host.contiguous else numpy.ascontiguousarray(result)


cdef object host_view(Array array, const Span* span):
    """Of a pinned array, with no wait. It is valid only while the caller keeps the memory."""
    import numpy

    cdef int access = PyBUF_READ if span.readonly else PyBUF_WRITE
    octets = PyMemoryView_FromMemory(span.ptr, array.extent, access) if span.nbytes else bytearray()
    return numpy.ndarray(array.shape, array.dtype, octets, strides=array.strides)


@cython.final
cdef class Array:
    """Array()\n--\n
    An array in device or pinned memory. Its slices, transposes and reshapes are views, which share its memory.
    """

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
        return self.layout.nbytes

    @property
    def shape(self):
        """Its extents."""
        return shape_of(&self.layout)

    @property
    def strides(self):
        """The bytes from one element to the next along each axis, as in NumPy."""
        return strides_of(&self.layout)

    @property
    def contiguous(self):
        """Whether its elements lie in C order with no gaps."""
        return self.layout.contiguous

    @property
    def ndim(self):
        """The number of its dimensions."""
        return self.layout.ndim

    @property
    def size(self):
        """The number of its elements."""
        return self.layout.nbytes // dtype_facts[<int>self.layout.dtype].itemsize

    @property
    def dtype(self):
        """Its NumPy dtype. bfloat16 and the float8 types need ml_dtypes."""
        return numpy_dtype(self.layout.dtype)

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
        if self.layout.ndim == 0:
            raise TypeError("a 0-dimensional array has no length")
        return self.layout.shape[0]

    def __getitem__(self, index):
        """A view, by integers, slices, None and an ellipsis, on any axes."""
        cdef Array part = blank_view(self)
        index_view(&self.layout, &part.layout, index)
        return measured(part)

    def transpose(self, *axes):
        """A view with its axes in that order, as in NumPy; by default, reversed."""
        cdef Array part = blank_view(self)
        transposed_view(&self.layout, &part.layout, axes)
        return measured(part)

    @property
    def T(self):
        """A view with its axes reversed."""
        cdef Array part = blank_view(self)
        transposed_view(&self.layout, &part.layout, ())
        return measured(part)

    def reshape(self, *shape):
        """The same elements in another shape. One extent may be -1. It raises where that would take a copy."""
        cdef Array part = blank_view(self)
        reshaped_view(&self.layout, &part.layout, shape)
        return measured(part)

    def view(self, dtype):
        """The same bytes as another dtype. The last extent changes with the item size."""
        cdef Array part = blank_view(self)
        retyped_view(&self.layout, &part.layout, dtype_from(dtype))
        return measured(part)

    def numpy(self, *, stream=None):
        """A copy in a new NumPy array. It first waits for `stream`, by default for all that may be using the array."""
        cdef Span span
        cdef Memory memory = settled(self, &span, stream)
        return host_view(self, &span).copy() if span.device == HOST else copy_to_host(memory, &span)

    def fill(self, value, *, stream=None):
        """Set every element, and wait until that is done. It first waits for `stream`, as numpy() does."""
        cdef Span span
        cdef Memory memory = settled(self, &span, stream)
        cdef Filling filling
        cdef Status status
        prepare_fill(&filling, &span, value)
        if span.device == HOST:
            host_view(self, &span).fill(value)
            return
        with nogil:
            status = fill_blocking(memory.context, &filling.run, &filling.walk)
        check(status)

    def fill_async(self, value, stream):
        """Enqueue the setting of every element of a device array."""
        cdef Ledger ledger = as_ledger(stream, memory_in(self).device)
        cdef Filling filling
        cdef Operands operands
        begin_operands(&operands, &ledger.state)
        try:
            take_fill(&operands, &filling, self, value)
            enqueue(&operands, &ledger.state.resource, fill_step, &filling)
        finally:
            end_operands(&operands)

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
        if not span.contiguous and (flags & PyBUF_STRIDES != PyBUF_STRIDES or flags & WANTS_CONTIGUOUS):
            raise BufferError(f"a contiguous buffer is asked for, but this is a strided view of shape {self.shape}")
        lend(self, settled(self, &span, None))
        view.itemsize = dtype_facts[<int>span.dtype].itemsize
        view.buf, view.obj, view.len, view.readonly = span.ptr, self, span.nbytes, memory.readonly
        view.format = dtype_facts[<int>span.dtype].format if flags & PyBUF_FORMAT else NULL
        view.ndim = span.ndim if flags & PyBUF_ND else 1
        view.shape = <Py_ssize_t*>self.layout.shape if flags & PyBUF_ND else NULL
        view.strides = <Py_ssize_t*>self.layout.strides if flags & PyBUF_STRIDES == PyBUF_STRIDES else NULL
        view.suboffsets, view.internal = NULL, NULL

    def __array__(self, dtype=None, copy=None):
        import numpy

        if self.device is not None:
            raise TypeError("the array is in device memory: copy it with .numpy()")
        octets = numpy.frombuffer(array_over(memory_in(self), self.layout.ptr, (self.extent,), UINT8), "uint8")
        view = numpy.ndarray(self.shape, self.dtype, octets, strides=self.strides)
        return view.astype(view.dtype if dtype is None else dtype, copy=bool(copy))

    def __repr__(self):
        place = "closed" if self.closed else "pinned" if self.device is None else f"on device {self.device}"
        strides = "" if self.contiguous else f", strides {self.strides}"
        return f"<accelrt.cuda.Array {self.shape} {dtype_name(self.layout.dtype)}{strides}, {place}>"
