"""The requests of a C caller, who holds their buffers and orders them with streams itself."""

from cpython.object cimport PyObject
from libc.errno cimport ENOENT, errno
from libc.stdlib cimport calloc, free
from libc.string cimport strdup, strlen
from posix.unistd cimport getcwd

from accelrt._core.resource cimport enter, leave
from accelrt._core.span cimport HOST
from accelrt._core.status cimport NO_SUCH_DEVICE, NULL_POINTER, OUT_OF_MEMORY, refused, stash_exception, system_failure
from accelrt.cuda._context cimport existing_context, primary_context
from accelrt.cufile._claim cimport joined
from accelrt.cufile._file cimport File
from accelrt.cufile._paths cimport withdraw_all
from accelrt.cufile._scheduler cimport wait_job
from accelrt.cufile._state cimport Request
from accelrt.cufile._transfer cimport admit, check_numbers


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


cdef Status prepare_late(PyObject* file, int device) noexcept with gil:
    """A file's first direct transfer, or with no file, a device's first use."""
    try:
        if file != NULL:
            (<File>file).allow_direct()
        else:
            primary_context(device)
        return 0
    except BaseException as error:
        return stash_exception(error)


cdef Status admit_path(const char* path, const Transfer* transfer) noexcept nogil:
    if path == NULL:
        return refused(NULL_POINTER)
    if transfer.device < HOST:
        return refused(NO_SUCH_DEVICE)
    if transfer.device != HOST and existing_context(transfer.device) == NULL:
        return check_numbers(transfer) or prepare_late(NULL, transfer.device)
    return check_numbers(transfer)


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
    cdef Status status = enter(&file.resource) if file != NULL else admit_path(path, transfer)
    if status < 0:
        return status
    submission.job.count += 1
    if file != NULL:
        status = admit(file, transfer)
        if status == 0 and transfer.direct and file.direct_descriptor < 0:
            status = prepare_late(file.owner, HOST)
    else:
        status = keep_absolute(request, path)
    request.transfer, request.file = transfer[0], file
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
    for index in range(submission.job.count):
        result = submission.job.requests[index].transfer.result
        (<Status*>(submission.results + index * submission.stride))[0] = result
        status = status or min(result, 0)
    result = close_submission(submission)
    return status or result
