from accelrt._core.status cimport Status
from accelrt.cufile._state cimport FileState, Transfer

ctypedef Status (*MoveHost)(FileState* file, const Transfer* piece) noexcept nogil


cdef Status tensor_transfer(FileState* file, const Transfer* piece, MoveHost move_host) noexcept nogil
