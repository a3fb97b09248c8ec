# Jobs that wait for a device's work. One thread asks after all their events, so a job that waits occupies nothing.

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint64_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.resource cimport enter, leave
from accelrt._core.span cimport Span
from accelrt._core.status cimport ABORTED, CAPTURING, Status, check, first_failure, refused
from accelrt._core.threads cimport (
    atomic_load,
    atomic_store,
    pthread_atfork,
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_detach,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
    pthread_t,
)
from accelrt._io.devices cimport Awaited
from accelrt._io.scheduler cimport release_job, submit_job
from accelrt._io.state cimport Job
from accelrt._io.threads cimport init_monotonic, microseconds_now, start_thread, wait_until
from accelrt.cuda._context cimport ContextState, activate_relaxed, primary_context, restore
from accelrt.cuda._dispose cimport take_event
from accelrt.cuda._event cimport Event
from accelrt.cuda._order.capture cimport any_capture_is_open
from accelrt.cuda._order.ledger cimport Checkpoint, Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.stream_steps cimport ask_capture, is_done
from accelrt.cuda._order.waits cimport Waits
from accelrt.raw cimport CU_STREAM_NON_BLOCKING, CUevent, CUstream

cdef struct Mark:
    ContextState* context
    CUevent event  # NULL for all the work on the device

cdef struct Held:
    Job* job       # NULL once it has been released or withdrawn
    Mark* marks
    int count
    int passed
    uint64_t polled  # the poller is looking at the marks, without its lock
    Held* earlier
    Held* later

cdef enum:
    SHORTEST_PAUSE = 20  # microseconds, doubled after each round in which nothing was done
    LONGEST_PAUSE = 640

# Take it before a scheduler's lock, never after.
cdef pthread_mutex_t mutex
cdef pthread_cond_t posted
cdef Held* first
cdef Held* last
cdef Held* upcoming  # where the poller goes on
cdef bint started, has_news
# Those whose events the poller was looking at when their jobs ended.
cdef list parked = []


cdef void reset() noexcept nogil:
    global first, last, upcoming, started, has_news
    pthread_mutex_init(&mutex, NULL)
    init_monotonic(&posted)
    first = last = upcoming = NULL
    started = has_news = False


reset()
pthread_atfork(NULL, NULL, reset)


cdef void end_wait(Held* held, Status verdict) noexcept nogil:
    global upcoming
    cdef Job* job = held.job
    (&first if held.earlier == NULL else &held.earlier.later)[0] = held.later
    (&last if held.later == NULL else &held.later.earlier)[0] = held.earlier
    if upcoming == held:
        upcoming = held.later
    held.job = NULL
    release_job(job, verdict)


cdef Status look_at(Held* held) noexcept nogil:
    """1 once all its marks have been passed."""
    cdef Status status = 1
    cdef Mark* mark
    while status == 1 and held.passed < held.count:
        mark = &held.marks[held.passed]
        status = activate_relaxed(mark.context)
        if status >= 0:
            status = restore(
                status, is_done(vendor.cuEventQuery(mark.event) if mark.event != NULL else vendor.cuCtxSynchronize())
            )
        held.passed += status == 1
    return status


cdef void* poll(void* unused) noexcept nogil:
    global upcoming, has_news
    cdef int64_t pause = SHORTEST_PAUSE
    cdef Held* held
    cdef Status status
    pthread_mutex_lock(&mutex)
    while True:
        upcoming, has_news = first, False
        while upcoming != NULL:
            held, upcoming = upcoming, upcoming.later
            atomic_store(&held.polled, True)
            pthread_mutex_unlock(&mutex)
            status = look_at(held)
            pthread_mutex_lock(&mutex)
            has_news |= status != 0
            if status == 0 or held.job == NULL:
                atomic_store(&held.polled, False)
            else:
                held.polled = False  # before the release, after which it may be freed
                end_wait(held, min(status, 0))
        if first == NULL:
            pthread_cond_wait(&posted, &mutex)
        elif not has_news:
            wait_until(&posted, &mutex, microseconds_now() + pause)
        pause = SHORTEST_PAUSE if has_news else min(2 * pause, <int64_t>LONGEST_PAUSE)


cdef Status submit_held(Job* job, Held* held) noexcept nogil:
    global last, started, has_news
    cdef pthread_t thread
    cdef Status status = 0
    pthread_mutex_lock(&mutex)
    if not started:
        status = start_thread(&thread, poll, NULL, 0)
        started = status == 0 and pthread_detach(thread) == 0
    status = status or submit_job(job, True)
    if status == 0:
        held.job, held.earlier, held.later = job, last, NULL
        (&first if last == NULL else &last.later)[0] = held
        last, has_news = held, True
        pthread_cond_signal(&posted)
    pthread_mutex_unlock(&mutex)
    return status


@cython.final
@cython.internal
cdef class AwaitedStreams(Awaited):
    cdef Held held
    cdef Waits waits  # which keeps the events

    def __cinit__(self):
        self.waits = Waits.__new__(Waits)

    cdef int add(self, object owner, const Span* span) except -1:
        return self.waits.add(owner, span, None)

    cdef int add_named(self, object stream, object after, int device) except -1:
        if stream is not None:
            self.waits.add_stream(as_ledger(stream, device))
        return add_after(self.waits, after, device) if after is not None else 0

    cdef int wait(self) except -1:
        return self.waits.wait()

    cdef bint pin(self) except -1:
        cdef Held* held = &self.held
        cdef Checkpoint checkpoint
        self.waits.pin()
        cdef list checkpoints = [checkpoint for _, checkpoint in self.waits.checkpoints if checkpoint is not None]
        if not checkpoints and not self.waits.devices:
            return False
        if self.waits.devices and any_capture_is_open():
            check(refused(CAPTURING))
        held.marks = <Mark*>PyMem_Malloc((len(checkpoints) + len(self.waits.devices)) * sizeof(Mark))
        if held.marks == NULL:
            raise MemoryError
        for checkpoint in checkpoints:
            held.marks[held.count], held.count = Mark(checkpoint.context, checkpoint.event), held.count + 1
        for device in self.waits.devices:
            held.marks[held.count], held.count = Mark(primary_context(device), NULL), held.count + 1
        return True

    cdef Status submit(self, Job* job) noexcept nogil:
        return submit_held(job, &self.held)

    cdef bint withdraw(self) noexcept nogil:
        pthread_mutex_lock(&mutex)
        cdef bint waiting = self.held.job != NULL
        if waiting:
            end_wait(&self.held, refused(ABORTED))
        pthread_mutex_unlock(&mutex)
        return waiting

    cdef int finish(self) except -1:
        """If the work was awaited, the streams may let go of what they held."""
        cdef AwaitedStreams other
        cdef Ledger ledger
        cdef Checkpoint checkpoint
        with cython.critical_section(parked):
            _gone = [other for other in parked if not atomic_load(&other.held.polled)]
            for other in _gone:
                parked.remove(other)
        if atomic_load(&self.held.polled):
            parked.append(self)
        elif self.held.passed == self.held.count:
            for ledger, checkpoint in self.waits.checkpoints:
                if ledger is not None and checkpoint is not None:
                    ledger.release(checkpoint.epoch)
        return 0

    def __dealloc__(self):
        PyMem_Free(self.held.marks)


cdef Status copy_event(ContextState* context, CUevent event, CUevent* copy) noexcept nogil:
    """Mark what the event marks now, so that its owner may record it again. A stream that waits for it can do that."""
    cdef CUstream stream = NULL
    cdef Status token = activate_relaxed(context)
    if token < 0:
        return token
    cdef Status status = vendor.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)
    if status == 0:
        status = vendor.cuStreamWaitEvent(stream, event, 0) or ask_capture(stream)
        status = refused(CAPTURING) if status > 0 else status
        status = status or take_event(context, copy) or vendor.cuEventRecord(copy[0], stream)
        status = first_failure(status, vendor.cuStreamDestroy_v2(stream))
    return restore(token, status)


cdef object foreign_event(object after):
    """The handle of torch's, CuPy's or cuda.core's event; or None for anything else, such as their streams."""
    for name in ("cuda_event", "event_id"):
        if hasattr(after, name):
            return getattr(after, name) or 0
    if hasattr(after, "__cuda_stream__") or hasattr(after, "wait_event"):
        return None
    if hasattr(after, "is_done"):
        return int(after.handle)
    return after.ptr if hasattr(after, "record") and hasattr(after, "ptr") else None


cdef int add_after(Waits waits, object after, int device) except -1:
    """`after` is an event or a stream. One that does not name its device is taken to be on `device`."""
    cdef Checkpoint checkpoint = Checkpoint.__new__(Checkpoint)
    cdef Event ours = after if type(after) is Event else None
    cdef CUevent event
    cdef Status status
    if ours is not None:
        checkpoint.context = primary_context(ours.device)
        if atomic_load(&ours.state.capture):
            ours.query()  # which says why a captured one cannot be awaited
        with nogil:
            status = enter(&ours.state.resource) or leave(
                &ours.state.resource, copy_event(checkpoint.context, ours.state.handle, &checkpoint.event)
            )
    elif (handle := foreign_event(after)) is None:
        try:
            return waits.add_stream(as_ledger(after, device))
        except TypeError:
            raise TypeError(f"after must be a CUDA event or a stream, not {type(after).__name__}") from None
    elif not handle:  # torch makes the event when it is first recorded
        return 0
    else:
        event = <CUevent><size_t>as_count(handle, "after")
        index = getattr(getattr(after, "device", None), "index", None)
        checkpoint.context = primary_context(index if isinstance(index, int) else max(device, 0))
        with nogil:
            status = copy_event(checkpoint.context, event, &checkpoint.event)
    check(status)
    waits.checkpoints.append((None, checkpoint))
    return 0
