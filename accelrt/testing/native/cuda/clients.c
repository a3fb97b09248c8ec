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

CUresult cuGetErrorString(CUresult code, const char **text) {
    if (code != CUDA_ERROR_NOT_SUPPORTED) return cuGetErrorName(code, text);
    *text = "accelrt's simulator does not have that part of the driver";
    return CUDA_SUCCESS;
}

/* Only the current form of each function is here, apart from cuCtxCreate. */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    Dl_info file;
    dladdr(cuGetErrorName, &file); /* by its SONAME it might find a real driver that is loaded too */
    void *self = dlopen(file.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    char versioned[256];
    snprintf(versioned, sizeof versioned, "%s_v%d", name, !strcmp(name, "cuCtxCreate") && version >= 12050 ? 4 : 2);
    *function = dlsym(self, versioned);
    if (!*function) *function = dlsym(self, name);
    if (status) *status = *function == NULL;
    return CUDA_SUCCESS;
}

/* It can only count them. */
CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
    DRIVER_CALL();
    sim_graph *graph = sim_get("graph", handle);
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    if (nodes) return CUDA_ERROR_NOT_SUPPORTED;
    *count = 0;
    for (size_t index = 0; index < graph->node_count; index++) *count += graph->nodes[index].kind == SIM_WORK;
    return CUDA_SUCCESS;
}

/* The real CUDA runtime needs these private interfaces. With this answer it reports no device, and torch is quiet. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NO_DEVICE; }

#define NOT_SIMULATED(name) \
    CUresult name(void) { return CUDA_ERROR_NOT_SUPPORTED; }

NOT_SIMULATED(cuCtxEnablePeerAccess)
NOT_SIMULATED(cuCtxGetLimit)
NOT_SIMULATED(cuCtxSetLimit)
NOT_SIMULATED(cuIpcCloseMemHandle)
NOT_SIMULATED(cuIpcGetEventHandle)
NOT_SIMULATED(cuIpcGetMemHandle)
NOT_SIMULATED(cuIpcOpenEventHandle)
NOT_SIMULATED(cuIpcOpenMemHandle_v2)
NOT_SIMULATED(cuMemAllocManaged)
NOT_SIMULATED(cuMemGetHandleForAddressRange)
NOT_SIMULATED(cuMemcpyPeer)
NOT_SIMULATED(cuMemcpyPeerAsync)
NOT_SIMULATED(cuStreamWaitValue32)
NOT_SIMULATED(cuStreamWaitValue32_v2)
NOT_SIMULATED(cuStreamWriteValue32)
NOT_SIMULATED(cuStreamWriteValue32_v2)
