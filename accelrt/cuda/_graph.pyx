"""CUDA graphs: capture enqueued work once, and replay it with one call."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, enter, leave, pass_gate
from accelrt._core.status cimport NO_SUCH_DEVICE, NOT_CAPTURED, check, first_failure, refused
from accelrt._core.threads cimport atomic_load_pointer, atomic_store_pointer
from accelrt.cuda._dispose cimport call_relaxed, capture_closed, capture_opened
from accelrt.cuda._memory cimport Memory, allocate, handle_keeper
from accelrt.cuda._operand cimport bound_held, keep_memory
from accelrt.cuda._stream cimport as_stream, stream_enter, stream_leave
from accelrt.raw cimport CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_LEGACY, CUgraph, CUstream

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


cdef Status graph_launch(GraphState* graph, StreamState* stream) noexcept nogil:
    cdef Status status = enter(&graph.resource)
    if status < 0:
        return status
    cdef CUgraphExec handle = <CUgraphExec>atomic_load_pointer(<void**>&graph.handle)
    status = stream_enter(stream) if handle != NULL else refused(NOT_CAPTURED)
    if status >= 0:
        status = stream_leave(
            stream,
            status,
            vendor.cuGraphLaunch(handle, stream.handle)
            if stream.context.device == graph.device
            else refused(NO_SUCH_DEVICE),
        )
    return leave(&graph.resource, status)


@cython.final
@cython.internal
cdef class Recording:
    """An open capture: the streams that take part, and what their work uses."""

    cdef readonly list held
    cdef readonly bint is_open
    cdef list members  # (stream, its cuBLAS workspace)

    def __cinit__(self):
        self.held, self.members, self.is_open = [], [], True

    def join(self, Stream stream):
        if not self.is_open or stream.recording is not None:
            return
        cdef Memory workspace = allocate(stream.state.context, stream.state.workspace_bytes, False)
        self.members.append((stream, workspace))
        stream.state.workspace_used = False
        atomic_store_pointer(&stream.state.workspace, workspace.ptr)
        with cython.critical_section(stream):
            stream.recording = self
        stream.mark()  # so that arrays which the stream already holds are held again, by the graph

    cdef tuple finish(self):
        cdef Stream stream
        self.is_open = False
        for stream, workspace in self.members:
            with cython.critical_section(stream):
                stream.recording = None
            atomic_store_pointer(&stream.state.workspace, NULL)
            if stream.state.workspace_used:
                self.held.append(workspace)
        held, self.held, self.members = self.held, [], []
        return tuple(dict.fromkeys(held))


def graph_on(Stream stream):
    cdef Graph graph = Graph.__new__(Graph)
    stream.require_open()
    if <uintptr_t>stream.state.handle <= CU_STREAM_LEGACY:
        raise ValueError("the default stream cannot be captured: use a cuda.Stream")
    graph.begin(&graph.state.resource, CUDA_RUNTIME, NULL, NULL)
    graph.origin, graph.state.device = stream, stream.state.context.device
    return graph


@cython.final
cdef class Graph(Handle):
    """Work that was captured by `with stream.capture() as graph:`. It holds every array that the work uses.

    The block ends the capture and leaves the graph open.
    """

    def __init__(self):
        raise TypeError("make a Graph with `with stream.capture() as graph:`")

    def __enter__(self):
        cdef Stream stream = self.origin
        cdef Status status
        self.require_open()
        if stream is None or self.recording is not None:
            raise Error("a Graph is captured once: call stream.capture() again")
        if stream.is_capturing():
            raise Busy("the stream is already capturing a graph")
        cdef Recording recording = Recording()
        recording.join(stream)
        with nogil:
            capture_opened()
            status = enter(&stream.state.resource)  # until the capture ends
            if status == 0:
                status = call_relaxed(stream.state.context, begin_capture, stream.state.handle)
                if status < 0:
                    abandon_capture(&stream.state)
            if status < 0:
                capture_closed()
        if status < 0:
            recording.finish()
        check(status)
        self.recording = recording
        open_captures.add(id(self))
        return self

    def __exit__(self, error_type, *details):
        cdef Stream stream = self.origin
        if stream is None or self.recording is None:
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
        open_captures.discard(id(self))
        held = (<Recording>self.recording).finish()
        self.origin = self.recording = None
        if error_type is not None:
            return
        check(status)
        if not self.closed:
            self.own((executable, *held))
            atomic_store_pointer(<void**>&self.state.handle, executable.ptr)

    cdef int shut(self) except -1:
        try:
            self.__exit__(Error)
        finally:
            Handle.shut(self)
        return 0

    cdef tuple memories_for(self, Stream stream):
        self.require_open()
        if self.state.handle == NULL:
            check(refused(NOT_CAPTURED))
        if stream.state.context.device != self.state.device:
            raise ValueError(f"stream is on device {stream.device}, but the graph is on device {self.state.device}")
        return self.owned()

    def launch(self, stream):
        """Enqueue all of the captured work."""
        cdef Stream target = as_stream(stream, self.state.device)
        cdef tuple memories = self.memories_for(target)
        cdef Memory memory
        cdef Status status
        with nogil:
            status = graph_launch(&self.state, &target.state)
        for memory in memories:
            keep_memory(target, memory)
        check(status)
        bound_held(target)


cdef Status begin_capture(void* stream) noexcept nogil:
    return vendor.cuStreamBeginCapture_v2(<CUstream>stream, CU_STREAM_CAPTURE_MODE_RELAXED)


cdef void abandon_capture(StreamState* stream) noexcept nogil:
    """The capture may have begun though a call around it failed."""
    cdef Ending ending = Ending(stream.handle, NULL)
    leave(&stream.resource, call_relaxed(stream.context, end_capture, &ending))
