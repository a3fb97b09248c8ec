from libc.stdint cimport int64_t

from accelrt._core.neuron_memory cimport TensorState
from accelrt._core.signals cimport Watch
from accelrt._core.status cimport Status
from accelrt._io.scheduler cimport Scheduler
from accelrt._io.state cimport FileState, Job

# An array, as what its first axis indexes: its rows, or a pool's pages.
cdef struct Rows:
    char* ptr
    int64_t count
    int64_t width
    int64_t pitch
    int device
    TensorState* tensor  # as in a Transfer

cdef struct Pages:
    const char** paths  # absolute
    int64_t path_count
    const Rows* pools
    int64_t pool_count
    const int64_t* numbers
    const int64_t* ends  # where each path's numbers end
    bint direct


# These make the requests of a job whose `write` is set, and which has none. Its maker frees them in any case.
# If one of the offsets or numbers is refused, `culprit` is set to its index.
cdef Status lay_out_rows(
    Job* job, FileState* file, const Rows* rows, const int64_t* offsets, int64_t* culprit
) noexcept nogil
cdef Status lay_out_pages(Job* job, const Pages* pages, int64_t* culprit) noexcept nogil
# In place of pools, `numbers` has the address on the device, the size and the offset of each page.
cdef Status lay_out_addresses(Job* job, const Pages* pages, int device) noexcept nogil

# Of a job that is done. The bytes of all its rows, or a failure; SHORT_COUNT sets `culprit` to the row.
cdef Status outcome_of_rows(const Job* job, const Rows* rows, int64_t* culprit) noexcept nogil
# The count or the failure of the path whose requests start at `index`, which it moves on to the next path's.
cdef Status outcome_of_path(const Job* job, int64_t* index) noexcept nogil

# What those would refuse, for a caller that runs later. `offsets` may be NULL.
cdef Status check_rows(
    FileState* file, const Rows* rows, const int64_t* offsets, bint write, int64_t* culprit
) noexcept nogil
cdef Status check_pages(const Pages* pages, bint write, int64_t* culprit) noexcept nogil

# These block, and order nothing with a stream.
cdef Status move_rows(
    FileState* file, const Rows* rows, const int64_t* offsets, bint write, Watch* watch, int64_t* culprit
) noexcept nogil
# `options` has no requests. A path that fails or is short sets `failed_path`.
cdef Status move_pages(
    Scheduler* scheduler, const Job* options, const Pages* pages, Watch* watch, int64_t* culprit, int64_t* failed_path
) noexcept nogil
