# Send a large read past the page cache if its bytes are not there, since filling the cache is slower than the disk.
#
# A program that reads the same bytes again does gain from the cache. So the second such read fills it. If they are gone
# yet again, the cache cannot keep them, and it is tried only now and then.

from libc.errno cimport EAGAIN, errno
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.stdlib cimport free
from posix.fcntl cimport O_CLOEXEC, O_DIRECT, O_RDONLY, O_RDWR, open
from posix.stat cimport fstat, struct_stat
from posix.stdlib cimport posix_memalign
from posix.uio cimport iovec
from posix.unistd cimport close, pread

from accelrt._core.threads cimport atomic_add, atomic_load, atomic_store
from accelrt._io.engines.bounce cimport bounce_engine
from accelrt._io.state cimport DIRECT_ALIGNMENT, LARGE_READ_BYTES, FileState, Request, Transfer


cdef extern from * nogil:
    int load_int "accelrt_load" (int* word)
    bint replace_int "accelrt_replace" (int* word, int* expected, int value)

cdef enum:
    BYPASS_BYTES = 32 << 20  # less than this may lie in what the kernel has read ahead
    SAMPLES = 8
    REMEMBERED = 4096
    RETRY_PERIOD = 16

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15
cdef uint64_t looks = 0
cdef uint64_t cold_reads[<int>REMEMBERED]  # each has a hash of the file and the place, and in its low bits a count


cdef bint would_wait(int descriptor, int64_t offset) noexcept nogil:
    cdef char byte
    cdef iovec part = iovec(&byte, 1)
    return preadv2(descriptor, &part, 1, offset, RWF_NOWAIT) < 0 and errno == EAGAIN


def is_uncached(int descriptor, int64_t offset):
    """False where the file system will not say. Some builds of Python, such as conda's, lack os.RWF_NOWAIT."""
    cdef bint answer
    with nogil:
        answer = would_wait(descriptor, offset)
    return answer


cdef inline int64_t bytes_to_judge(const Request* request, const Request* first) noexcept nogil:
    if request.engine != first.engine or request.transfer.direct or request.transfer.size < LARGE_READ_BYTES:
        return 0
    return min(request.transfer.size, <int64_t>1 << 40)


cdef bint are_cold(const Request* requests, int64_t nbytes) noexcept nogil:
    """Looking at a page brings it in, so each look is at another place."""
    cdef const Request* request = requests
    cdef int64_t passed = 0, place, sample, cached = 0
    for sample in range(<int>SAMPLES):
        place = sample * (nbytes // SAMPLES) + (atomic_add(&looks, 1) + 1) * GOLDEN % <uint64_t>(nbytes // SAMPLES)
        while place >= passed + bytes_to_judge(request, requests):
            passed, request = passed + bytes_to_judge(request, requests), request + 1
        cached += not would_wait(request.file.descriptor, request.transfer.offset + place - passed)
        if cached > 1:
            return False
    return True


cdef bint is_due_for_the_cache(const Request* first) noexcept nogil:
    cdef struct_stat facts
    if fstat(first.file.descriptor, &facts) != 0:
        return True
    cdef uint64_t mark = (facts.st_ino * GOLDEN + facts.st_mtim.tv_nsec) * GOLDEN  # an inode's number is soon reused
    mark = (mark + first.transfer.offset // DIRECT_ALIGNMENT) * GOLDEN
    cdef uint64_t* entry = &cold_reads[(mark >> 40) % REMEMBERED]
    cdef uint64_t found = atomic_load(entry)
    cdef uint64_t earlier = found % RETRY_PERIOD if found // RETRY_PERIOD == mark // RETRY_PERIOD else 0
    atomic_store(entry, mark // RETRY_PERIOD * RETRY_PERIOD + (earlier + 1) % RETRY_PERIOD)
    return earlier == 1


cdef void keep_direct_descriptor(FileState* file, int descriptor) noexcept nogil:
    """Or close it, if another thread has been quicker."""
    cdef int none = -1
    if not replace_int(&file.direct_descriptor, &none, descriptor):
        close(descriptor)


cdef bint has_direct_descriptor(FileState* file) noexcept nogil:
    return load_int(&file.direct_descriptor) >= 0


cdef bint can_read_directly(FileState* file) noexcept nogil:
    """A file system may refuse O_DIRECT, or want larger blocks than ours."""
    cdef char[48] itself
    cdef void* block = NULL
    if has_direct_descriptor(file):
        return True
    snprintf(itself, sizeof(itself), "/proc/thread-self/fd/%d", file.descriptor)
    cdef int descriptor = open(itself, (O_RDWR if file.writable else O_RDONLY) | O_DIRECT | O_CLOEXEC)
    if descriptor < 0:
        return False
    cdef bint works = posix_memalign(&block, DIRECT_ALIGNMENT, DIRECT_ALIGNMENT) == 0
    works = works and pread(descriptor, block, DIRECT_ALIGNMENT, DIRECT_ALIGNMENT) == DIRECT_ALIGNMENT
    free(block)
    if works:
        keep_direct_descriptor(file, descriptor)
    else:
        close(descriptor)
    return works


cdef inline bint must_bounce(const Transfer* transfer) noexcept nogil:
    cdef bint is_misaligned = (<uintptr_t>transfer.ptr - transfer.offset) % DIRECT_ALIGNMENT != 0
    return transfer.direct and is_misaligned and transfer.size >= LARGE_READ_BYTES


cdef int64_t review_reads(Request* requests, int64_t most) noexcept nogil:
    """Ordinary memory is in scattered pages, each a segment for the disk. So only a direct read that was asked for, and
    is aligned, goes straight there."""
    cdef Request first = requests[0]
    cdef Request* request
    cdef bint is_chosen
    cdef int64_t count = 0, nbytes = 0, index
    while count < most and requests[count].file == first.file:
        nbytes, count = nbytes + bytes_to_judge(&requests[count], &first), count + 1
    cdef bint bypasses = nbytes >= BYPASS_BYTES and not first.file.keeps_to_cache and are_cold(requests, nbytes)
    bypasses = bypasses and not is_due_for_the_cache(&first) and can_read_directly(first.file)
    for index in range(count):
        request = &requests[index]
        is_chosen = bypasses and bytes_to_judge(request, &first) != 0
        request.transfer.direct |= is_chosen
        if request.engine == &system_calls_engine and (is_chosen or must_bounce(&request.transfer)):
            request.engine = request.transfer.engine = &bounce_engine
    return count
