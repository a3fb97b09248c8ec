cimport cython

from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cufile._driver cimport Driver
from accelrt.raw cimport CUfileHandle_t


@cython.final
cdef class Verdict:
    cdef bint direct    # GPUDirect Storage is proven
    cdef bint known     # it is proven or disproven
    cdef str grounds


cdef Verdict unknown(object grounds)
cdef Status register_descriptor(int descriptor, CUfileHandle_t* handle) noexcept nogil
cdef Status deregister_handle(CUfileHandle_t handle) noexcept nogil
cdef Verdict known_verdict(Driver driver, int descriptor)
cdef Verdict test_file(Driver driver, int descriptor, CUfileHandle_t handle, ContextState* context)
