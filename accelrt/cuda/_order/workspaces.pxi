# The scratch memory of a handle's calls in a graph, which its first call in each capture finds.
#
# The graphs of one handle share it, since as a rule they run in turn on one stream. A launch on another stream waits
# for the one before. Another library launches its graphs unseen, so each of those has memory of its own.

cimport cython
from libc.stdint cimport int64_t, uintptr_t

from accelrt._core.status cimport Status, check, stash_exception
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt.cuda._context cimport activate, restore
from accelrt.cuda._dispose cimport return_event, take_event
from accelrt.cuda._memory cimport Memory, allocate
from accelrt.cuda._order.capture cimport Capture, capture_on
from accelrt.cuda._order.ledger cimport Ledger, ledger_of

from _weakref import ref


@cython.final
@cython.no_gc_clear
cdef class Workspace:
    def __dealloc__(self):
        if self.turn.event != NULL and not Py_IsFinalizing():
            with nogil:
                return_event(self.memory.context, self.turn.event)


cdef Workspace new_workspace(Memory memory):
    cdef Workspace workspace = Workspace.__new__(Workspace)
    cdef Status status
    workspace.memory = memory
    with nogil:
        status = activate(memory.context)
        if status >= 0:
            status = restore(status, take_event(memory.context, &workspace.turn.event))
    check(status)
    return workspace


cdef Workspace shared_workspace(Section* section, Ledger ledger, int64_t nbytes):
    """It lasts as long as a graph that uses it. One that is too small stays with its graphs."""
    cdef dict known = ledger.workspaces
    key = <uintptr_t>section
    reference = known.get(key)
    cdef Workspace workspace = None if reference is None else reference()
    if workspace is None or workspace.memory.nbytes < nbytes:
        workspace = new_workspace(allocate(section.stream.context, nbytes, False))
        known[key] = ref(workspace, lambda dead: known.pop(key, None) if known.get(key) is dead else None)
    return workspace


cdef int take_scratch(Section* section, Status number, int64_t nbytes) except -1:
    cdef Ledger ledger = ledger_of(section.stream)
    cdef Capture capture = capture_on(ledger, number)
    cdef Memory memory
    if capture.context == section.stream.context:
        workspace = shared_workspace(section, ledger, nbytes)
        capture.workspaces.append(workspace)
        memory = workspace.memory
    else:
        memory = allocate(section.stream.context, nbytes, False)
    capture.held[memory] = ledger
    section.scratch = Scratch(number, memory.ptr, memory.nbytes)
    return 0


cdef Status renew_scratch(Section* section, Status capture, int64_t nbytes) noexcept nogil:
    with gil:
        try:
            return take_scratch(section, capture, nbytes)
        except BaseException as error:
            return stash_exception(error)
