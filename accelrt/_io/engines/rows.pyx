"""Read evenly spaced rows of a file into one stretch of host memory.

A system call for each narrow row would cost more than its bytes, so those are gathered from a mapping. The kernel does
the copying, since touching a mapping of a file that has been truncated would kill the process.
"""

from libc.stdint cimport int64_t
from posix.mman cimport MADV_HUGEPAGE, MAP_FAILED, MAP_POPULATE, MAP_SHARED, PROT_READ, madvise, mmap, munmap
from posix.uio cimport iovec
from posix.unistd cimport _SC_PAGESIZE, getpid, sysconf

from accelrt._core.status cimport Status
from accelrt._io.engines.system_calls cimport system_calls_engine
from accelrt._io.state cimport BLOCKING, CACHED, Job, Piece, Request, Transfer, Way, move, part_of


cdef extern from "<sys/uio.h>" nogil:
    ssize_t process_vm_writev(int, const iovec* local, unsigned long, const iovec* remote, unsigned long, unsigned long)

cdef extern from "<fcntl.h>" nogil:
    enum:
        POSIX_FADV_WILLNEED
    int posix_fadvise(int descriptor, long offset, long size, int advice)

cdef extern from * nogil:
    void prefetch "__builtin_prefetch" (const void* address, int for_writing, int locality)

cdef enum:
    # Rows that are wider, further apart or fewer cost less to read one by one.
    MOST_WIDTH = 8 << 10
    MOST_PITCH = 32 << 10
    LEAST_ROWS = 32
    WINDOW_BYTES = 4 << 20  # of the file, mapped at once
    CALL_ROWS = 128
    CACHE_LINE = 64
    PREFETCHED_BYTES = 1024  # of a row; the processor finds the rest by itself


cdef inline Transfer row_of(const Request* request, int64_t row) noexcept nogil:
    cdef Transfer transfer = part_of(&request.transfer, row * request.width, request.width)
    transfer.offset = request.transfer.offset + row * request.pitch
    return transfer


cdef bint rows_are_cached(const Request* request) noexcept nogil:
    """Judged by one byte, which is read into its place."""
    cdef Transfer probe = row_of(request, request.transfer.size // request.width - 1)
    probe.size = 1
    return system_calls_engine.move_cached(request.file, &probe)


cdef int64_t gather(const Request* request, char* source, char* target, int64_t count) noexcept nogil:
    """The number of rows that were copied."""
    cdef iovec[<int>CALL_ROWS] rows
    cdef iovec packed
    cdef int64_t done = 0, at_once, row, line
    cdef int process = getpid()
    while done < count:
        at_once = min(count - done, <int64_t>CALL_ROWS)
        for row in range(at_once):
            rows[row] = iovec(source + (done + row) * request.pitch, request.width)
            for line in range(min(request.width, <int64_t>PREFETCHED_BYTES) // CACHE_LINE + 1):
                prefetch(<char*>rows[row].iov_base + line * CACHE_LINE, 0, 2)  # it never faults
        packed = iovec(target + done * request.width, at_once * request.width)
        if process_vm_writev(process, rows, at_once, &packed, 1, 0) != at_once * request.width:
            break
        done += at_once
    return done


cdef int64_t read_mapped(const Request* request, int64_t count, bint cached) noexcept nogil:
    """The number of rows that were read. Whatever stops it is left for ordinary reads to name, or to overcome."""
    cdef int64_t done = 0, wanted = 0, copied = 0, into_page, extent
    cdef Transfer first
    cdef int flags = MAP_SHARED | (MAP_POPULATE if cached else 0)
    cdef void* window
    while done < count and copied == wanted:
        first, wanted = row_of(request, done), min(count - done, WINDOW_BYTES // request.pitch)
        into_page = first.offset % sysconf(_SC_PAGESIZE)
        extent = into_page + (wanted - 1) * request.pitch + request.width
        window = mmap(NULL, extent, PROT_READ, flags, request.file.descriptor, first.offset - into_page)
        if window == MAP_FAILED:
            break
        if not cached:
            madvise(window, extent, MADV_HUGEPAGE)  # the disk is then read in large pieces
        copied = gather(request, <char*>window + into_page, first.ptr, wanted)
        munmap(window, extent)
        done += copied
    return done


cdef void ask_for_pages(const Request* request, int64_t count) noexcept nogil:
    """Start the disk on all the rows at once, and on none of the pages between them."""
    cdef int64_t row
    for row in range(count):
        posix_fadvise(request.file.descriptor, row_of(request, row).offset, request.width, POSIX_FADV_WILLNEED)


cdef Status read_rows(const Request* request, bint cached) noexcept nogil:
    cdef int64_t count = request.transfer.size // request.width, done = 0
    cdef bint narrow = request.width <= MOST_WIDTH and request.pitch <= MOST_PITCH and count >= LEAST_ROWS
    cdef bint needs_every_page = request.pitch - request.width < sysconf(_SC_PAGESIZE)
    cdef Transfer row
    cdef Status result
    if request.transfer.engine == &system_calls_engine and not request.transfer.direct:
        if narrow and (cached or needs_every_page):
            done = read_mapped(request, count, cached)
        elif not cached:
            ask_for_pages(request, count)
    while done < count:
        row = row_of(request, done)
        result = move(request.file, &row)
        if result != request.width:
            return result if result < 0 else done * request.width + result
        done += 1
    return request.transfer.size


cdef bint run(Piece* piece) noexcept nogil:
    if piece.way == CACHED and not rows_are_cached(piece.first):
        return False
    piece.part.result = read_rows(piece.first, piece.way == CACHED)
    return True


cdef Way way_of(const Request* request, int64_t file_size) noexcept nogil:
    return CACHED if request.transfer.engine == &system_calls_engine and not request.transfer.direct else BLOCKING


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    return request.transfer.engine.threads(job, request)


rows_engine.way_of, rows_engine.threads, rows_engine.run = way_of, threads_for, run
