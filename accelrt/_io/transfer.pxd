from accelrt._core.neuron_memory cimport NeuronMemory
from accelrt._core.signals cimport Watch
from accelrt._core.span cimport Span
from accelrt._core.status cimport Status
from accelrt._io.state cimport FileState, Transfer


cdef int describe_transfer(
    Transfer* transfer, const Span* span, object offset, object size, object buf_offset, bint write
) except -1
cdef int describe_tensor_transfer(
    Transfer* transfer, NeuronMemory memory, object offset, object size, object buf_offset, bint write
) except -1
cdef Status admit(FileState* file, Transfer* transfer) noexcept nogil
cdef Status admit_path(Transfer* transfer) noexcept nogil
cdef Status file_transfer(FileState* file, Transfer* transfer, Watch* watch) noexcept nogil
