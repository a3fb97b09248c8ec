/* What NVIDIA's own clients need in order to start: lookup by name, and functions that they resolve but never call. */
#include <dlfcn.h>
#include <stdio.h>

#include "driver.h"

CUresult cuGetErrorName(CUresult code, const char **name) {
    static __thread char text[32];
    snprintf(text, sizeof text, "CUDA_ERROR_%d", code);
    *name = code ? text : "CUDA_SUCCESS";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char **text) { return cuGetErrorName(code, text); }

/* Only the current form of each function is here, apart from cuCtxCreate. */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    char versioned[256];
    snprintf(versioned, sizeof versioned, "%s_v%d", name, !strcmp(name, "cuCtxCreate") && version >= 12050 ? 4 : 2);
    *function = dlsym(self, versioned);
    if (!*function) *function = dlsym(self, name);
    if (status) *status = *function == NULL;
    return CUDA_SUCCESS;
}

#define NOT_SIMULATED(name) \
    CUresult name(void) { return CUDA_ERROR_NOT_SUPPORTED; }

NOT_SIMULATED(cuCtxEnablePeerAccess)
NOT_SIMULATED(cuGetExportTable)
NOT_SIMULATED(cuIpcCloseMemHandle)
NOT_SIMULATED(cuIpcGetEventHandle)
NOT_SIMULATED(cuIpcGetMemHandle)
NOT_SIMULATED(cuIpcOpenEventHandle)
NOT_SIMULATED(cuIpcOpenMemHandle_v2)
NOT_SIMULATED(cuMemAllocManaged)
NOT_SIMULATED(cuMemGetHandleForAddressRange)
NOT_SIMULATED(cuMemcpyBatchAsync_v2)
NOT_SIMULATED(cuMemcpyPeer)
NOT_SIMULATED(cuMemcpyPeerAsync)
NOT_SIMULATED(cuStreamWaitValue32)
NOT_SIMULATED(cuStreamWaitValue32_v2)
NOT_SIMULATED(cuStreamWriteValue32)
NOT_SIMULATED(cuStreamWriteValue32_v2)
