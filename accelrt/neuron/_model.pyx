"""A NEFF that is loaded on a core."""

cimport cython
from libc.stdint cimport UINT32_MAX, int32_t, uint32_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.dtypes cimport dtype_name
from accelrt._core.resource cimport Handle, Resource, enter, leave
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
from accelrt.errors import FormatError, NeuronError
from accelrt.neuron import _settings, _signature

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


cdef int blame_the_file(source, cause) except -1:
    """The runtime says only that a NEFF is invalid."""
    from accelrt import neff

    try:
        neff.inspect(source)
    except FormatError as error:
        raise error from cause
    return 0


@cython.final
cdef class Model(Handle):
    """A compiled model, from a path or from bytes. A NEFF can hold native code, so load only those that you trust.

    `core` is the logical core that it starts on; by default the runtime chooses. A model with collectives
    needs `rank` and `world_size`. `inputs` and `outputs` describe its tensors by name.
    """

    cdef ModelState state
    cdef object __weakref__
    cdef readonly object inputs
    cdef readonly object outputs
    cdef readonly int core
    cdef object calls

    def __init__(self, source, core=None, *, rank=None, world_size=None):
        ranks = as_ranks(rank, world_size)
        code = read_neff(source)
        if not len(code):
            blame_the_file(source, None)
        cdef Runtime runtime = running()
        _settings.refuse_async_execution(runtime.version)
        cdef int32_t first = runtime.check_core(0 if core is None else core)
        # Its tensors must go where it is, and an old runtime cannot tell where it put a model.
        if core is None and load("nrt")._has("nrt_get_model_info"):
            first = AUTOMATIC
        runtime.adopt(self, &self.state.resource, unload)
        self.calls = WeakSet()
        check(enter(&self.state.resource))
        try:
            self.place(code, first, ranks[0], ranks[1])
            self.read_signature(runtime.version)
        except NeuronError as error:
            if self.state.handle == NULL:
                blame_the_file(source, error)
            raise
        finally:
            with nogil:
                leave(&self.state.resource, 0)
        self.own((deque(),))  # the calls that run() is not using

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

    cdef int read_signature(self, tuple version) except -1:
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
        self.inputs, self.outputs = MappingProxyType(inputs), MappingProxyType(outputs)
        return 0

    cdef dict tensors_for(self, given, expected, str side):
        cdef Tensor tensor
        given = {} if given is None else given
        _signature.check_names(given, expected, side, False)
        for name, candidate in given.items():
            if type(candidate) is not Tensor:
                raise TypeError(f"{side}[{name!r}] must be a neuron.Tensor, not {type(candidate).__name__}")
            tensor, info = candidate, expected[name]
            tensor.require_open()
            fits = (dtype_name(tensor.element), tensor.shape) == (info.dtype_name, info.shape)
            if not (fits or (info.note and tensor.state.nbytes == info.nbytes)):
                raise _signature.mismatch(name, dtype_name(tensor.element), tensor.shape, expected, side)
        return {
            name: given[name] if name in given else Tensor(info.shape, info.dtype_name, self.core)
            for name, info in expected.items()
        }

    def bind(self, inputs=None, outputs=None):
        """A Call, with its tensors and tensor sets made once.

        `inputs` and `outputs` give tensors of your own by name, such as another call's; the rest are allocated.
        """
        self.owned()
        cdef Call call = new_call(
            self,
            self.state.handle,
            self.tensors_for(inputs, self.inputs, "inputs"),
            self.tensors_for(outputs, self.outputs, "outputs"),
        )
        with setup_lock():
            self.calls.add(call)
        return call

    cdef int send(self, str name, object array, Tensor tensor) except -1:
        cdef Span span
        cdef Status status
        _owner = host_span_from(array, &span, READABLE, f"inputs[{name!r}]")
        if span.nbytes != tensor.state.nbytes or not (
            (span.dtype == tensor.element and tensor.has_shape_of(&span)) or self.inputs[name].note
        ):
            raise _signature.mismatch(name, dtype_name(span.dtype), shape_of(&span), self.inputs, "inputs")
        with nogil:
            status = tensor_write(&tensor.state, span.ptr, 0, span.nbytes)
        return <int>check(status)

    def run(self, inputs):
        """Execute on host arrays by name, and return new NumPy arrays by name. Threads may call it at once."""
        idle = self.owned()[0]
        if type(inputs) is not dict or inputs.keys() != self.inputs.keys():
            _signature.check_names(inputs, self.inputs, "inputs", True)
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

    cdef int shut(self) except -1:
        with setup_lock():
            calls = list(self.calls or ())
        try:
            for call in calls:
                call.close()
        finally:
            Handle.shut(self)
        return 0

    def __repr__(self):
        if self.closed or self.inputs is None:
            return "<accelrt.neuron.Model, closed>"
        return f"<accelrt.neuron.Model {list(self.inputs)} -> {list(self.outputs)}, on core {self.core}>"
