from accelrt._core.resource cimport Handle
from accelrt.cufile._state cimport FileState


cdef inline int main_descriptor(const FileState* file) noexcept nogil:
    return file.direct_descriptor if file.direct else file.descriptor


cdef int force_cufile(Handle owner, FileState* file) except -1
cdef object first_device_in_use()
cdef tuple find_route(Handle owner, FileState* file, str backend, object device)
