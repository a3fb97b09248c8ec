/* Devices and their description. */
#include "runtime.h"
#include "types.h"

enum { RUNTIME_VERSION = 13000 };

CUresult cudaRuntimeGetVersion(int *version) {
    *version = RUNTIME_VERSION;
    return CUDA_SUCCESS;
}

CUresult cudaDriverGetVersion(int *version) {
    begin_call(); /* the driver has a version even with no device */
    return end_call(cuDriverGetVersion(version));
}

CUresult cudaGetDeviceCount(int *count) {
    *count = 0;
    return FORWARD(cuDeviceGetCount(count));
}

CUresult cudaGetDevice(int *device) {
    *device = 0;
    return FORWARD(sim_current() ? cuCtxGetDevice(device) : CUDA_SUCCESS);
}

CUresult cudaSetDevice(int device) { return FORWARD(select_device(device)); }

CUresult cudaDeviceSynchronize(void) { return FORWARD_IN_CONTEXT(unnoticed_refusal() ?: cuCtxSynchronize()); }

CUresult cudaDeviceGetAttribute(int *value, CUdevice_attribute attribute, int device) {
    return FORWARD(cuDeviceGetAttribute(value, attribute, device));
}

CUresult cudaDeviceGetPCIBusId(char *bus, int capacity, int device) {
    return FORWARD(cuDeviceGetPCIBusId(bus, capacity, device));
}

CUresult cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    return FORWARD(cuDeviceCanAccessPeer(can, device, peer));
}

CUresult cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return FORWARD_IN_CONTEXT(cuCtxGetStreamPriorityRange(least, greatest));
}

static int attribute_of(int device, CUdevice_attribute attribute) {
    int value = 0;
    cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

static CUresult describe(struct cudaDeviceProp *properties, int device) {
#define ASK(name) attribute_of(device, CU_DEVICE_ATTRIBUTE_##name)
    *properties = (struct cudaDeviceProp){
        .sharedMemPerBlock = ASK(MAX_SHARED_MEMORY_PER_BLOCK),
        .regsPerBlock = ASK(MAX_REGISTERS_PER_BLOCK),
        .warpSize = ASK(WARP_SIZE),
        .maxThreadsPerBlock = ASK(MAX_THREADS_PER_BLOCK),
        .maxThreadsDim = {ASK(MAX_BLOCK_DIM_X), ASK(MAX_BLOCK_DIM_Y), ASK(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {ASK(MAX_GRID_DIM_X), ASK(MAX_GRID_DIM_Y), ASK(MAX_GRID_DIM_Z)},
        .major = ASK(COMPUTE_CAPABILITY_MAJOR),
        .minor = ASK(COMPUTE_CAPABILITY_MINOR),
        .multiProcessorCount = ASK(MULTIPROCESSOR_COUNT),
        .canMapHostMemory = ASK(CAN_MAP_HOST_MEMORY),
        .pciBusID = ASK(PCI_BUS_ID),
        .unifiedAddressing = ASK(UNIFIED_ADDRESSING),
        .maxThreadsPerMultiProcessor = ASK(MAX_THREADS_PER_MULTIPROCESSOR),
        .sharedMemPerMultiprocessor = ASK(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .regsPerMultiprocessor = ASK(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .sharedMemPerBlockOptin = ASK(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .maxBlocksPerMultiProcessor = ASK(MAX_BLOCKS_PER_MULTIPROCESSOR),
    };
    TRY(cuDeviceGetName(properties->name, sizeof properties->name, device));
    TRY(cuDeviceGetUuid_v2((CUuuid *)properties->uuid, device));
    return cuDeviceTotalMem_v2(&properties->totalGlobalMem, device);
}

CUresult cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    return FORWARD(describe(properties, device));
}

static CUresult not_simulated(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* torch insists on finding functions that it may never call. */
CUresult cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned int version,
                                          unsigned long long flags, int *status) {
    cuGetProcAddress_v2(name, function, version, flags, NULL);
    if (!*function) *function = not_simulated;
    if (status) *status = 0;
    return CUDA_SUCCESS;
}
