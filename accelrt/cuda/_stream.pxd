cimport cython

from accelrt.cuda._order.lookup cimport StreamHandle
from accelrt.cuda._order.stream_steps cimport StreamState


@cython.final
cdef class Stream(StreamHandle):
    cdef StreamState borrowed  # a wrapper's state
    cdef object lender         # keeps a wrapper's stream alive
    cdef object __weakref__

    cdef int await_noted_work(self) except -1
    cdef int refuse_preparing(self, str what) except -1


cdef Stream as_stream(object stream, int device)
