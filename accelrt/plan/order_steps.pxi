# The steps of a plan that order others: those that are asked for, and the guards that a plan adds itself.

cimport cython
from libc.stdint cimport int64_t

from accelrt._core.ranges cimport StampedRanges
from accelrt._core.status cimport CAPTURING, Status, check, refused
from accelrt.cuda._event cimport Event, event_record, event_synchronize, stream_wait
from accelrt.cuda._order.ledger cimport ledger_of
from accelrt.cuda._order.stream_steps cimport stream_synchronize
from accelrt.cuda._stream cimport Stream, as_stream


@cython.final
@cython.internal
cdef class RecordStep(Step):
    cdef Event event

    cdef Status run(self, Progress* progress) noexcept nogil:
        return event_record(&self.event.state, self.stream.state)


cdef Step record_step(Event event, Stream stream):
    cdef RecordStep step = RecordStep.__new__(RecordStep)
    if event.device != stream.device:
        raise ValueError(f"stream is on device {stream.device}, but the event is on device {event.device}")
    step.label, step.event, step.stream = "record", event, stream
    return step


@cython.final
@cython.internal
cdef class WaitStep(Step):
    cdef Event event

    cdef Status run(self, Progress* progress) noexcept nogil:
        return stream_wait(self.stream.state, &self.event.state)


cdef Step wait_step(Stream stream, Event event):
    cdef WaitStep step = WaitStep.__new__(WaitStep)
    event.require_open()
    step.label, step.event, step.stream = "wait", event, stream
    return step


@cython.final
@cython.internal
cdef class SynchronizeStep(Step):
    cdef Event event
    cdef Stream awaited  # for a guard, the stream that records the event

    cdef Status run(self, Progress* progress) noexcept nogil:
        if self.event is not None:
            return event_synchronize(&self.event.state)
        return stream_synchronize(self.awaited.state)

    cdef bint needs_waiting(self) except -1:
        return self.event is not None and self.awaited is not None

    cdef int before_run(self) except -1:
        return <int>check(refused(CAPTURING) if ledger_of(self.awaited.state).capture() else 0)


cdef Step synchronize_step(object awaited):
    cdef SynchronizeStep step = SynchronizeStep.__new__(SynchronizeStep)
    step.label = "synchronize"
    if type(awaited) is Event:
        step.event = awaited
        step.event.require_open()
    else:
        step.awaited = as_stream(awaited, 0)
    return step


cdef Step standing_for(Step guard, Step step):
    guard.number, guard.label = step.number, step.label
    return guard


@cython.final
@cython.internal
cdef class Footprint:
    """The bytes that one stream's steps use, and those that they write, stamped with the turn of the last to do so."""

    cdef StampedRanges used
    cdef StampedRanges written

    def __cinit__(self):
        self.used, self.written = StampedRanges(), StampedRanges()

    cdef int add(self, Step step, int64_t turn) except -1:
        cdef Access access
        for access in step.accesses:
            self.used.stamp(access.ptr, access.extent, turn)
            if access.written:
                self.written.stamp(access.ptr, access.extent, turn)
        return 0

    cdef int64_t last_conflict(self, Step step) except -1:
        """The turn of the last step that this one conflicts with, or 0."""
        cdef Access access
        cdef int64_t turn = 0
        for access in step.accesses:
            turn = max(turn, (self.used if access.written else self.written).highest(access.ptr, access.extent))
        return turn


cdef list hazards_of(list steps):
    """For each blocking step, the last step before it on each stream that it conflicts with."""
    cdef dict footprints = {}
    cdef list hazards = []
    cdef Footprint footprint
    cdef Step step
    # Two iterations, since the step before the first is the last. Turns count from 1.
    for turn, step in enumerate(steps * 2, 1):
        found = []
        if step.stream is not None:
            if step.stream not in footprints:
                footprints[step.stream] = Footprint()
            (<Footprint>footprints[step.stream]).add(step, turn)
        elif turn > len(steps):
            for footprint in footprints.values():
                if conflict := footprint.last_conflict(step):
                    found.append(steps[(conflict - 1) % len(steps)])
        hazards.append(found)
    return hazards[len(steps):]


cdef list with_guards(list steps):
    """Make each blocking step wait for the enqueued work on its own arrays, and for no other: the rest overlaps it."""
    cdef Step step, hazard
    cdef SynchronizeStep guard
    cdef list hazards = hazards_of(steps), guarded = []
    for found in hazards:
        for hazard in found:
            if hazard.done is None:
                hazard.done = Event(hazard.stream.device)
    for step, found in zip(steps, hazards):
        for hazard in found:
            guard = synchronize_step(hazard.done)
            guard.awaited = hazard.stream
            guarded.append(standing_for(guard, step))
        guarded.append(step)
        if step.done is not None:
            guarded.append(standing_for(record_step(step.done, step.stream), step))
    return guarded
