"""Resources, the gates that fork and exit shut, and the base of the classes that own a handle."""

cimport cython
from cpython.pylifecycle cimport Py_AtExit
from posix.unistd cimport usleep

from accelrt._core.status cimport EXITING, FORKED, check
from accelrt._core.threads cimport Py_IsFinalizing, atomic_and, atomic_store, pthread_atfork

from accelrt.errors import Error

# A daemon thread's plan stops after its step, which may be a wait for a hung device. A compile runs to its end.
cdef enum:
    PLAN_PATIENCE_MS = 1000
    COMPILE_PATIENCE_MS = 60000

cdef Gate gates[<int>RUNTIME_COUNT]


cdef void shut_gates_in_child() noexcept nogil:
    cdef int runtime
    for runtime in range(<int>RUNTIME_COUNT):
        # NVRTC has no device state, so it is barred only if the fork caught it holding its locks.
        if gates[runtime].initialised or (runtime == NVRTC_RUNTIME and gates[runtime].long_calls):
            atomic_store(&gates[runtime].refusal, refused(FORKED))
        gates[runtime].long_calls = 0


cdef void await_long_calls(Gate* gate, int milliseconds) noexcept nogil:
    while milliseconds and atomic_add(&gate.long_calls, 0):
        usleep(1000)
        milliseconds -= 1


cdef void shut_gates_at_exit() noexcept nogil:
    # This runs after Python's atexit handlers and before the vendors' own, which tear the runtimes down.
    cdef int runtime
    for runtime in range(<int>RUNTIME_COUNT):
        atomic_store(&gates[runtime].refusal, refused(EXITING))
    await_long_calls(&gates[<int>HOST_RUNTIME], PLAN_PATIENCE_MS)
    await_long_calls(&gates[<int>NVRTC_RUNTIME], COMPILE_PATIENCE_MS)


pthread_atfork(NULL, NULL, shut_gates_in_child)
Py_AtExit(shut_gates_at_exit)


cdef Gate* gate_of(Runtime runtime) noexcept nogil:
    return &gates[<int>runtime]


cdef Status open_resource(
    Resource* resource, Runtime runtime, Resource* parent, Status (*destroy)(Resource*) noexcept nogil
) noexcept nogil:
    cdef Status status = pass_gate(gate_of(runtime)) if parent == NULL else enter(parent)
    if status < 0:
        return status
    resource.gate, resource.parent, resource.destroy = gate_of(runtime), parent, destroy
    atomic_store(&resource.uses, USE | OPEN)
    return 0


cdef Status close_resource(Resource* resource) noexcept nogil:
    if atomic_and(&resource.uses, ~(<uint64_t>OPEN)) & OPEN:
        return leave(resource, 0)
    return 0


cdef void drop_holdings(PyObject* holder) noexcept with gil:
    (<Handle>holder).own(None)


cdef Status destroy_resource(Resource* resource) noexcept nogil:
    if pass_gate(resource.gate) < 0:
        return 0
    cdef Resource* parent = resource.parent  # `destroy` may hand the struct on for reuse
    cdef PyObject* holder = resource.holder
    cdef Status status = resource.destroy(resource) if resource.destroy != NULL else 0
    if holder != NULL:
        drop_holdings(holder)
    return leave(parent, status) if parent != NULL else status


cdef class Handle:
    """An object that owns something of the vendor's."""

    cdef int begin(
        self, Resource* resource, Runtime runtime, Resource* parent, Status (*destroy)(Resource*) noexcept nogil
    ) except -1:
        """Open the resource before its handle is made, so `destroy` also tidies a half-made object."""
        if self.resource != NULL:
            raise TypeError(f"this {type(self).__name__} is already initialised")
        check(open_resource(resource, runtime, parent, destroy))
        self.resource = resource
        return 0

    cdef int own(self, tuple holdings) except -1:
        """Keep objects for exactly as long as the handle exists."""
        with cython.critical_section(self):
            _replaced, self.holdings = self.holdings, holdings
            self.resource.holder = <PyObject*>self
        return 0

    cdef tuple owned(self):
        cdef tuple holdings
        with cython.critical_section(self):
            holdings = self.holdings
        if holdings is None:
            check(refused(CLOSED))
        return holdings

    cdef int require_open(self) except -1:
        if self.resource == NULL or not is_open(self.resource):
            check(refused(CLOSED))
        check(pass_gate(self.resource.gate))
        return 0

    cdef int shut(self) except -1:
        cdef Status status
        with nogil:
            status = close_resource(self.resource)
        check(status)
        return 0

    def close(self):
        """Release it. Calls that are running finish first; later ones raise Closed. Closing twice is harmless."""
        if self.resource != NULL:
            self.shut()

    @property
    def closed(self):
        """Whether close() has been called."""
        return self.resource == NULL or not is_open(self.resource)

    def __enter__(self):
        self.require_open()
        return self

    def __exit__(self, *exception):
        self.close()

    def __del__(self):
        # Finalizers run before the collector clears anything, so parents are intact even in a cycle.
        # At exit the operating system frees everything, and a daemon thread may have died inside the vendor.
        if self.resource != NULL and not Py_IsFinalizing():
            try:
                self.shut()
            except (Error, OSError):
                pass  # nobody is there to tell; close() reports it
