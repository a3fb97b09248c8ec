"""A ring of reads and writes that the kernel runs at once."""

from libc.errno cimport EAGAIN, EBUSY, EINTR, EINVAL, EIO, ENOSYS, errno
from libc.stdint cimport uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.uio cimport iovec
from posix.unistd cimport close

from accelrt._core.status cimport system_failure
from accelrt._io.engines.io_uring_abi cimport (
    IORING_ENTER_GETEVENTS,
    IORING_FEAT_RW_CUR_POS,
    IORING_FEAT_SINGLE_MMAP,
    IORING_OFF_SQES,
    IORING_OP_READ,
    IORING_OP_READV,
    IORING_OP_WRITE,
    IORING_OP_WRITEV,
    IORING_SETUP_COOP_TASKRUN,
    SYS_io_uring_enter,
    SYS_io_uring_setup,
    io_uring_cqe,
    io_uring_params,
    io_uring_sqe,
)
from accelrt._io.state cimport Piece, Transfer


cdef extern from * nogil:
    """
    #include <sys/eventfd.h>
    #include <unistd.h>
    #define accelrt_load32(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define accelrt_store32(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
    """
    enum:
        EFD_CLOEXEC
    long syscall(long number, ...)
    int eventfd(unsigned int count, int flags)
    int eventfd_write(int descriptor, uint64_t count)
    uint32_t load "accelrt_load32" (uint32_t* word)
    void store "accelrt_store32" (uint32_t* word, uint32_t value)

cdef struct Ring:
    int descriptor
    int alarm  # an eventfd, which the ring is always reading
    uint64_t alarm_count
    int alarm_failures  # in a row
    char* rings
    size_t rings_bytes
    io_uring_sqe* entries
    io_uring_params layout

cdef enum:
    SUBMIT_STEP = 2  # the kernel shows the disk none of a call's entries until it has prepared them all
    ALARM_TRIES = 8


cdef inline uint32_t* word(Ring* ring, uint32_t offset) noexcept nogil:
    return <uint32_t*>(ring.rings + offset)


cdef Status set_up(Ring* ring, unsigned int entries, uint32_t flags) noexcept nogil:
    memset(&ring.layout, 0, sizeof(ring.layout))
    ring.layout.flags = flags
    ring.descriptor = <int>syscall(SYS_io_uring_setup, entries, &ring.layout)
    return 0 if ring.descriptor >= 0 else system_failure(errno)


cdef void* shared(Ring* ring, size_t nbytes, long offset) noexcept nogil:
    cdef void* address = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, ring.descriptor, offset)
    return address if address != MAP_FAILED else NULL


cdef Status map_rings(Ring* ring) noexcept nogil:
    cdef io_uring_params* layout = &ring.layout
    cdef uint32_t index, needed = IORING_FEAT_SINGLE_MMAP | IORING_FEAT_RW_CUR_POS  # the second came with OP_READ
    if layout.features & needed != needed:
        return system_failure(ENOSYS)
    ring.rings_bytes = max(
        layout.sq_off.array + layout.sq_entries * sizeof(uint32_t),
        layout.cq_off.cqes + layout.cq_entries * sizeof(io_uring_cqe),
    )
    ring.rings = <char*>shared(ring, ring.rings_bytes, 0)
    ring.entries = <io_uring_sqe*>shared(ring, layout.sq_entries * sizeof(io_uring_sqe), IORING_OFF_SQES)
    if ring.rings == NULL or ring.entries == NULL:
        return system_failure(errno)
    for index in range(layout.sq_entries):
        word(ring, layout.sq_off.array)[index] = index
    ring.alarm = eventfd(0, EFD_CLOEXEC)
    return 0 if ring.alarm >= 0 else system_failure(errno)


cdef inline void set_alarm(Ring* ring) noexcept nogil:
    ring_add(ring, IORING_OP_READ, ring.alarm, <char*>&ring.alarm_count, sizeof(ring.alarm_count), 0, NULL)


cdef Status ring_open(void* memory, int depth) noexcept nogil:
    cdef Ring* ring = <Ring*>memory
    ring.alarm, ring.alarm_failures, ring.rings, ring.entries = -1, 0, NULL, NULL
    cdef Status status = set_up(ring, depth + 1, IORING_SETUP_COOP_TASKRUN)
    if status == system_failure(EINVAL):  # before Linux 5.19
        status = set_up(ring, depth + 1, 0)
    status = status or map_rings(ring)
    if status < 0:
        ring_close(ring)
    else:
        set_alarm(ring)
    return status


cdef void ring_close(void* memory) noexcept nogil:
    cdef Ring* ring = <Ring*>memory
    if ring.rings != NULL:
        munmap(ring.rings, ring.rings_bytes)
    if ring.entries != NULL:
        munmap(ring.entries, ring.layout.sq_entries * sizeof(io_uring_sqe))
    if ring.alarm >= 0:
        close(ring.alarm)
    if ring.descriptor >= 0:
        close(ring.descriptor)
    ring.rings, ring.entries, ring.alarm, ring.descriptor = NULL, NULL, -1, -1


cdef Status ring_probe(int depth) noexcept nogil:
    """Whether this process may have such a ring. A sandbox can allow one of its calls and not the other."""
    cdef Ring ring
    cdef Status status = ring_open(&ring, depth)
    if status == 0:
        ring_wake(&ring)
        status = ring_submit_and_wait(&ring)
        ring_close(&ring)
    return status


cdef void ring_add(
    Ring* ring, int operation, int descriptor, void* ptr, size_t size, uint64_t at, void* tag
) noexcept nogil:
    """No more than the depth may be in the ring at once."""
    cdef uint32_t* tail = word(ring, ring.layout.sq_off.tail)
    cdef io_uring_sqe* entry = &ring.entries[tail[0] & (ring.layout.sq_entries - 1)]
    memset(entry, 0, sizeof(io_uring_sqe))
    entry.opcode, entry.fd = operation, descriptor
    entry.addr, entry.len, entry.off, entry.user_data = <uintptr_t>ptr, size, at, <uintptr_t>tag
    store(tail, tail[0] + 1)


cdef void add_piece(void* ring, Piece* piece) noexcept nogil:
    cdef const Transfer* stretch = &piece.stretch
    cdef int index, operation
    cdef int descriptor = piece.first.file.direct_descriptor if stretch.direct else piece.first.file.descriptor
    cdef iovec* parts = <iovec*>malloc(piece.count * sizeof(iovec)) if stretch.ptr == NULL else NULL
    piece.ring_data = parts
    if parts != NULL:
        for index in range(piece.count):
            parts[index] = iovec(piece.first[index].transfer.ptr, piece.first[index].transfer.size)
        operation = IORING_OP_WRITEV if stretch.write else IORING_OP_READV
        ring_add(<Ring*>ring, operation, descriptor, parts, piece.count, stretch.offset, piece)
        return
    stretch = stretch if stretch.ptr != NULL else &piece.part  # with no memory for a list it comes out short
    operation = IORING_OP_WRITE if stretch.write else IORING_OP_READ
    ring_add(<Ring*>ring, operation, descriptor, stretch.ptr, stretch.size, stretch.offset, piece)


cdef Piece* returned(uint64_t tag) noexcept nogil:
    cdef Piece* piece = <Piece*><uintptr_t>tag
    if piece != NULL:
        free(piece.ring_data)
    return piece


cdef inline uint32_t unsubmitted(Ring* ring) noexcept nogil:
    return word(ring, ring.layout.sq_off.tail)[0] - load(word(ring, ring.layout.sq_off.head))


cdef Status ring_submit_and_wait(void* memory) noexcept nogil:
    cdef Ring* ring = <Ring*>memory
    if ring.alarm_failures >= ALARM_TRIES:  # nothing could wake it
        return system_failure(EIO)
    while unsubmitted(ring) > SUBMIT_STEP:
        if syscall(SYS_io_uring_enter, ring.descriptor, <int>SUBMIT_STEP, 0, 0, NULL, 0) <= 0:
            break
    if syscall(SYS_io_uring_enter, ring.descriptor, unsubmitted(ring), 1, IORING_ENTER_GETEVENTS, NULL, 0) >= 0:
        return 0
    return 0 if errno == EINTR or errno == EAGAIN or errno == EBUSY else system_failure(errno)


cdef Piece* ring_take_back(void* memory) noexcept nogil:
    cdef Ring* ring = <Ring*>memory
    cdef uint32_t* tail = word(ring, ring.layout.sq_off.tail)
    cdef uint64_t tag = 0
    while tag == 0 and unsubmitted(ring):
        store(tail, tail[0] - 1)
        tag = ring.entries[tail[0] & (ring.layout.sq_entries - 1)].user_data
    return returned(tag)


cdef Piece* ring_next(void* memory, int* result) noexcept nogil:
    cdef Ring* ring = <Ring*>memory
    cdef uint32_t* head = word(ring, ring.layout.cq_off.head)
    cdef io_uring_cqe* completions = <io_uring_cqe*>(ring.rings + ring.layout.cq_off.cqes)
    cdef io_uring_cqe completion
    while head[0] != load(word(ring, ring.layout.cq_off.tail)):
        completion = completions[head[0] & (ring.layout.cq_entries - 1)]
        store(head, head[0] + 1)
        if completion.user_data:
            result[0] = completion.res
            return returned(completion.user_data)
        ring.alarm_failures = 0 if completion.res > 0 else ring.alarm_failures + 1
        if ring.alarm_failures < ALARM_TRIES:
            set_alarm(ring)
    return NULL


cdef void ring_wake(void* ring) noexcept nogil:
    eventfd_write((<Ring*>ring).alarm, 1)


io_uring_engine = RingEngine(
    sizeof(Ring), ring_open, add_piece, ring_submit_and_wait, ring_next, ring_take_back, ring_wake, ring_close
)
