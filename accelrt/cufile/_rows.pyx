"""Read evenly spaced rows of a file, with no Python object for each."""

from libc.stdint cimport int64_t

from accelrt.cufile._file cimport File
from accelrt.cufile._requests cimport Requests
from accelrt.cufile._state cimport Request


cdef void divide_last(Requests requests, int64_t count, int64_t pitch) noexcept:
    """The last request has been checked for all the rows together."""
    cdef Request* rows = &requests.noticed.job.requests[requests.noticed.job.count - 1]
    cdef int64_t row
    rows.transfer.size //= count
    for row in range(1, count):
        rows[row] = rows[0]
        rows[row].transfer.ptr += row * rows.transfer.size
        rows[row].transfer.offset += row * pitch
    requests.noticed.job.count += count - 1


def submit_rows(File file, list reads, bint direct):
    """Start each (buf, buf_offset, offset, width, count, pitch) on the default queue. The rows are packed in `buf`.

    The future has a byte count for each row.
    """
    cdef Requests requests = file.begin_requests(sum([read[4] for read in reads]), False, None, None, 0)
    requests.direct = direct
    try:
        if direct and file.state.direct_descriptor < 0:
            file.open_direct()
        for buf, buf_offset, offset, width, count, pitch in reads:
            requests.add(&file.state, NULL, buf, offset, width * count, buf_offset)
            divide_last(requests, count, pitch)
    except BaseException:
        requests.let_go()
        raise
    return requests.submit()
