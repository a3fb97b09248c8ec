# Files, requests and jobs in C terms, and the tables by which the scheduler calls an engine.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.neuron_memory cimport Booking, TensorState
from accelrt._core.resource cimport Gate, Resource
from accelrt._core.status cimport Status
from accelrt._core.threads cimport pthread_cond_t, pthread_mutex_t
from accelrt._io.draft cimport Claim, Reservation

cdef enum:
    DIRECT_ALIGNMENT = 4096
    NEURON = -3          # in place of a device
    NONE = -1            # in place of a request's index
    RUN_LIMIT = 256      # how many small transfers one thread takes at a time,
    LOOSE_LIMIT = 32     # in how many stretches of the file,
    RUN_BYTES = 2 << 20  # and for a device, how many bytes: those of a slab
    LARGE_READ_BYTES = 256 << 10
    SLABS = 32           # of each pool of buffers
    DEVICE_THREADS = 16
    ANY_THREADS = 1024

# How a request, or a piece of it, is carried out.
cdef enum Way:
    NO_WAY    # there is nothing to cut just now
    CACHED    # a read that is tried without waiting for the disk, and so is bound by the CPU
    DISK      # one system call on host memory that waits for the disk, which the kernel can make by itself
    BLOCKING  # anything else that keeps a thread
    GROUPED   # one thread takes it with the others of its group, and gives each its result
    SYNC

# A stretch of one of a pool's slabs.
cdef struct Loan:
    Pool* pool  # NULL while there is no loan
    char* ptr   # NULL until the slab is allocated
    int slab
    int start
    int units
    bint write
    bint waits
    int priority
    Loan* next

cdef struct Pool:
    Status (*allocate)(Pool* pool, void** slab) noexcept nogil
    pthread_mutex_t mutex
    pthread_mutex_t allocating
    pthread_cond_t lent
    void* slabs[<int>SLABS]
    uint64_t taken[<int>SLABS]
    int written[2]  # the units that writes have, by whether they wait
    Loan* waiting   # best first
    int urgent_priority
    int64_t urgent_until

# One way of moving bytes. A function that it has no use for is NULL.
cdef struct Engine:
    Gate* gate          # of the runtime that it calls
    bint queues_writes  # the kernel makes its cached writes to one file wait for each other
    bint merges         # neighbours in a file are one call of its own
    # Whether it can serve the device now, with no call of the file's `prepare`.
    bint (*reaches)(int device) noexcept nogil
    # It may give large reads another way or engine. It is given one, and those after it, and returns how many it saw.
    int64_t (*review)(Request* requests, int64_t most) noexcept nogil
    # The way of a request; by default BLOCKING. `file_size` is known only for a direct read.
    Way (*way_of)(const Request* request, int64_t file_size) noexcept nogil
    # How many threads the job may have for such a request; by default any number.
    int (*threads)(const Job* job, const Request* request) noexcept nogil
    # All of a transfer that is not empty, on this thread. Only the end of the file makes the count short.
    Status (*move)(FileState* file, const Transfer* transfer) noexcept nogil
    # Several of them at once, which share a direction and a device. It gives each its result.
    void (*move_run)(FileState* file, Transfer* items, int count) noexcept nogil
    # For the way CACHED, and neighbours. It sets the results; or returns False, with the bytes so far, where it would
    # have to wait.
    bint (*move_cached)(FileState* file, Transfer* items, int count) noexcept nogil
    # In place of those three, for an engine whose requests are never cut. It returns as run_piece does.
    bint (*run)(Piece* piece) noexcept nogil
    # For the way GROUPED. It links the job's requests by `next`, and marks the first of each group with `leads`.
    Status (*group)(Job* job) noexcept nogil
    # For an engine that relays: the file's engine for the host moves its bytes to and from a buffer of this pool,
    Pool* (*pool_of)(const Transfer* transfer) noexcept nogil
    # and these copy them. If the first succeeds, give the second what it returned.
    Status (*begin_copy)(const Transfer* items, const Transfer* staged, int count) noexcept nogil
    Status (*end_copy)(const Transfer* item, Status copying) noexcept nogil

# An engine that has the kernel run many pieces of the way DISK at once. One thread uses it, and any may call `wake`.
cdef struct RingEngine:
    size_t ring_bytes  # of the memory that its functions are given
    Status (*open)(void* ring, int depth) noexcept nogil
    void (*add)(void* ring, Piece* piece) noexcept nogil
    # It submits what was added, and may return with nothing complete.
    Status (*wait)(void* ring) noexcept nogil
    # A complete piece, with its count or a negated errno; or NULL.
    Piece* (*next)(void* ring, int* count) noexcept nogil
    # After `wait` has failed: a piece that the kernel never took, or NULL.
    Piece* (*take_back)(void* ring) noexcept nogil
    void (*wake)(void* ring) noexcept nogil
    void (*close)(void* ring) noexcept nogil

cdef struct FileState:
    Resource resource
    int descriptor
    int direct_descriptor  # opened with O_DIRECT, or -1. If it is `descriptor` itself, one thread alone uses it.
    bint direct            # all of its transfers are
    bint keeps_to_cache    # none is, unless that is asked for
    bint in_memory         # its file system has no disk
    bint in_order          # its file system may take writes only in order
    uint64_t inode
    uint64_t always_waits  # its file system cannot say whether data is cached
    uint64_t sync_mark
    void* mappings[2]      # from which rows are gathered, by whether those are dense; set atomically
    int priority           # of the one job that uses it, if it was opened for a path
    bint readable
    bint writable
    const Engine* for_host
    const Engine* for_devices  # its route, which is set atomically; NULL until that is decided
    # Decides the route and makes the device's context, with the GIL. Only a first transfer needs it.
    Status (*prepare)(PyObject* owner, int device) noexcept nogil
    PyObject* owner

    # While it is registered with cuFile.
    Status (*deregister)(FileState* file) noexcept nogil
    void* handle
    Resource* driver
    bint gpudirect         # cuFile is known not to copy through the host
    void* spare_batch      # one that no thread is using
    uint64_t no_batches    # the batch API does not serve

cdef struct Transfer:
    char* ptr
    int64_t size
    int64_t offset
    int device
    bint write
    bint direct
    Status result
    TensorState* tensor   # or NULL. With one, `device` is NEURON and `ptr` is an offset into it.
    const Engine* engine  # which moves its bytes; chosen when it is admitted

cdef struct Request:
    Transfer transfer
    const Engine* engine  # as a rule, its transfer's
    FileState* file       # entered by whoever made the job; NULL for a path
    const char* path      # absolute
    Claim* claim          # of a path that is written
    int64_t width         # for a read of rows: the size of each,
    int64_t pitch         # and how far apart they are in the file,
    const int64_t* places  # or else, unless this is NULL, where each is
    int64_t number        # its place in the call while the job is sorted; for pages, that of its path
    Way way
    bint leads            # the first of its group; or of its file, in a job that syncs
    bint sweeps           # the first to write in its folder
    int64_t next          # the next of that group, or of the cold ones

cdef struct Claims:
    Claim* items
    int64_t count
    Reservation reservation  # in their place, for pages

# How far a job has been cut.
cdef struct Cursor:
    int64_t next        # the request to cut from,
    int64_t turn        # and how many chunks it has given
    int64_t first_cold  # the small reads that were not in the page cache
    int64_t next_sync

# The requests of one call. The scheduler cuts it into pieces, and each piece is in flight once.
cdef struct Job:
    Request* requests
    int64_t count
    bint write
    bint sync
    bint allows_holes
    bint is_paged         # each path's requests stand together, in order, and have its number
    bint skips_existing
    int priority
    void (*on_done)(Job*) noexcept nogil  # called with the scheduler's lock; or NULL

    # Set by start_job.
    Booking booking     # of its Neuron tensors, if its maker then books them. It ends with the job.
    Claims claims       # only if it writes paths, and then its maker calls withdraw_all at the end
    int64_t nbytes
    int64_t chunk       # of a large request that is not direct
    int64_t start       # the part of their files that its requests lie in
    int64_t end
    int run_limit       # of the stretches in a piece
    int copiers         # how many threads its cached reads can use
    bint is_sorted
    Cursor cursor
    int64_t last_cold
    uint64_t aborted

    # The scheduler's, under its lock.
    void* scheduler
    uint64_t generation
    int64_t rank
    uint64_t sequence
    void* line          # in which it is listed, or NULL
    Job* earlier
    Job* later
    bint attended       # a thread that waits for it also works on it
    int in_flight
    int on_workers
    int waiters
    uint64_t started
    uint64_t done
    pthread_cond_t settled

# Where a piece stands among the writes to its file.
cdef enum WriteTurn:
    NO_TURN
    COPYING
    COPIED
    WRITING

cdef struct Piece:
    Job* job
    Request* first
    int count         # of whole requests, which get their own results; 0 for a chunk of one
    Way way
    Transfer part     # the chunk, or else the first request. Its result is the bytes moved so far, or a failure.
    int64_t nbytes    # what it asks of the disk at once
    Loan loan
    bint is_halfway   # it is relayed, and its bytes are in its buffer
    bint is_counted   # among what the disk or the CPUs have been asked for
    WriteTurn turn
    Piece* next_write
    Transfer stretch  # what a ring moves. Its `ptr` is NULL if each request has its own.
    void* ring_data
    Piece* next


cdef inline Transfer part_of(const Transfer* whole, int64_t start, int64_t size) noexcept nogil:
    cdef Transfer part = whole[0]
    part.ptr, part.size, part.offset, part.result = whole.ptr + start, size, whole.offset + start, 0
    return part


cdef inline Status move(FileState* file, const Transfer* transfer) noexcept nogil:
    return transfer.engine.move(file, transfer) if transfer.size else 0


cdef inline void move_run(FileState* file, Transfer* items, int count) noexcept nogil:
    cdef int index
    if count > 1 and items.engine.move_run != NULL:
        items.engine.move_run(file, items, count)
    else:
        for index in range(count):
            items[index].result = move(file, &items[index])


cdef inline bint are_neighbours(const Transfer* one, const Transfer* following) noexcept nogil:
    return one.offset + one.size == following.offset


cdef inline int stretch_length(const Transfer* items, int count) noexcept nogil:
    cdef int length = 1
    while length < count and are_neighbours(&items[length - 1], &items[length]):
        length += 1
    return length


cdef inline int64_t place_in_buffer(int64_t end, const Transfer* previous, const Transfer* item) noexcept nogil:
    """`previous` ends at `end`, or is NULL. For O_DIRECT, whole blocks of the file land on aligned addresses."""
    if not item.direct or (previous != NULL and are_neighbours(previous, item)):
        return end
    return (end + DIRECT_ALIGNMENT - 1) // DIRECT_ALIGNMENT * DIRECT_ALIGNMENT + item.offset % DIRECT_ALIGNMENT


cdef inline int64_t bytes_in_buffer(const Transfer* items, int count) noexcept nogil:
    cdef int64_t end = 0
    cdef int index
    for index in range(count):
        end = place_in_buffer(end, &items[index - 1] if index else NULL, &items[index]) + items[index].size
    return end


cdef inline int64_t bytes_to_copy(const Transfer* staged) noexcept nogil:
    return staged.size if staged.write else max(staged.result, 0)


cdef inline Status copy_through(const Transfer* items, const Transfer* staged, int count) noexcept nogil:
    cdef Status copying = items.engine.begin_copy(items, staged, count)
    return items.engine.end_copy(items, copying) if copying >= 0 else copying


cdef inline int main_descriptor(const FileState* file) noexcept nogil:
    return file.direct_descriptor if file.direct else file.descriptor
