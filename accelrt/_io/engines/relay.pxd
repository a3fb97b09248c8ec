from accelrt._io.state cimport Engine


# For an engine that has pool_of, begin_copy and end_copy.
cdef void complete_relay(Engine* engine) noexcept nogil
