from accelrt._core.span cimport Span
from accelrt.cuda._memory cimport Memory
from accelrt.raw cimport CUstream


cdef object dlpack_capsule(Memory memory, const Span* span, object stream, bint versioned)
cdef dict cuda_array_interface(Memory memory, const Span* span)
cdef CUstream one_stream_for(Memory memory) except? NULL
