"""Graph captures, accelrt's or another library's, and what their work uses. The driver says which a stream is in."""

cimport cython
from libc.stdlib cimport calloc, free

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, enter_if_alive, gate_of, leave, pass_gate
from accelrt._core.status cimport check, first_failure
from accelrt._core.threads cimport atomic_load, atomic_store
from accelrt.cuda._context cimport activate_relaxed, restore
from accelrt.raw cimport (
    CU_GRAPH_USER_OBJECT_MOVE,
    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
    CUgraph,
    CUstream,
    CUstreamCaptureStatus,
    CUuserObject,
)

from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Busy

# By number. accelrt's own stay until they end, and another library's until its graph can no longer run.
cdef dict captures = {}


@cython.final
cdef class Capture:
    def __cinit__(self):
        self.held, self.members, self.workspaces, self.scratch = {}, [], [], {}

    def __dealloc__(self):
        if self.released != NULL and atomic_load(self.released):  # until then the driver may write to it
            free(self.released)

    cdef int admit(self, Ledger ledger) except -1:
        """A stream must not be destroyed, nor waited for by its last user, while it captures."""
        with cython.critical_section(self):
            if not self.ended and ledger not in self.members and enter_if_alive(&ledger.state.resource) == 0:
                self.members.append(ledger)
        return 0

    cdef bint is_open(self) except -1:
        cdef Ledger ledger
        if self.ended or self.released == NULL:
            return not self.ended
        # Another library does not say when it is done, so its streams are asked.
        for ledger in self.members[:]:
            try:
                if ledger.is_valid() and ledger.is_reachable() and ledger.capture() == self.number:
                    return True
            except Busy:
                return True
        self.end()
        return False

    cdef int end(self) except -1:
        cdef Ledger ledger
        cdef Status status = 0
        cdef list members = []
        with cython.critical_section(self):
            self.ended, self.members, members = True, members, self.members
        if self.released == NULL:
            captures.pop(self.number, None)
        for ledger in members:
            with nogil:
                status = leave(&ledger.state.resource, status)
        return <int>check(status)


cdef Capture new_capture(Ledger origin, Status number):
    cdef Capture capture = Capture.__new__(Capture)
    capture.number, capture.context = number, origin.state.context
    capture.admit(origin)
    with setup_lock():
        if number in captures:  # another thread's work got there first
            capture.held.update((<Capture>captures[number]).held)
            (<Capture>captures[number]).end()
        captures[number] = capture
    return capture


cdef void set_flag(void* flag) noexcept nogil:
    # The driver calls this on a thread of its own, where nothing may call it back.
    atomic_store(<uint64_t*>flag, True)


cdef Status tie_to_graph(CUstream stream, uint64_t* flag) noexcept nogil:
    """Have the flag set once the graph, its executables and their launches are all gone."""
    cdef CUstreamCaptureStatus state
    cdef CUgraph graph = NULL
    cdef CUuserObject token = NULL
    cdef Status status = vendor.cuStreamGetCaptureInfo_v2(stream, &state, NULL, &graph, NULL, NULL)
    status = status or vendor.cuUserObjectCreate(&token, flag, set_flag, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    if status < 0:
        set_flag(flag)
        return status
    status = vendor.cuGraphRetainUserObject(graph, token, 1, CU_GRAPH_USER_OBJECT_MOVE)
    return first_failure(status, vendor.cuUserObjectRelease(token, 1)) if status < 0 else 0


cdef int meet_foreign_capture(Ledger ledger, Status number) except -1:
    cdef Capture capture = Capture.__new__(Capture)
    cdef Status status
    capture.number, capture.released = number, <uint64_t*>calloc(1, sizeof(uint64_t))
    if capture.released == NULL:
        raise MemoryError
    with nogil:
        status = activate_relaxed(ledger.state.context)
        if status >= 0:
            status = restore(status, tie_to_graph(ledger.state.handle, capture.released))
    check(status)
    capture.admit(ledger)
    captures[number] = capture
    return 0


cdef Capture capture_on(Ledger ledger, Status number):
    """The capture of that number, which the driver has just said that the stream is in."""
    if number not in captures:
        reclaim_captures()
        with setup_lock():
            if number not in captures:
                meet_foreign_capture(ledger, number)
    cdef Capture capture = captures[number]
    capture.admit(ledger)
    return capture


cdef Capture open_capture(Status number):
    """None once it has ended."""
    cdef Capture capture = captures.get(number)
    return capture if capture is not None and capture.is_open() else None


cdef bint any_capture_is_open() except -1:
    """Of those that accelrt has had a part in."""
    cdef Capture capture
    for capture in list(captures.values()):
        if capture.is_open():
            return True
    return False


cdef int reclaim_captures() except -1:
    """Free what other libraries' graphs no longer need, and let go of accelrt's streams once they have left them."""
    cdef Capture capture
    cdef Ledger ledger
    if not captures or pass_gate(gate_of(CUDA_RUNTIME)) < 0:
        return 0
    for capture in list(captures.values()):
        if capture.released == NULL:
            continue
        if atomic_load(capture.released):
            captures.pop(capture.number, None)
            capture.end()
        elif not capture.ended and all([ledger.lasting or ledger.lender is not None for ledger in capture.members]):
            capture.is_open()
    return 0


def release_foreign():
    """So that a test can count what is left."""
    reclaim_captures()
