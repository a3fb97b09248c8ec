cimport cython
from libc.stdint cimport uint64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.raw cimport CUevent

cdef struct EventState:
    Resource resource
    ContextState* context
    CUevent handle
    bint timing
    void* link         # for a timing event, the one that orders streams within a capture; or NULL
    uint64_t recorded  # by accelrt
    uint64_t capture   # the one in which accelrt last recorded it, or 0
    uint64_t shared    # others know the handle, so they may have recorded it since


@cython.final
cdef class Event(Handle):
    cdef EventState state
    cdef object __weakref__


cdef Status event_record(EventState* event, StreamState* stream) noexcept nogil
cdef Status event_synchronize(EventState* event) noexcept nogil
cdef Status stream_wait(StreamState* stream, EventState* event) noexcept nogil
cdef Status event_query(EventState* event) noexcept nogil
cdef Status event_elapsed(EventState* start, EventState* end, float* milliseconds) noexcept nogil
