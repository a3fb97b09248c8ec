from accelrt._io.state cimport Engine

cdef Engine rows_engine
