"""Submit reads of evenly spaced rows of a file."""

from accelrt.cufile._file cimport File
from accelrt.cufile._requests cimport Requests
from accelrt.cufile._state cimport Request


def submit_rows(File file, list reads, bint direct):
    """Start each (buf, buf_offset, offset, width, count, pitch) on the default queue, and return a Future.

    The rows are packed in `buf`, which must be in host memory if there are several.
    """
    cdef Requests requests = file.begin_requests(len(reads), False, None, None, 0)
    cdef Request* request
    requests.direct = direct
    try:
        if direct and file.state.direct_descriptor < 0:
            file.open_direct()
        for buf, buf_offset, offset, width, count, pitch in reads:
            requests.add(&file.state, NULL, buf, offset, width * count, buf_offset)
            if count > 1:
                request = &requests.noticed.job.requests[requests.noticed.job.count - 1]
                request.width, request.pitch = width, pitch
    except BaseException:
        requests.let_go()
        raise
    return requests.submit()
