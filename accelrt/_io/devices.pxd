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
    # So that a transfer of an idle host array makes no call here.
    cdef type array_type
    cdef type memory_type
    cdef set holding  # the streams that hold other libraries' arrays

    cdef object take(self, object array, Span* span, int wanted, str name)
    cdef int locate(self, Span* span, str name) except -1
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
    if in_use is not None and type(array) is in_use.array_type:
        return in_use.take(array, span, wanted, name)
    owner = span_from(array, span, wanted, name, None)
    if span.device == UNKNOWN_DEVICE:
        devices().locate(span, name)
    return owner


cdef inline bint may_be_in_use(object owner, const Span* span) noexcept:
    return span.stream != NULL or (in_use is not None and (type(owner) is in_use.memory_type or len(in_use.holding)))


cdef inline int settle(object owner, const Span* span, object stream) except -1:
    """Before a blocking transfer: wait for `stream`, or if that is None, for whatever may still be using the array."""
    return devices().settle(owner, span, stream) if stream is not None or may_be_in_use(owner, span) else 0
