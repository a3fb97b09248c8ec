/* Allocation, and what is known of a pointer. */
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

static CUresult check_pool_call(CUstream handle) {
    GET_STREAM(stream, handle);
    TRY(sim_require(stream->context));
    if (stream->capture) return sim_fail(CUDA_ERROR_NOT_SUPPORTED, "a graph's own allocations are not simulated");
    TRY(sim_check_implicit(stream));
    return sim_unsafe_call();
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    DRIVER_CALL();
    void *made = NULL;
    TRY(check_pool_call(stream));
    TRY(sim_allocate_on(stream, size, &made));
    *address = (CUdeviceptr)made;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    DRIVER_RELEASE();
    TRY(check_pool_call(stream));
    TRY(sim_free_on(stream, (void *)address));
    return injected;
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
    TRY(sim_unsafe_call());
    return sim_free(SIM_REGISTERED, address) ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : injected;
}

static CUresult not_cuda_memory(const void *address) {
    return sim_fail(CUDA_ERROR_INVALID_VALUE, "%p is neither device memory nor pinned", address);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned int flags) {
    DRIVER_CALL();
    *address = sim_address_for_device(host);
    return sim_block_at(host) ? CUDA_SUCCESS : not_cuda_memory(host);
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
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = block->pooled ? NULL : block->context; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(int *)value = !block->size ? 0 : block->kind == SIM_DEVICE ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = block->size ? sim_address_for_device((void *)address) : 0;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: *(CUdeviceptr *)value = block->kind == SIM_DEVICE ? 0 : address; break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(bool *)value = false; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = block->device; break;
    case CU_POINTER_ATTRIBUTE_MAPPED: *(bool *)value = block->size != 0; break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(char **)value = block->address; break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = block->size; break;
    default: return sim_failure(CUDA_ERROR_INVALID_VALUE);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    DRIVER_CALL();
    const sim_block *block = sim_block_at((void *)address);
    return block ? describe(value, attribute, address, block) : not_cuda_memory((void *)address);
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
    return sim_block_at((void *)address) ? CUDA_SUCCESS : not_cuda_memory((void *)address);
}
