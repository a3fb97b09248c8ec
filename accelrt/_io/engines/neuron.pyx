"""The route to a Neuron tensor: through a host buffer.

The runtime's copies block, so one piece is copied while others are on the disk.
"""

from libc.stdint cimport int64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.neuron_memory cimport CALL, await_work_on
from accelrt._core.resource cimport enter_if_alive, leave
from accelrt._core.status cimport Status
from accelrt._io.engines.bounce cimport bounce_engine
from accelrt._io.engines.relay cimport complete_relay
from accelrt._io.state cimport Transfer, bytes_to_copy


cdef Status copy_one(const Transfer* item, char* host, int64_t nbytes) noexcept nogil:
    cdef Status status = enter_if_alive(&item.tensor.resource)
    if status < 0:
        return status
    await_work_on(item.tensor, <uintptr_t>item.ptr, nbytes, not item.write, CALL)
    if item.write:
        status = vendor.nrt_tensor_read(item.tensor.handle, host, <uintptr_t>item.ptr, nbytes)
    else:
        status = vendor.nrt_tensor_write(item.tensor.handle, host, <uintptr_t>item.ptr, nbytes)
    return leave(&item.tensor.resource, status)


cdef Status begin_copy(const Transfer* items, const Transfer* staged, int count) noexcept nogil:
    """Neighbours in both the tensor and the buffer are one copy."""
    cdef int first = 0, index
    cdef int64_t nbytes = 0
    cdef Status status = 0
    for index in range(1, count + 1):
        nbytes += bytes_to_copy(&staged[index - 1])
        if index < count and items[index].tensor == items[first].tensor:
            if items[index].ptr == items[first].ptr + nbytes and staged[index].ptr == staged[first].ptr + nbytes:
                continue
        if nbytes:
            status = status or copy_one(&items[first], staged[first].ptr, nbytes)
        first, nbytes = index, 0
    return status


cdef Status end_copy(const Transfer* item, Status copying) noexcept nogil:
    return 0


neuron_engine.pool_of, neuron_engine.begin_copy, neuron_engine.end_copy = bounce_engine.pool_of, begin_copy, end_copy
complete_relay(&neuron_engine)
