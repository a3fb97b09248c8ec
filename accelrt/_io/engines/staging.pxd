from accelrt._io.state cimport Engine

cdef Engine staging_engine
