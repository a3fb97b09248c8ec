from libc.stdint cimport int64_t

from accelrt._core.status cimport Status
from accelrt.cufile._job cimport Job
from accelrt.cufile._scheduler cimport Scheduler
from accelrt.cufile._state cimport FileState, Transfer

cdef struct Submission:
    Job job
    Scheduler* scheduler
    char* results   # where the caller wants the first result,
    size_t stride   # and how far apart the others


cdef Status open_submission(Submission** made, Scheduler* scheduler, int64_t capacity) noexcept nogil
cdef Status add_request(Submission* submission, FileState* file, const char* path, Transfer* transfer) noexcept nogil
cdef Status end_submission(Submission* submission) noexcept nogil
cdef Status close_submission(Submission* submission) noexcept nogil
