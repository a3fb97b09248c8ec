from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._dispose cimport Release
from accelrt.raw cimport CUevent


cdef Status stock_events(ContextState* context) noexcept nogil
cdef Status take_event(ContextState* context, CUevent* event) noexcept nogil
cdef Status return_event(ContextState* context, CUevent event) noexcept nogil
cdef Status destroy_event(void* event) noexcept nogil
cdef void* take_handle(ContextState* context, Release destroy) noexcept nogil
cdef Status return_handle(ContextState* context, Release destroy, const char* kind, void* handle) noexcept nogil
