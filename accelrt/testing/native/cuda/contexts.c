/* Primary and private contexts. */
#include "driver.h"

static CUcontext primaries[SIM_DEVICE_LIMIT];
static long retained[SIM_DEVICE_LIMIT];

static CUresult create(const char *kind, CUcontext *handle, CUdevice device) {
    if (device < 0 || device >= sim.devices) return CUDA_ERROR_INVALID_DEVICE;
    sim_context *context = sim_new(kind, sizeof *context, handle);
    context->handle = *handle, context->device = device;
    context->legacy_stream = sim_new_stream(*handle, SIM_LEGACY, "the legacy stream");
    sim_tally("default stream", 1);
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext context) {
    sim_thread *thread = sim_this_thread();
    if (!sim_find_context(context))
        return sim_violation(CUDA_ERROR_INVALID_CONTEXT, "%p is not a live context", context);
    if (thread->depth == SIM_STACK_LIMIT) return sim_violation(CUDA_ERROR_INVALID_VALUE, "contexts are never popped");
    thread->contexts[thread->depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    DRIVER_CALL();
    if (device < 0 || device >= sim.devices) return CUDA_ERROR_INVALID_DEVICE;
    if (!primaries[device]) create("primary context", &primaries[device], device);
    retained[device]++;
    *context = primaries[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    DRIVER_RELEASE();
    if (device < 0 || device >= sim.devices || !retained[device])
        return sim_violation(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    retained[device]--;
    return injected;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active) {
    DRIVER_CALL();
    if (device < 0 || device >= sim.devices) return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0, *active = retained[device] > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device) {
    DRIVER_CALL();
    TRY(create("context", context, device));
    return push(*context);
}

CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned int flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
    DRIVER_RELEASE();
    sim_context *context = sim_get("context", handle);
    if (!context) return sim_failure(CUDA_ERROR_INVALID_CONTEXT);
    if (context == sim_current()) sim_this_thread()->depth--;
    sim_drain(handle);
    sim_retire_default_streams(context);
    sim_delete("context", handle);
    return injected;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    DRIVER_CALL();
    sim_thread *thread = sim_this_thread();
    *context = thread->depth ? thread->contexts[thread->depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    DRIVER_CALL();
    if (sim_this_thread()->depth) sim_this_thread()->depth--;
    return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    DRIVER_CALL();
    return push(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    DRIVER_RELEASE();
    sim_thread *thread = sim_this_thread();
    if (!thread->depth) return sim_violation(CUDA_ERROR_INVALID_CONTEXT, "no context is pushed");
    thread->depth--;
    if (context) *context = thread->contexts[thread->depth];
    return injected;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned int *version) {
    DRIVER_CALL();
    *version = 3020;
    return sim_find_context(context) ? CUDA_SUCCESS : sim_failure(CUDA_ERROR_INVALID_CONTEXT);
}

CUresult cuCtxGetDevice(CUdevice *device) {
    DRIVER_CALL();
    if (!sim_current()) return sim_failure(CUDA_ERROR_INVALID_CONTEXT); /* clients ask in order to find out */
    *device = sim_current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    DRIVER_CALL();
    if (least) *least = 0;
    if (greatest) *greatest = MOST_URGENT;
    return sim_require(NULL);
}

CUresult cuCtxSynchronize(void) {
    DRIVER_RELEASE();
    TRY(sim_require(NULL));
    CUcontext context = sim_current()->handle;
    TRY(sim_drain(context));
    TRY(sim_wait(context, &(sim_clock){0}));
    return injected;
}
