"""Start and stop the Neuron runtime. Models and tensors are its children."""

cimport cython
from libc.stdint cimport INT32_MAX, uint32_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.resource cimport NEURON_RUNTIME, Gate, enter, gate_of, is_open, leave, pass_gate
from accelrt._core.status cimport check, exception_for
from accelrt._core.threads cimport atomic_load, atomic_store
from accelrt.raw cimport NRT_FRAMEWORK_TYPE_NO_FW, nrt_vnc_memory_stats_t

from weakref import WeakSet

from accelrt._core.loader import load
from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Busy, Error, NeuronError, Unsupported
from accelrt.neuron import _probe, _settings

cdef Runtime current = None


cdef Status close_runtime(Resource* resource) noexcept nogil:
    # nrt_close would also end another library's use of the runtime, so it is never called unasked.
    return vendor.nrt_close() if (<RuntimeState*>resource).shutting_down else 0


@cython.final
cdef class Runtime(Handle):
    cdef int begin_child(
        self, Handle child, Resource* resource, Status (*destroy)(Resource*) noexcept nogil
    ) except -1:
        with setup_lock():
            child.begin(resource, NEURON_RUNTIME, &self.state.resource, destroy)
            self.dependants.add(child)
        return 0

    cdef int check_core(self, object core) except -1:
        number = as_count(core, "core")
        try:
            visible = _probe.visible_core_count() or INT32_MAX
        except Unsupported:
            visible = INT32_MAX
        if number >= visible:
            raise ValueError(f"core is {number}, but this process has {visible} cores, numbered from 0")
        return <int>number


cdef object failure_to_init(dict settings):
    """None if it has started."""
    cdef Status status
    with _settings.applied(settings):
        with nogil:
            status = vendor.nrt_init(NRT_FRAMEWORK_TYPE_NO_FW, "", "")
    return exception_for(status) if status < 0 else None


cdef Runtime start(dict settings):
    cdef Gate* gate = gate_of(NEURON_RUNTIME)
    cdef Runtime runtime = Runtime.__new__(Runtime)
    runtime.version, runtime.settings, runtime.dependants = load("nrt").version, settings, WeakSet()
    _settings.refuse_async_execution(runtime.version)
    runtime.begin(&runtime.state.resource, NEURON_RUNTIME, NULL, close_runtime)
    was_initialised = atomic_load(&gate.initialised)
    atomic_store(&gate.initialised, True)
    error = failure_to_init(settings)
    if error is not None and error.name == "NRT_INVALID":
        for ranged in _settings.as_ranges(settings):
            if (error := failure_to_init(ranged)) is None:
                break
    if error is not None:
        atomic_store(&gate.initialised, was_initialised)
        raise NeuronError(error.function, error.code, error.name, _settings.why_init_failed(error.name))
    return runtime


cdef Runtime running_with(dict settings):
    global current
    check(pass_gate(gate_of(NEURON_RUNTIME)))
    with setup_lock():
        if current is not None and is_open(&current.state.resource):
            if not settings.items() <= current.settings.items():
                raise Error("the Neuron runtime is already running with other settings: call neuron.shutdown() first")
            return current
        if current is not None and atomic_load(&current.state.resource.uses):
            raise Busy("the Neuron runtime is still shutting down: a call on it has not returned")
        current = start(settings)
        return current


cdef Runtime running():
    return running_with({})


def init(cores=None, *, bint fail_on_nan=False):
    """Start the runtime, which reserves `cores`: a count, a range of core numbers, or by default all that are visible.

    The first model or tensor does this by itself. After a failure it can be tried again. If another library has
    started the runtime, that library's choice of cores holds.
    `fail_on_nan` makes a run that produces a NaN raise NumericalError, which by default it does not from runtime 2.27.
    """
    running_with(_settings.for_cores(cores) | ({_settings.FAIL_ON_NAN: "1"} if fail_on_nan else {}))


def shutdown():
    """Close every model and tensor, and call nrt_close, which ends other libraries' use of the runtime too."""
    with setup_lock():
        runtime = current
        if runtime is None or runtime.closed:
            return
        runtime.state.shutting_down = True
        try:
            for dependant in list(runtime.dependants):
                dependant.close()
        finally:
            runtime.close()


def memory_stats(core=0):
    """The (used, limit) bytes of a core's device memory. It starts the runtime, and needs 2.27 or later."""
    cdef Runtime runtime = running()
    cdef uint32_t number = runtime.check_core(core)
    cdef nrt_vnc_memory_stats_t stats = nrt_vnc_memory_stats_t(0, 0)
    cdef size_t filled = 0
    cdef Status status
    with nogil:
        status = enter(&runtime.state.resource) or leave(
            &runtime.state.resource, vendor.nrt_get_vnc_memory_stats(number, &stats, sizeof(stats), &filled)
        )
    check(status)
    return stats.bytes_used, stats.bytes_limit
