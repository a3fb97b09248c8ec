from accelrt._core.dtypes cimport DType
from accelrt._core.span cimport Span

# Each derives the place, the dtype, the shape and the strides of `part`. Those of `whole` must be set.
cdef int index_view(const Span* whole, Span* part, object index) except -1
cdef int transposed_view(const Span* whole, Span* part, tuple axes) except -1
cdef int reshaped_view(const Span* whole, Span* part, tuple shape) except -1
cdef int retyped_view(const Span* whole, Span* part, DType dtype) except -1
