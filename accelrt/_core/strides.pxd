from libc.stdint cimport int64_t

from accelrt._core.span cimport Span


cdef void set_strides(Span* span) noexcept
cdef int require_rising(const Span* span, str name) except -1
cdef bint may_overlap(const Span* first, const Span* second) noexcept
cdef bint may_overlap_itself(const Span* span) noexcept
cdef bint find_strides(const Span* span, Span* reshaped) noexcept
cdef void sort_axes(int* axes, const int64_t* strides, int count) noexcept
