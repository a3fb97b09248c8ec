"""A model with its tensors and tensor sets, ready to execute."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free

from accelrt._core.neuron_memory cimport Touch
from accelrt._core.resource cimport NEURON_RUNTIME, enter
from accelrt._core.status cimport check, exception_for, first_failure
from accelrt.neuron._tensor cimport Tensor

from types import MappingProxyType

from accelrt.errors import NeuronError, NumericalError

cdef object submit_call = None  # imported on first use, since it brings the scheduler with it


cdef Status destroy_call(Resource* resource) noexcept nogil:
    cdef CallState* call = <CallState*>resource
    cdef Status status = 0
    cdef int index
    for index in range(2):
        if call.sets[index] != NULL:
            status = first_failure(status, vendor.nrt_destroy_tensor_set(&call.sets[index]))
    for index in range(call.tensor_count):
        status = leave(call.tensors[index], status)
    free(call.tensors)
    free(call.footprint.touches)
    return status


cdef Call new_call(Handle loaded, nrt_model_t* handle, dict inputs, dict outputs):
    cdef Call call = Call.__new__(Call)
    cdef Tensor tensor
    call.begin(&call.state.resource, NEURON_RUNTIME, loaded.resource, destroy_call)
    call.parent, call.state.model = loaded, handle
    call.own((MappingProxyType(inputs), MappingProxyType(outputs)))
    call.state.tensors = <Resource**>calloc(len(inputs) + len(outputs) + 1, sizeof(Resource*))
    cdef Touch* touches = <Touch*>calloc(len(inputs) + len(outputs) + 1, sizeof(Touch))
    call.state.footprint = Footprint(touches, len(inputs) + len(outputs), len(outputs), False)
    if call.state.tensors == NULL or touches == NULL:
        raise MemoryError
    for index, tensor in enumerate([*outputs.values(), *inputs.values()]):
        touches[index] = Touch(tensor.state.place, tensor.state.place + tensor.state.nbytes)
    call.fill_set(0, inputs)
    call.fill_set(1, outputs)
    return call


@cython.final
cdef class Call(Handle):
    """Call()\n--\n
    What Model.bind returns. One Call runs once at a time; several on one model run at once.
    """

    def __init__(self):
        raise TypeError("make a Call with Model.bind()")

    cdef int fill_set(self, int side, dict tensors) except -1:
        cdef CallState* state = &self.state
        cdef Tensor tensor
        cdef const char* key
        cdef Status status
        with nogil:
            status = vendor.nrt_allocate_tensor_set(&state.sets[side])
        check(status)
        for name, tensor in tensors.items():
            encoded = name.encode("utf-8", "surrogateescape")
            key = encoded
            check(enter(&tensor.state.resource))
            state.tensors[state.tensor_count] = &tensor.state.resource
            state.tensor_count += 1
            if tensor.state.nbytes == 0:
                continue
            with nogil:
                status = vendor.nrt_add_tensor_to_tensor_set(state.sets[side], key, tensor.state.handle)
            check(status)
        return 0

    @property
    def inputs(self):
        """Its input tensors, by name."""
        inputs, _outputs = self.owned()
        return inputs

    @property
    def outputs(self):
        """Its output tensors, by name."""
        _inputs, outputs = self.owned()
        return outputs

    @property
    def handles(self):
        """The nrt_tensor_set_t pointers of its inputs and of its outputs, as integers."""
        self.require_open()
        return <uintptr_t>self.state.sets[0], <uintptr_t>self.state.sets[1]

    cdef object failure(self, Status status):
        error = exception_for(status)
        if isinstance(error, NumericalError) and not self.closed:
            error.outputs = {name: tensor.numpy() for name, tensor in self.outputs.items() if not tensor.closed}
        elif isinstance(error, NeuronError) and error.name == "NRT_INVALID" and self.doubt:
            return NeuronError(error.function, error.code, error.name, self.doubt)
        return error

    def execute(self):
        """Run the model on the input tensors, and wait until the output tensors hold its results."""
        cdef Status status
        with nogil:
            status = call_execute(&self.state)
        if status < 0:
            raise self.failure(status)

    def submit(self):
        """Start execute() on a native thread, and return a Future. It holds the tensors, and finishes after close().

        It comes after the submitted calls that write a tensor which it uses, or use one which it writes.
        """
        global submit_call
        if submit_call is None:
            from accelrt.neuron import _execution

            submit_call = _execution.submit
        return submit_call(self)
