/* Vendor libraries whose calls return at once, so that a benchmark shows the binding alone.
   These few must write an output. null_libraries.py adds the rest, which only return 0. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "abi/cublaslt.h"
#include "abi/cufile.h"
#include "abi/nrt.h"

const int accelrt_stand_in = 1;

/* What a benchmark may set. */
int null_host_is_pinned;
int null_execute_microseconds;
int null_workspace_bytes;
int null_parameter_count = 3;
int null_narrow_parameter = -1; /* it has 4 bytes, and the others 8 */

#define HANDLE ((void *)0x1000)
#define MAKES(status, name, type, ...) \
    status name(type *made, ##__VA_ARGS__) { return *made = (type)HANDLE, 0; }

static __thread CUcontext current __attribute__((tls_model("initial-exec")));
static __thread CUcontext beneath __attribute__((tls_model("initial-exec")));

MAKES(CUresult, cuDevicePrimaryCtxRetain, CUcontext, CUdevice device)
MAKES(CUresult, cuStreamCreate, CUstream, unsigned int flags)
MAKES(CUresult, cuStreamCreateWithPriority, CUstream, unsigned int flags, int priority)
MAKES(CUresult, cuEventCreate, CUevent, unsigned int flags)
MAKES(CUresult, cuModuleLoadDataEx, CUmodule, const void *image, unsigned int count, CUjit_option *options,
      void **values)
MAKES(CUresult, cuModuleLoadData, CUmodule)
MAKES(CUresult, cuGraphInstantiateWithFlags, CUgraphExec, CUgraph graph, unsigned long long flags)
MAKES(CUresult, cuModuleGetFunction, CUfunction, CUmodule module, const char *name)
MAKES(CUresult, cuLibraryLoadData, void *)
MAKES(CUresult, cuLibraryGetKernel, void *)
MAKES(cublasStatus_t, cublasCreate_v2, cublasHandle_t)
MAKES(NRT_STATUS, nrt_allocate_tensor_set, nrt_tensor_set_t *)

CUresult cuDriverGetVersion(int *version) { return *version = 13000, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0; }
CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) { return strcpy(name, "null"), 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, 0; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { return beneath = current, current = context, 0; }
CUresult cuCtxPopCurrent_v2(CUcontext *context) { return current = beneath, beneath = NULL, 0; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { return *context = HANDLE, 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0;
    default: return *value = 1024, 0;
    }
}

static CUstream capturing;
static uint64_t capture_count;

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    return capturing = stream, capture_count++, 0;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { return capturing = NULL, *graph = HANDLE, 0; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return *status = stream && stream == capturing, 0;
}
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *dependency_count) {
    return *id = capture_count, cuStreamIsCapturing(stream, status);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    return *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0, 0;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    *size = (int)index == null_narrow_parameter ? 4 : 8;
    return (int)index < null_parameter_count ? 0 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    static CUdeviceptr next = 1ull << 46;
    return *address = __atomic_fetch_add(&next, (size / 256 + 1) * 256, __ATOMIC_RELAXED), 0;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return *(CUdeviceptr *)value = address, 0;
    return null_host_is_pinned ? *(int *)value = CU_MEMORYTYPE_HOST, 0 : CUDA_ERROR_INVALID_VALUE;
}

/* A pinned address is the device's too. No allocation has a known range. */
CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address) {
    if (null_host_is_pinned && attributes[0] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) *(CUdeviceptr *)*values = address;
    return 0;
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t *algorithm,
                                                 cublasLtMatmulAlgoCapAttributes_t attribute, void *value, size_t size,
                                                 size_t *written) {
    return *(int *)value = 1, 0;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int capacity,
                                              cublasLtMatmulHeuristicResult_t *results, int *count) {
    return *results = (cublasLtMatmulHeuristicResult_t){.workspaceSize = null_workspace_bytes}, *count = 1, 0;
}

static int returns_zero(void) { return 0; }

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    char versioned[256];
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    if (!(*function = dlsym(self, versioned)) && !(*function = dlsym(self, name))) *function = returns_zero;
    if (status) *status = 0;
    return 0;
}

ssize_t cuFileRead(CUfileHandle_t handle, void *base, size_t size, off_t file_offset, off_t base_offset) {
    return size;
}

NRT_STATUS nrt_get_version(nrt_version_t *version, size_t size) { return *version = (nrt_version_t){2, 30}, 0; }
NRT_STATUS nrt_get_visible_vnc_count(uint32_t *count) { return *count = 1, 0; }
NRT_STATUS nrt_get_model_info(const nrt_model_t *model, nrt_model_info_t *info, size_t size, size_t *filled) {
    return info->vnc = 0;
}
NRT_STATUS nrt_load(const void *neff, size_t size, int32_t core, int32_t count, nrt_model_t **model) {
    return *model = HANDLE, 0;
}

NRT_STATUS nrt_get_model_tensor_info(nrt_model_t *model, nrt_tensor_info_array_t **info) {
    static uint32_t shape[] = {4};
    static nrt_tensor_info_array_t tensors = {3,
                                              {
                                                  {"x", NRT_TENSOR_USAGE_INPUT, 16, NRT_DTYPE_FLOAT32, shape, 1},
                                                  {"y", NRT_TENSOR_USAGE_INPUT, 16, NRT_DTYPE_FLOAT32, shape, 1},
                                                  {"output0", NRT_TENSOR_USAGE_OUTPUT, 16, NRT_DTYPE_FLOAT32, shape, 1},
                                              }};
    return *info = &tensors, 0;
}

NRT_STATUS nrt_execute(nrt_model_t *model, const nrt_tensor_set_t *inputs, nrt_tensor_set_t *outputs) {
    return null_execute_microseconds ? usleep(null_execute_microseconds) : 0;
}

/* The host memory that stands for every tensor, so that a write costs one copy; or NULL. */
char *null_tensor_bytes;

NRT_STATUS nrt_tensor_write(nrt_tensor_t *tensor, const void *source, size_t offset, size_t size) {
    if (null_tensor_bytes) __builtin_memcpy(null_tensor_bytes + offset, source, size);
    return 0;
}
