from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cufile._state cimport FileState, Transfer


cdef Status staged_transfer(const FileState* file, ContextState* context, const Transfer* piece) noexcept nogil
cdef Status staged_run(const FileState* file, ContextState* context, Transfer* items, int count) noexcept nogil
