# What knows the streams that may still be using it.

cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from accelrt._core.span cimport Place

from accelrt.errors import Error


cdef class Tracked:
    """Memory, or a handle, that knows every stream that may still be using it."""

    cdef Hold hold_until(self, int64_t epoch, object owner):
        cdef Hold hold = new_hold(None, owner, self.ptr, self.nbytes, epoch)
        if self.parts is not None:
            with cython.critical_section(self):
                hold.parts, hold.ptr, hold.extent = self.parts, self.hull.ptr, self.hull.nbytes
        return hold

    cdef int note(self, Ledger ledger) except -1:
        cdef int64_t epoch = ledger.epoch
        cdef Ledger previous
        with cython.critical_section(self):
            if self.earlier is None and self.ledger is not None and self.ledger is not ledger:
                created = {}  # which can run finalizers, and so other threads
                self.earlier = created if self.earlier is None else self.earlier
            previous = self.ledger
            if previous is ledger:
                epoch = max(epoch, self.epoch)
            elif previous is not None and self.epoch > previous.done:
                self.earlier[previous] = self.epoch
            self.ledger, self.epoch = ledger, epoch
        with cython.critical_section(ledger):
            ledger.last_used, ledger.vouched = max(ledger.last_used, epoch), True
        if self.exposed:
            ledger.file_hold(identity(self), self.hold_until(epoch, None), True)
        if self.earlier is not None and previous is not ledger:
            forget_finished(self, ledger)
        return 0

    cdef int list_uses(self) except -1:
        cdef Ledger ledger
        for ledger, epoch in self.uses().items():
            ledger.file_hold(identity(self), self.hold_until(epoch, None), True)
        return 0

    cdef int expose(self) except -1:
        """From now on its bytes may be reached by way of other objects, so ledgers list them."""
        if not self.exposed:
            self.exposed = True
            self.list_uses()
            for group in self.groups or ():
                (<Tracked>group).expose()
        return 0

    cdef int stand_for(self, list members) except -1:
        """From now on each use of it is a use of those too. It does not keep them."""
        cdef Tracked member
        cdef Place place
        cdef bint exposed = False
        cdef list parts = []
        for member in members:
            with cython.critical_section(member):
                member.groups = (*(member.groups or ()), self)
            place, exposed = Place(member.ptr, member.nbytes), exposed or member.exposed
            part = (<char*>&place)[:sizeof(Place) if place.nbytes else 0]
            if self.parts is None or part not in self.parts:  # a variable may be looked up again and again
                parts += [member.parts or b"", part]
        with cython.critical_section(self):
            self.parts = b"".join([self.parts or b"", *parts])
            self.hull = hull_of(<Place*><char*>self.parts, len(self.parts) // sizeof(Place))
        if self.exposed:
            return self.list_uses()
        return self.expose() if exposed else 0

    cdef int leave_group(self, Tracked group) except -1:
        """Take over the uses of a group that will not be used again."""
        cdef Ledger ledger
        cdef dict created = {}, uses = group.uses()
        with cython.critical_section(self):
            for ledger, epoch in uses.items():
                if self.ledger is None or self.ledger is ledger:
                    self.ledger, self.epoch = ledger, epoch if self.ledger is None else max(self.epoch, epoch)
                else:
                    self.earlier = created if self.earlier is None else self.earlier
                    self.earlier[ledger] = max(self.earlier.get(ledger, 0), epoch)
            self.groups = tuple([other for other in self.groups if other is not group]) or None
        return self.list_uses() if self.exposed and uses else 0

    cdef list latest(self):
        """The ledgers of its latest use and of its groups', even finished ones."""
        with cython.critical_section(self):
            ledgers, groups = [] if self.ledger is None else [self.ledger], self.groups
        for group in groups or ():
            ledgers += (<Tracked>group).latest()
        return ledgers

    cdef dict uses(self):
        """The epoch of its last use in each ledger that is not known to be done with it."""
        cdef dict found = {}
        cdef Ledger ledger
        with cython.critical_section(self):
            groups = self.groups
        for group in groups or ():
            for ledger, epoch in (<Tracked>group).uses().items():
                found[ledger] = max(found.get(ledger, 0), epoch)
        with cython.critical_section(self):
            if self.earlier is not None:
                for ledger, epoch in self.earlier.items():
                    if epoch > ledger.done:
                        found[ledger] = max(found.get(ledger, 0), epoch)
            if self.ledger is not None and self.epoch > self.ledger.done:
                found[self.ledger] = max(found.get(self.ledger, 0), self.epoch)
        return found

    cdef bint await_only_use(self) except -1:
        """The usual case: wait for the one stream that uses it. False, having done nothing, if there is more to it."""
        cdef Ledger ledger
        cdef int64_t epoch
        with cython.critical_section(self):
            if self.exposed or self.earlier or self.groups is not None:
                return False
            ledger, epoch = self.ledger, self.epoch
        if ledger is not None:
            ledger.wait_through(epoch)
        return True

    cdef int hand_over(self) except -1:
        """Its finalizer calls this. The ledgers that still use it bring it back to life, until they are done."""
        cdef Ledger ledger
        if self.groups is None and (self.ledger is None or (self.earlier is None and self.epoch <= self.ledger.done)):
            return 0
        cdef dict uses = self.uses()
        self.ledger = self.earlier = None
        for ledger, epoch in uses.items():
            ledger.file_hold(identity(self), self.hold_until(epoch, self), self.exposed)
        return 0


cdef Place hull_of(const Place* parts, Py_ssize_t count) noexcept:
    cdef char* start = parts[0].ptr if count else NULL
    cdef char* end = start
    cdef Place part
    for part in parts[:count]:
        start, end = min(start, part.ptr), max(end, part.ptr + part.nbytes)
    return Place(start, end - start)


cdef int forget_finished(Tracked memory, Ledger latest) except -1:
    """Keep `earlier` short, though streams come and go."""
    cdef Ledger ledger
    with cython.critical_section(memory):
        if memory.ledger is latest and memory.earlier.pop(latest, None) is not None:
            return 0
        if not memory.earlier or len(memory.earlier) % CROWD:
            return 0
        ledgers = list(memory.earlier)
    try:
        thin_out(ledgers)
    except Error:  # the operation's other arrays must still be noted, and a later wait reports the failure
        pass
    for ledger in ledgers:
        with cython.critical_section(memory):
            if memory.earlier is not None and memory.earlier.get(ledger, INT64_MAX) <= ledger.done:
                del memory.earlier[ledger]
    return 0
