"""A NEFF that is loaded on a core, and the trace of its executions."""

cimport cython
from libc.stdint cimport UINT32_MAX, int32_t, uint32_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.dtypes cimport dtype_name
from accelrt._core.resource cimport NEURON_RUNTIME, Handle, Resource, enter, leave
from accelrt._core.span cimport READABLE, Span, host_span_from, shape_of
from accelrt._core.status cimport Status, check
from accelrt.neuron._call cimport Call, new_call
from accelrt.neuron._runtime cimport Runtime, running
from accelrt.neuron._tensor cimport Tensor, tensor_write
from accelrt.raw cimport (
    NRT_TENSOR_USAGE_INPUT,
    nrt_model_info_t,
    nrt_model_t,
    nrt_tensor_info_array_t,
    nrt_tensor_info_t,
)

import os
from collections import deque
from types import MappingProxyType
from weakref import WeakSet

from accelrt._core.loader import load
from accelrt._core.setup_lock import setup_lock
from accelrt._core.tensor_info import find_aliases
from accelrt.errors import Busy, NeuronError
from accelrt.neuron import _diagnosis, _settings, _signature

cdef enum:
    AUTOMATIC = -1

cdef struct ModelState:
    Resource resource
    nrt_model_t* handle


cdef Status unload(Resource* resource) noexcept nogil:
    cdef ModelState* model = <ModelState*>resource
    return vendor.nrt_unload(model.handle) if model.handle != NULL else 0


cdef tuple as_ranks(rank, world_size):
    if rank is None and world_size is None:
        return 0, 0
    if rank is None or world_size is None:
        raise TypeError("rank and world_size go together")
    if not as_count(rank, "rank") < as_count(world_size, "world_size") <= UINT32_MAX:
        raise ValueError(f"rank must be below world_size, but they are {rank} and {world_size}")
    return rank, world_size


cdef object read_neff(source):
    if isinstance(source, (bytes, bytearray, memoryview)):
        return source
    with open(os.fspath(source), "rb") as file:
        return file.read()


@cython.final
cdef class Model(Handle):
    """Model(source, core=None, *, rank=None, world_size=None)\n--\n
    A compiled model, from a path or from bytes. A NEFF can hold native code, so load only those that you trust.

    `core` is the logical core that it starts on; by default the runtime chooses. A model with collectives
    needs `rank` and `world_size`. `inputs` and `outputs` describe its tensors by name. `aliases` gives,
    for each input that the model changes in place, the output that is the same tensor.
    """

    cdef ModelState state
    cdef object __weakref__
    cdef readonly object inputs
    cdef readonly object outputs
    cdef readonly object aliases
    cdef readonly int core
    cdef dict reported  # each side's tensors as the runtime has them, which may be with no dtype or the wrong one
    cdef object children

    def __init__(self, source, core=None, *, rank=None, world_size=None):
        ranks = as_ranks(rank, world_size)
        code = read_neff(source)
        if not len(code):
            _diagnosis.inspected(source, None)
        cdef Runtime runtime = running()
        _settings.refuse_async_execution(runtime.version)
        cdef int32_t first = runtime.check_core(0 if core is None else core)
        # Its tensors must go where it is, and an old runtime cannot tell where it put a model.
        if core is None and load("nrt")._has("nrt_get_model_info"):
            first = AUTOMATIC
        runtime.begin_child(self, &self.state.resource, unload)
        self.children = WeakSet()
        check(enter(&self.state.resource))
        try:
            self.place(code, first, ranks[0], ranks[1])
            self.read_signature(code, runtime.version)
        except NeuronError as error:
            if self.state.handle == NULL:
                _diagnosis.explain_refusal(source, error, ranks[1])
            raise
        finally:
            with nogil:
                leave(&self.state.resource, 0)
        self.own((deque(), deque()))  # what run() is not using: calls, and tensors to go beside resident ones

    @property
    def handle(self):
        """The nrt_model_t pointer, as an integer."""
        self.require_open()
        return <uintptr_t>self.state.handle

    cdef int place(self, code, int32_t first, uint32_t rank, uint32_t world_size) except -1:
        cdef nrt_model_info_t info = nrt_model_info_t(first)
        cdef size_t filled = 0
        cdef Span span
        cdef Status status
        _owner = host_span_from(code, &span, READABLE, "source")
        with nogil:
            if world_size:
                status = vendor.nrt_load_collectives(
                    span.ptr, span.nbytes, first, AUTOMATIC, rank, world_size, &self.state.handle
                )
            else:
                status = vendor.nrt_load(span.ptr, span.nbytes, first, AUTOMATIC, &self.state.handle)
            if status == 0 and first == AUTOMATIC:
                status = vendor.nrt_get_model_info(self.state.handle, &info, sizeof(info), &filled)
        check(status)
        self.core = info.vnc
        return 0

    cdef int read_signature(self, code, tuple version) except -1:
        cdef nrt_tensor_info_array_t* table = NULL
        cdef nrt_tensor_info_t* entry
        cdef Status status
        with nogil:
            status = vendor.nrt_get_model_tensor_info(self.state.handle, &table)
        check(status)
        inputs, outputs = {}, {}
        try:
            for index in range(table.tensor_count):
                entry = &(<nrt_tensor_info_t*>table.tensor_array)[index]
                name = entry.name[:sizeof(entry.name)].partition(b"\0")[0].decode("utf-8", "surrogateescape")
                shape = tuple([entry.shape[axis] for axis in range(entry.ndim if entry.shape != NULL else 0)])
                side = inputs if entry.usage == NRT_TENSOR_USAGE_INPUT else outputs
                side[name] = _signature.describe(name, shape, <int>entry.dtype, entry.size, version)
        finally:
            with nogil:
                status = vendor.nrt_free_model_tensor_info(table)
        check(status)
        self.reported = {"inputs": inputs, "outputs": outputs}
        inputs, outputs = _signature.corrected(inputs, outputs, code)
        self.inputs, self.outputs = MappingProxyType(inputs), MappingProxyType(outputs)
        self.aliases = MappingProxyType(find_aliases(inputs, outputs))
        return 0

    cdef dict checked(self, given, expected, str side):
        cdef Tensor tensor
        given = {} if given is None else given
        _signature.check_names(given, expected, side, False)
        for name, candidate in given.items():
            if type(candidate) is not Tensor:
                raise TypeError(f"{side}[{name!r}] must be a neuron.Tensor, not {type(candidate).__name__}")
            tensor = candidate
            tensor.require_open()
            dtype = dtype_name(tensor.element)
            if not _signature.fits(dtype, tensor.shape, tensor.state.nbytes, expected[name], self.reported[side][name]):
                raise _signature.mismatch(name, dtype, tensor.shape, expected, side)
        return dict(given)

    cdef Tensor allocate(self, info):
        return Tensor(info.shape, info.dtype_name, self.core)

    def bind(self, inputs=None, outputs=None):
        """A Call, with its tensors and tensor sets made once.

        `inputs` and `outputs` give tensors of your own by name, such as another call's; the rest are allocated.
        An aliased input and its output are one tensor, which may be given under either name.
        """
        self.owned()
        inputs, outputs = self.checked(inputs, self.inputs, "inputs"), self.checked(outputs, self.outputs, "outputs")
        doubt = _diagnosis.check_cores(inputs, outputs, self.core)
        for source, target in self.aliases.items():
            tensor = inputs.get(source, outputs.get(target))
            if outputs.get(target, tensor) is not tensor:
                raise ValueError(
                    f"inputs[{source!r}] and outputs[{target!r}] are two tensors, but the model changes one in place"
                )
            inputs[source] = outputs[target] = self.allocate(self.inputs[source]) if tensor is None else tensor
        cdef Call call = new_call(
            self,
            self.state.handle,
            {name: inputs[name] if name in inputs else self.allocate(info) for name, info in self.inputs.items()},
            {name: outputs[name] if name in outputs else self.allocate(info) for name, info in self.outputs.items()},
        )
        call.doubt = doubt
        with setup_lock():
            self.children.add(call)
        return call

    cdef int send(self, str name, object array, Tensor tensor) except -1:
        cdef Span span
        cdef Status status
        _owner = host_span_from(array, &span, READABLE, f"inputs[{name!r}]")
        if span.nbytes != tensor.state.nbytes or span.dtype != tensor.element or not tensor.has_shape_of(&span):
            dtype, shape = dtype_name(span.dtype), shape_of(&span)
            if not _signature.fits(dtype, shape, span.nbytes, self.inputs[name], self.reported["inputs"][name]):
                raise _signature.mismatch(name, dtype, shape, self.inputs, "inputs")
        with nogil:
            status = tensor_write(&tensor.state, span.ptr, 0, span.nbytes)
        return <int>check(status)

    def run(self, inputs):
        """Execute on host arrays and resident tensors by name, and return new NumPy arrays by name.

        Only the arrays are copied. The output that aliases a resident tensor is returned as that tensor.
        Threads may call it at once.
        """
        idle, idle_tensors = self.owned()
        if type(inputs) is not dict or inputs.keys() != self.inputs.keys():
            _signature.check_names(inputs, self.inputs, "inputs", True)
        for value in inputs.values():
            if type(value) is Tensor:
                return self.run_with_resident(inputs, idle_tensors)
        try:
            call = idle.pop()
        except IndexError:
            call = self.bind()
            (<Call>call).parent = None  # the model holds it, and a cycle would put off the unloading
        try:
            for name, tensor in call.inputs.items():
                self.send(name, inputs[name], tensor)
            call.execute()
            return {name: tensor.numpy() for name, tensor in call.outputs.items()}
        finally:
            idle.append(call)

    cdef dict run_with_resident(self, inputs, idle):
        """The call lasts for one run, since a kept one would keep the caller's tensors in the core's memory."""
        resident = {name: value for name, value in inputs.items() if type(value) is Tensor}
        stays = {target: resident[source] for source, target in self.aliases.items() if source in resident}
        try:
            own_inputs, own_outputs = idle.pop()
        except IndexError:
            own_inputs, own_outputs = {}, {}
        try:
            with self.bind(own_inputs | resident, own_outputs) as call:
                for name, tensor in call.inputs.items():
                    if name not in resident:
                        own_inputs[name] = tensor
                        self.send(name, inputs[name], tensor)
                own_outputs = {name: call.outputs[name] for name in self.outputs.keys() - self.aliases.values()}
                call.execute()
                outputs = {name: stays[name] if name in stays else out.numpy() for name, out in call.outputs.items()}
        finally:
            idle.append((own_inputs, own_outputs))
        return outputs

    def profile(self, path):
        """Trace its executions until the Profile that is returned is closed, as by `with`.

        The runtime then writes `path`, an NTFF file, which AWS's profiler reads together with the NEFF.
        """
        self.require_open()
        profile = start_profile(self, self.state.handle, path)
        with setup_lock():
            self.children.add(profile)
        return profile

    cdef int shut(self) except -1:
        with setup_lock():
            children = list(self.children or ())
        try:
            for child in children:
                child.close()
        finally:
            Handle.shut(self)
        return 0

    def __repr__(self):
        if self.closed or self.inputs is None:
            return "<accelrt.neuron.Model, closed>"
        return f"<accelrt.neuron.Model {list(self.inputs)} -> {list(self.outputs)}, on core {self.core}>"


# A trace of a model's executions, which the runtime writes in the NTFF format.

cdef object profiles = WeakSet()


cdef Status stop_profile(Resource* resource) noexcept nogil:
    cdef ProfileState* profile = <ProfileState*>resource
    return vendor.nrt_profile_stop(profile.filename) if profile.filename != NULL else 0


@cython.final
cdef class Profile(Handle):
    """Profile()\n--\n
    What Model.profile returns. close(), or the end of a `with`, writes the trace.
    """

    def __init__(self):
        raise TypeError("make a Profile with Model.profile()")


cdef Profile start_profile(Handle model, nrt_model_t* handle, object path):
    cdef Profile other, profile = Profile.__new__(Profile)
    cdef Status status
    profile.model, profile.filename = model, os.path.abspath(os.fsencode(path))  # the current folder may change
    cdef const char* filename = profile.filename
    with setup_lock():
        for other in profiles:  # the runtime knows a profile by its file alone
            if not other.closed and (other.model is model or other.filename == profile.filename):
                raise Busy(f"the profile that goes to {os.fsdecode(other.filename)} is still open")
        profile.begin(&profile.state.resource, NEURON_RUNTIME, model.resource, stop_profile)
        profiles.add(profile)
    try:
        open(path, "ab").close()  # the runtime would give only a status, and perhaps not until the end
        with nogil:
            status = enter(&profile.state.resource)
            if status == 0:
                status = vendor.nrt_profile_start(handle, filename)
                profile.state.filename = filename if status == 0 else NULL
                status = leave(&profile.state.resource, status)
        check(status)
    except BaseException:
        profile.close()
        raise
    return profile
