from accelrt._core.status cimport Status
from accelrt._io.state cimport Job, Request
from accelrt.neuron._call cimport CallState

cdef struct Task:
    Request request
    CallState* call


# For a C caller, whose job and task are all zeros. After a success, it leaves the call once the job is done.
cdef Status submit_task(Job* job, Task* task, CallState* call) noexcept nogil
