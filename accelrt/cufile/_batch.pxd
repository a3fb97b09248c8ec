from accelrt._core.status cimport Status
from accelrt.cufile._state cimport FileState, Transfer

cdef enum:
    BATCH_LIMIT = 32  # half of the buffers in cuFile's pool


cdef Status batch_transfer(FileState* file, Transfer* items, int count) noexcept nogil
cdef Status drop_spare_batch(FileState* file) noexcept nogil
