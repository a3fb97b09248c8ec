from libc.stdint cimport uint64_t

from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.raw cimport CUevent

ctypedef Status (*Release)(void* handle) noexcept nogil

# How many graphs accelrt is capturing.
cdef uint64_t open_captures

cdef Status dispose(ContextState* context, Release release, void* handle) noexcept nogil
cdef Status call_relaxed(ContextState* context, Release call, void* handle) noexcept nogil
cdef void capture_opened() noexcept nogil
cdef Status capture_closed() noexcept nogil


cdef Status stock_events(ContextState* context) noexcept nogil
cdef Status take_event(ContextState* context, CUevent* event) noexcept nogil
cdef Status return_event(ContextState* context, CUevent event) noexcept nogil
cdef Status destroy_event(void* event) noexcept nogil
cdef void* take_handle(ContextState* context, Release destroy) noexcept nogil
cdef Status return_handle(ContextState* context, Release destroy, const char* kind, void* handle) noexcept nogil
