"""Bring arrays to a device: by a copy, blocking or on a stream, or as a view."""

from libc.stdint cimport uintptr_t

from accelrt._core.dtypes cimport OPAQUE, UINT8, dtype_facts, dtype_name
from accelrt._core.span cimport HOST, READABLE, STRIDED, WRITABLE, shape_of
from accelrt._core.status cimport Status, check
from accelrt.cuda._array cimport array_over, new_array
from accelrt.cuda._context cimport ContextState, primary_context
from accelrt.cuda._driver cimport as_ordinal
from accelrt.cuda._ledger cimport Ledger
from accelrt.cuda._lookup cimport as_ledger
from accelrt.cuda._memory cimport Memory, borrow_memory, copy_blocking, enqueue_copy
from accelrt.cuda._operand cimport overlap, require_device, take, take_operand
from accelrt.cuda._stream cimport as_stream
from accelrt.cuda._waits cimport settle
from accelrt.cuda._work cimport Argument, Operands, Work, enqueue


cdef int require_same_layout(const Span* target, const Span* source) except -1:
    cdef bint raw_bytes = (target.dtype == UINT8 and target.ndim == 1) or (source.dtype == UINT8 and source.ndim == 1)
    if not raw_bytes and target.dtype != source.dtype:
        raise TypeError(f"target is {dtype_name(target.dtype)} but source is {dtype_name(source.dtype)}")
    if target.nbytes != source.nbytes or (
        target.ndim > 1 and source.ndim > 1 and shape_of(target) != shape_of(source)
    ):
        raise ValueError(
            f"target has shape {shape_of(target)} ({target.nbytes} bytes) "
            f"but source has shape {shape_of(source)} ({source.nbytes} bytes)"
        )
    return 0


cdef int prepare_copy(Copy* copy, const Span* target, const Span* source) except -1:
    require_same_layout(target, source)
    if target.device == HOST and source.device == HOST:
        raise ValueError("target and source are both in host memory: copy with NumPy")
    if overlap(target.ptr, target.nbytes, source.ptr, source.nbytes):
        raise ValueError("target overlaps source")
    copy[0] = Copy(target.ptr, source.ptr, target.nbytes, target.device, source.device)
    return 0


cdef int require_copy_stream(const StreamState* stream, const Span* target, const Span* source) except -1:
    if source.device == stream.context.device:
        return 0
    if target.device == HOST:
        return require_device(source, stream.context.device, "source")
    return require_device(target, stream.context.device, "target")


def copy(target, source, *, stream=None):
    """Copy between any two arrays, one of them on a device, and wait until that is done.

    It first waits for `stream`; by default, for every stream that may still be using either.
    They must agree in dtype and shape, though a flat array fits any shape and flat bytes fit any dtype.
    """
    cdef Span to, origin
    cdef Copy step
    cdef Status status
    target_owner = take(target, &to, WRITABLE, "target")
    source_owner = take(source, &origin, READABLE, "source")
    prepare_copy(&step, &to, &origin)
    cdef ContextState* context = primary_context(origin.device if to.device == HOST else to.device)
    if stream is None or to.device != HOST:
        settle(target_owner, &to, stream)
    if stream is None or to.device == HOST:
        settle(source_owner, &origin, stream)
    with nogil:
        status = copy_blocking(context, &step)
    check(status)


cdef int take_copy(Operands* operands, void* copy, void** arguments) except -1:
    cdef Span to, origin
    take_operand(operands, <object>arguments[0], &to, WRITABLE, "target")
    take_operand(operands, <object>arguments[1], &origin, READABLE, "source")
    prepare_copy(<Copy*>copy, &to, &origin)
    return require_copy_stream(operands.stream, &to, &origin)


cdef Status copy_step(const Work* work, void* copy) noexcept nogil:
    return enqueue_copy(work.stream.handle, <Copy*>copy)


def copy_async(target, source, stream):
    """Enqueue a copy. Leave host arrays alone until the stream is done; pinned ones let it overlap other work."""
    cdef Ledger ledger = as_ledger(stream, 0)
    cdef Argument[2] arguments = [<void*>target, <void*>source]
    cdef Copy step
    enqueue(&ledger.state.resource, &ledger.state, take_copy, copy_step, &step, arguments)


cdef object gathered_bytes(const Span* span):
    """A strided host array's elements in order. NumPy is shown only bytes, since it may not know their dtype."""
    from types import SimpleNamespace

    import numpy

    interface = {
        "version": 3,
        "data": (<uintptr_t>span.ptr, True),
        "shape": shape_of(span),
        "strides": tuple([span.strides[axis] for axis in range(span.ndim)]),
        "typestr": f"|V{dtype_facts[<int>span.dtype].itemsize}",
    }
    return numpy.ascontiguousarray(SimpleNamespace(__array_interface__=interface)).reshape(-1).view("uint8")


def to_device(array, device=0, *, stream=None):
    """A new device array with a copy of `array`, complete on return. It first waits for `stream`, as copy does."""
    cdef Span span
    if isinstance(array, (list, tuple, int, float, complex)):
        import numpy

        array = numpy.array(array)
    owner = take(array, &span, STRIDED, "array")
    if span.dtype == OPAQUE:
        raise TypeError(f"array has a dtype that an Array cannot hold: {getattr(array, 'dtype', 'unknown')}")
    if not span.contiguous and span.device == HOST:
        settle(owner, &span, None if stream is None else as_stream(stream, as_ordinal(device)))
        array = gathered_bytes(&span)
    result = new_array(shape_of(&span), span.dtype, device, False)
    copy(result, array, stream=stream)
    return result


def view(array):
    """An Array over another library's device memory, with no copy.

    It waits once for the producer's current stream, and does not follow that stream afterwards.
    """
    cdef Span span
    owner = take(array, &span, READABLE, "array")
    if span.device == HOST:
        raise ValueError("array is in host memory: copy it with cuda.to_device")
    if span.dtype == OPAQUE:
        raise TypeError("array has a dtype that an Array cannot hold")
    if type(owner) is Memory:
        return array_over(owner, span.ptr, shape_of(&span), span.dtype)
    settle(owner, &span, None)
    cdef Memory memory = borrow_memory(primary_context(span.device), array, owner, span.ptr, span.nbytes, span.device)
    memory.readonly = span.readonly
    return array_over(memory, span.ptr, shape_of(&span), span.dtype)
