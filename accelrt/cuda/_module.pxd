cimport cython
from libc.stdint cimport int64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._memory cimport Memory
from accelrt.raw cimport CUmodule

cdef struct ModuleState:
    Resource resource
    ContextState* context
    CUmodule handle


@cython.final
cdef class Module(Handle):
    cdef ModuleState state
    cdef object __weakref__

    cdef Memory keeper(self)


cdef Status find_variable(ModuleState* module, const char* name, void** address, int64_t* nbytes) noexcept nogil
cdef bytes as_symbol(str name)
