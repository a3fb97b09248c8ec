"""Read rows of a file, evenly spaced or listed, into one stretch of memory.

A system call for each narrow row would cost more than its bytes, so those are gathered from a mapping that the file
keeps. The kernel does the copying, since touching a mapping of a file that has been truncated would kill the process.
"""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from posix.mman cimport (
    MADV_DONTNEED,
    MADV_NORMAL,
    MADV_RANDOM,
    MAP_FAILED,
    MAP_SHARED,
    PROT_READ,
    madvise,
    mmap,
    munmap,
)
from posix.resource cimport getrusage, rusage
from posix.stat cimport S_ISREG, fstat, struct_stat
from posix.uio cimport iovec
from posix.unistd cimport _SC_PAGESIZE, getpid, sysconf

from accelrt._core.span cimport HOST
from accelrt._core.status cimport Status
from accelrt._core.threads cimport atomic_load, atomic_load_pointer, atomic_replace
from accelrt._io.buffers cimport borrow, find_memory, give_back, lay_out
from accelrt._io.engines.bounce cimport bounce_engine
from accelrt._io.engines.system_calls cimport system_calls_engine
from accelrt._io.state cimport (
    BLOCKING,
    CACHED,
    DEVICE_THREADS,
    DIRECT_ALIGNMENT,
    RUN_BYTES,
    Job,
    Loan,
    Piece,
    Request,
    Way,
    copy_through,
    move,
    part_of,
)


cdef extern from "<sys/uio.h>" nogil:
    ssize_t process_vm_writev(int, const iovec* local, unsigned long, const iovec* remote, unsigned long, unsigned long)

cdef extern from "<fcntl.h>" nogil:
    enum:
        POSIX_FADV_WILLNEED
    int posix_fadvise(int descriptor, long offset, long size, int advice)

cdef extern from * nogil:
    enum:
        RUSAGE_THREAD
    void prefetch "__builtin_prefetch" (const void* address, int for_writing, int locality)

cdef enum:
    # Rows that are wider or fewer cost less to read one by one. So do spaced rows that are further apart, since they
    # are read only once.
    MOST_WIDTH = 8 << 10
    MOST_PITCH = 32 << 10
    LEAST_ROWS = 32
    MOST_SIFTED_GAP = 16 << 10  # the disk reads this much in the time of one more request
    CALL_ROWS = 256
    FIRST_CALL_ROWS = 16  # each may have to wait for the disk, one after another
    CACHE_LINE = 64
    PREFETCHED_BYTES = 1024  # of a row; the processor finds the rest by itself

cdef struct Mapping:
    char* ptr
    int64_t nbytes
    Mapping* outgrown  # which another thread may still be using


cdef bint is_worth_gathering(const FileState* file, const Transfer* whole, int64_t stretches) noexcept nogil:
    """`whole` is that many stretches of the file."""
    cdef const Engine* engine = file.for_host if whole.engine.pool_of != NULL else whole.engine
    if engine != &system_calls_engine or whole.direct or whole.write:
        return False
    return stretches >= LEAST_ROWS and whole.size // stretches <= MOST_WIDTH


cdef int64_t size_of(const FileState* file) noexcept nogil:
    cdef struct_stat facts
    return facts.st_size if fstat(file.descriptor, &facts) == 0 and S_ISREG(facts.st_mode) else 0


cdef char* mapping_of(FileState* file, int64_t end, bint is_dense) noexcept nogil:
    """One that reaches `end`, or NULL."""
    cdef Mapping* old = <Mapping*>atomic_load_pointer(&file.mappings[is_dense])
    if old != NULL and old.nbytes >= end:
        return old.ptr
    cdef int64_t size = size_of(file)
    cdef Mapping* new = <Mapping*>malloc(sizeof(Mapping)) if size >= end else NULL
    if new == NULL:
        return NULL
    new.nbytes = size if old == NULL else 2 * size  # a file that has grown may go on growing
    new.ptr, new.outgrown = <char*>mmap(NULL, new.nbytes, PROT_READ, MAP_SHARED, file.descriptor, 0), old
    if new.ptr == MAP_FAILED:
        free(new)
        return NULL
    madvise(new.ptr, new.nbytes, MADV_NORMAL if is_dense else MADV_RANDOM)  # how much a fault asks of the disk
    if atomic_replace(<uint64_t*>&file.mappings[is_dense], <uint64_t*>&old, <uint64_t>new):
        return new.ptr
    munmap(new.ptr, new.nbytes)
    free(new)
    return mapping_of(file, end, is_dense)


cdef void close_mappings(FileState* file) noexcept nogil:
    cdef Mapping* mapping
    cdef int kind
    for kind in range(2):
        while file.mappings[kind] != NULL:
            mapping = <Mapping*>file.mappings[kind]
            file.mappings[kind] = mapping.outgrown
            munmap(mapping.ptr, mapping.nbytes)
            free(mapping)


cdef inline int64_t offset_of(const Request* request, int64_t row) noexcept nogil:
    return request.places[row] if request.places != NULL else request.transfer.offset + row * request.pitch


cdef inline int64_t count_of(const Request* request) noexcept nogil:
    return request.transfer.size // request.width


cdef inline bint needs_every_page(const Request* request) noexcept nogil:
    return request.places == NULL and request.pitch - request.width < sysconf(_SC_PAGESIZE)


cdef bint looks_cold(const Request* request) noexcept nogil:
    """Judged by one byte. False where the file system will not say."""
    cdef char byte
    cdef int64_t last = offset_of(request, count_of(request) - 1)
    cdef Transfer probe = Transfer(&byte, 1, last, HOST, False, False, 0, NULL, NULL)
    return not system_calls_engine.move_cached(request.file, &probe, 1) and not atomic_load(&request.file.always_waits)


cdef void ask_for_pages(const Request* request, int64_t first) noexcept nogil:
    """Start the disk on all the rows from `first` at once, and on none of the pages between them."""
    cdef int64_t row
    for row in range(first, count_of(request)):
        posix_fadvise(request.file.descriptor, offset_of(request, row), request.width, POSIX_FADV_WILLNEED)


cdef long waits_for_disk() noexcept nogil:
    cdef rusage usage
    return usage.ru_majflt if getrusage(RUSAGE_THREAD, &usage) == 0 else 0


cdef bint copy_rows(const Request* request, char* mapping, int process, int64_t first, int64_t count) noexcept nogil:
    cdef iovec[<int>CALL_ROWS] rows
    cdef iovec packed = iovec(request.transfer.ptr + first * request.width, count * request.width)
    cdef int64_t row, line
    for row in range(count):
        rows[row] = iovec(mapping + offset_of(request, first + row), request.width)
        for line in range(min(request.width, <int64_t>PREFETCHED_BYTES) // CACHE_LINE + 1):
            prefetch(<char*>rows[row].iov_base + line * CACHE_LINE, 0, 2)  # it never faults
    return process_vm_writev(process, rows, count, &packed, 1, 0) == count * request.width


cdef int64_t gather(const Request* request, bint has_asked) noexcept nogil:
    """The number of rows that were read. Whatever stops it is left for ordinary reads to name, or to overcome."""
    cdef int64_t count = count_of(request), done = 0, end = 0, start, at_once, row
    for row in range(count):
        end = max(end, offset_of(request, row) + request.width)
    cdef char* mapping = mapping_of(request.file, end, needs_every_page(request))
    cdef long waits = 0 if has_asked else waits_for_disk()
    cdef int process = getpid()
    while mapping != NULL and done < count:
        at_once = min(count - done, <int64_t>(CALL_ROWS if done or has_asked else FIRST_CALL_ROWS))
        if not copy_rows(request, mapping, process, done, at_once):
            break
        done += at_once
        if not has_asked and done < count and waits_for_disk() != waits:  # only some of the file is cached
            ask_for_pages(request, done)
            has_asked = True
    if mapping != NULL and request.places == NULL:  # spaced rows are read once, so their pages need not stay resident
        start = request.transfer.offset - request.transfer.offset % sysconf(_SC_PAGESIZE)
        madvise(mapping + start, end - start, MADV_DONTNEED)
    return done if done and size_of(request.file) >= end else 0  # past the end of a file, its last page shows zeros


cdef inline bint is_by_page_cache(const Request* request) noexcept nogil:
    return request.transfer.engine == &system_calls_engine and not request.transfer.direct


cdef inline bint is_worth_sifting(const Request* request) noexcept nogil:
    if request.transfer.engine != &system_calls_engine or not request.transfer.direct:
        return False
    return request.width <= RUN_BYTES // 2 and request.pitch - request.width < MOST_SIFTED_GAP


cdef Status sift(const Request* request, int priority) noexcept nogil:
    """Read whole blocks past the page cache, and copy the rows out of them."""
    cdef int64_t count = count_of(request), done = 0, end, start
    cdef Transfer blocks = request.transfer
    cdef const char* row
    cdef Loan loan
    borrow(bounce_engine.pool_of(&blocks), &loan, RUN_BYTES, False, priority)
    cdef Status status = find_memory(&loan)
    while status == 0 and done < count:
        start = offset_of(request, done) // DIRECT_ALIGNMENT * DIRECT_ALIGNMENT
        end = min(offset_of(request, count - 1) + request.width, start + RUN_BYTES)
        blocks.ptr, blocks.offset = loan.ptr, start
        blocks.size = (end - start + DIRECT_ALIGNMENT - 1) // DIRECT_ALIGNMENT * DIRECT_ALIGNMENT
        blocks.result = move(request.file, &blocks)
        while done < count and offset_of(request, done) + request.width <= start + blocks.result:
            row = loan.ptr + offset_of(request, done) - start
            memcpy(request.transfer.ptr + done * request.width, row, request.width)
            done += 1
        if start + blocks.result < end:
            status = min(blocks.result, 0)
            break
    give_back(&loan)
    return status or done * request.width


cdef Status read_rows(const Request* request, bint is_cold) noexcept nogil:
    cdef int64_t count = count_of(request), done = 0
    cdef bint is_narrow = request.width <= MOST_WIDTH and request.pitch <= MOST_PITCH and count >= LEAST_ROWS
    cdef Transfer row
    cdef Status result
    if is_by_page_cache(request):
        if is_cold and not (is_narrow and needs_every_page(request)):
            ask_for_pages(request, 0)
        if is_narrow:
            done = gather(request, is_cold or needs_every_page(request))
    while done < count:
        row = part_of(&request.transfer, done * request.width, request.width)
        row.offset = offset_of(request, done)
        result = move(request.file, &row)
        if result != request.width:
            return result if result < 0 else done * request.width + result
        done += 1
    return request.transfer.size


cdef Status relay_rows(const Request* request, int priority) noexcept nogil:
    """They fit one buffer, and go from there to the device in one copy."""
    cdef const Transfer* whole = &request.transfer
    cdef Request staged = request[0]
    cdef Loan loan
    borrow(whole.engine.pool_of(whole), &loan, whole.size, False, priority)
    cdef Status status = find_memory(&loan)
    if status == 0:
        lay_out(request.file, whole, &staged.transfer, 1, loan.ptr)
        status = staged.transfer.result = read_rows(&staged, looks_cold(request))
    if status > 0:
        status = copy_through(whole, &staged.transfer, 1) or status
    give_back(&loan)
    return status


cdef bint run(Piece* piece) noexcept nogil:
    cdef const Request* request = piece.first
    if request.transfer.engine.pool_of != NULL:
        piece.part.result = relay_rows(request, piece.job.priority)
    elif is_worth_sifting(request):
        piece.part.result = sift(request, piece.job.priority)
    elif piece.way == CACHED and looks_cold(request):
        return False
    else:
        piece.part.result = read_rows(request, piece.way != CACHED and not atomic_load(&request.file.always_waits))
    return True


cdef Way way_of(const Request* request, int64_t file_size) noexcept nogil:
    return CACHED if is_by_page_cache(request) else BLOCKING


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    return DEVICE_THREADS if request.places != NULL else request.transfer.engine.threads(job, request)


rows_engine.way_of, rows_engine.threads, rows_engine.run = way_of, threads_for, run

SIFTED_GAP = MOST_SIFTED_GAP
