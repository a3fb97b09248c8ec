/* cuFile, on pread and pwrite. Like the real one, its blocking calls know nothing of streams. */
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "library.h"

SIM_STAND_IN;

enum { BATCH_LIMIT = 128, CHUNK_BYTES = 1 << 20, BLOCK_BYTES = 4096 };

typedef struct {
    int descriptor;
} file;

typedef struct {
    void *handle;
    const void *base;
    size_t size;
} buffer;

typedef struct {
    unsigned capacity, pending;
    CUfileIOParams_t requests[BATCH_LIMIT];
    sim_stream *accesses[BATCH_LIMIT];
} batch;

static long open_count;
static void *buffers_by_base; /* a tree of search.h */

CUfileError_t cuFileGetVersion(int *version) {
    CUFILE_CALL();
    *version = sim.cufile_version;
    return RESULT(0);
}

CUfileError_t cuFileDriverOpen(void) {
    CUFILE_CALL();
    open_count++;
    sim_tally("cuFile driver", 1);
    return RESULT(0);
}

CUfileError_t cuFileDriverClose_v2(void) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    size_t position = 0;
    if (!open_count) return RESULT(CU_FILE_DRIVER_NOT_INITIALIZED);
    sim_tally("cuFile driver", -1);
    if (!--open_count && sim_next("cuFile handle", &position)) sim_violation(0, "a file is still registered");
    return RESULT(injected);
}

CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t *properties) {
    CUFILE_CALL();
    *properties = (CUfileDrvProps_t){.max_batch_io_size = BATCH_LIMIT};
    properties->nvfs.dcontrolflags = sim.cufile_may_fall_back << CU_FILE_ALLOW_COMPAT_MODE;
    return RESULT(open_count ? 0 : CU_FILE_DRIVER_NOT_INITIALIZED);
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *handle, CUfileDescr_t *description) {
    CUFILE_CALL();
    struct stat facts;
    size_t position = 0;
    if (!open_count) return RESULT(CU_FILE_DRIVER_NOT_INITIALIZED);
    if (fstat(description->handle.fd, &facts)) return RESULT(CU_FILE_INVALID_VALUE);
    if (!S_ISREG(facts.st_mode) && !S_ISBLK(facts.st_mode)) return RESULT(CU_FILE_INVALID_FILE_TYPE);
    if (!sim.cufile_direct && !sim.cufile_may_fall_back) return RESULT(CU_FILE_IO_NOT_SUPPORTED);
    for (file *other; (other = sim_next("cuFile handle", &position));)
        if (other->descriptor == description->handle.fd) return RESULT(CU_FILE_HANDLE_ALREADY_REGISTERED);
    ((file *)sim_new("cuFile handle", sizeof(file), handle))->descriptor = description->handle.fd;
    return RESULT(0);
}

void cuFileHandleDeregister(CUfileHandle_t handle) {
    SIM_CALL(0);
    sim_delete("cuFile handle", handle);
}

static int compare_bases(const void *one, const void *other) {
    const char *first = ((const buffer *)one)->base, *second = ((const buffer *)other)->base;
    return (first > second) - (first < second);
}

static buffer *registered(const void *base) {
    buffer **found = tfind(&(buffer){.base = base}, &buffers_by_base, compare_bases);
    return found ? *found : NULL;
}

CUfileError_t cuFileBufRegister(const void *base, size_t size, int flags) {
    CUFILE_CALL();
    void *handle;
    if (registered(base)) return RESULT(CU_FILE_MEMORY_ALREADY_REGISTERED);
    if (!sim_any_bytes(base, size)) return RESULT(CU_FILE_CUDA_POINTER_RANGE_ERROR);
    buffer *made = sim_new("cuFile buffer", sizeof *made, &handle);
    *made = (buffer){handle, base, size};
    tsearch(made, &buffers_by_base, compare_bases);
    return RESULT(0);
}

CUfileError_t cuFileBufDeregister(const void *base) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    buffer *found = registered(base);
    if (!found) return RESULT(CU_FILE_MEMORY_NOT_REGISTERED);
    sim_any_bytes(base, found->size); /* it must not have been freed first */
    tdelete(found, &buffers_by_base, compare_bases);
    sim_delete("cuFile buffer", found->handle);
    return RESULT(injected);
}

/* A positive code goes in errno, and a negative one is returned. */
static ssize_t fail_with(int code) { return code < 0 ? code : (errno = code, -1); }

typedef struct {
    CUfileHandle_t handle;
    const void *base;
    size_t size;
    off_t offset, skipped;
    bool write;
} transfer;

/* A read stops at the end of the file. */
static sim_access access_of(const transfer *job) {
    const file *found = sim_find("cuFile handle", job->handle);
    size_t size = job->size;
    struct stat facts;
    if (!job->write && found && !fstat(found->descriptor, &facts) && S_ISREG(facts.st_mode)) {
        size_t left = job->offset >= 0 && job->offset < facts.st_size ? facts.st_size - job->offset : 0;
        if (size > left) size = left;
    }
    return sim_span(job->write ? SIM_READS : SIM_WRITES, (const char *)job->base + job->skipped, size);
}

static int reopen(int descriptor, int flags) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return open(path, flags | O_CLOEXEC);
}

/* The real one may read, change and write a block that it has only a part of, with no lock. */
static ssize_t write_whole_blocks(int descriptor, const char *bytes, size_t size, off_t offset) {
    ssize_t head = offset % BLOCK_BYTES, tail = -(offset + size) % BLOCK_BYTES;
    int reader = head || tail ? reopen(descriptor, O_RDONLY) : -1;
    if (reader < 0) return pwrite(descriptor, bytes, size, offset);
    char *blocks = calloc(1, head + size + tail);
    bool failed = pread(reader, blocks, head, offset - head) < 0;
    tail = pread(reader, blocks + head + size, tail, offset + size);
    close(reader);
    memcpy(blocks + head, bytes, size);
    usleep(50); /* so that a writer of the same block gets in between */
    ssize_t count = failed || tail < 0 ? -1 : pwrite(descriptor, blocks, head + size + tail, offset - head);
    free(blocks);
    if (count < 0) return count;
    if (count <= head) return pwrite(descriptor, bytes, size, offset); /* which says why there is no room */
    return (size_t)(count - head) < size ? count - head : (ssize_t)size;
}

/* Memory changes only under the lock, or a kernel that runs meanwhile would seem to have changed it. */
static ssize_t move_chunk(int descriptor, char *address, size_t size, off_t offset, bool write, bool unlock) {
    char *chunk = malloc(size), *bytes = sim_any_bytes(address, size);
    if (bytes && write) memcpy(chunk, bytes, size);
    if (unlock) sim_unlock();
    ssize_t count = !bytes  ? -1
                    : write ? write_whole_blocks(descriptor, chunk, size, offset)
                            : pread(descriptor, chunk, size, offset);
    int error = bytes ? errno : EFAULT;
    if (unlock) sim_lock();
    if (count > 0 && !write && (bytes = sim_any_bytes(address, count))) memcpy(bytes, chunk, count);
    free(chunk);
    return count < 0 ? -error : count;
}

static ssize_t move(int descriptor, const transfer *job, size_t size, bool unlock) {
    char *address = (char *)job->base + job->skipped;
    /* The real one takes any alignment on an O_DIRECT descriptor. */
    int flags = fcntl(descriptor, F_GETFL), plain = descriptor;
    if (flags & O_DIRECT) plain = reopen(descriptor, flags & O_ACCMODE);
    size_t done = 0;
    ssize_t count;
    do {
        size_t chunk = size - done < CHUNK_BYTES ? size - done : CHUNK_BYTES;
        count = move_chunk(plain, address + done, chunk, job->offset + done, job->write, unlock);
        if (count > 0) done += count;
    } while (count == CHUNK_BYTES && done < size);
    if (plain != descriptor) close(plain);
    if (count >= 0 || done) return done;
    return fail_with(count == -EBADF ? CU_FILE_INVALID_FILE_OPEN_FLAG : -count);
}

/* Only the host's own calls need a context, wait for a copy to the device, and let other threads in. */
static ssize_t perform(const transfer *job, bool on_host) {
    file *found = sim_get("cuFile handle", job->handle);
    buffer *known = registered(job->base);
    const char *address = (const char *)job->base + job->skipped;
    if (!found) return fail_with(sim_failure(CU_FILE_HANDLE_NOT_REGISTERED));
    if (job->offset < 0 || job->skipped < 0) return fail_with(CU_FILE_INVALID_VALUE);
    if (known && job->skipped + job->size > known->size) return fail_with(CU_FILE_INVALID_MAPPING_RANGE);
    char *bytes = sim_any_bytes(address, job->size);
    if (!bytes) return fail_with(sim_failure(CU_FILE_CUDA_POINTER_INVALID));
    if (on_host && bytes != address && sim_require(sim_block_at(address)->context))
        return fail_with(sim_failure(CU_FILE_CUDA_CONTEXT_MISMATCH));
    if (on_host && bytes != address && sim_unsafe_call()) return fail_with(CU_FILE_CUDA_DRIVER_ERROR);
    if (!job->write) count_read(bytes != address ? sim_block_at(address)->device : -1);
    bool limited = sim.transfer_limit && job->size > (size_t)sim.transfer_limit;
    return move(found->descriptor, job, limited ? (size_t)sim.transfer_limit : job->size, on_host);
}

static ssize_t perform_now(transfer job) {
    sim_stream *access = sim_begin_host_access(access_of(&job));
    ssize_t count = perform(&job, true);
    int error = errno;
    sim_end_host_access(access);
    errno = error;
    return count;
}

/* The read that tests a route goes by this name, so that a test's rules and counts for cuFileRead see only its own. */
static ssize_t cuFileTestRead(transfer job) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    return injected ? fail_with(injected) : perform_now(job);
}

ssize_t cuFileRead(CUfileHandle_t handle, void *base, size_t size, off_t file_offset, off_t base_offset) {
    if (is_testing_a_route()) return cuFileTestRead((transfer){handle, base, size, file_offset, base_offset, false});
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    return injected ? fail_with(injected)
                    : perform_now((transfer){handle, base, size, file_offset, base_offset, false});
}

ssize_t cuFileWrite(CUfileHandle_t handle, const void *base, size_t size, off_t file_offset, off_t base_offset) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    return injected ? fail_with(injected) : perform_now((transfer){handle, base, size, file_offset, base_offset, true});
}

CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *handle, unsigned int capacity) {
    CUFILE_CALL();
    if (!capacity || capacity > BATCH_LIMIT) return RESULT(CU_FILE_INTERNAL_ERROR);
    ((batch *)sim_new("cuFile batch", sizeof(batch), handle))->capacity = capacity;
    return RESULT(0);
}

static transfer transfer_of(const CUfileIOParams_t *request) {
    const accelrt_CUfileRange *range = &request->u.batch;
    return (transfer){request->fh,        range->devPtr_base,   range->size,
                      range->file_offset, range->devPtr_offset, request->opcode == CUFILE_WRITE};
}

CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t handle, unsigned int count, CUfileIOParams_t *requests,
                                  unsigned int flags) {
    CUFILE_CALL();
    batch *found = sim_get("cuFile batch", handle);
    if (!found) return RESULT(CU_FILE_INVALID_VALUE);
    if (found->pending + count > found->capacity) return RESULT(CU_FILE_BATCH_FULL);
    for (unsigned index = 0; index < count; index++) {
        transfer job = transfer_of(&requests[index]);
        found->accesses[found->pending] = sim_begin_host_access(access_of(&job));
        found->requests[found->pending++] = requests[index];
    }
    return RESULT(0);
}

/* Requests finish last first, and only some at each call, as if the timeout had passed. */
CUfileError_t cuFileBatchIOGetStatus(CUfileBatchHandle_t handle, unsigned int least, unsigned int *count,
                                     CUfileIOEvents_t *events, struct timespec *timeout) {
    CUFILE_CALL();
    batch *found = sim_get("cuFile batch", handle);
    if (!found) return RESULT(CU_FILE_INVALID_VALUE);
    if (*count > (found->pending + 1) / 2) *count = (found->pending + 1) / 2;
    for (unsigned index = 0; index < *count; index++) {
        CUfileIOParams_t *request = &found->requests[--found->pending];
        sim_stream *access = found->accesses[found->pending];
        transfer job = transfer_of(request);
        ssize_t moved = perform(&job, true);
        sim_end_host_access(access);
        events[index] = (CUfileIOEvents_t){request->cookie, moved < 0 ? CUFILE_FAILED : CUFILE_COMPLETE, moved};
    }
    return RESULT(0);
}

static void cancel(batch *found) {
    while (found && found->pending) sim_end_host_access(found->accesses[--found->pending]);
}

CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t handle) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    batch *found = sim_get("cuFile batch", handle);
    cancel(found);
    return RESULT(found ? injected : CU_FILE_INVALID_VALUE);
}

void cuFileBatchIODestroy(CUfileBatchHandle_t handle) {
    SIM_CALL(0);
    cancel(sim_find("cuFile batch", handle));
    sim_delete("cuFile batch", handle);
}

/* The stream-ordered calls read their sizes and offsets only when their turn comes. */
typedef struct {
    CUfileHandle_t handle;
    void *base;
    size_t *size;
    off_t *file_offset, *base_offset;
    ssize_t *done;
    bool write;
} ordered;

static CUresult run_ordered(const void *payload) {
    const ordered *job = payload;
    transfer now = {job->handle, job->base, *job->size, *job->file_offset, *job->base_offset, job->write};
    *job->done = perform(&now, false);
    if (*job->done > 0) sim_touched(access_of(&now));
    return CUDA_SUCCESS;
}

static CUfileError_t enqueue(ordered job, CUstream stream) {
    sim_access reach = sim_reach(job.base);
    CUresult result = sim_enqueue(stream, (sim_job){run_ordered, &job, sizeof job, &reach, 1});
    return (CUfileError_t){result ? CU_FILE_CUDA_DRIVER_ERROR : CU_FILE_SUCCESS, result};
}

CUfileError_t cuFileReadAsync(CUfileHandle_t handle, void *base, size_t *size, off_t *file_offset, off_t *base_offset,
                              ssize_t *done, CUstream stream) {
    CUFILE_CALL();
    return enqueue((ordered){handle, base, size, file_offset, base_offset, done, false}, stream);
}

CUfileError_t cuFileWriteAsync(CUfileHandle_t handle, void *base, size_t *size, off_t *file_offset, off_t *base_offset,
                               ssize_t *done, CUstream stream) {
    CUFILE_CALL();
    return enqueue((ordered){handle, base, size, file_offset, base_offset, done, true}, stream);
}

CUfileError_t cuFileStreamRegister(CUstream stream, unsigned int flags) {
    CUFILE_CALL();
    return RESULT(sim_stream_of(stream) ? 0 : CU_FILE_INVALID_VALUE);
}

CUfileError_t cuFileStreamDeregister(CUstream stream) { return cuFileStreamRegister(stream, 0); }
