/* What comes before and after each call: the runtime initialises the driver, and finds a context, by itself. */
#include "runtime.h"

static CUcontext primaries[SIM_DEVICE_LIMIT];
static __thread bool pushed_context;

/* The lock makes the driver's calls of one runtime call a unit. */
CUresult begin_call(void) {
    sim_lock();
    sim_guest = true;
    return cuInit(0);
}

CUresult select_device(int device) {
    CUdevice handle;
    TRY(cuDeviceGet(&handle, device));
    if (!primaries[device]) TRY(cuDevicePrimaryCtxRetain(&primaries[device], handle));
    if (!sim_this_thread()->depth) sim_this_thread()->set_by_runtime = true;
    return cuCtxSetCurrent(primaries[device]);
}

CUresult begin_call_in_context(void) {
    TRY(begin_call());
    return sim_current() ? CUDA_SUCCESS : select_device(0);
}

/* The stream may be of another device than the current one. */
CUresult begin_call_on_stream(CUstream stream) {
    CUcontext context;
    TRY(begin_call_in_context());
    TRY(cuStreamGetCtx(stream, &context));
    TRY(cuCtxPushCurrent_v2(context));
    pushed_context = true;
    return CUDA_SUCCESS;
}

CUresult end_call(CUresult result) {
    if (pushed_context) cuCtxPopCurrent_v2(NULL);
    pushed_context = sim_guest = false;
    sim_unlock();
    return record_error(result);
}
