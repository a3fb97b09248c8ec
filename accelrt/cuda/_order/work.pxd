# The one way in which work is enqueued. An operation takes and checks its arrays, and gives `enqueue` its step.
# Ordering and holding are done here:
#
#     begin_operands(&operands, stream)
#     try:
#         take_gemm(&operands, &gemm, a, b, out)
#         enqueue(&operands, resource, gemm_step, &gemm)
#     finally:
#         end_operands(&operands)

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t

from accelrt._core.invariant cimport invariant
from accelrt._core.lock cimport Lock
from accelrt._core.resource cimport Resource, enter, is_open, leave
from accelrt._core.status cimport CLOSED, Status, check, first_failure, is_refusal, refused
from accelrt.cuda._context cimport ContextState, activate, restore
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.ledger cimport Ledger, after_work, ledger_of, note_use
from accelrt.cuda._order.stream_steps cimport StreamState, capture_of, explicit
from accelrt.raw cimport CUevent, CUstream

cdef enum:
    MAX_OPERANDS = 128

# Another stream, on which an operation's arrays may be in use.
cdef struct Producer:
    ContextState* context
    CUstream handle
    Status capture

cdef struct Producers:
    int count
    Producer items[<int>MAX_OPERANDS]


cdef Status stream_follow(StreamState* stream, StreamState* first) noexcept nogil
cdef Status order_with_producers(StreamState* stream, Producers* producers, bint producers_first) noexcept nogil

# The stream must be entered and its context current. `capture` is the one that it is in, or 0.
cdef Status follow_producers(StreamState* stream, Producers* producers, Status capture) noexcept nogil
cdef Status lead_producers(StreamState* stream, const Producers* producers, Status capture) noexcept nogil
cdef Status prepare_to_join(StreamState* stream) noexcept nogil


cdef inline bint add_producer(
    Producers* producers, const StreamState* stream, ContextState* context, CUstream handle
) noexcept nogil:
    """False if there is no room."""
    cdef int index
    if context == stream.context and explicit(handle) == explicit(stream.handle):
        return True
    for index in range(producers.count):
        if producers.items[index].handle == handle and producers.items[index].context == context:
            return True
    if producers.count == MAX_OPERANDS:
        return False
    producers.items[producers.count] = Producer(context, handle, 0)
    producers.count += 1
    return True

cdef struct Operand:
    PyObject* owner   # a strong reference
    PyObject* source  # borrowed from the caller's arguments
    char* ptr
    int64_t extent    # bytes from the first element to past the last
    int device
    bint written
    bint streamed     # it is another library's, which has a stream of its own

cdef struct Operands:
    StreamState* stream
    int count
    Operand* items    # `room`, unless an operation brings more
    int torch_device  # whose current stream in torch is among the producers, or -1
    void* torch_stream
    Producers producers
    Operand room[<int>MAX_OPERANDS]

# What a step is given, with the stream's context current.
cdef struct Work:
    Resource* resource  # the stream's, or that of an object which depends on it; entered
    StreamState* stream
    Status capture      # the one that the stream is in, or 0; below 0 until that is known

# `details` is the operation's own struct, which it has filled while taking its arrays.
ctypedef Status (*Enqueue)(const Work* work, void* details) noexcept nogil


cdef int add_foreign_stream(Operands* operands, int device, CUstream handle) except -1
cdef int follow_source(Operands* operands, Memory memory) except -1
cdef Memory memory_of(const Operand* operand, StreamState* stream)
cdef int hold_in_capture(Ledger ledger, Status number, Memory memory) except -1
cdef int hold_captured_operands(Operands* operands, Status number) except -1


cdef inline void add_operand(
    Operands* operands, object owner, object source, char* ptr, int64_t extent, int device, bint written
) noexcept:
    invariant(operands.count < MAX_OPERANDS or operands.items != operands.room)
    Py_INCREF(owner)
    # Field by field: a struct literal is built on the stack and copied, which stalls the processor.
    cdef Operand* operand = &operands.items[operands.count]
    operand.owner, operand.source, operand.streamed = <PyObject*>owner, <PyObject*>source, False
    operand.ptr, operand.extent, operand.device, operand.written = ptr, extent, device, written
    operands.count += 1


cdef inline int add_holdings(Operands* operands, tuple memories) except -1:
    """What an operation brings itself, and only reads as far as others can tell: weights, workspace, code."""
    cdef Memory memory
    for memory in memories:
        if memory.is_foreign:
            memory.require_in_place()
            follow_source(operands, memory)
        add_operand(operands, memory, None, memory.ptr, memory.nbytes, memory.device, False)
    return 0


cdef inline int begin_operands(Operands* operands, StreamState* stream) except -1:
    """Each array is referenced from the moment that it is taken until end_operands."""
    if stream == NULL:  # an object that was never initialised
        check(refused(CLOSED))
    operands.stream, operands.count, operands.producers.count = stream, 0, 0
    operands.items, operands.torch_device = operands.room, -1
    return 0


cdef inline void end_operands(Operands* operands) noexcept:
    cdef int index
    for index in range(operands.count):
        Py_XDECREF(operands.items[index].owner)


cdef inline Status run_work(Work* work, Enqueue step, void* details, Producers* producers) noexcept nogil:
    """Run a step between its producers, if it has any, with one activation of the context."""
    cdef Status status = enter(work.resource)
    if status < 0:
        return status
    cdef Status token = activate(work.stream.context) if is_open(&work.stream.resource) else refused(CLOSED)
    cdef bint ordered = producers != NULL and producers.count
    status = capture_of(work.stream) if token >= 0 else token
    if ordered and status >= 0:
        status = follow_producers(work.stream, producers, status)
    if status >= 0:
        work.capture = status
        status = step(work, details)
        if ordered:
            status = first_failure(status, lead_producers(work.stream, producers, work.capture))
    return leave(work.resource, restore(token, status))


cdef inline Status run_alone(Resource* resource, StreamState* stream, Enqueue step, void* details) noexcept nogil:
    """For plans and C callers, which hold and order their arrays themselves."""
    cdef Work work = Work(resource, stream, -1)
    return run_work(&work, step, details, NULL)


cdef inline int hold_operands(Operands* operands) except -1:
    cdef Ledger ledger = ledger_of(operands.stream)
    cdef Operand* operand
    cdef bint took_holds = False
    cdef int index
    for index in range(operands.count):
        operand = &operands.items[index]
        if type(<object>operand.owner) is Memory:
            note_use(ledger, <Memory>operand.owner)
        else:
            ledger.hold(<object>operand.source, <object>operand.owner, operand.ptr, operand.extent)
            took_holds = True
    return after_work(ledger, took_holds)


cdef inline int enqueue(Operands* operands, Resource* resource, Enqueue step, void* details) except -1:
    """Order the stream after the arrays' producers, run the step, order the producers after it, and hold the arrays."""
    cdef Work work
    cdef Status status
    work.resource, work.stream, work.capture = resource, operands.stream, -1
    with nogil:
        status = run_work(&work, step, details, &operands.producers)
    # A step that failed may have enqueued a part of its work. One that refused has not.
    if work.capture == 0 and not is_refusal(status):
        hold_operands(operands)
    elif work.capture > 0 and not is_refusal(status):
        hold_captured_operands(operands, work.capture)
    return <int>check(status)


# Graphs that share a workspace take turns with it.
cdef struct Turn:
    Lock lock
    CUevent event    # after the last launch
    CUstream stream  # of that launch, or NULL


@cython.final
cdef class Workspace:
    cdef Memory memory
    cdef Turn turn
    cdef object __weakref__


# Device memory for a handle's calls in one capture. No work outside a graph uses it.
cdef struct Scratch:
    Status capture
    char* ptr
    int64_t nbytes

# A library's handle that works on one stream, and that threads share. Its calls are made one at a time.
cdef struct Section:
    Resource resource
    StreamState* stream
    Lock lock  # guards the rest
    Status token
    Scratch scratch


cdef Status section_enter(Section* section) noexcept nogil
cdef Status section_leave(Section* section, Status result) noexcept nogil
cdef Status renew_scratch(Section* section, Status capture, int64_t nbytes) noexcept nogil


cdef inline Status need_scratch(Section* section, Status capture, int64_t nbytes) noexcept nogil:
    """Make section.scratch that capture's, and at least that large. The handle's calls in one graph share it."""
    if section.scratch.capture == capture and section.scratch.nbytes >= nbytes:
        return 0
    return renew_scratch(section, capture, nbytes)
