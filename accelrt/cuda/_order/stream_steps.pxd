# A stream in C terms, and the steps that need to know nothing of what is in flight on it.

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport Resource, enter, leave
from accelrt._core.status cimport CAPTURING, Status, is_vendor_code, refused
from accelrt._core.threads cimport atomic_load
from accelrt.cuda._context cimport ContextState, activate, activate_relaxed, restore
from accelrt.cuda._dispose cimport open_captures
from accelrt.raw cimport (
    CU_STREAM_CAPTURE_STATUS_ACTIVE,
    CU_STREAM_CAPTURE_STATUS_NONE,
    CU_STREAM_LEGACY,
    CUDA_ERROR_NOT_READY,
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
    CUstream,
    CUstreamCaptureStatus,
)

cdef struct StreamState:
    Resource resource
    ContextState* context
    CUstream handle
    uint64_t shared    # it may be in a capture that accelrt did not begin
    PyObject* ledger   # borrowed


cdef inline CUstream explicit(CUstream stream) noexcept nogil:
    """The legacy stream has two spellings."""
    return stream if stream != NULL else <CUstream><uintptr_t>CU_STREAM_LEGACY


cdef inline bint is_legacy(CUstream stream) noexcept nogil:
    return <uintptr_t>stream <= CU_STREAM_LEGACY


cdef inline Status is_done(Status queried) noexcept nogil:
    """1 or 0, from what the query of a stream or an event returned."""
    if queried == 0:
        return 1
    return 0 if is_vendor_code(queried, CUDA_ERROR_NOT_READY) else queried


cdef inline Status ask_capture(CUstream stream) noexcept nogil:
    """The number of the capture that the stream is in, which is above 0; or 0. Its context must be current."""
    cdef CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE
    cdef uint64_t number = 0
    cdef Status status = vendor.cuStreamIsCapturing(stream, &state)
    if status == 0 and state == CU_STREAM_CAPTURE_STATUS_ACTIVE:
        return vendor.cuStreamGetCaptureInfo_v2(stream, &state, &number, NULL, NULL, NULL) or <Status>number + 1
    # The legacy stream is barred while a blocking stream captures, and so is a stream whose capture is ruined.
    if is_vendor_code(status, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) or state != CU_STREAM_CAPTURE_STATUS_NONE:
        return refused(CAPTURING)
    return status


cdef inline bint may_be_capturing(StreamState* stream) noexcept nogil:
    return (atomic_load(&stream.shared) | atomic_load(&open_captures)) != 0


cdef inline Status capture_of(StreamState* stream) noexcept nogil:
    """ask_capture, but the driver is asked only if there can be a capture."""
    return ask_capture(stream.handle) if may_be_capturing(stream) else 0


cdef inline Status may_wait(StreamState* stream) noexcept nogil:
    """Waiting for a capturing stream would ruin the capture."""
    cdef Status capture = capture_of(stream)
    return refused(CAPTURING) if capture > 0 else capture


cdef inline Status stream_enter(StreamState* stream, Status* token) noexcept nogil:
    """Begin a step on the stream, with its context current. `token` is for stream_leave."""
    cdef Status status = enter(&stream.resource)
    if status < 0:
        return status
    token[0] = activate(stream.context)
    return 0 if token[0] >= 0 else leave(&stream.resource, token[0])


cdef inline Status stream_leave(StreamState* stream, Status token, Status result) noexcept nogil:
    return leave(&stream.resource, restore(token, result))


cdef inline Status wait_for(StreamState* stream) noexcept nogil:
    """The caller has entered the stream."""
    cdef Status token = activate_relaxed(stream.context)
    return restore(token, may_wait(stream) or vendor.cuStreamSynchronize(stream.handle)) if token >= 0 else token


cdef inline Status stream_synchronize(StreamState* stream) noexcept nogil:
    return enter(&stream.resource) or leave(&stream.resource, wait_for(stream))
