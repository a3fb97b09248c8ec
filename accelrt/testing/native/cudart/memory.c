/* Allocation, copies and memsets. */
#include "runtime.h"
#include "types.h"

CUresult cudaMalloc(void **address, size_t size) {
    *address = NULL;
    return FORWARD_IN_CONTEXT(size ? cuMemAlloc_v2((CUdeviceptr *)address, size) : CUDA_SUCCESS);
}

/* torch frees memory that still has work pending, and counts on this wait. */
static CUresult wait_and_free(void *address) {
    CUcontext context;
    TRY(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)address));
    TRY(cuCtxPushCurrent_v2(context));
    CUresult result = cuCtxSynchronize() ?: cuMemFree_v2((CUdeviceptr)address);
    cuCtxPopCurrent_v2(NULL);
    return result;
}

CUresult cudaFree(void *address) { return FORWARD_IN_CONTEXT(address ? wait_and_free(address) : CUDA_SUCCESS); }

CUresult cudaHostAlloc(void **address, size_t size, unsigned int flags) {
    *address = NULL;
    return FORWARD_IN_CONTEXT(size ? cuMemHostAlloc(address, size, flags) : CUDA_SUCCESS);
}

CUresult cudaFreeHost(void *address) { return FORWARD_IN_CONTEXT(address ? cuMemFreeHost(address) : CUDA_SUCCESS); }

CUresult cudaHostRegister(void *address, size_t size, unsigned int flags) {
    return FORWARD_IN_CONTEXT(cuMemHostRegister_v2(address, size, flags));
}

CUresult cudaHostUnregister(void *address) { return FORWARD_IN_CONTEXT(cuMemHostUnregister(address)); }

CUresult cudaMemGetInfo(size_t *available, size_t *total) {
    return FORWARD_IN_CONTEXT(cuMemGetInfo_v2(available, total));
}

static CUresult describe(struct cudaPointerAttributes *attributes, void *address) {
    const sim_block *block = sim_block_at(address);
    bool on_device = block && block->kind == SIM_DEVICE;
    *attributes = (struct cudaPointerAttributes){
        .type = on_device ? cudaMemoryTypeDevice : block ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered,
        .device = block ? block->device : cudaInvalidDeviceId,
        .devicePointer = block ? address : NULL,
        .hostPointer = on_device ? NULL : address,
    };
    return CUDA_SUCCESS;
}

CUresult cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, void *address) {
    return FORWARD(describe(attributes, address));
}

static CUresult enqueue_copy(void *target, const void *source, size_t size, CUstream stream) {
    return cuMemcpyAsync((CUdeviceptr)target, (CUdeviceptr)source, size, stream);
}

static CUresult enqueue_staged_copy(void *target, const void *source, size_t size, CUstream stream) {
    const void *bytes = sim_any_bytes(source, size);
    if (!bytes) return CUDA_ERROR_INVALID_VALUE;
    void *staged = malloc(size);
    if (!staged) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = enqueue_copy(target, memcpy(staged, bytes, size), size, stream);
    if (!result) return cuLaunchHostFunc(stream, free, staged);
    free(staged);
    return result;
}

/* The simulated driver defers every copy. torch counts on what a real one does: outside a capture, it has finished
   with pageable memory by the time that it returns. */
static CUresult copy(void *target, const void *source, size_t size, CUstream stream) {
    CUstreamCaptureStatus capture;
    TRY(unnoticed_refusal());
    TRY(cuStreamIsCapturing(stream, &capture));
    if (capture || !size) return enqueue_copy(target, source, size, stream);
    if (!sim_block_at(target)) return enqueue_copy(target, source, size, stream) ?: cuStreamSynchronize(stream);
    if (!sim_block_at(source)) return enqueue_staged_copy(target, source, size, stream);
    return enqueue_copy(target, source, size, stream);
}

CUresult cudaMemcpyAsync(void *target, const void *source, size_t size, int direction, CUstream stream) {
    return FORWARD_ON_STREAM(stream, copy(target, source, size, stream));
}

CUresult cudaMemcpyPeerAsync(void *target, int target_device, const void *source, int source_device, size_t size,
                             CUstream stream) {
    return FORWARD_ON_STREAM(stream, copy(target, source, size, stream));
}

CUresult cudaMemcpy(void *target, const void *source, size_t size, int direction) {
    return FORWARD_IN_CONTEXT(copy(target, source, size, NULL) ?: cuStreamSynchronize(NULL));
}

CUresult cudaMemsetAsync(void *target, int value, size_t size, CUstream stream) {
    return FORWARD_ON_STREAM(stream, cuMemsetD8Async((CUdeviceptr)target, value, size, stream));
}

CUresult cudaMemset(void *target, int value, size_t size) { return cudaMemsetAsync(target, value, size, NULL); }
