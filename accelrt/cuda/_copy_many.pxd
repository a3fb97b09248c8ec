from libc.stdint cimport int64_t

from accelrt._core.status cimport Status
from accelrt.cuda._moves cimport Copy
from accelrt.cuda._work cimport Work

cdef Status enqueue_batch(const Work* work, Copy* copies, int64_t count) noexcept nogil
