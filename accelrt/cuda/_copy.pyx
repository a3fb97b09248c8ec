"""Bring arrays to a device: by a copy, blocking or on a stream, or as a view."""

from libc.stdint cimport uintptr_t

from accelrt._core.dtypes cimport OPAQUE, UINT8, dtype_facts, dtype_name
from accelrt._core.span cimport (
    READABLE,
    WRITABLE,
    extent_of,
    may_overlap,
    may_overlap_itself,
    require_rising,
    set_strides,
    shape_of,
    strides_of,
)
from accelrt._core.status cimport Status, check
from accelrt.cuda._array cimport array_like, describe, new_array
from accelrt.cuda._context cimport ContextState, primary_context
from accelrt.cuda._driver cimport as_ordinal
from accelrt.cuda._memory cimport borrow_memory
from accelrt.cuda._moves cimport copy_blocking, enqueue_copy, plan_walk
from accelrt.cuda._operand cimport overlap, require_device, take
from accelrt.cuda._order.ledger cimport Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.waits cimport await_uses, settle
from accelrt.cuda._order.work cimport Work, begin_operands, end_operands, enqueue
from accelrt.cuda._stream cimport as_stream

include "copy_many.pxi"

cdef struct Copying:
    Copy run
    Walk walk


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


cdef void reshape_like(Span* contiguous, const Span* strided) noexcept:
    contiguous.dtype, contiguous.ndim = strided.dtype, strided.ndim
    for axis in range(strided.ndim):
        contiguous.shape[axis] = strided.shape[axis]
    set_strides(contiguous)


cdef int prepare_strided(Copy* copy, Walk* walk, Span* target, Span* source) except -1:
    require_rising(target, "target")
    require_rising(source, "source")
    if target.contiguous:
        reshape_like(target, source)
    elif source.contiguous:
        reshape_like(source, target)
    elif shape_of(target) != shape_of(source):
        raise ValueError(f"two strided views must have one shape, not {shape_of(target)} and {shape_of(source)}")
    if may_overlap_itself(target):
        raise ValueError("the elements of target overlap one another, as an expanded tensor's do")
    if may_overlap(target, source):
        raise ValueError("target overlaps source")
    copy.nbytes = plan_walk(walk, target, source)
    return 0


cdef int prepare_copy(Copy* copy, Walk* walk, Span* target, Span* source) except -1:
    """A contiguous span may be given the other's shape."""
    require_same_layout(target, source)
    if target.device == HOST and source.device == HOST:
        raise ValueError("target and source are both in host memory: copy with NumPy")
    copy.target, copy.source, copy.nbytes = target.ptr, source.ptr, target.nbytes
    copy.target_device, copy.source_device, walk.ndim = target.device, source.device, 0
    if not (target.contiguous and source.contiguous):
        return prepare_strided(copy, walk, target, source)
    if overlap(target.ptr, target.nbytes, source.ptr, source.nbytes):
        raise ValueError("target overlaps source")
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
    cdef Copying step
    cdef Status status
    target_owner = take(target, &to, WRITABLE | STRIDED, "target")
    require_copyable(target, &to, "target")
    source_owner = take(source, &origin, STRIDED, "source")
    require_copyable(source, &origin, "source")
    prepare_copy(&step.run, &step.walk, &to, &origin)
    cdef ContextState* context = primary_context(origin.device if to.device == HOST else to.device)
    if stream is None or to.device != HOST:
        settle(target_owner, &to, stream)
    if stream is None or to.device == HOST:
        settle(source_owner, &origin, stream)
    with nogil:
        status = copy_blocking(context, &step.run, &step.walk)
    check(status)


cdef int take_copy(Operands* operands, Copying* copying, object target, object source) except -1:
    cdef Span to, origin
    take_end(operands, target, &to, WRITABLE, "target")
    take_end(operands, source, &origin, READABLE, "source")
    prepare_copy(&copying.run, &copying.walk, &to, &origin)
    return require_copy_stream(operands.stream, &to, &origin)


cdef Status copy_step(const Work* work, void* copying) noexcept nogil:
    return enqueue_copy(work.stream.handle, &(<Copying*>copying).run, &(<Copying*>copying).walk)


def copy_async(target, source, stream):
    """Enqueue a copy. Leave host arrays alone until the stream is done; pinned ones let it overlap other work."""
    cdef Ledger ledger = as_ledger(stream, 0)
    cdef Copying step
    cdef Operands operands
    begin_operands(&operands, &ledger.state)
    try:
        take_copy(&operands, &step, target, source)
        enqueue(&operands, &ledger.state.resource, copy_step, &step)
    finally:
        end_operands(&operands)


cdef object gathered_bytes(const Span* span):
    """A strided host array's elements in order. NumPy is shown only bytes, since it may not know their dtype."""
    from types import SimpleNamespace

    import numpy

    interface = {
        "version": 3,
        "data": (<uintptr_t>span.ptr, True),
        "shape": shape_of(span),
        "strides": strides_of(span),
        "typestr": f"|V{dtype_facts[<int>span.dtype].itemsize}",
    }
    return numpy.ascontiguousarray(SimpleNamespace(__array_interface__=interface)).reshape(-1).view("uint8")


def to_device(array, device=0, *, stream=None):
    """A new contiguous device array with a copy of `array`. It waits for `stream` first, and is done on return."""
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

    It waits for that library's current stream now, and each later use is ordered with the stream that is current then.
    """
    cdef Span span
    owner = take(array, &span, STRIDED, "array")
    if span.device == HOST:
        raise ValueError("array is in host memory: copy it with cuda.to_device")
    if span.dtype == OPAQUE:
        raise TypeError("array has a dtype that an Array cannot hold")
    require_rising(&span, "array")
    if type(owner) is Memory:
        return array_like(owner, &span)
    settle(owner, &span, None)
    cdef ContextState* context = primary_context(span.device)
    cdef Memory memory = borrow_memory(context, array, owner, span.ptr, extent_of(&span), span.device)
    memory.readonly = span.readonly
    return array_like(memory, &span)


cdef Memory on_device(object array, Span* span, int wanted, int device, str name):
    """A prepared operation's weights. A device array is used in place, and a host array is copied."""
    take(array, span, STRIDED, name)
    if span.device == HOST:
        return describe(to_device(array, device), span)
    require_device(span, device, name)
    require(span, wanted, name)
    require_rising(span, name)
    cdef Memory memory = describe(view(array), span)
    await_uses(memory)
    return memory
