# A C caller's batch: requests, whose buffers it holds and orders with streams itself; or one Neuron call.

from cpython.object cimport PyObject
from libc.errno cimport ENOENT, errno
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport strdup, strlen
from posix.unistd cimport getcwd

from accelrt._core.arguments cimport multiply_overflows
from accelrt._core.resource cimport enter, leave
from accelrt._core.status cimport (
    BAD_REQUEST,
    NEGATIVE_ARGUMENT,
    NULL_POINTER,
    OUT_OF_MEMORY,
    OUT_OF_RANGE,
    Status,
    refused,
    stash_exception,
    system_failure,
)
from accelrt._io.draft cimport joined
from accelrt._io.engines.paths cimport paths_engine, withdraw_all
from accelrt._io.engines.system_calls cimport has_direct_descriptor
from accelrt._io.file cimport File
from accelrt._io.layouts cimport Pages, Rows, lay_out_pages, outcome_of_path
from accelrt._io.scheduler cimport Scheduler, accept_job, start_job, submit_job, wait_job
from accelrt._io.state cimport FileState, Job, Request, Transfer
from accelrt._io.transfer cimport admit, admit_path
from accelrt.neuron._execution cimport Task

cdef struct Submission:
    Job job
    Task task       # only for a call
    Scheduler* scheduler
    char* results   # where the caller wants the first result,
    size_t stride   # and how far apart the others
    const char** paths  # only for pages, whose requests share them; NULL ends the list


cdef Status open_submission(Submission** made, Scheduler* scheduler, int flags, int priority) noexcept nogil:
    cdef Status status = enter(&scheduler.resource)
    if status < 0:
        return status
    cdef Submission* submission = <Submission*>calloc(1, sizeof(Submission))
    if submission == NULL:
        return leave(&scheduler.resource, refused(OUT_OF_MEMORY))
    cdef Job* job = &submission.job
    job.write, job.sync, job.priority = flags & QUEUE_WRITE != 0, flags & QUEUE_SYNC != 0, priority
    job.allows_holes, job.skips_existing = flags & QUEUE_REPLACE != 0, flags & QUEUE_SKIP_EXISTING != 0
    submission.scheduler, made[0] = scheduler, submission
    return 0


cdef Status allow_direct(PyObject* file) noexcept with gil:
    try:
        return (<File>file).allow_direct()
    except BaseException as error:
        return stash_exception(error)


cdef Status keep_absolute(const char** kept, const char* path) noexcept nogil:
    """The current folder may change before the request's turn comes."""
    cdef char* folder = NULL
    if path[0] == 0:
        return system_failure(ENOENT)
    if path[0] == b"/":
        kept[0] = strdup(path)
    else:
        folder = getcwd(NULL, 0)
        kept[0] = NULL if folder == NULL else joined(folder, strlen(folder), path)
    cdef Status status = 0 if kept[0] != NULL else system_failure(errno)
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
        if status == 0 and transfer.direct and not has_direct_descriptor(file):
            status = allow_direct(file.owner)
    else:
        status = keep_absolute(&request.path, path)
    request.transfer, request.file = transfer[0], file
    request.engine = transfer.engine if file != NULL else &paths_engine
    return status


cdef Status check_listing(const pages_t* given) noexcept nogil:
    cdef int64_t index
    if given.struct_size != sizeof(pages_t):
        return refused(BAD_REQUEST)
    if given.path_count < 0 or given.pool_count < 1 or given.pages_per_path < 0:
        return refused(NEGATIVE_ARGUMENT)
    if multiply_overflows(given.path_count, given.pages_per_path, &index):
        return refused(OUT_OF_RANGE)
    if given.pools == NULL or (index and given.numbers == NULL):
        return refused(NULL_POINTER)
    for index in range(given.path_count):
        if given.paths == NULL or given.paths[index] == NULL or given.results == NULL:
            return refused(NULL_POINTER)
    for index in range(given.pool_count):
        if given.pools[index].struct_size != sizeof(pool_t):
            return refused(BAD_REQUEST)
    return 0


cdef Status add_pages(Submission* submission, const pages_t* given, bint direct) noexcept nogil:
    cdef Rows* pools = <Rows*>calloc(given.pool_count, sizeof(Rows))
    cdef int64_t* ends = <int64_t*>calloc(given.path_count + 1, sizeof(int64_t))
    cdef const char** paths = <const char**>calloc(given.path_count + 1, sizeof(char*))
    cdef Pages pages = Pages(paths, given.path_count, pools, given.pool_count, given.numbers, ends, direct)
    cdef Status status = 0 if pools != NULL and ends != NULL and paths != NULL else refused(OUT_OF_MEMORY)
    cdef const pool_t* pool
    cdef int64_t index
    submission.paths, submission.results = paths, <char*>given.results
    for index in range(given.pool_count if status == 0 else 0):
        pool = &given.pools[index]
        pools[index] = Rows(
            <char*>pool.ptr, pool.page_count, pool.page_bytes, pool.pitch or pool.page_bytes, pool.device, NULL
        )
    for index in range(given.path_count if status == 0 else 0):
        ends[index] = (index + 1) * given.pages_per_path
        status = status or keep_absolute(&paths[index], given.paths[index])
    status = status or lay_out_pages(&submission.job, &pages, &index)
    free(pools)
    free(ends)
    return status


cdef Status close_submission(Submission* submission) noexcept nogil:
    """Nothing of it is in flight."""
    cdef Status status = 0
    cdef int64_t index = 0
    withdraw_all(&submission.job.claims)
    while submission.paths != NULL and submission.paths[index] != NULL:
        free(<char*>submission.paths[index])
        index += 1
    free(submission.paths)
    for index in range(0 if submission.job.is_paged else submission.job.count):
        free(<char*>submission.job.requests[index].path)
        if submission.job.requests[index].file != NULL:
            status = leave(&submission.job.requests[index].file.resource, status)
    status = leave(&submission.scheduler.resource, status)
    free(submission.job.requests)
    free(submission)
    return status


cdef Status start_submission(Submission* submission, Status so_far, batch_t* batch) noexcept nogil:
    """If it fails, or has failed so far, it is closed."""
    cdef Status status = so_far or start_job(&submission.job)
    if status == 0:
        accept_job(submission.scheduler, &submission.job, False)
        status = submit_job(&submission.job, False)
    if status < 0:
        close_submission(submission)
    else:
        batch[0] = <batch_t>submission
    return status


cdef Status end_submission(Submission* submission) noexcept nogil:
    """Wait, hand out the results and free it. Returns the first failure, or 0."""
    cdef Status result, status = min(wait_job(&submission.job, -1, NULL), 0)
    cdef int64_t index = 0, place
    if status < 0:  # it is the parent's, in a forked child
        return status
    if submission.task.call != NULL:
        status = leave(&submission.task.call.resource, min(submission.task.request.transfer.result, 0))
        free(submission)
        return status
    while index < submission.job.count:
        if submission.job.is_paged:
            place = submission.job.requests[index].number * sizeof(Status)
            result = outcome_of_path(&submission.job, &index)
        else:
            place, result, index = index * submission.stride, submission.job.requests[index].transfer.result, index + 1
        (<Status*>(submission.results + place))[0] = result
        status = status or min(result, 0)
    result = close_submission(submission)
    return status or result
