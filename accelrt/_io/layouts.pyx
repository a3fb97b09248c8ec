"""Turn rows and pages, which are given as arrays, into a job's requests, and the job's results into theirs."""

from libc.stdint cimport INT64_MAX, uintptr_t
from libc.stdlib cimport calloc, free, malloc, qsort
from libc.string cimport memset

from accelrt._core.arguments cimport add_overflows, multiply_overflows
from accelrt._core.neuron_memory cimport TRANSFER, await_work_on
from accelrt._core.resource cimport enter, leave
from accelrt._core.status cimport (
    ABORTED,
    NEGATIVE_ARGUMENT,
    NO_SUCH_PAGE,
    OUT_OF_MEMORY,
    OUT_OF_RANGE,
    PAGE_TWICE,
    ROWS_OVERLAP,
    SHORT_COUNT,
    refused,
)
from accelrt._io.engines.choice cimport default_scheduler
from accelrt._io.engines.paths cimport paths_engine, withdraw_all
from accelrt._io.engines.rows cimport is_worth_gathering, rows_engine
from accelrt._io.scheduler cimport run_job, start_job
from accelrt._io.state cimport RUN_BYTES, Request, Transfer
from accelrt._io.threads cimport copier_count
from accelrt._io.transfer cimport admit, admit_path

cdef enum:
    LEAST_GATHERED = 1024  # fewer rows are not worth another thread


cdef Status make_room(Job* job, int64_t count) noexcept nogil:
    job.requests, job.count = <Request*>calloc(<size_t>count + 1, sizeof(Request)), 0
    return 0 if job.requests != NULL else refused(OUT_OF_MEMORY)


cdef Request* add_request(Job* job, const Transfer* model, char* ptr, int64_t size, int64_t offset) noexcept nogil:
    cdef Request* request = &job.requests[job.count]
    request.transfer, job.count = model[0], job.count + 1
    request.transfer.ptr, request.transfer.size, request.transfer.offset = ptr, size, offset
    return request


cdef Status describe_all(Transfer* whole, const Rows* rows, bint write, bint direct) noexcept nogil:
    whole[0] = Transfer(rows.ptr, 0, 0, rows.device, write, direct, 0, rows.tensor, NULL)
    if rows.count < 0 or rows.width < 0 or rows.pitch < rows.width:
        return refused(NEGATIVE_ARGUMENT)
    if multiply_overflows(rows.count, rows.pitch, &whole.size):
        return refused(OUT_OF_RANGE)
    whole.size = rows.count * rows.width
    return 0


cdef struct Ranked:
    int64_t value
    int64_t index


cdef int compare_ranked(const void* first, const void* second) noexcept nogil:
    cdef const Ranked* one = <const Ranked*>first
    cdef const Ranked* other = <const Ranked*>second
    return (one.value > other.value) - (one.value < other.value) or (1 if one.index > other.index else -1)


cdef Status find_clash(
    const int64_t* values, int64_t count, int64_t distance, Ranked** order, int64_t* culprit
) noexcept nogil:
    """1 if two of them are closer than `distance`. If it has to sort them it sets `order`, which the caller frees."""
    cdef int64_t index = 1
    while index < count and values[index] - values[index - 1] >= distance:
        index += 1
    if index >= count or distance == 0:
        return 0
    cdef Ranked* ranked = <Ranked*>malloc(count * sizeof(Ranked))
    if ranked == NULL:
        return refused(OUT_OF_MEMORY)
    for index in range(count):
        ranked[index] = Ranked(values[index], index)
    qsort(ranked, count, sizeof(Ranked), compare_ranked)
    order[0] = ranked
    for index in range(1, count):
        if ranked[index].value - ranked[index - 1].value < distance:
            culprit[0] = ranked[index].index
            return 1
    return 0


cdef Status check_offsets(
    const Rows* rows, const int64_t* offsets, bint write, Ranked** order, int64_t* culprit
) noexcept nogil:
    cdef int64_t row
    for row in range(rows.count):
        if not 0 <= offsets[row] <= INT64_MAX - rows.width:
            culprit[0] = row
            return refused(NEGATIVE_ARGUMENT if offsets[row] < 0 else OUT_OF_RANGE)
    cdef Status clash = find_clash(offsets, rows.count, rows.width, order, culprit) if write else 0
    return refused(ROWS_OVERLAP) if clash > 0 else clash


cdef Status check_rows(
    FileState* file, const Rows* rows, const int64_t* offsets, bint write, int64_t* culprit
) noexcept nogil:
    cdef Transfer whole
    cdef Ranked* order = NULL
    cdef Status status = describe_all(&whole, rows, write, False) or enter(&file.resource)
    status = status or leave(&file.resource, admit(file, &whole))
    status = status or (0 if offsets == NULL else check_offsets(rows, offsets, write, &order, culprit))
    free(order)
    return status


cdef inline bint follows_on(const Rows* rows, const int64_t* offsets, int64_t row) noexcept nogil:
    """From the row before it, both in the file and in memory."""
    return row > 0 and offsets[row] == offsets[row - 1] + rows.width and rows.pitch == rows.width


cdef Status lay_out_gathers(
    Job* job, FileState* file, const Transfer* whole, const Rows* rows, const int64_t* offsets
) noexcept nogil:
    cdef int64_t share = max(rows.count // (4 * copier_count()), <int64_t>LEAST_GATHERED), row = 0, count
    cdef int64_t left = (rows.count - 1) // min(share, max(RUN_BYTES // rows.width, 1)) + 1
    cdef Request* request
    cdef Status status = make_room(job, left)
    while status == 0 and left:
        count = (rows.count - row) // left
        request = add_request(job, whole, rows.ptr + row * rows.width, count * rows.width, 0)
        request.engine, request.file, request.width, request.places = &rows_engine, file, rows.width, offsets + row
        row, left = row + count, left - 1
    return status


cdef Status lay_out_stretches(
    Job* job, FileState* file, const Transfer* whole, const Rows* rows, const int64_t* offsets, const Ranked* order
) noexcept nogil:
    cdef Request* request = NULL
    cdef int64_t row, rank, stretches = 0
    for row in range(rows.count):
        stretches += not follows_on(rows, offsets, row)
    if rows.pitch == rows.width and is_worth_gathering(file, whole, stretches):
        return lay_out_gathers(job, file, whole, rows, offsets)
    cdef Status status = make_room(job, stretches)
    for rank in range(rows.count if status == 0 else 0):
        row = rank if order == NULL else order[rank].index
        if not follows_on(rows, offsets, row):
            request = add_request(job, whole, rows.ptr + row * rows.pitch, 0, offsets[row])
            request.engine, request.file = whole.engine, file
        request.transfer.size += rows.width
    return status


cdef Status lay_out_rows(
    Job* job, FileState* file, const Rows* rows, const int64_t* offsets, int64_t* culprit
) noexcept nogil:
    """The caller has entered the file. The offsets must last as long as the job."""
    cdef Transfer whole
    cdef Ranked* order = NULL
    cdef Status status = describe_all(&whole, rows, job.write, False) or admit(file, &whole)
    status = status or check_offsets(rows, offsets, job.write, &order, culprit)
    if status == 0:
        status = lay_out_stretches(job, file, &whole, rows, offsets, order) if whole.size else make_room(job, 0)
    free(order)
    return status


cdef inline int64_t start_of(const Pages* pages, int64_t path) noexcept nogil:
    return pages.ends[path - 1] if path else 0


cdef Status check_pages(const Pages* pages, bint write, int64_t* culprit) noexcept nogil:
    cdef int64_t count = start_of(pages, pages.path_count), fewest = INT64_MAX, width = 0, index
    for index in range(pages.pool_count):
        fewest = min(fewest, pages.pools[index].count)
        if add_overflows(width, pages.pools[index].width, &width):
            return refused(OUT_OF_RANGE)
    if multiply_overflows(count, max(width, pages.pool_count + 1), &width):
        return refused(OUT_OF_RANGE)
    for index in range(count):
        if not 0 <= pages.numbers[index] < fewest:
            culprit[0] = index
            return refused(NO_SUCH_PAGE)
    cdef Ranked* order = NULL
    cdef Status clash = 0 if write else find_clash(pages.numbers, count, 1, &order, culprit)
    free(order)
    return refused(PAGE_TWICE) if clash > 0 else clash


cdef inline Request* add_page(
    Job* job, const Transfer* model, const Pages* pages, int64_t path, char* ptr, int64_t size, int64_t offset
) noexcept nogil:
    cdef Request* request = add_request(job, model, ptr, size, offset)
    request.engine, request.path, request.number = &paths_engine, pages.paths[path], path
    return request


cdef void add_path(Job* job, const Transfer* models, const Pages* pages, int64_t path) noexcept nogil:
    cdef int64_t first = start_of(pages, path), offset = 0, pool, index
    cdef const Rows* rows
    cdef Request* request = NULL
    for pool in range(pages.pool_count):
        rows = &pages.pools[pool]
        for index in range(first, pages.ends[path]):
            if index == first or pages.numbers[index] != pages.numbers[index - 1] + 1 or rows.pitch != rows.width:
                request = add_page(job, &models[pool], pages, path, NULL, 0, offset)
                request.transfer.ptr = rows.ptr + pages.numbers[index] * rows.pitch
            request.transfer.size, offset = request.transfer.size + rows.width, offset + rows.width
    if request == NULL:  # its file is still written or looked for
        add_page(job, models, pages, path, NULL, 0, 0)


cdef Status lay_out_pages(Job* job, const Pages* pages, int64_t* culprit) noexcept nogil:
    """There is at least one pool."""
    cdef Transfer* models = <Transfer*>calloc(pages.pool_count, sizeof(Transfer))
    cdef Status status = 0 if models != NULL else refused(OUT_OF_MEMORY)
    cdef int64_t index
    job.is_paged = True
    for index in range(pages.pool_count):
        status = status or describe_all(&models[index], &pages.pools[index], job.write, pages.direct)
        status = status or admit_path(&models[index])
    status = status or check_pages(pages, job.write, culprit)
    status = status or make_room(job, start_of(pages, pages.path_count) * pages.pool_count + pages.path_count)
    for index in range(pages.path_count if status == 0 else 0):
        add_path(job, models, pages, index)
    free(models)
    return status


cdef Status lay_out_addresses(Job* job, const Pages* pages, int device) noexcept nogil:
    cdef Transfer model = Transfer(NULL, 0, 0, device, job.write, pages.direct, 0, NULL, NULL)
    cdef Status status = admit_path(&model) or make_room(job, start_of(pages, pages.path_count) + pages.path_count)
    cdef const int64_t* page
    cdef int64_t path, index
    job.is_paged = True
    for path in range(pages.path_count if status == 0 else 0):
        for index in range(start_of(pages, path), pages.ends[path]):
            page = pages.numbers + 3 * index
            if page[1] < 0 or not 0 <= page[2] <= INT64_MAX - page[1]:
                return refused(OUT_OF_RANGE)
            add_page(job, &model, pages, path, <char*><uintptr_t>page[0], page[1], page[2])
        if start_of(pages, path) == pages.ends[path]:
            add_page(job, &model, pages, path, NULL, 0, 0)
    return status


cdef inline Status combined(Status so_far, Status result) noexcept nogil:
    """A cause comes before a cancellation."""
    if so_far >= 0:
        return so_far + result if result >= 0 else result
    return result if result < 0 and so_far == refused(ABORTED) else so_far


cdef Status outcome_of_rows(const Job* job, const Rows* rows, int64_t* culprit) noexcept nogil:
    cdef const Transfer* transfer
    cdef Status total = 0
    cdef int64_t index
    for index in range(job.count):
        transfer = &job.requests[index].transfer
        if total >= 0 and 0 <= transfer.result < transfer.size:
            total, culprit[0] = refused(SHORT_COUNT), (transfer.ptr - rows.ptr + transfer.result) // rows.pitch
        total = combined(total, transfer.result)
    return total


cdef Status outcome_of_path(const Job* job, int64_t* index) noexcept nogil:
    cdef int64_t path = job.requests[index[0]].number
    cdef Status total = 0
    while index[0] < job.count and job.requests[index[0]].number == path:
        total = combined(total, job.requests[index[0]].transfer.result)
        index[0] += 1
    return total


cdef Status enter_tensor(const Rows* rows, bint write) noexcept nogil:
    if rows.tensor == NULL:
        return 0
    await_work_on(rows.tensor, 0, rows.tensor.nbytes, not write, TRANSFER)
    return enter(&rows.tensor.resource)


cdef inline Status leave_tensor(const Rows* rows, Status result) noexcept nogil:
    return result if rows.tensor == NULL else leave(&rows.tensor.resource, result)


cdef Status move_rows(
    FileState* file, const Rows* rows, const int64_t* offsets, bint write, Watch* watch, int64_t* culprit
) noexcept nogil:
    cdef Job job
    cdef Status status = enter_tensor(rows, write)
    if status < 0:
        return status
    memset(&job, 0, sizeof(job))
    job.write = write
    status = enter(&file.resource)
    if status == 0:
        status = lay_out_rows(&job, file, rows, offsets, culprit) or start_job(&job)
        status = status or run_job(default_scheduler, &job, watch) or outcome_of_rows(&job, rows, culprit)
        status = leave(&file.resource, status)
    free(job.requests)
    return leave_tensor(rows, status)


cdef Status require_whole(const Job* job, int64_t* failed_path) noexcept nogil:
    cdef const Request* request
    cdef int64_t index
    for index in range(job.count):
        request = &job.requests[index]
        if request.transfer.result < (0 if job.write else request.transfer.size):
            failed_path[0] = request.number
            return request.transfer.result if request.transfer.result < 0 else refused(SHORT_COUNT)
    return 0


cdef Status move_pages(
    Scheduler* scheduler, const Job* options, const Pages* pages, Watch* watch, int64_t* culprit, int64_t* failed_path
) noexcept nogil:
    cdef Job job = options[0]
    cdef int64_t entered = 0, index
    cdef Status status = enter(&scheduler.resource)
    if status < 0:
        return status
    while status == 0 and entered < pages.pool_count:
        status = enter_tensor(&pages.pools[entered], job.write)
        entered += status == 0
    status = status or lay_out_pages(&job, pages, culprit) or start_job(&job) or run_job(scheduler, &job, watch)
    status = status or require_whole(&job, failed_path)
    withdraw_all(&job.claims)
    free(job.requests)
    for index in range(entered):
        status = leave_tensor(&pages.pools[index], status)
    return leave(&scheduler.resource, status)
