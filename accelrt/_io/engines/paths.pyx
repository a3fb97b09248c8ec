"""Requests that name a path. One thread takes a path's requests in order, with one descriptor, which it then closes."""

from libc.errno cimport EAGAIN, EEXIST, ENOENT, errno
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memset, strchr, strcmp, strncmp, strrchr
from posix.fcntl cimport F_SETFL, O_CLOEXEC, O_DIRECT, O_NOCTTY, O_NONBLOCK, O_RDONLY, fcntl, open
from posix.unistd cimport close

from accelrt._core.span cimport HOST
from accelrt._core.status cimport ABORTED, OUT_OF_MEMORY, Status, refused, system_failure
from accelrt._core.threads cimport atomic_load
from accelrt._io.draft cimport (
    Claim,
    Draft,
    cancel_reservation,
    compare_claims,
    discard_draft,
    enlist_claim,
    look_up,
    make_folders,
    open_draft,
    publish_draft,
    reserve,
    share_a_folder,
    sweep,
    withdraw_claim,
)
from accelrt._io.engines.system_calls cimport system_calls_engine
from accelrt._io.state cimport (
    ANY_THREADS,
    DEVICE_THREADS,
    DIRECT_ALIGNMENT,
    GROUPED,
    NONE,
    RUN_BYTES,
    RUN_LIMIT,
    FileState,
    Job,
    Piece,
    Request,
    Transfer,
    Way,
    move,
    move_run,
    part_of,
    place_in_buffer,
)
from accelrt._io.threads cimport copier_count

cdef enum:
    PATH_CHUNK = 4 << 20
    READ_GROUP_BYTES = 8 << 20


cdef int compare_files(const void* first, const void* second) noexcept nogil:
    cdef Request* one = (<Request**>first)[0]
    cdef Request* other = (<Request**>second)[0]
    return compare_claims(one.claim, other.claim) or (one > other) - (one < other)


cdef int compare_offsets(const void* first, const void* second) noexcept nogil:
    cdef int64_t one = (<Request**>first)[0].transfer.offset, other = (<Request**>second)[0].transfer.offset
    return (one > other) - (one < other)


cdef void measure(Claim* claim, Request** members, int64_t count, bint allows_holes) noexcept nogil:
    """Find the size of the file that they make, and its first hole."""
    cdef int64_t index
    cdef Transfer* transfer
    qsort(members, count, sizeof(Request*), compare_offsets)
    for index in range(count):
        transfer = &members[index].transfer
        if transfer.offset > claim.size and not allows_holes:
            claim.hole = min(claim.hole, claim.size)
        if transfer.size:
            claim.size = max(claim.size, transfer.offset + transfer.size)


cdef inline bint starts_a_spelling(const Request* requests, int64_t index) noexcept nogil:
    if requests[index].file != NULL:
        return False
    return index == 0 or requests[index - 1].file != NULL or strcmp(requests[index - 1].path, requests[index].path)


cdef int64_t look_up_all(Request* requests, int64_t count, Claims* claims, Request** by_file) noexcept nogil:
    """Give a claim to each request that names a path, and list those. Returns their number."""
    cdef Claim* claim = NULL
    cdef int64_t index, found = 0
    for index in range(count):
        if starts_a_spelling(requests, index):
            look_up(&claims.items[claims.count], requests[index].path, True, claim)
            claim, claims.count = &claims.items[claims.count], claims.count + 1
        if requests[index].file == NULL:
            requests[index].claim, by_file[found], found = claim, &requests[index], found + 1
    return found


cdef Status group_writes(Request* requests, int64_t count, bint allows_holes, Claims* claims) noexcept nogil:
    """All the requests for one file make one group, wherever they stand and however they spell it."""
    cdef int64_t index, spellings = 0, first = 0, found
    cdef Claim* swept = NULL
    cdef Request* leader
    for index in range(count):
        spellings += starts_a_spelling(requests, index)
    claims.items, claims.count = <Claim*>malloc(spellings * sizeof(Claim)), 0
    cdef Request** by_file = <Request**>malloc(count * sizeof(Request*))
    if by_file == NULL or claims.items == NULL:
        free(by_file)
        return refused(OUT_OF_MEMORY)
    found = look_up_all(requests, count, claims, by_file)
    qsort(by_file, found, sizeof(Request*), compare_files)
    for index in range(1, found + 1):
        leader = by_file[first]
        if index < found and compare_claims(leader.claim, by_file[index].claim) == 0:
            by_file[index - 1].next = by_file[index] - requests
            continue
        measure(leader.claim, by_file + first, index - first, allows_holes)
        enlist_claim(leader.claim)
        leader.leads, first = True, index
        leader.sweeps = leader.claim.status == 0 and (swept == NULL or not share_a_folder(swept, leader.claim))
        swept = leader.claim if leader.sweeps else swept
    free(by_file)
    return 0


cdef void withdraw_all(Claims* claims) noexcept nogil:
    cdef int64_t index
    for index in range(claims.count):
        withdraw_claim(&claims.items[index])
    free(claims.items)
    claims.items, claims.count = NULL, 0
    cancel_reservation(&claims.reservation)


cdef void group_pages(Job* job) noexcept nogil:
    """A path is opened once, so that all its pages are of one file. It is looked up by the thread that writes it."""
    cdef Request* requests = job.requests
    cdef int64_t index
    for index in range(job.count):
        requests[index].leads = index == 0 or requests[index].number != requests[index - 1].number
        if not requests[index].leads:
            requests[index - 1].next = index
    if job.write:
        reserve(&job.claims.reservation, job.count)


cdef void group_reads(Request* requests, int64_t count) noexcept nogil:
    """Neighbours share an open, up to a size at which another thread is worth more."""
    cdef int64_t index, members = 0, nbytes = 0
    cdef Request* request
    for index in range(count):
        request = &requests[index]
        if request.file != NULL:
            members = 0
            continue
        request.leads = (
            not 0 < members < RUN_LIMIT or nbytes >= READ_GROUP_BYTES or strcmp(request[-1].path, request.path) != 0
        )
        if request.leads:
            members = nbytes = 0
        else:
            request[-1].next = index
        members, nbytes = members + 1, nbytes + min(request.transfer.size, <int64_t>READ_GROUP_BYTES)


cdef inline Request* after(Request* requests, Request* request) noexcept nogil:
    return &requests[request.next] if request.next != NONE else NULL


cdef Status move_in_chunks(FileState* file, const Transfer* whole, uint64_t* aborted) noexcept nogil:
    cdef Transfer part = part_of(whole, 0, 0)
    cdef int64_t done = 0
    while done < whole.size and part.result == part.size:
        if atomic_load(aborted):
            return refused(ABORTED)
        part = part_of(whole, done, min(whole.size - done, PATH_CHUNK - (whole.offset + done) % DIRECT_ALIGNMENT))
        part.result = move(file, &part)
        if part.result < 0:
            return part.result
        done += part.result
    return done


cdef Request* move_some(FileState* file, Request* requests, Request* first, uint64_t* aborted) noexcept nogil:
    """Move `first`, and with it the small ones after it on the same device. Returns the next."""
    cdef Transfer[<int>RUN_LIMIT] run
    cdef Request* request = first
    cdef int64_t end = 0
    cdef int index, count = 0
    while request != NULL and count < RUN_LIMIT and request.transfer.device == first.transfer.device:
        end = place_in_buffer(end, &run[count - 1] if count else NULL, &request.transfer)
        if not 0 < request.transfer.size <= RUN_BYTES - end or atomic_load(aborted):
            break
        run[count], end = request.transfer, end + request.transfer.size
        count, request = count + 1, after(requests, request)
    if count == 0:
        first.transfer.result = move_in_chunks(file, &first.transfer, aborted)
        return after(requests, first)
    move_run(file, run, count)
    for index in range(count):
        first.transfer.result, first = run[index].result, after(requests, first)
    return first


cdef Status move_all(int descriptor, Job* job, Request* leader) noexcept nogil:
    """Each read gets its own result. The first write that fails is the result of them all."""
    cdef FileState file
    cdef Request* request = leader
    cdef Request* end
    memset(&file, 0, sizeof(file))
    file.descriptor, file.direct_descriptor, file.for_host = descriptor, descriptor, &system_calls_engine
    file.priority = job.priority
    if leader.transfer.direct and fcntl(descriptor, F_SETFL, O_DIRECT) != 0:
        return system_failure(errno)
    while request != NULL:
        end = move_some(&file, job.requests, request, &job.aborted)
        while request != end:
            if request.transfer.write and request.transfer.result < 0:
                return request.transfer.result
            request = after(job.requests, request)
    return 0


cdef Status read_path(Job* job, Request* leader) noexcept nogil:
    cdef int descriptor = open(leader.path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)  # or a FIFO would wait
    if descriptor < 0 and errno == EAGAIN:  # another process has a lease, and has been told to give it up
        descriptor = open(leader.path, O_RDONLY | O_CLOEXEC | O_NOCTTY)
    if descriptor < 0:
        return system_failure(errno)
    cdef Status status = move_all(descriptor, job, leader)
    close(descriptor)
    return status


cdef Status write_path(Job* job, Request* leader, Claim* claim, bint sweeps) noexcept nogil:
    cdef Draft draft
    if sweeps:
        sweep(claim, False)
    cdef Status status = open_draft(&draft, claim, NULL, False) or move_all(draft.descriptor, job, leader)
    status = status or (refused(ABORTED) if atomic_load(&job.aborted) else publish_draft(&draft, job.sync))
    discard_draft(&draft)
    withdraw_claim(claim)
    return status


cdef bint is_in_new_folder(const Job* job, const Request* leader) noexcept nogil:
    """Whether it spells its folder otherwise than the path before it."""
    cdef size_t length = strrchr(leader.path, b"/") - leader.path + 1
    if leader == job.requests or strncmp(leader[-1].path, leader.path, length) != 0:
        return True
    return strchr(leader[-1].path + length, b"/") != NULL


cdef Status write_pages(Job* job, Request* leader) noexcept nogil:
    """1 if it has written, and 0 if it has kept a file that was there."""
    cdef Claim claim
    cdef Request* last = leader
    cdef Status status = 0
    cdef bint sweeps = is_in_new_folder(job, leader)
    look_up(&claim, leader.path, True, NULL)
    if claim.status == system_failure(ENOENT):
        withdraw_claim(&claim)
        status, sweeps = make_folders(leader.path, job.sync), False
        look_up(&claim, leader.path, True, NULL)
    if status < 0 or (job.skips_existing and claim.replaces):
        withdraw_claim(&claim)
        return status
    while last.next != NONE:
        last += 1
    claim.size, claim.only_new = last.transfer.offset + last.transfer.size, job.skips_existing
    claim.ticket = job.claims.reservation.ticket + leader.number
    enlist_claim(&claim)
    status = write_path(job, leader, &claim, sweeps and claim.status == 0)
    return 0 if job.skips_existing and status == system_failure(EEXIST) else status or 1


cdef bint run(Piece* piece) noexcept nogil:
    cdef Job* job = piece.job
    cdef Request* request = piece.first
    cdef Status status
    if not job.write:
        status = read_path(job, request) or 1
    elif job.is_paged:
        status = write_pages(job, request)
    else:
        status = write_path(job, request, request.claim, request.sweeps) or 1
    while status <= 0 and request != NULL:
        request.transfer.result, request = status, after(job.requests, request)
    return True


cdef Status group(Job* job) noexcept nogil:
    if job.is_paged:
        group_pages(job)
    elif not job.write:
        group_reads(job.requests, job.count)
    else:
        return group_writes(job.requests, job.count, job.allows_holes, &job.claims)
    return 0


cdef Way way_of(const Request* request, int64_t file_size) noexcept nogil:
    return GROUPED


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    if not job.write or job.sync or request.transfer.direct:
        return ANY_THREADS
    # It fills the page cache, and more would contend for the folder. Those of a device also wait for its copies.
    return max(copier_count(), 2) if request.transfer.device == HOST else DEVICE_THREADS


paths_engine.way_of, paths_engine.threads, paths_engine.group, paths_engine.run = way_of, threads_for, group, run
