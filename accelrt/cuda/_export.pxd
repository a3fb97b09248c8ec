from accelrt._core.span cimport Span
from accelrt.cuda._memory cimport Memory


cdef object dlpack_capsule(Memory memory, const Span* span, bint versioned)
cdef dict cuda_array_interface(Memory memory, const Span* span)
cdef int order_consumer(Memory memory, object stream) except -1
