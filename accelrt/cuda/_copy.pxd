from accelrt._core.span cimport Span
from accelrt.cuda._memory cimport Copy
from accelrt.cuda._stream_steps cimport StreamState


cdef int require_same_layout(const Span* target, const Span* source) except -1
cdef int prepare_copy(Copy* copy, const Span* target, const Span* source) except -1
cdef int require_copy_stream(const StreamState* stream, const Span* target, const Span* source) except -1
