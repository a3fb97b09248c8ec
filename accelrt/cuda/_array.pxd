cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport MAX_DIMS, DType
from accelrt._core.span cimport Span
from accelrt._core.status cimport CLOSED, check, refused
from accelrt.cuda._memory cimport Memory


@cython.final
cdef class Array:
    cdef Memory memory        # None once it is closed
    cdef Memory lent          # the same, once a consumer has been given a bare address
    cdef char* address
    cdef int64_t length       # in bytes
    cdef DType element
    cdef int rank
    cdef int64_t extents[<int>MAX_DIMS]
    cdef object __weakref__


cdef Array array_over(Memory memory, char* address, tuple shape, DType dtype)
cdef Array new_array(object shape, DType dtype, object device, bint pinned)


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
    cdef int axis
    if memory.anchor is not None:
        memory.require_in_place()
    span.ptr, span.nbytes, span.dtype, span.ndim = array.address, array.length, array.element, array.rank
    span.device, span.readonly, span.contiguous, span.stream = memory.device, memory.readonly, True, NULL
    # Unrolled for matrices: a loop here becomes a call to memcpy.
    span.shape[0], span.shape[1] = array.extents[0], array.extents[1]
    for axis in range(2, array.rank):
        span.shape[axis] = array.extents[axis]
    return memory
