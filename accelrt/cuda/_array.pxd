cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.span cimport Span
from accelrt._core.status cimport CLOSED, check, refused
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._moves cimport Fill, Walk
from accelrt.cuda._order.work cimport Operands
from accelrt.raw cimport CUstream

cdef struct Filling:
    Fill run
    Walk walk


@cython.final
cdef class Array:
    cdef Memory memory        # None once it is closed
    cdef Memory lent          # the same, once a consumer has been given a bare address
    cdef int64_t extent       # bytes from its first element to past its last
    cdef object __weakref__
    cdef Span layout          # always with strides, none negative; its device, stream and readonly are not set


cdef Array array_over(Memory memory, char* address, tuple shape, DType dtype)
cdef Array array_like(Memory memory, const Span* span)
cdef Array new_array(object shape, DType dtype, object device, bint pinned)
cdef int take_fill(Operands* operands, Filling* filling, Array array, object value) except -1


cdef inline Memory memory_in(Array array):
    cdef Memory memory
    with cython.critical_section(array):
        memory = array.memory
    if memory is None:
        check(refused(CLOSED))
    return memory


cdef inline Memory describe(Array array, Span* span):
    """span_from for accelrt's own arrays."""
    cdef Memory memory = memory_in(array)
    cdef const Span* layout = &array.layout
    cdef int axis
    if memory.anchor is not None:
        memory.require_in_place()
    span.ptr, span.nbytes, span.dtype, span.ndim = layout.ptr, layout.nbytes, layout.dtype, layout.ndim
    span.device, span.readonly, span.contiguous, span.stream = memory.device, memory.readonly, layout.contiguous, NULL
    # Unrolled for matrices: a loop here becomes a call to memcpy.
    span.shape[0], span.shape[1] = layout.shape[0], layout.shape[1]
    for axis in range(2, layout.ndim):
        span.shape[axis] = layout.shape[axis]
    if not layout.contiguous:
        for axis in range(layout.ndim):
            span.strides[axis] = layout.strides[axis]
    return memory


cdef CUstream one_stream_for(Memory memory) except? NULL
