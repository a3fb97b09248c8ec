/* cuFile, on pread and pwrite. Like the real one, its blocking calls know nothing of streams. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "abi/cufile.h"
#include "sim.h"

SIM_STAND_IN;

enum { BATCH_LIMIT = 128 };

#define RESULT(code) ((CUfileError_t){(CUfileOpError)(code), CUDA_SUCCESS})
#define CUFILE_CALL() \
    SIM_CALL(CU_FILE_INTERNAL_ERROR); \
    if (injected) return RESULT(injected)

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
} batch;

static long open_count;

CUfileError_t cuFileGetVersion(int *version) {
    CUFILE_CALL();
    *version = 1200;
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

CUfileError_t cuFileHandleRegister(CUfileHandle_t *handle, CUfileDescr_t *description) {
    CUFILE_CALL();
    struct stat facts;
    size_t position = 0;
    if (!open_count) return RESULT(CU_FILE_DRIVER_NOT_INITIALIZED);
    if (fstat(description->handle.fd, &facts)) return RESULT(CU_FILE_INVALID_VALUE);
    if (!S_ISREG(facts.st_mode) && !S_ISBLK(facts.st_mode)) return RESULT(CU_FILE_INVALID_FILE_TYPE);
    for (file *other; (other = sim_next("cuFile handle", &position));)
        if (other->descriptor == description->handle.fd) return RESULT(CU_FILE_HANDLE_ALREADY_REGISTERED);
    ((file *)sim_new("cuFile handle", sizeof(file), handle))->descriptor = description->handle.fd;
    return RESULT(0);
}

void cuFileHandleDeregister(CUfileHandle_t handle) {
    SIM_CALL(0);
    sim_delete("cuFile handle", handle);
}

static buffer *registered(const void *base) {
    size_t position = 0;
    buffer *next;
    while ((next = sim_next("cuFile buffer", &position)) && next->base != base) continue;
    return next;
}

CUfileError_t cuFileBufRegister(const void *base, size_t size, int flags) {
    CUFILE_CALL();
    void *handle;
    if (registered(base)) return RESULT(CU_FILE_MEMORY_ALREADY_REGISTERED);
    if (!sim_any_bytes(base, size)) return RESULT(CU_FILE_CUDA_POINTER_RANGE_ERROR);
    buffer *made = sim_new("cuFile buffer", sizeof *made, &handle);
    *made = (buffer){handle, base, size};
    return RESULT(0);
}

CUfileError_t cuFileBufDeregister(const void *base) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    buffer *found = registered(base);
    if (!found) return RESULT(CU_FILE_MEMORY_NOT_REGISTERED);
    sim_any_bytes(base, found->size); /* it must not have been freed first */
    sim_delete("cuFile buffer", found->handle);
    return RESULT(injected);
}

/* A positive code goes in errno, and a negative one is returned. */
static ssize_t fail_with(int code) { return code < 0 ? code : (errno = code, -1); }

static ssize_t transfer(CUfileHandle_t handle, const void *base, size_t size, off_t offset, off_t skipped, bool write) {
    file *found = sim_get("cuFile handle", handle);
    buffer *known = registered(base);
    const char *address = (const char *)base + skipped;
    if (!found) return fail_with(CU_FILE_HANDLE_NOT_REGISTERED);
    if (offset < 0 || skipped < 0) return fail_with(CU_FILE_INVALID_VALUE);
    if (known && skipped + size > known->size) return fail_with(CU_FILE_INVALID_MAPPING_RANGE);
    char *bytes = sim_any_bytes(address, size);
    if (!bytes) return fail_with(CU_FILE_CUDA_POINTER_INVALID);
    if (bytes != address && sim_require(sim_block_at(address)->context))
        return fail_with(CU_FILE_CUDA_CONTEXT_MISMATCH);
    if (sim.transfer_limit && size > (size_t)sim.transfer_limit) size = sim.transfer_limit;
    int descriptor = found->descriptor;
    char path[32];
    /* The real one takes any alignment on an O_DIRECT descriptor. */
    int flags = fcntl(descriptor, F_GETFL), plain = descriptor;
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    if (flags & O_DIRECT) plain = open(path, (flags & O_ACCMODE) | O_CLOEXEC);
    sim_unlock();
    ssize_t count = write ? pwrite(plain, bytes, size, offset) : pread(plain, bytes, size, offset);
    int error = errno;
    if (plain != descriptor) close(plain);
    sim_lock();
    return count < 0 ? fail_with(error == EBADF ? CU_FILE_INVALID_FILE_OPEN_FLAG : error) : count;
}

ssize_t cuFileRead(CUfileHandle_t handle, void *base, size_t size, off_t file_offset, off_t base_offset) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    return injected ? fail_with(injected) : transfer(handle, base, size, file_offset, base_offset, false);
}

ssize_t cuFileWrite(CUfileHandle_t handle, const void *base, size_t size, off_t file_offset, off_t base_offset) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    return injected ? fail_with(injected) : transfer(handle, base, size, file_offset, base_offset, true);
}

CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *handle, unsigned int capacity) {
    CUFILE_CALL();
    if (!capacity || capacity > BATCH_LIMIT) return RESULT(CU_FILE_INTERNAL_ERROR);
    ((batch *)sim_new("cuFile batch", sizeof(batch), handle))->capacity = capacity;
    return RESULT(0);
}

CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t handle, unsigned int count, CUfileIOParams_t *requests,
                                  unsigned int flags) {
    CUFILE_CALL();
    batch *found = sim_get("cuFile batch", handle);
    if (!found) return RESULT(CU_FILE_INVALID_VALUE);
    if (found->pending + count > found->capacity) return RESULT(CU_FILE_BATCH_FULL);
    memcpy(found->requests + found->pending, requests, count * sizeof *requests);
    found->pending += count;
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
        accelrt_CUfileRange *range = &request->u.batch;
        ssize_t moved = transfer(request->fh, range->devPtr_base, range->size, range->file_offset, range->devPtr_offset,
                                 request->opcode == CUFILE_WRITE);
        events[index] = (CUfileIOEvents_t){request->cookie, moved < 0 ? CUFILE_FAILED : CUFILE_COMPLETE, moved};
    }
    return RESULT(0);
}

CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t handle) {
    SIM_CALL(CU_FILE_INTERNAL_ERROR);
    batch *found = sim_get("cuFile batch", handle);
    if (found) found->pending = 0;
    return RESULT(found ? injected : CU_FILE_INVALID_VALUE);
}

void cuFileBatchIODestroy(CUfileBatchHandle_t handle) {
    SIM_CALL(0);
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
    *job->done = transfer(job->handle, job->base, *job->size, *job->file_offset, *job->base_offset, job->write);
    return CUDA_SUCCESS;
}

static CUfileError_t enqueue(ordered job, CUstream stream) {
    CUresult result = sim_enqueue(stream, run_ordered, &job, sizeof job);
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
