"""Contexts: the cached primary one of each device, and private ones."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core.arguments cimport as_count
from accelrt._core.resource cimport CUDA_RUNTIME, enter, leave
from accelrt._core.status cimport CONTEXT_NOT_PUSHED, check, refused
from accelrt._core.threads cimport atomic_add, atomic_load, atomic_load_pointer, atomic_store_pointer, atomic_sub
from accelrt.cuda._driver cimport Device, as_ordinal
from accelrt.raw cimport CU_CTX_FLAGS_MASK, CU_STREAM_NON_BLOCKING, CUdevice

from accelrt._core.setup_lock import setup_lock
from accelrt.cuda._driver import logger
from accelrt.errors import Unsupported

# Primary contexts are never released: other libraries share them, and steps keep bare pointers to them.
cdef dict primaries = {}
cdef void* primary_states[<int>MAX_DEVICES]

# Keeps a context alive while it is on some thread's stack.
cdef list pushed = []


cdef ContextState* existing_context(int device) noexcept nogil:
    if 0 <= device < MAX_DEVICES:
        return <ContextState*>atomic_load_pointer(&primary_states[device])
    return NULL


cdef ContextState* primary_context(object device) except NULL:
    cdef int ordinal = as_ordinal(device)
    if existing_context(ordinal) == NULL:
        with setup_lock():
            if ordinal not in primaries:
                retain_primary(Device(ordinal))
    check(pass_gate(existing_context(ordinal).resource.gate))
    return existing_context(ordinal)


cdef int retain_primary(Device device) except -1:
    if device.ordinal >= MAX_DEVICES:
        raise Unsupported(f"accelrt handles {MAX_DEVICES} devices at most")
    name, memory = device.name, device.total_memory
    cdef Context context = Context.__new__(Context)
    cdef Status status
    context.begin(&context.state.resource, CUDA_RUNTIME, NULL, NULL)
    context.state.device, context.primary = device.ordinal, True
    with nogil:
        status = open_primary(&context.state, device.handle)
    check(status)
    primaries[device.ordinal] = context
    atomic_store_pointer(&primary_states[device.ordinal], &context.state)
    logger().info("device %d: %s, %d MiB", device.ordinal, name, memory >> 20)
    return 0


cdef Status open_primary(ContextState* context, CUdevice device) noexcept nogil:
    cdef Status relaxed = relax()
    cdef Status status = vendor.cuDevicePrimaryCtxRetain(&context.handle, device)
    restore(relaxed, 0)
    if status < 0:
        return status
    status = activate(context)
    if status >= 0:
        status = restore(status, vendor.cuStreamCreate(&context.transfers, CU_STREAM_NON_BLOCKING))
    if status < 0:
        if context.transfers != NULL:
            vendor.cuStreamDestroy_v2(context.transfers)
        vendor.cuDevicePrimaryCtxRelease_v2(device)
    return status


cdef Status destroy_private(Resource* resource) noexcept nogil:
    cdef CUcontext handle = (<ContextState*>resource).handle
    if handle == NULL:
        return 0
    cdef Status relaxed = relax()
    return restore(relaxed, vendor.cuCtxDestroy_v2(handle))


cdef Status context_push(ContextState* context) noexcept nogil:
    cdef Status status = enter(&context.resource)
    if status < 0:
        return status
    status = vendor.cuCtxPushCurrent_v2(context.handle)
    if status < 0:
        return leave(&context.resource, status)
    atomic_add(&context.pushes, 1)
    return 0


cdef Status context_pop(ContextState* context) noexcept nogil:
    cdef CUcontext current = NULL
    if atomic_load(&context.pushes) == 0:
        return refused(CONTEXT_NOT_PUSHED)
    cdef Status status = pass_gate(context.resource.gate)
    if status < 0:
        return status
    # If the driver cannot say what is current, popping is the better guess.
    status = vendor.cuCtxGetCurrent(&current)
    if status == 0 and current != context.handle:
        return refused(CONTEXT_NOT_PUSHED)
    atomic_sub(&context.pushes, 1)
    return leave(&context.resource, first_failure(status, vendor.cuCtxPopCurrent_v2(&current)))


def primary_count():
    return len(primaries)


def get_context(device=0):
    """The device's primary context, which torch and CuPy share. There is one object for each device."""
    return primaries[primary_context(device).device]


@cython.final
cdef class Context(Handle):
    """Context(device=0, flags=0)\n--\n
    A CUDA context. `with context:` makes it current on this thread, and then restores what was.

    Calling the class creates a private context with the given ContextFlags, for a caller's own driver
    calls. accelrt's streams and arrays always live in the primary one: see get_context.
    `primary` tells the two kinds apart.
    """

    def __init__(self, device=0, flags=0):
        cdef Device target = Device(device)
        if as_count(flags, "flags") & ~<int>CU_CTX_FLAGS_MASK:
            raise ValueError(f"flags must be a combination of ContextFlags, not {flags:#x}")
        cdef unsigned int bits = flags
        cdef CUcontext popped
        cdef Status status
        self.begin(&self.state.resource, CUDA_RUNTIME, NULL, destroy_private)
        self.state.device = target.ordinal
        with nogil:
            # Creating it also pushes it.
            status = relax()
            status = restore(status, vendor.cuCtxCreate_v2(&self.state.handle, bits, target.handle))
            if status == 0:
                status = vendor.cuCtxPopCurrent_v2(&popped)
        check(status)

    cdef int shut(self) except -1:
        return 0 if self.primary else Handle.shut(self)

    def push(self):
        """Make it this thread's current context, until pop()."""
        cdef Status status
        with nogil:
            status = context_push(&self.state)
        check(status)
        pushed.append(self)

    def pop(self):
        """Undo this thread's last push(), which must have been of this context."""
        cdef Status status
        with nogil:
            status = context_pop(&self.state)
        if status != refused(CONTEXT_NOT_PUSHED) and self in pushed:
            pushed.remove(self)
        check(status)

    def __enter__(self):
        self.push()
        return self

    def __exit__(self, *exception):
        self.pop()

    @property
    def api_version(self):
        """The version of the API that the context was created with."""
        cdef unsigned int version = 0
        cdef Status status
        with nogil:
            status = enter(&self.state.resource)
            if status == 0:
                status = leave(&self.state.resource, vendor.cuCtxGetApiVersion(self.state.handle, &version))
        check(status)
        return version

    @property
    def device(self):
        """Its device's ordinal."""
        return self.state.device

    @property
    def handle(self):
        """The CUcontext, as an integer."""
        self.require_open()
        return <uintptr_t>self.state.handle

    def __repr__(self):
        return f"<accelrt.cuda.Context, {'primary' if self.primary else 'private'}, on device {self.state.device}>"
