/* Initialisation, and the description of the devices. */
#include <stdio.h>
#include <unistd.h>

#include "driver.h"

SIM_STAND_IN;

static pid_t initialised_in;

/* A child that was forked after cuInit gets this too. */
CUresult driver_state(void) { return initialised_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

static CUresult check_device(CUdevice device) {
    return device >= 0 && device < sim.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuInit(unsigned int flags) {
    SIM_MAY_FAIL(CUDA_ERROR_UNKNOWN);
    if (!sim.devices) return CUDA_ERROR_NO_DEVICE;
    if (!initialised_in) initialised_in = getpid();
    return driver_state();
}

CUresult cuDriverGetVersion(int *version) {
    SIM_MAY_FAIL(CUDA_ERROR_UNKNOWN);
    *version = 13000;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    DRIVER_CALL();
    *count = sim.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    DRIVER_CALL();
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    DRIVER_CALL();
    snprintf(name, capacity, "accelrt simulated GPU");
    return check_device(device);
}

CUresult cuDeviceGetPCIBusId(char *bus, int capacity, CUdevice device) {
    DRIVER_CALL();
    snprintf(bus, capacity, "0000:%02x:00.0", device + 1);
    return check_device(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    DRIVER_CALL();
    for (int index = 0; index < 16; index++) uuid->bytes[index] = index < 15 ? 0xA0 + index : device;
    return check_device(device);
}

CUresult cuDeviceTotalMem_v2(size_t *size, CUdevice device) {
    DRIVER_CALL();
    *size = SIM_DEVICE_BYTES;
    return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    static const int values[160] = {
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = DEFAULT_SHARED_LIMIT,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = SHARED_LIMIT,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 228 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 64 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 64 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = MULTIPROCESSORS,
        [CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH] = 1,
        [CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH] = 1,
        [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
    };
    DRIVER_CALL();
    if (attribute < 1 || attribute >= sizeof values / sizeof *values) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? device + 1 : values[attribute];
    if (attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) *value = !sim.registered_aliases;
    return check_device(device);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    DRIVER_CALL();
    *can = 0;
    return check_device(device);
}
