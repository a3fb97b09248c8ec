from libc.stdint cimport uint64_t

from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState

ctypedef Status (*Release)(void* handle) noexcept nogil

# How many graphs accelrt is capturing.
cdef uint64_t open_captures

cdef Status dispose(ContextState* context, Release release, void* handle) noexcept nogil
cdef Status call_relaxed(ContextState* context, Release call, void* handle) noexcept nogil
cdef void capture_opened() noexcept nogil
cdef Status capture_closed() noexcept nogil
