/* Allocation, copies and memsets. Even a copy of pageable memory is deferred, as the driver's contract allows. */
#include "driver.h"

static CUresult allocate(sim_block_kind kind, size_t size, void **address) {
    TRY(sim_require(NULL));
    TRY(sim_unsafe_call());
    return sim_allocate(kind, size, address);
}

static CUresult release(sim_block_kind kind, const void *address, CUresult injected) {
    TRY(sim_require(NULL));
    TRY(sim_unsafe_call());
    TRY(sim_free(kind, address));
    return injected;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    DRIVER_CALL();
    void *made = NULL;
    TRY(allocate(SIM_DEVICE, size, &made));
    *address = (CUdeviceptr)made;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned int flags) {
    DRIVER_CALL();
    return allocate(SIM_PINNED, size, address);
}

CUresult cuMemAllocHost_v2(void **address, size_t size) { return cuMemHostAlloc(address, size, 0); }

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned int flags) {
    DRIVER_CALL();
    return allocate(SIM_REGISTERED, size, &address);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    DRIVER_RELEASE();
    return release(SIM_DEVICE, (void *)address, injected);
}

CUresult cuMemFreeHost(void *address) {
    DRIVER_RELEASE();
    return release(SIM_PINNED, address, injected);
}

CUresult cuMemHostUnregister(void *address) {
    DRIVER_RELEASE();
    return sim_free(SIM_REGISTERED, address) ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : injected;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned int flags) {
    DRIVER_CALL();
    *address = (CUdeviceptr)host;
    return sim_block_at(host) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    DRIVER_CALL();
    TRY(sim_require(NULL));
    *total = SIM_DEVICE_BYTES, *available = *total - sim_used_bytes(sim_current()->device);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    DRIVER_CALL();
    const sim_block *block = sim_block_at((void *)address);
    if (!block) return CUDA_ERROR_NOT_FOUND;
    if (base) *base = (CUdeviceptr)block->address;
    if (size) *size = block->size;
    return CUDA_SUCCESS;
}

static CUresult describe(void *value, CUpointer_attribute attribute, CUdeviceptr address, const sim_block *block) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = block->context; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(int *)value = !block->size ? 0 : block->kind == SIM_DEVICE ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)value = block->size ? address : 0; break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: *(CUdeviceptr *)value = block->kind == SIM_DEVICE ? 0 : address; break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(bool *)value = false; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = block->device; break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(char **)value = block->address; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = block->size; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    DRIVER_CALL();
    const sim_block *block = sim_block_at((void *)address);
    return block ? describe(value, attribute, address, block) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address) {
    DRIVER_CALL();
    const sim_block *block = sim_block_at((void *)address), unknown = {0};
    for (unsigned int index = 0; index < count; index++)
        describe(values[index], attributes[index], address, block ? block : &unknown);
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    DRIVER_CALL();
    return sim_block_at((void *)address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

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
    if (!sim_any_bytes(target, size) || !sim_any_bytes(source, size)) return CUDA_ERROR_INVALID_VALUE;
    return sim_enqueue(stream, run_copy, &(copy){target, source, size}, sizeof(copy));
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    DRIVER_CALL();
    return enqueue_copy((void *)target, (void *)source, size, stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
    DRIVER_CALL();
    if (size && !sim_device_bytes((void *)target, size)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue_copy((void *)target, source, size, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *target, CUdeviceptr source, size_t size, CUstream stream) {
    DRIVER_CALL();
    if (size && !sim_device_bytes((void *)source, size)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue_copy(target, (void *)source, size, stream);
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
    if (target % width || !sim_device_bytes((void *)target, count * width)) return CUDA_ERROR_INVALID_VALUE;
    return sim_enqueue(stream, run_fill, &(fill){(void *)target, count, width, value}, sizeof(fill));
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

/* The blocking forms, for other clients. */
static CUresult finish(CUresult enqueued) { return enqueued ? enqueued : cuStreamSynchronize(NULL); }

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t size) {
    return finish(cuMemcpyAsync(target, source, size, NULL));
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr target, const void *source, size_t size) {
    return finish(cuMemcpyHtoDAsync_v2(target, source, size, NULL));
}

CUresult cuMemcpyDtoH_v2(void *target, CUdeviceptr source, size_t size) {
    return finish(cuMemcpyDtoHAsync_v2(target, source, size, NULL));
}

CUresult cuMemsetD8_v2(CUdeviceptr target, unsigned char value, size_t count) {
    return finish(cuMemsetD8Async(target, value, count, NULL));
}
