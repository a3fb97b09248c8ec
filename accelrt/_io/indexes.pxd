cimport cython
from libc.stdint cimport int64_t

from accelrt._core.dtypes cimport DType
from accelrt._core.neuron_memory cimport NeuronMemory
from accelrt._core.span cimport Span
from accelrt._core.status cimport Status
from accelrt._io.layouts cimport Pages, Rows


@cython.final
cdef class Numbers:
    cdef str name
    cdef int64_t* values  # its own copy
    cdef int64_t* ends    # of each list in `values`. A lone number counts as a list of one.
    cdef int64_t length   # along the first axis
    cdef bint is_nested
    # The array that they are copied from, if `source` is not NULL.
    cdef const char* source
    cdef object owner
    cdef DType dtype
    cdef int64_t strides[2]

    cdef int take_array(self, object array, const Span* span) except -1
    cdef int take_list(self, tuple items) except -1
    cdef void copy(self, int64_t first, int64_t end) noexcept nogil
    cdef object refusal(self, Status status, int64_t culprit)


@cython.final
cdef class PageList:
    cdef Pages pages
    cdef Numbers numbers
    cdef tuple given  # the paths
    cdef list encoded
    cdef tuple arrays
    cdef Rows* pools  # which its maker describes

    cdef int require_distinct(self) except -1
    cdef object refusal(self, Status status, int64_t culprit)


cdef Numbers numbers_from(object values, str name)
cdef PageList list_pages(object paths, object pools, Numbers numbers, bint direct)
cdef bytes absolute(object path)

cdef int describe_rows(Rows* rows, Span* span, str name) except -1
cdef int describe_tensor_rows(Rows* rows, NeuronMemory tensor, str name) except -1
cdef int require_one_each(int64_t count, const Rows* rows, str name) except -1
cdef object short_row_error(object path, const Rows* rows, int64_t row, int64_t offset)
