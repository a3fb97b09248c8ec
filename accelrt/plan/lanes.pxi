# What a run does before and after its native loop. It is done once for each stream, however many steps enqueue there.

cimport cython

from accelrt._core.resource cimport is_open
from accelrt._core.status cimport Status, check
from accelrt.cuda._memory cimport give_stream_to_c, give_to_c
from accelrt.cuda._order.bundle cimport bundle_of, note_bundle
from accelrt.cuda._order.ledger cimport Ledger, after_work, ledger_of
from accelrt.cuda._order.stream_steps cimport may_be_capturing
from accelrt.cuda._order.work cimport Operands, begin_operands, order_with_producers


@cython.final
cdef class Lane:
    """The steps that enqueue on one stream, and their memories."""

    cdef int require_in_place(self) except -1:
        cdef Step step
        if self.bundle.is_foreign and self.bundle.has_moved():
            for step in self.steps:
                step.require_in_place()
        return 0

    cdef int order_foreign(self, bint producers_first) except -1:
        cdef Operands operands  # it takes no array, only their streams
        cdef Status status = 0
        begin_operands(&operands, self.stream.state)
        self.bundle.add_producers(&operands)
        if operands.producers.count:
            with nogil:
                status = order_with_producers(operands.stream, &operands.producers, producers_first)
        check(status)
        return 0

    cdef int hold(self) except -1:
        cdef Ledger ledger = ledger_of(self.stream.state)
        cdef Status capture = 0
        if not may_be_capturing(&ledger.state):
            return note_bundle(ledger, self.bundle)
        try:
            capture = ledger.capture()
        finally:
            if capture:
                self.bundle.hold_captured(ledger, capture)
            else:
                note_bundle(ledger, self.bundle)
        return 0


cdef list lanes_of(list steps):
    cdef dict by_stream = {}
    cdef list lanes = []
    cdef Step step
    cdef Lane lane
    for step in steps:
        if step.stream is not None and step.accesses:
            by_stream.setdefault(step.stream, []).append(step)
    for stream, on_it in by_stream.items():
        lane = Lane.__new__(Lane)
        lane.stream, lane.steps = stream, on_it
        lane.bundle = bundle_of([(<Access>access).memory for step in on_it for access in step.accesses])
        lanes.append(lane)
    return lanes


@cython.final
cdef class Arrangement:
    """All that a run needs. The run keeps it, even if the plan is closed meanwhile."""

    def __cinit__(self):
        self.steps, self.guarded, self.claimants, self.waiting, self.lanes = [], [], [], [], []

    cdef int require_in_place(self) except -1:
        cdef Step step
        cdef Lane lane
        for step in self.waiting:
            step.require_in_place()
        for lane in self.lanes:
            lane.require_in_place()
        return 0

    cdef int hand_to_c(self) except -1:
        cdef Lane lane
        self.require_in_place()
        for lane in self.lanes:
            give_stream_to_c(lane.stream.ledger)
            give_to_c(lane.bundle.memories)
        return 0


cdef inline int end_run(Arrangement arrangement) except -1:
    """All are held before anything can fail."""
    cdef Lane lane
    for lane in arrangement.lanes:
        lane.hold()
    for lane in arrangement.lanes:
        if is_open(&lane.stream.state.resource):
            if lane.bundle.is_foreign:
                lane.order_foreign(False)
            after_work(ledger_of(lane.stream.state), False)
    return 0
