from accelrt.cuda._array cimport Array
from accelrt.cufile._file cimport File
from accelrt.plan._step cimport Step


cdef Step file_step(File file, buf, offset, stride, size, buf_offset, buf_stride, bint write)
cdef Step copy_step(target, source, stream, size, tuple target_walk, tuple source_walk)
cdef Step fill_step(Array array, value, stream)
