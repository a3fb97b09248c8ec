"""CUDA graphs: capture enqueued work once, and replay it with one call."""

cimport cython
from cpython.object cimport PyObject

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, enter, leave, pass_gate
from accelrt._core.status cimport LAUNCH_IN_CAPTURE, NO_SUCH_DEVICE, NOT_CAPTURED, check, first_failure, refused
from accelrt._core.threads cimport atomic_load_pointer, atomic_store_pointer
from accelrt.cuda._dispose cimport call_relaxed, capture_closed, capture_opened
from accelrt.cuda._memory cimport Memory, allocate, handle_keeper
from accelrt.cuda._order.capture cimport new_capture
from accelrt.cuda._order.ledger cimport Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.stream_steps cimport ask_capture, is_legacy
from accelrt.cuda._order.work cimport Operands, Work, begin_operands, end_operands, enqueue, follow_source, run_alone
from accelrt.raw cimport CU_STREAM_CAPTURE_MODE_RELAXED, CUgraph, CUstream

from _thread import get_ident

from accelrt._core.loader import open_captures
from accelrt.errors import Busy, Error

cdef struct Ending:
    CUstream stream
    CUgraphExec* executable  # NULL to throw the capture away


cdef Status end_capture(void* argument) noexcept nogil:
    cdef Ending* ending = <Ending*>argument
    cdef CUgraph graph = NULL
    cdef Status status = vendor.cuStreamEndCapture(ending.stream, &graph)
    if status == 0 and ending.executable != NULL:
        status = vendor.cuGraphInstantiateWithFlags(ending.executable, graph, 0)
    return first_failure(status, vendor.cuGraphDestroy(graph)) if graph != NULL else status


cdef Status destroy_executable(void* executable) noexcept nogil:
    return vendor.cuGraphExecDestroy(<CUgraphExec>executable)


cdef Status begin_capture(void* stream) noexcept nogil:
    """Returns its number."""
    return vendor.cuStreamBeginCapture_v2(<CUstream>stream, CU_STREAM_CAPTURE_MODE_RELAXED) or ask_capture(
        <CUstream>stream
    )


cdef Status start_capture(StreamState* stream) noexcept nogil:
    """Returns its number, with the stream entered until the capture ends."""
    cdef Ending abandoned = Ending(stream.handle, NULL)
    cdef Status status = enter(&stream.resource)
    if status < 0:
        return status
    capture_opened()
    status = call_relaxed(stream.context, begin_capture, stream.handle)
    if status < 0:  # it may have begun though a call around it failed
        leave(&stream.resource, call_relaxed(stream.context, end_capture, &abandoned))
        capture_closed()
    return status


cdef Status launch_step(const Work* work, void* details) noexcept nogil:
    cdef GraphState* graph = <GraphState*>details
    cdef CUgraphExec handle = <CUgraphExec>atomic_load_pointer(<void**>&graph.handle)
    if handle == NULL:
        return refused(NOT_CAPTURED)
    if work.stream.context.device != graph.device:
        return refused(NO_SUCH_DEVICE)
    return refused(LAUNCH_IN_CAPTURE) if work.capture else vendor.cuGraphLaunch(handle, work.stream.handle)


cdef Status graph_launch(GraphState* graph, StreamState* stream) noexcept nogil:
    return enter(&graph.resource) or leave(&graph.resource, run_alone(&stream.resource, stream, launch_step, graph))


cdef int take_memories(Operands* operands, tuple memories, tuple foreign) except -1:
    cdef Memory memory
    operands.many = <PyObject*>memories
    for memory in foreign:
        follow_source(operands, memory)
    return 0


def graph_on(Stream stream):
    cdef Graph graph = Graph.__new__(Graph)
    stream.require_open()
    if is_legacy(stream.state.handle):
        raise ValueError("the default stream cannot be captured: use a cuda.Stream")
    graph.begin(&graph.state.resource, CUDA_RUNTIME, NULL, NULL)
    graph.origin, graph.state.device = stream, stream.state.context.device
    return graph


@cython.final
cdef class Graph(Handle):
    """Graph()\n--\n
    Work that was captured by `with stream.capture() as graph:`. It holds every array that the work uses.

    The block ends the capture and leaves the graph open.
    """

    def __init__(self):
        raise TypeError("make a Graph with `with stream.capture() as graph:`")

    def __enter__(self):
        cdef Stream stream = self.origin
        cdef Status number
        self.require_open()
        if stream is None or self.capture is not None:
            raise Error("a Graph is captured once: call stream.capture() again")
        cdef Ledger ledger = as_ledger(stream, 0)
        if ledger.capture():
            raise Busy("the stream is already capturing a graph")
        ledger.add_checkpoint()  # so that its earlier work can be awaited meanwhile
        workspace = allocate(ledger.state.context, ledger.workspace_bytes, False)
        with nogil:
            number = start_capture(stream.state)
        self.capture = new_capture(ledger, check(number))
        self.capture.workspace = workspace
        open_captures[id(self)] = get_ident()
        return self

    def __exit__(self, error_type, *details):
        cdef Stream stream = self.origin
        cdef Capture capture = self.capture
        if stream is None or capture is None:
            return
        cdef Memory executable = handle_keeper(stream.state.context, destroy_executable)
        cdef Ending ending = Ending(stream.state.handle, NULL)
        if error_type is None:
            ending.executable = <CUgraphExec*>&executable.ptr
        cdef Status status = pass_gate(self.state.resource.gate)
        if status == 0:
            with nogil:
                status = leave(&stream.state.resource, call_relaxed(stream.state.context, end_capture, &ending))
                status = first_failure(status, capture_closed())
        open_captures.pop(id(self), None)
        self.origin = self.capture = None
        capture.end()
        if error_type is not None:
            return
        check(status)
        if not self.closed:
            self.own(((executable, *capture.held), tuple([m for m in capture.held if (<Memory>m).is_foreign])))
            atomic_store_pointer(<void**>&self.state.handle, executable.ptr)

    cdef int shut(self) except -1:
        try:
            self.__exit__(Error)
        finally:
            Handle.shut(self)
        return 0

    cdef tuple memories_for(self, const StreamState* stream):
        """Two tuples: all that it holds, and what of that is another library's."""
        cdef Memory memory
        self.require_open()
        if self.state.handle == NULL:
            check(refused(NOT_CAPTURED))
        if stream.context.device != self.state.device:
            raise ValueError(
                f"stream is on device {stream.context.device}, but the graph is on device {self.state.device}"
            )
        cdef tuple memories = self.owned()
        for memory in <tuple>memories[1]:
            memory.require_in_place()
        return memories

    def launch(self, stream):
        """Enqueue all of the captured work."""
        cdef Ledger ledger = as_ledger(stream, self.state.device)
        memories, foreign = self.memories_for(&ledger.state)
        cdef Operands operands
        begin_operands(&operands, &ledger.state)
        try:
            take_memories(&operands, memories, foreign)
            enqueue(&operands, &ledger.state.resource, launch_step, &self.state)
        finally:
            end_operands(&operands)
