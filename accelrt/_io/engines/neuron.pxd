from accelrt._io.state cimport Engine

cdef Engine neuron_engine
