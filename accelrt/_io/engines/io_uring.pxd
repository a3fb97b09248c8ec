from accelrt._core.status cimport Status
from accelrt._io.state cimport RingEngine

cdef RingEngine io_uring_engine


cdef Status ring_probe(int depth) noexcept nogil
