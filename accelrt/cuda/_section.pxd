# A library handle that is bound to a stream and shared between threads. Its calls are made one at a
# time, with the context current.

from accelrt._core.lock cimport Lock, lock_acquire, lock_release
from accelrt._core.resource cimport Resource, enter, is_open, leave
from accelrt._core.status cimport CLOSED, Status, refused
from accelrt.cuda._context cimport bind, unbind
from accelrt.cuda._stream cimport StreamState

cdef struct Section:
    Resource resource
    StreamState* stream
    Lock lock
    Status bound


cdef inline Status section_leave(Section* section, Status result) noexcept nogil:
    result = unbind(section.bound, result)
    lock_release(&section.lock)
    return leave(&section.resource, result)


cdef inline Status section_enter(Section* section) noexcept nogil:
    cdef Status status = enter(&section.resource)
    if status < 0:
        return status
    status = lock_acquire(&section.lock) if is_open(&section.stream.resource) else refused(CLOSED)
    if status < 0:
        return leave(&section.resource, status)
    section.bound = bind(section.stream.context)
    return 0 if section.bound >= 0 else section_leave(section, section.bound)
