/* Copies and memsets. Even a copy of pageable memory is deferred, as the driver's contract allows. */
#include "driver.h"

typedef struct {
    void *target;
    const void *source;
    size_t size;
} copy;

static CUresult run_copy(const void *payload) {
    const copy *job = payload;
    void *target = sim_any_bytes(job->target, job->size), *source = sim_any_bytes(job->source, job->size);
    if (!target || !source) return CUDA_ERROR_ILLEGAL_ADDRESS;
    memmove(target, source, job->size);
    return CUDA_SUCCESS;
}

static CUresult enqueue_copy(void *target, const void *source, size_t size, CUstream stream) {
    if (!size) return CUDA_SUCCESS;
    if (!sim_any_bytes(target, size) || !sim_any_bytes(source, size)) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    if (sim_is_partly_pinned(target, size) || sim_is_partly_pinned(source, size))
        return sim_fail(CUDA_ERROR_INVALID_VALUE, "the host's range is only partly pinned");
    copy job = {target, source, size};
    sim_access accesses[] = {sim_span(SIM_WRITES, target, size), sim_span(SIM_READS, source, size)};
    return sim_enqueue(stream, (sim_job){run_copy, &job, sizeof job, accesses, SIM_COUNT(accesses)});
}

static CUresult check_on_device(CUdeviceptr address, size_t size) {
    return !size || sim_device_bytes((void *)address, size) ? CUDA_SUCCESS : sim_failure(CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    DRIVER_CALL();
    return enqueue_copy((void *)target, (void *)source, size, stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
    DRIVER_CALL();
    TRY(check_on_device(target, size));
    return enqueue_copy((void *)target, source, size, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *target, CUdeviceptr source, size_t size, CUstream stream) {
    DRIVER_CALL();
    TRY(check_on_device(source, size));
    return enqueue_copy(target, (void *)source, size, stream);
}

static bool share_bytes(CUdeviceptr first, size_t first_size, CUdeviceptr second, size_t second_size) {
    return first < second + second_size && second < first + first_size;
}

/* It runs the copies backwards, since their order is not defined. */
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *first_copies, size_t attribute_count,
                               CUstream handle) {
    enum { COMPARED_LIMIT = 1024 };
    DRIVER_CALL();
    GET_STREAM(stream, handle);
    if (stream->kind == SIM_LEGACY) return sim_violation(CUDA_ERROR_INVALID_VALUE, "the legacy stream takes no batch");
    if (stream->capture) return sim_violation(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a batch cannot be captured");
    if (!attribute_count || attribute_count > count || first_copies[0])
        return sim_violation(CUDA_ERROR_INVALID_VALUE, "the attributes do not cover the copies");
    for (size_t index = 0; index < attribute_count; index++)
        if (attributes[index].srcAccessOrder != CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
            return sim_fail(CUDA_ERROR_NOT_SUPPORTED, "only sources that are read in stream order are simulated");
    for (size_t one = 0; one < count; one++) {
        if (!sizes[one]) return sim_violation(CUDA_ERROR_INVALID_VALUE, "copy %zu is empty", one);
        for (size_t other = 0; count <= COMPARED_LIMIT && other < count; other++)
            if (share_bytes(targets[one], sizes[one], sources[other], sizes[other]) ||
                (other != one && share_bytes(targets[one], sizes[one], targets[other], sizes[other])))
                return sim_violation(CUDA_ERROR_INVALID_VALUE, "copies %zu and %zu depend on each other", one, other);
    }
    for (size_t index = count; index--;) {
        CUdeviceptr target = targets[index], source = sources[index];
        TRY(sim_address_from_device(&target));
        TRY(sim_address_from_device(&source));
        TRY(enqueue_copy((void *)target, (void *)source, sizes[index], handle));
    }
    return CUDA_SUCCESS;
}

enum { MAX_PITCH = 2147483647 };

typedef struct {
    char *target;
    const char *source;
    size_t target_pitch, source_pitch, width, height;
} rows;

static CUresult run_rows(const void *payload) {
    const rows *job = payload;
    for (size_t row = 0; row < job->height; row++)
        TRY(run_copy(&(copy){job->target + row * job->target_pitch, job->source + row * job->source_pitch, job->width}));
    return CUDA_SUCCESS;
}

/* The first byte of one side of a copy, or NULL if the driver would refuse that side. */
static char *side_of(const CUDA_MEMCPY2D *copy, CUmemorytype type, const void *host, CUdeviceptr device, size_t x,
                     size_t y, size_t pitch) {
    if (type == CU_MEMORYTYPE_ARRAY || pitch > MAX_PITCH || pitch < x + copy->WidthInBytes) return NULL;
    char *first = (type == CU_MEMORYTYPE_HOST ? (char *)host : (char *)device) + y * pitch + x;
    size_t extent = (copy->Height - 1) * pitch + copy->WidthInBytes;
    if (sim_is_partly_pinned(first, extent)) return NULL;
    return (type == CU_MEMORYTYPE_DEVICE ? sim_device_bytes : sim_any_bytes)(first, extent) ? first : NULL;
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream) {
    DRIVER_CALL();
    if (!copy->WidthInBytes || !copy->Height) return CUDA_SUCCESS;
    rows job = {
        side_of(copy, copy->dstMemoryType, copy->dstHost, copy->dstDevice, copy->dstXInBytes, copy->dstY, copy->dstPitch),
        side_of(copy, copy->srcMemoryType, copy->srcHost, copy->srcDevice, copy->srcXInBytes, copy->srcY, copy->srcPitch),
        copy->dstPitch, copy->srcPitch, copy->WidthInBytes, copy->Height};
    if (!job.target || !job.source) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    sim_access accesses[] = {sim_repeated(sim_span(SIM_WRITES, job.target, job.width), job.height, job.target_pitch),
                             sim_repeated(sim_span(SIM_READS, job.source, job.width), job.height, job.source_pitch)};
    return sim_enqueue(stream, (sim_job){run_rows, &job, sizeof job, accesses, SIM_COUNT(accesses)});
}

typedef struct {
    void *target;
    size_t count, width;
    unsigned int value;
} fill;

static CUresult run_fill(const void *payload) {
    const fill *job = payload;
    char *target = sim_device_bytes(job->target, job->count * job->width);
    if (!target) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (job->width == 1) memset(target, job->value, job->count);
    else
        for (size_t index = 0; index < job->count; index++)
            memcpy(target + index * job->width, &job->value, job->width);
    return CUDA_SUCCESS;
}

static CUresult enqueue_fill(CUdeviceptr target, unsigned int value, size_t width, size_t count, CUstream stream) {
    if (!count) return CUDA_SUCCESS;
    if (target % width) return sim_fail(CUDA_ERROR_INVALID_VALUE, "%#llx is not a multiple of %zu", target, width);
    TRY(check_on_device(target, count * width));
    fill job = {(void *)target, count, width, value};
    sim_access access = sim_span(SIM_WRITES, job.target, count * width);
    return sim_enqueue(stream, (sim_job){run_fill, &job, sizeof job, &access, 1});
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream stream) {
    DRIVER_CALL();
    return enqueue_fill(target, value, 1, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr target, unsigned short value, size_t count, CUstream stream) {
    DRIVER_CALL();
    return enqueue_fill(target, value, 2, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned int value, size_t count, CUstream stream) {
    DRIVER_CALL();
    return enqueue_fill(target, value, 4, count, stream);
}

/* The forms that use the legacy stream, for other clients. Only those with the host at one end wait. */
static bool is_device_memory(CUdeviceptr address) {
    const sim_block *block = sim_block_at((void *)address);
    return block && block->kind == SIM_DEVICE;
}

static CUresult copy_on_legacy_stream(CUdeviceptr target, CUdeviceptr source, size_t size) {
    bool waits = !is_device_memory(target) || !is_device_memory(source);
    if (waits) TRY(sim_unsafe_call());
    TRY(enqueue_copy((void *)target, (void *)source, size, NULL));
    return waits ? synchronize_stream(NULL) : CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t size) {
    DRIVER_CALL();
    return copy_on_legacy_stream(target, source, size);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr target, const void *source, size_t size) {
    DRIVER_CALL();
    TRY(check_on_device(target, size));
    return copy_on_legacy_stream(target, (CUdeviceptr)source, size);
}

CUresult cuMemcpyDtoH_v2(void *target, CUdeviceptr source, size_t size) {
    DRIVER_CALL();
    TRY(check_on_device(source, size));
    return copy_on_legacy_stream((CUdeviceptr)target, source, size);
}

CUresult cuMemsetD8_v2(CUdeviceptr target, unsigned char value, size_t count) {
    DRIVER_CALL();
    TRY(enqueue_fill(target, value, 1, count, NULL));
    return is_device_memory(target) ? CUDA_SUCCESS : synchronize_stream(NULL);
}
