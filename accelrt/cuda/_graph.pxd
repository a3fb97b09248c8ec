cimport cython

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._order.capture cimport Capture
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._stream cimport Stream
from accelrt.raw cimport CUgraphExec

cdef struct GraphState:
    Resource resource
    CUgraphExec handle
    int device


@cython.final
cdef class Graph(Handle):
    cdef GraphState state
    cdef object __weakref__
    cdef Stream origin
    cdef Capture capture

    cdef tuple memories_for(self, const StreamState* stream)


cdef Status graph_launch(GraphState* graph, StreamState* stream) noexcept nogil
