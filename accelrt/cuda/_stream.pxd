cimport cython
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport Handle, Resource, enter, leave
from accelrt._core.status cimport Status
from accelrt._core.threads cimport atomic_load
from accelrt.cuda._context cimport ContextState, bind, unbind
from accelrt.cuda._dispose cimport open_captures
from accelrt.raw cimport CU_STREAM_LEGACY, CUevent, CUstream

# A stream that nobody synchronises through accelrt records an event after this many held arrays, or after
# a few that are large, and waits for the oldest event once too many are outstanding.
cdef enum:
    CHECKPOINT_COUNT = 256
    CHECKPOINT_LARGE_COUNT = 8
    CHECKPOINT_BYTES = 256 << 20
    CHECKPOINT_LIMIT = 8

cdef struct StreamState:
    Resource resource
    ContextState* context
    CUstream handle
    uint64_t shared          # others know the handle, so they may be capturing on it
    # cuBLAS's workspace in the graph that is being captured.
    void* workspace
    int64_t workspace_bytes
    bint workspace_used

cdef struct EventState:
    Resource resource
    ContextState* context
    CUevent handle


@cython.final
cdef class Event(Handle):
    cdef EventState state
    cdef object __weakref__
    cdef bint timing
    cdef object recording      # the capture in which it was last recorded, or None

    cdef int note_record(self, Stream stream) except -1
    cdef int refuse_captured(self) except -1


@cython.final
cdef class Stream(Handle):
    cdef StreamState state
    cdef object __weakref__
    cdef object lender

    # What enqueued work uses, oldest first. A position counts all that was ever held.
    cdef list held
    cdef int64_t released      # the position of held[0]
    cdef int64_t fence         # what lies before it may be let go at any moment
    cdef int64_t checked       # what lies before it has a checkpoint
    cdef int64_t unchecked_bytes
    cdef list checkpoints      # (position, Event)
    cdef object recording      # the open capture that it is part of, which holds in its place; or None

    cdef int note_wait(self, Event event) except -1
    cdef bint is_capturing(self) except -1
    cdef int refuse_preparing(self, str what) except -1
    cdef int64_t hold(self, object owner, int64_t nbytes) except -1
    cdef int limit_held(self) except -1
    cdef int64_t mark(self) noexcept
    cdef int release_before(self, int64_t position) except -1
    cdef int drain(self) except -1


cdef Stream stream_over(ContextState* context, CUstream handle, object lender)
cdef Stream as_stream(object stream, int device)
cdef Status event_record(EventState* event, StreamState* stream) noexcept nogil
cdef Status event_synchronize(EventState* event) noexcept nogil
cdef Status stream_wait(StreamState* stream, EventState* event) noexcept nogil
cdef Status refuse_if_capturing(CUstream stream) noexcept nogil
cdef Status wait_for(ContextState* context, CUstream stream) noexcept nogil
cdef Status order_streams(
    ContextState* first_context, CUstream first, ContextState* then_context, CUstream then
) noexcept nogil


cdef inline CUstream explicit(CUstream stream) noexcept nogil:
    """The default stream has two spellings."""
    return stream if stream != NULL else <CUstream><uintptr_t>CU_STREAM_LEGACY


cdef inline Status stream_enter(StreamState* stream) noexcept nogil:
    """Begin a step on the stream. Hand the result to stream_leave, unless it is a failure."""
    cdef Status status = enter(&stream.resource)
    if status < 0:
        return status
    status = bind(stream.context)
    return status if status >= 0 else leave(&stream.resource, status)


cdef inline Status stream_leave(StreamState* stream, Status entered, Status result) noexcept nogil:
    return leave(&stream.resource, unbind(entered, result))


cdef inline Status may_wait(StreamState* stream) noexcept nogil:
    """Waiting for a capturing stream would ruin the capture. The driver is asked only if there can be one."""
    if atomic_load(&stream.shared) | atomic_load(&open_captures):
        return refuse_if_capturing(stream.handle)
    return 0


cdef inline Status stream_synchronize(StreamState* stream) noexcept nogil:
    cdef Status entered = stream_enter(stream)
    if entered < 0:
        return entered
    return stream_leave(stream, entered, may_wait(stream) or vendor.cuStreamSynchronize(stream.handle))
