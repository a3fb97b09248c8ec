cimport cython

from accelrt._core cimport vendor
from accelrt._core.neuron_memory cimport CALL, TRANSFER, Footprint, await_work
from accelrt._core.resource cimport Handle, Resource, enter_alone, is_open, leave
from accelrt._core.status cimport CLOSED, Status, refused
from accelrt.raw cimport nrt_model_t, nrt_tensor_set_t

cdef struct CallState:
    Resource resource
    nrt_model_t* model
    nrt_tensor_set_t* sets[2]  # inputs, outputs
    Resource** tensors         # each is entered while the sets exist
    int tensor_count
    Footprint footprint


@cython.final
cdef class Call(Handle):
    cdef CallState state
    cdef object __weakref__
    cdef object parent
    cdef str doubt  # why the runtime may refuse its tensors, or None

    cdef int fill_set(self, int side, dict tensors) except -1
    cdef object failure(self, Status status)


cdef Call new_call(Handle loaded, nrt_model_t* handle, dict inputs, dict outputs)


cdef inline Status execute_entered(CallState* call) noexcept nogil:
    """The step, for a caller that has the call to itself."""
    if not is_open(call.resource.parent):
        return refused(CLOSED)
    await_work(&call.footprint, CALL | TRANSFER)
    return vendor.nrt_execute(call.model, call.sets[0], call.sets[1])


cdef inline Status call_execute(CallState* call) noexcept nogil:
    return enter_alone(&call.resource) or leave(&call.resource, execute_entered(call))
