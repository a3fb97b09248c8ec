cimport cython
from libc.stdint cimport uint64_t

from accelrt._core.lock cimport Lock
from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.bundle cimport Bundle
from accelrt.cuda._order.capture cimport Capture
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._order.work cimport Turn
from accelrt.cuda._stream cimport Stream
from accelrt.raw cimport CUgraph, CUgraphExec

# What one capture has made of a graph.
cdef struct Edition:
    uint64_t number  # from 1; 0 before the first capture has ended
    CUgraphExec handle
    Turn** turns     # of the workspaces that it shares, by address
    int turn_count

cdef struct GraphState:
    Resource resource
    int device
    Lock lock  # guards the edition. The driver, too, lets one thread at a time use a graph.
    Edition edition


@cython.final
cdef class Contents:
    cdef uint64_t number
    cdef Memory executable
    cdef Bundle bundle
    cdef list workspaces
    cdef bytearray turns


@cython.final
cdef class Graph(Handle):
    cdef GraphState state
    cdef object __weakref__
    cdef Stream origin   # until its capture ends
    cdef Capture capture
    cdef Graph target    # if it only stands for an update of that one; or None
    cdef bint is_updating
    cdef bint is_in_c    # so the memories of each edition are given to C

    cdef Contents contents_for(self, const StreamState* stream)
    cdef int adopt(self, CUgraph captured, Capture capture) except -1


cdef uint64_t graph_updates  # how many there have been, of any graph

# With an edition's number it launches only that one, and with 0 the latest.
cdef Status graph_launch(GraphState* graph, StreamState* stream, uint64_t edition) noexcept nogil
