# A library handle that is bound to a stream and shared between threads. Its calls are made one at a
# time, with the context current.

from libc.stdint cimport int64_t

from accelrt._core.lock cimport Lock, lock_acquire, lock_release
from accelrt._core.resource cimport Resource, enter, is_open, leave
from accelrt._core.status cimport CLOSED, Status, refused
from accelrt.cuda._context cimport bind_relaxed, unbind
from accelrt.cuda._stream_steps cimport StreamState

# Device memory that belongs to one graph, so that a launch shares no workspace with other work.
cdef struct Scratch:
    Status capture
    char* ptr
    int64_t nbytes

cdef struct Section:
    Resource resource
    StreamState* stream
    Lock lock  # guards the rest
    Status bound
    Scratch scratch


cdef Status renew_scratch(Section* section, Status capture, int64_t nbytes) noexcept nogil


cdef inline Status need_scratch(Section* section, Status capture, int64_t nbytes) noexcept nogil:
    """Make section.scratch that capture's, and at least that large. The handle's calls in one graph share it."""
    if section.scratch.capture == capture and section.scratch.nbytes >= nbytes:
        return 0
    return renew_scratch(section, capture, nbytes)


cdef inline Status section_leave(Section* section, Status result) noexcept nogil:
    result = unbind(section.bound, result)
    lock_release(&section.lock)
    return leave(&section.resource, result)


cdef inline Status section_enter(Section* section) noexcept nogil:
    """For calls that are not steps of enqueued work, and so may allocate or wait."""
    cdef Status status = enter(&section.resource)
    if status < 0:
        return status
    status = lock_acquire(&section.lock) if is_open(&section.stream.resource) else refused(CLOSED)
    if status < 0:
        return leave(&section.resource, status)
    section.bound = bind_relaxed(section.stream.context)
    return 0 if section.bound >= 0 else section_leave(section, section.bound)
