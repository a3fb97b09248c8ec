from accelrt._core.resource cimport Handle
from accelrt._core.span cimport UNKNOWN_DEVICE, Span, span_from
from accelrt._core.status cimport Status
from accelrt._io.state cimport Engine, FileState, Job


cdef class Awaited:
    cdef int add(self, object owner, const Span* span) except -1
    cdef int add_named(self, object stream, object after, int device) except -1
    cdef int wait(self) except -1
    cdef bint pin(self) except -1
    cdef Status submit(self, Job* job) noexcept nogil
    cdef bint withdraw(self) noexcept nogil
    cdef int finish(self) except -1


cdef class Devices:
    cdef const Engine* staging  # the engine of a path's requests

    cdef object take(self, object array, Span* span, int wanted, str name)
    cdef int locate(self, Span* span, str name) except -1
    cdef bint may_be_in_use(self, object owner, const Span* span) noexcept
    cdef int settle(self, object owner, const Span* span, object stream) except -1
    cdef Awaited new_awaited(self)
    cdef int prepare(self, object device) except -1
    cdef int open_cufile(self) except -1
    cdef object force_cufile(self, Handle owner, FileState* file)
    cdef tuple decide_route(self, Handle owner, FileState* file, str backend, object device)


cdef Devices in_use  # None for as long as nothing has needed CUDA

cdef Devices devices()


cdef inline object take(object array, Span* span, int wanted, str name):
    """Fill `span` from any array, and return the object that keeps its memory alive."""
    if in_use is not None:
        return in_use.take(array, span, wanted, name)
    owner = span_from(array, span, wanted, name, None)
    if span.device == UNKNOWN_DEVICE:
        devices().locate(span, name)
    return owner


cdef inline int settle(object owner, const Span* span, object stream) except -1:
    """Before a blocking transfer: wait for `stream`, or if that is None, for whatever may still be using the array."""
    if in_use is not None:
        return in_use.settle(owner, span, stream)
    return 0 if stream is None and span.stream == NULL else devices().settle(owner, span, stream)


cdef inline bint may_be_in_use(object owner, const Span* span) noexcept:
    return span.stream != NULL if in_use is None else in_use.may_be_in_use(owner, span)
