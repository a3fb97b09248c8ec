from accelrt._core.status cimport Status
from accelrt.cufile._state cimport FileState, Transfer

cdef enum:
    BATCH_LIMIT = 64  # cuFile allows 128 by default


cdef Status batch_transfer(FileState* file, Transfer* items, int count) noexcept nogil
cdef Status drop_spare_batch(FileState* file) noexcept nogil
