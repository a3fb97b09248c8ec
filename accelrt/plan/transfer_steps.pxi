# The steps of a plan that move bytes: between files, the host, CUDA devices and Neuron tensors.

cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from accelrt._core.arguments cimport add_overflows, as_count, multiply_overflows
from accelrt._core.neuron_memory cimport TensorState
from accelrt._core.resource cimport enter, leave
from accelrt._core.span cimport HOST, READABLE, STRIDED, WRITABLE, Span, require
from accelrt._core.status cimport OUT_OF_BOUNDS, OUT_OF_RANGE, Status, check, refused
from accelrt._io.file cimport File
from accelrt._io.requests cimport io_error
from accelrt._io.state cimport Transfer
from accelrt._io.transfer cimport admit, describe_tensor_transfer, describe_transfer, file_transfer
from accelrt.cuda._array cimport Array, Filling, memory_in, take_fill
from accelrt.cuda._context cimport ContextState, primary_context
from accelrt.cuda._copy cimport prepare_copy, require_copy_stream, require_copyable, require_same_layout, take_end
from accelrt.cuda._moves cimport Copy, Walk, copy_blocking, copy_on, fill_on
from accelrt.cuda._operand cimport overlap
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._stream cimport as_stream
from accelrt.neuron._tensor cimport Tensor, tensor_copy, tensor_read, tensor_write

# A range of bytes that moves on with each iteration.
cdef struct Cursor:
    int64_t start
    int64_t stride
    int64_t last  # the greatest position at which the range still fits


cdef inline Status position(const Cursor* cursor, int64_t iteration) noexcept nogil:
    """The byte offset that a step uses in that iteration, or a failure if it is past the last that fits."""
    cdef int64_t at
    if multiply_overflows(cursor.stride, iteration, &at) or add_overflows(at, cursor.start, &at) or at > cursor.last:
        return refused(OUT_OF_BOUNDS)
    return at


@cython.final
@cython.internal
cdef class FileStep(Step):
    cdef File file
    cdef Tensor tensor
    cdef Transfer transfer
    cdef Cursor in_file
    cdef Cursor in_buffer

    cdef Status run(self, Progress* progress) noexcept nogil:
        cdef Transfer transfer = self.transfer
        cdef Status skipped = position(&self.in_buffer, progress.iteration)
        transfer.offset = position(&self.in_file, progress.iteration)
        if transfer.offset < 0:
            return refused(OUT_OF_RANGE)
        if skipped < 0:
            return skipped
        transfer.ptr += skipped
        cdef Status count = file_transfer(&self.file.state, &transfer, progress.watch)
        if count < 0 or count == transfer.size:
            return min(count, 0)
        progress.tail_bytes = count
        return END_OF_FILE

    cdef object failure(self, Status status):
        return io_error(self.file.path, status)


cdef Step file_step(File file, buf, offset, stride, size, buf_offset, buf_stride, bint write):
    cdef FileStep step = FileStep.__new__(FileStep)
    cdef Span span
    cdef Status status
    step.label, step.file = "write" if write else "read", file
    if size is None and as_count(buf_stride, "buf_stride"):
        size = buf_stride
    if type(buf) is Tensor:
        step.tensor, span.nbytes = buf, buf.nbytes
        describe_tensor_transfer(&step.transfer, step.tensor, offset, size, buf_offset, write)
    else:
        step.add_array(buf, &span, READABLE if write else WRITABLE, "buf")
        describe_transfer(&step.transfer, &span, offset, size, buf_offset, write)
    step.in_file = Cursor(step.transfer.offset, as_count(stride, "stride"), INT64_MAX)
    step.in_buffer = Cursor(0, as_count(buf_stride, "buf_stride"), span.nbytes - step.transfer.size - buf_offset)
    with nogil:
        status = enter(&file.state.resource) or leave(&file.state.resource, admit(&file.state, &step.transfer))
    check(status)
    return step


@cython.final
@cython.internal
cdef class CopyStep(Step):
    cdef Copy copy
    cdef Walk walk
    cdef Cursor in_target
    cdef Cursor in_source
    cdef ContextState* context
    cdef StreamState* on_stream
    cdef TensorState* target_tensor
    cdef TensorState* source_tensor
    cdef tuple tensors

    cdef Status run(self, Progress* progress) noexcept nogil:
        cdef Copy copy = self.copy
        cdef Status to = position(&self.in_target, progress.iteration)
        cdef Status origin = position(&self.in_source, progress.iteration)
        if to < 0 or origin < 0:
            return min(to, origin)
        if self.target_tensor != NULL and self.source_tensor != NULL:
            return tensor_copy(self.target_tensor, to, self.source_tensor, origin, copy.nbytes)
        if self.target_tensor != NULL:
            return tensor_write(self.target_tensor, copy.source + origin, to, copy.nbytes)
        if self.source_tensor != NULL:
            return tensor_read(self.source_tensor, copy.target + to, origin, copy.nbytes)
        copy.target += to
        copy.source += origin
        if self.on_stream != NULL:
            return copy_on(self.on_stream, &copy, &self.walk)
        return copy_blocking(self.context, &copy, &self.walk)


cdef TensorState* take_blocking_end(CopyStep step, object array, Span* span, int wanted, str name) except? NULL:
    """One end of a blocking copy. A Neuron tensor is described as a span with no address."""
    if type(array) is not Tensor:
        step.add_array(array, span, wanted | STRIDED, name)
        require_copyable(array, span, name)
        return NULL
    cdef Tensor tensor = array
    tensor.require_open()
    span.ptr, span.device, span.nbytes, span.dtype = NULL, HOST, tensor.state.nbytes, tensor.element
    span.ndim, span.contiguous = len(tensor.shape), True
    for axis, extent in enumerate(tensor.shape):
        span.shape[axis] = extent
    return &tensor.state


cdef Cursor walk_of(tuple walk, str name) except *:
    return Cursor(as_count(walk[0], f"{name}_offset"), as_count(walk[1], f"{name}_stride"), 0)


cdef int narrow(Span* span, Cursor* cursor, int64_t size, str name) except -1:
    """Make the span the part that one iteration copies, as far as its dtype and size go."""
    require(span, READABLE, f"{name}, with a size, offsets or strides,")
    cursor.last = span.nbytes - size
    if size < 0 or cursor.start > cursor.last:
        raise ValueError(f"{name} has {span.nbytes} bytes, too few for size {size} at {name}_offset {cursor.start}")
    span.ndim, span.nbytes, span.shape[0] = 1, size, size
    return 0


cdef int choose_parts(CopyStep step, Span* to, Span* origin, object size) except -1:
    cdef Cursor* in_target = &step.in_target
    cdef Cursor* in_source = &step.in_source
    if size is None and not (in_target.start or in_target.stride or in_source.start or in_source.stride):
        return 0
    if size is None:
        size = min(
            in_target.stride or to.nbytes - in_target.start, in_source.stride or origin.nbytes - in_source.start
        )
    else:
        size = as_count(size, "size")
    narrow(to, in_target, size, "target")
    return narrow(origin, in_source, size, "source")


cdef int check_tensor_copy(CopyStep step, target, source, Span* to, Span* origin) except -1:
    if to.device != HOST or origin.device != HOST:
        raise ValueError("a Neuron tensor is copied to and from the host or another tensor, not a CUDA device")
    require(to, READABLE, "target")
    require(origin, READABLE, "source")
    require_same_layout(to, origin)
    if step.target_tensor != NULL and step.source_tensor != NULL and (<Tensor>target).overlaps(
        0, step.target_tensor.nbytes, source, 0, step.source_tensor.nbytes
    ):
        raise ValueError("target overlaps source")
    step.tensors, step.copy = (target, source), Copy(to.ptr, origin.ptr, to.nbytes, HOST, HOST)
    return 0


cdef Step copy_step(target, source, stream, size, tuple target_walk, tuple source_walk):
    cdef CopyStep step = CopyStep.__new__(CopyStep)
    cdef Span to, origin
    cdef Taken taken
    step.label, step.in_target, step.in_source = "copy", walk_of(target_walk, "target"), walk_of(source_walk, "source")
    if stream is None:
        step.target_tensor = take_blocking_end(step, target, &to, WRITABLE, "target")
        step.source_tensor = take_blocking_end(step, source, &origin, READABLE, "source")
    elif Tensor in (type(target), type(source)):
        raise TypeError("stream must be None for a Neuron tensor")
    else:
        taken = Taken(as_stream(stream, 0))
        take_end(&taken.operands, target, &to, WRITABLE, "target")
        take_end(&taken.operands, source, &origin, READABLE, "source")
        step.add_operands(taken)
        step.on_stream = step.stream.state
    if to.ptr != NULL and to.contiguous and origin.contiguous and overlap(to.ptr, to.nbytes, origin.ptr, origin.nbytes):
        raise ValueError("target overlaps source")
    choose_parts(step, &to, &origin, size)
    if step.target_tensor != NULL or step.source_tensor != NULL:
        check_tensor_copy(step, target, source, &to, &origin)
        return step
    prepare_copy(&step.copy, &step.walk, &to, &origin)
    if stream is not None:
        require_copy_stream(step.on_stream, &to, &origin)
    step.context = primary_context(origin.device if to.device == HOST else to.device)
    return step


@cython.final
@cython.internal
cdef class FillStep(Step):
    cdef Filling filling

    cdef Status run(self, Progress* progress) noexcept nogil:
        return fill_on(self.stream.state, &self.filling.run, &self.filling.walk)


cdef Step fill_step(Array array, value, stream):
    cdef FillStep step = FillStep.__new__(FillStep)
    cdef Taken taken = Taken(as_stream(stream, memory_in(array).device))
    step.label = "fill"
    take_fill(&taken.operands, &step.filling, array, value)
    step.add_operands(taken)
    return step
