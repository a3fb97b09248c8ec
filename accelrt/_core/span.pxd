cimport cython
from cpython.object cimport Py_TYPE, PyObject
from libc.stdint cimport int64_t

from accelrt._core.dlpack cimport DLExchange
from accelrt._core.dtypes cimport MAX_DIMS, DType
from accelrt._core.threads cimport atomic_load_pointer

cdef enum:
    HOST = -1
    UNKNOWN_DEVICE = -2  # device memory whose ordinal only the driver can tell

cdef enum:
    READABLE = 0
    WRITABLE = 1
    STRIDED = 2   # the caller looks at the strides itself

# Where an array's bytes are, and how they are laid out.
cdef struct Span:
    char* ptr
    int64_t nbytes
    int device
    DType dtype
    int ndim
    bint readonly
    bint contiguous
    void* stream                # where the producer may still be working on it, or NULL
    int64_t shape[<int>MAX_DIMS]
    int64_t strides[<int>MAX_DIMS]   # in bytes; set only when not contiguous

cdef object span_from(object source, Span* span, int wanted, str name, object consumer)
cdef object host_span_from(object source, Span* span, int wanted, str name)
cdef bint is_ndarray(object source) noexcept
cdef DLExchange* exchange_api(type producer) except? NULL
cdef void delete_unclaimed(PyObject* capsule) noexcept
cdef int64_t extent_of(const Span* span) noexcept
cdef tuple shape_of(const Span* span)
cdef tuple strides_of(const Span* span)
cdef int refuse_span(const Span* span, int wanted, str name) except -1

cdef void* tensor_types[2]  # torch's Tensor and Parameter, once they can be taken by the two functions below
cdef object from_plain_tensor(object tensor, Span* span, str name)
cdef void* torch_stream(int device) except NULL


cdef inline bint is_plain_tensor(object source) noexcept:
    cdef void* kind = Py_TYPE(source)
    return kind == atomic_load_pointer(&tensor_types[0]) or kind == atomic_load_pointer(&tensor_types[1])


cdef inline int require(const Span* span, int wanted, str name) except -1:
    if (wanted & WRITABLE and span.readonly) or not (span.contiguous or wanted & STRIDED):
        refuse_span(span, wanted, name)
    return 0


cdef struct Place:
    char* ptr
    int64_t nbytes


@cython.final
cdef class Anchor:
    cdef object source
    cdef DLExchange* exchange  # its quick way to describe itself, or NULL
    cdef Place place
    cdef Anchor base           # of the array that it is a view of, or None

    cdef int find(self, Place* place) except -1
    cdef bint has_moved(self) except -1


cdef Anchor anchor_of(object source)


cdef void set_strides(Span* span) noexcept
cdef int require_rising(const Span* span, str name) except -1
cdef bint may_overlap(const Span* first, const Span* second) noexcept
cdef bint may_overlap_itself(const Span* span) noexcept
cdef bint find_strides(const Span* span, Span* reshaped) noexcept
cdef void sort_axes(int* axes, const int64_t* strides, int count) noexcept
