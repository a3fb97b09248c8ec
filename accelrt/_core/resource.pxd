# The life cycle of every vendor handle.
#
# A resource counts its uses: one for being open, one for each running call and one for each child.
# close() gives up the first and bars new ones. Whoever gives up the last use destroys the handle,
# so a close beside a running call neither waits for it nor pulls the handle from under it.

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from accelrt._core.invariant cimport invariant
from accelrt._core.status cimport CLOSED, RUNNING, Status, first_failure, refused
from accelrt._core.threads cimport atomic_add, atomic_load, atomic_replace, atomic_sub

cdef enum:
    OPEN = 1  # the low bit of `uses`
    USE = 2

# Shared by all that belongs to one runtime. It shuts for good in a forked child and at exit.
cdef struct Gate:
    uint64_t refusal
    uint64_t initialised
    uint64_t long_calls  # those that the exit waits for, since it would destroy a library's globals under them

cdef enum Runtime:
    HOST_RUNTIME
    CUDA_RUNTIME
    NEURON_RUNTIME
    NVRTC_RUNTIME
    RUNTIME_COUNT

cdef struct Resource:
    uint64_t uses
    Gate* gate
    Resource* parent
    Status (*destroy)(Resource*) noexcept nogil
    PyObject* holder  # the Handle whose holdings go when the handle does, or NULL

cdef Gate* gate_of(Runtime runtime) noexcept nogil
cdef Status open_resource(
    Resource* resource, Runtime runtime, Resource* parent, Status (*destroy)(Resource*) noexcept nogil
) noexcept nogil
cdef Status close_resource(Resource* resource) noexcept nogil
cdef Status destroy_resource(Resource* resource) noexcept nogil


cdef inline Status pass_gate(Gate* gate) noexcept nogil:
    return <Status>atomic_load(&gate.refusal)


cdef inline Status end_long_call(Gate* gate, Status result) noexcept nogil:
    # A fork resets the count, though the thread that forked may be inside a call, by way of a signal handler.
    cdef uint64_t calls = atomic_load(&gate.long_calls)
    while calls and not atomic_replace(&gate.long_calls, &calls, calls - 1):
        pass
    return result


cdef inline Status begin_long_call(Gate* gate) noexcept nogil:
    atomic_add(&gate.long_calls, 1)
    cdef Status barred = pass_gate(gate)
    return end_long_call(gate, barred) if barred < 0 else 0


cdef inline bint is_open(Resource* resource) noexcept nogil:
    return atomic_load(&resource.uses) & OPEN


cdef inline Status take_use(Resource* resource, uint64_t wanted) noexcept nogil:
    cdef uint64_t uses = atomic_load(&resource.uses)
    cdef Status barred
    while uses & wanted:
        barred = pass_gate(resource.gate)
        if barred < 0:
            return barred
        if atomic_replace(&resource.uses, &uses, uses + USE):
            return 0
    return refused(CLOSED)


cdef inline Status enter(Resource* resource) noexcept nogil:
    return take_use(resource, OPEN)


cdef inline Status enter_if_alive(Resource* resource) noexcept nogil:
    """Like enter, but a closed resource will do for as long as its handle exists."""
    return take_use(resource, ~(<uint64_t>0))


cdef inline Status enter_alone(Resource* resource) noexcept nogil:
    """Like enter, for a resource that has no children and runs one call at a time."""
    cdef uint64_t uses = USE | OPEN
    if not is_open(resource):
        return refused(CLOSED)
    cdef Status barred = pass_gate(resource.gate)
    if barred < 0 or atomic_replace(&resource.uses, &uses, uses + USE):
        return barred
    return refused(RUNNING if uses & OPEN else CLOSED)


cdef inline Status leave(Resource* resource, Status result) noexcept nogil:
    invariant(atomic_load(&resource.uses) >= USE)
    if atomic_sub(&resource.uses, USE) == USE:
        return first_failure(result, destroy_resource(resource))
    return result


cdef inline bint leave_unless_last(Resource* resource) noexcept nogil:
    """For a caller that has the GIL, and would release it only for a destructor. False if it is to call leave."""
    cdef uint64_t uses = atomic_load(&resource.uses)
    while uses != USE:
        if atomic_replace(&resource.uses, &uses, uses - USE):
            return True
    return False


# Each final class declares __weakref__ itself. Were it here, a weak reference would outlive the subclass's
# attributes, and without the GIL their destructors could revive a dying object through it.
cdef class Handle:
    cdef Resource* resource
    cdef tuple holdings

    cdef int begin(
        self, Resource* resource, Runtime runtime, Resource* parent, Status (*destroy)(Resource*) noexcept nogil
    ) except -1
    cdef int own(self, tuple holdings) except -1
    cdef tuple owned(self)
    cdef int require_open(self) except -1
    cdef int shut(self) except -1
