from accelrt._io.state cimport Engine

cdef Engine bounce_engine
