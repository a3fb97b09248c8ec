from accelrt._core.dtypes cimport DType


cdef int pack_scalar(object value, DType dtype, void* target, str name) except -1
