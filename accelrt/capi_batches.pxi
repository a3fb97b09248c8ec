# A C caller's batch: requests, whose buffers it holds and orders with streams itself; or one Neuron call.

from cpython.object cimport PyObject
from libc.errno cimport ENOENT, errno
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport strdup, strlen
from posix.unistd cimport getcwd

from accelrt._core.resource cimport enter, leave
from accelrt._core.status cimport NULL_POINTER, OUT_OF_MEMORY, Status, refused, stash_exception, system_failure
from accelrt._io.draft cimport joined
from accelrt._io.engines.paths cimport paths_engine, withdraw_all
from accelrt._io.file cimport File
from accelrt._io.scheduler cimport Scheduler, wait_job
from accelrt._io.state cimport FileState, Job, Request, Transfer
from accelrt._io.transfer cimport admit, admit_path
from accelrt.neuron._execution cimport Task

cdef struct Submission:
    Job job
    Task task       # only for a call
    Scheduler* scheduler
    char* results   # where the caller wants the first result,
    size_t stride   # and how far apart the others


cdef Status open_submission(Submission** made, Scheduler* scheduler, int64_t capacity) noexcept nogil:
    cdef Status status = enter(&scheduler.resource)
    if status < 0:
        return status
    cdef Submission* submission = <Submission*>calloc(1, sizeof(Submission))
    cdef Request* requests = <Request*>calloc(<size_t>capacity + 1, sizeof(Request))
    if submission == NULL or requests == NULL:
        free(submission)
        free(requests)
        return leave(&scheduler.resource, refused(OUT_OF_MEMORY))
    submission.scheduler, submission.job.requests, made[0] = scheduler, requests, submission
    return 0


cdef Status allow_direct(PyObject* file) noexcept with gil:
    try:
        return (<File>file).allow_direct()
    except BaseException as error:
        return stash_exception(error)


cdef Status keep_absolute(Request* request, const char* path) noexcept nogil:
    """The current folder may change before the request's turn comes."""
    cdef char* folder = NULL
    if path[0] == 0:
        return system_failure(ENOENT)
    if path[0] == b"/":
        request.path = strdup(path)
    else:
        folder = getcwd(NULL, 0)
        request.path = NULL if folder == NULL else joined(folder, strlen(folder), path)
    cdef Status status = 0 if request.path != NULL else system_failure(errno)
    free(folder)
    return status


cdef Status add_request(Submission* submission, FileState* file, const char* path, Transfer* transfer) noexcept nogil:
    cdef Request* request = &submission.job.requests[submission.job.count]
    if file == NULL and path == NULL:
        return refused(NULL_POINTER)
    cdef Status status = enter(&file.resource) if file != NULL else admit_path(transfer)
    if status < 0:
        return status
    submission.job.count += 1
    if file != NULL:
        status = admit(file, transfer)
        if status == 0 and transfer.direct and file.direct_descriptor < 0:
            status = allow_direct(file.owner)
    else:
        status = keep_absolute(request, path)
    request.transfer, request.file = transfer[0], file
    request.engine = transfer.engine if file != NULL else &paths_engine
    return status


cdef Status close_submission(Submission* submission) noexcept nogil:
    """Nothing of it is in flight."""
    cdef Status status = 0
    cdef int64_t index
    withdraw_all(&submission.job.claims)
    for index in range(submission.job.count):
        free(<char*>submission.job.requests[index].path)
        if submission.job.requests[index].file != NULL:
            status = leave(&submission.job.requests[index].file.resource, status)
    status = leave(&submission.scheduler.resource, status)
    free(submission.job.requests)
    free(submission)
    return status


cdef Status end_submission(Submission* submission) noexcept nogil:
    """Wait, hand out the results and free it. Returns the first failure, or 0."""
    cdef Status result, status = min(wait_job(&submission.job, -1, NULL), 0)
    cdef int64_t index
    if status < 0:  # it is the parent's, in a forked child
        return status
    if submission.task.call != NULL:
        status = leave(&submission.task.call.resource, min(submission.task.request.transfer.result, 0))
        free(submission)
        return status
    for index in range(submission.job.count):
        result = submission.job.requests[index].transfer.result
        (<Status*>(submission.results + index * submission.stride))[0] = result
        status = status or min(result, 0)
    result = close_submission(submission)
    return status or result
