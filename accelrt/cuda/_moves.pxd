from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport MAX_DIMS
from accelrt._core.span cimport HOST, Span
from accelrt._core.status cimport Status, is_vendor_code
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.raw cimport CUDA_ERROR_INVALID_VALUE, CUstream

cdef struct Copy:
    char* target
    char* source
    int64_t nbytes
    int target_device
    int source_device

cdef struct Fill:
    char* target
    int64_t nbytes
    int itemsize
    unsigned int pattern[4]

cdef struct Axis:
    int64_t count
    int64_t target_stride
    int64_t source_stride

# How a copy or a fill of one run of bytes is repeated over a view. NULL, or no axes, means once.
cdef struct Walk:
    int ndim
    Axis axes[<int>MAX_DIMS]


cdef int64_t plan_walk(Walk* walk, const Span* target, const Span* source) noexcept
cdef Status enqueue_copy(CUstream stream, const Copy* copy, const Walk* walk) noexcept nogil
cdef Status enqueue_fill(CUstream stream, const Fill* fill, const Walk* walk) noexcept nogil
cdef Status copy_on(StreamState* stream, const Copy* copy, const Walk* walk) noexcept nogil
cdef Status fill_on(StreamState* stream, const Fill* fill, const Walk* walk) noexcept nogil
cdef Status copy_blocking(ContextState* context, const Copy* copy, const Walk* walk) noexcept nogil
cdef Status fill_blocking(ContextState* context, const Fill* fill, const Walk* walk) noexcept nogil


cdef inline bint has_host_end(const Copy* copy) noexcept nogil:
    return copy.source_device == HOST or copy.target_device == HOST


cdef inline bint may_be_partly_pinned(Status status, const Copy* copy) noexcept nogil:
    """The driver refuses such a range of the host's memory, whoever pinned the part."""
    return status < 0 and has_host_end(copy) and is_vendor_code(status, CUDA_ERROR_INVALID_VALUE)
