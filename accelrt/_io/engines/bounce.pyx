"""Large direct reads into host memory that does not suit the disk: through a buffer that does."""

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset
from posix.mman cimport (
    MADV_DONTFORK,
    MADV_HUGEPAGE,
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_PRIVATE,
    PROT_READ,
    PROT_WRITE,
    madvise,
    mmap,
)

from accelrt._core.status cimport OUT_OF_MEMORY, Status, refused
from accelrt._core.threads cimport pthread_atfork
from accelrt._io.buffers cimport open_pool
from accelrt._io.engines.relay cimport complete_relay
from accelrt._io.state cimport RUN_BYTES, Pool, Transfer, bytes_to_copy

cdef Pool shared_pool


cdef Status map_slab(Pool* pool, void** slab) noexcept nogil:
    """Of ordinary memory. As one huge page it is one segment for the disk, and not 512. A forked child lacks it."""
    cdef char* room = <char*>mmap(NULL, 2 * RUN_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if room == MAP_FAILED:
        return refused(OUT_OF_MEMORY)
    slab[0] = room + -<uintptr_t>room % <uintptr_t>RUN_BYTES
    madvise(slab[0], RUN_BYTES, MADV_HUGEPAGE)
    madvise(room, 2 * RUN_BYTES, MADV_DONTFORK)
    return 0


cdef void start_afresh() noexcept nogil:
    """A forked child has neither the slabs nor the threads that had borrowed them."""
    memset(&shared_pool, 0, sizeof(Pool))
    open_pool(&shared_pool, map_slab)


cdef Status begin_copy(const Transfer* items, const Transfer* staged, int count) noexcept nogil:
    cdef int index
    for index in range(count):
        memcpy(items[index].ptr, staged[index].ptr, bytes_to_copy(&staged[index]))
    return 0


cdef Status end_copy(const Transfer* item, Status copying) noexcept nogil:
    return 0


cdef Pool* pool_of(const Transfer* transfer) noexcept nogil:
    return &shared_pool


start_afresh()
pthread_atfork(NULL, NULL, start_afresh)
bounce_engine.pool_of, bounce_engine.begin_copy, bounce_engine.end_copy = pool_of, begin_copy, end_copy
complete_relay(&bounce_engine)
