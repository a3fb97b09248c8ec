"""CUDA graphs: capture enqueued work once, and replay it with one call."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.lock cimport lock_acquire, lock_release
from accelrt._core.resource cimport CUDA_RUNTIME, enter, is_open, leave, pass_gate
from accelrt._core.status cimport (
    GRAPH_UPDATED,
    LAUNCH_IN_CAPTURE,
    NO_SUCH_DEVICE,
    NOT_CAPTURED,
    check,
    first_failure,
    is_unsupported,
    is_vendor_code,
    refused,
)
from accelrt._core.threads cimport atomic_add
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._dispose cimport call_relaxed, capture_closed, capture_opened
from accelrt.cuda._memory cimport Memory, give_to_c, handle_keeper
from accelrt.cuda._order.bundle cimport bundle_of, enqueue_bundle
from accelrt.cuda._order.capture cimport new_capture
from accelrt.cuda._order.ledger cimport Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.stream_steps cimport ask_capture, explicit, is_legacy
from accelrt.cuda._order.work cimport Work, Workspace, run_alone
from accelrt.raw cimport (
    CU_STREAM_CAPTURE_MODE_RELAXED,
    CU_STREAM_PER_THREAD,
    CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
    CUgraph,
    CUgraphExecUpdateResultInfo,
    CUstream,
)

from _thread import get_ident

from accelrt._core.loader import open_captures
from accelrt.errors import Busy, Error

cdef struct Ending:
    CUstream stream
    CUgraph graph

cdef struct Replay:
    GraphState* graph
    uint64_t edition

cdef struct Update:
    GraphState* graph
    CUgraph captured
    Edition edition  # with no handle, if the graph's own is to be updated


cdef Status end_capture(void* argument) noexcept nogil:
    return vendor.cuStreamEndCapture((<Ending*>argument).stream, &(<Ending*>argument).graph)


cdef Status destroy_captured(void* graph) noexcept nogil:
    return vendor.cuGraphDestroy(<CUgraph>graph)


cdef Status discard(ContextState* context, CUgraph graph, Status result) noexcept nogil:
    return result if graph == NULL else first_failure(result, call_relaxed(context, destroy_captured, graph))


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
        call_relaxed(stream.context, end_capture, &abandoned)
        leave(&stream.resource, discard(stream.context, abandoned.graph, 0))
        capture_closed()
    return status


cdef Status instantiate(void* argument) noexcept nogil:
    cdef Update* update = <Update*>argument
    return vendor.cuGraphInstantiateWithFlags(&update.edition.handle, update.captured, 0)


cdef Status publish(void* argument) noexcept nogil:
    """1 if the graph now has the new edition, or 0 if the driver cannot update it in place."""
    cdef Update* update = <Update*>argument
    cdef GraphState* graph = update.graph
    cdef CUgraphExecUpdateResultInfo result
    cdef Status status = lock_acquire(&graph.lock)
    if status < 0:
        return status
    cdef CUgraphExec handle = update.edition.handle
    if handle == NULL:
        handle = graph.edition.handle
        status = vendor.cuGraphExecUpdate_v2(handle, update.captured, &result)
    if status == 0:
        graph.edition = update.edition
        graph.edition.handle = handle
    lock_release(&graph.lock)
    if is_vendor_code(status, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) or is_unsupported(status):
        return 0
    return status or 1


cdef Status launch_in_turn(const Edition* edition, CUstream stream) noexcept nogil:
    """After the last launch of any graph that shares a workspace with it."""
    cdef bint may_be_another = <uintptr_t>stream == CU_STREAM_PER_THREAD
    cdef Status status = 0
    cdef Turn* turn
    for turn in edition.turns[:edition.turn_count]:
        lock_acquire(&turn.lock)
        if turn.stream != NULL and (turn.stream != stream or may_be_another):
            status = status or vendor.cuStreamWaitEvent(stream, turn.event, 0)
    status = status or vendor.cuGraphLaunch(edition.handle, stream)
    for turn in edition.turns[:edition.turn_count]:
        if status == 0:
            status, turn.stream = vendor.cuEventRecord(turn.event, stream), stream
        lock_release(&turn.lock)
    return status


cdef inline Status launch_step(const Work* work, void* details) noexcept nogil:
    cdef const Replay* replay = <Replay*>details
    cdef const Edition* edition = &replay.graph.edition
    if work.stream.context.device != replay.graph.device:
        return refused(NO_SUCH_DEVICE)
    cdef Status status = lock_acquire(&replay.graph.lock)
    if status < 0:
        return status
    if edition.number == 0:
        status = refused(NOT_CAPTURED)
    elif work.capture:
        status = refused(LAUNCH_IN_CAPTURE)
    elif replay.edition not in (0, edition.number):
        status = refused(GRAPH_UPDATED)
    elif edition.turn_count:
        status = launch_in_turn(edition, explicit(work.stream.handle))
    else:
        status = vendor.cuGraphLaunch(edition.handle, work.stream.handle)
    lock_release(&replay.graph.lock)
    return status


cdef Status graph_launch(GraphState* graph, StreamState* stream, uint64_t edition) noexcept nogil:
    cdef Replay replay = Replay(graph, edition)
    return enter(&graph.resource) or leave(&graph.resource, run_alone(&stream.resource, stream, launch_step, &replay))


def graph_on(Stream stream, update):
    cdef Graph graph = Graph.__new__(Graph)
    stream.require_open()
    if is_legacy(stream.state.handle):
        raise ValueError("the default stream cannot be captured: use a cuda.Stream")
    if update is not None:
        if type(update) is not Graph:
            raise TypeError(f"update must be a Graph or None, not {type(update).__name__}")
        graph.target = update
        graph.target.require_open()
        require_device(graph.target, stream.state)
    graph.begin(&graph.state.resource, CUDA_RUNTIME, NULL, NULL)
    graph.origin, graph.state.device = stream, stream.state.context.device
    return graph


cdef int require_device(Graph graph, const StreamState* stream) except -1:
    if stream.context.device != graph.state.device:
        raise ValueError(
            f"stream is on device {stream.context.device}, but the graph is on device {graph.state.device}"
        )
    return 0


@cython.final
cdef class Contents:
    """All that one edition of a graph needs. A launch keeps it, whatever happens to the graph meanwhile."""


cdef Contents new_contents(uint64_t number, Memory executable, Capture capture):
    cdef Contents contents = Contents.__new__(Contents)
    contents.number, contents.executable = number, executable
    contents.bundle = bundle_of([executable, *capture.held])
    contents.workspaces = sorted(set(capture.workspaces), key=id)  # so that all launches lock them in one order
    contents.turns = bytearray(len(contents.workspaces) * sizeof(Turn*))
    for index, workspace in enumerate(contents.workspaces):
        (<Turn**><char*>contents.turns)[index] = &(<Workspace>workspace).turn
    return contents


cdef bint install(Graph graph, Update* update, Contents contents) except -1:
    """False if the driver cannot update the graph in place."""
    cdef ContextState* context = contents.executable.context
    cdef Status status
    if graph.is_in_c:
        give_to_c(contents.bundle.memories)
    update.edition.number = contents.number
    update.edition.turns, update.edition.turn_count = <Turn**><char*>contents.turns, len(contents.workspaces)
    with nogil:
        status = call_relaxed(context, publish, update)
    if graph.state.edition.number == contents.number:  # even if a call after that has failed
        graph.own((contents,))
        atomic_add(&graph_updates, contents.number > 1)
    return check(status) == 1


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
        cdef Graph result = self if self.target is None else self.target
        cdef Status number
        cdef bint was_updating
        self.require_open()
        if stream is None or self.capture is not None:
            raise Error("a Graph is captured once: call stream.capture() again, or stream.capture(update=graph)")
        cdef Ledger ledger = as_ledger(stream, 0)
        if ledger.capture():
            raise Busy("the stream is already capturing a graph")
        ledger.add_checkpoint()  # so that its earlier work can be awaited meanwhile
        with cython.critical_section(result):
            was_updating, result.is_updating = result.is_updating, True
        if was_updating:
            raise Busy("the graph is already being captured")
        with nogil:
            number = start_capture(stream.state)
        result.is_updating = number >= 0
        self.capture = new_capture(ledger, check(number))
        open_captures[id(self)] = get_ident()
        return result

    def __exit__(self, error_type, *details):
        cdef Stream stream = self.origin
        cdef Capture capture = self.capture
        if stream is None or capture is None:
            return
        cdef Graph result = self if self.target is None else self.target
        cdef ContextState* context = stream.state.context
        cdef Ending ending = Ending(stream.state.handle, NULL)
        cdef Status status = pass_gate(self.state.resource.gate)
        if status == 0:
            with nogil:
                status = leave(&stream.state.resource, call_relaxed(context, end_capture, &ending))
                status = first_failure(status, capture_closed())
        open_captures.pop(id(self), None)
        self.origin = self.capture = self.target = None
        try:
            capture.end()
            if error_type is None and check(status) == 0 and enter(&result.state.resource) == 0:
                try:
                    result.adopt(ending.graph, capture)
                finally:
                    with nogil:
                        leave(&result.state.resource, 0)
        finally:
            result.is_updating = False
            with nogil:
                status = discard(context, ending.graph, 0)
        if error_type is None:
            check(status)

    cdef int adopt(self, CUgraph captured, Capture capture) except -1:
        """Make that its work. Launches that are under way keep the arrays of the old work."""
        cdef Update update = Update(&self.state, captured, Edition(0, NULL, NULL, 0))
        cdef Contents old = None if self.holdings is None else self.holdings[0]
        cdef uint64_t number = self.state.edition.number + 1
        cdef Status status
        if old is not None and install(self, &update, new_contents(number, old.executable, capture)):
            return 0
        cdef Memory executable = handle_keeper(capture.context, destroy_executable)
        with nogil:
            status = call_relaxed(executable.context, instantiate, &update)
        executable.ptr = <char*>update.edition.handle
        check(status)
        install(self, &update, new_contents(number, executable, capture))
        return 0

    cdef int shut(self) except -1:
        try:
            self.__exit__(Error)
        finally:
            Handle.shut(self)
        return 0

    @cython.boundscheck(False)
    cdef Contents contents_for(self, const StreamState* stream):
        cdef tuple holdings
        with cython.critical_section(self):
            holdings = self.holdings
        if holdings is None or not is_open(&self.state.resource):
            self.require_open()
            check(refused(NOT_CAPTURED))
        if stream != NULL and stream.context.device != self.state.device:
            require_device(self, stream)
        return <Contents>holdings[0]

    def launch(self, stream):
        """Enqueue all of the captured work."""
        cdef Ledger ledger = as_ledger(stream, self.state.device)
        cdef Status status = refused(GRAPH_UPDATED)
        cdef Contents contents
        cdef Replay replay
        while status == refused(GRAPH_UPDATED):
            contents = self.contents_for(&ledger.state)
            replay.graph, replay.edition = &self.state, contents.number
            status = enqueue_bundle(contents.bundle, &ledger.state.resource, &ledger.state, launch_step, &replay)
        check(status)

    @property
    def handle(self):
        """The CUgraphExec, as an integer. An update may change it."""
        self.require_open()
        return <uintptr_t>self.contents_for(NULL).executable.ptr
