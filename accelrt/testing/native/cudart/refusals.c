/* What cannot run here. Each refusal says why, where the real library would give a puzzling error. */
#include "runtime.h"

/* nvcc's code registers its kernels when it is loaded. */
void **__cudaRegisterFatBinary(void *code) {
    static void *handle;
    return &handle;
}

#define IGNORED(name) \
    void name(void) {}

IGNORED(__cudaRegisterFatBinaryEnd)
IGNORED(__cudaRegisterFunction)
IGNORED(__cudaRegisterVar)
IGNORED(__cudaUnregisterFatBinary)

char __cudaInitModule(void **handle) { return true; }

/* A launch with <<<>>> ends at the first of these. */
#define NEEDS_A_KERNEL(name) \
    CUresult name(void) { return refuse_kernel(); }

NEEDS_A_KERNEL(__cudaPushCallConfiguration)
NEEDS_A_KERNEL(__cudaPopCallConfiguration)
NEEDS_A_KERNEL(__cudaGetKernel)
NEEDS_A_KERNEL(__cudaLaunchKernel)
NEEDS_A_KERNEL(cudaFuncGetAttributes)
NEEDS_A_KERNEL(cudaFuncSetAttribute)
NEEDS_A_KERNEL(cudaGetSymbolAddress)
NEEDS_A_KERNEL(cudaKernelSetAttributeForDevice)
NEEDS_A_KERNEL(cudaLaunchCooperativeKernel)
NEEDS_A_KERNEL(cudaLaunchKernel)
NEEDS_A_KERNEL(cudaLaunchKernelExC)
NEEDS_A_KERNEL(cudaLibraryGetKernel)
NEEDS_A_KERNEL(cudaLibraryLoadData)
NEEDS_A_KERNEL(cudaLibraryUnload)
NEEDS_A_KERNEL(cudaMemcpyToSymbol)
NEEDS_A_KERNEL(cudaOccupancyMaxActiveBlocksPerMultiprocessor)
NEEDS_A_KERNEL(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)

#define NOT_SIMULATED(name) \
    CUresult name(void) { return refuse(#name); }

NOT_SIMULATED(cudaDeviceEnablePeerAccess)
NOT_SIMULATED(cudaDeviceGetDefaultMemPool)
NOT_SIMULATED(cudaDeviceGetGraphMemAttribute)
NOT_SIMULATED(cudaDeviceSetGraphMemAttribute)
NOT_SIMULATED(cudaFreeAsync)
NOT_SIMULATED(cudaGraphAddNode)
NOT_SIMULATED(cudaGraphConditionalHandleCreate)
NOT_SIMULATED(cudaGraphNodeGetDependencies)
NOT_SIMULATED(cudaIpcCloseMemHandle)
NOT_SIMULATED(cudaIpcGetEventHandle)
NOT_SIMULATED(cudaIpcGetMemHandle)
NOT_SIMULATED(cudaIpcOpenEventHandle)
NOT_SIMULATED(cudaIpcOpenMemHandle)
NOT_SIMULATED(cudaMallocAsync)
NOT_SIMULATED(cudaMemPoolGetAttribute)
NOT_SIMULATED(cudaMemPoolSetAccess)
NOT_SIMULATED(cudaMemPoolSetAttribute)
NOT_SIMULATED(cudaMemPoolTrimTo)
NOT_SIMULATED(cudaMemcpy2DAsync)
NOT_SIMULATED(cudaProfilerStart)
NOT_SIMULATED(cudaProfilerStop)
NOT_SIMULATED(cudaStreamAddCallback)
NOT_SIMULATED(cudaStreamBeginCaptureToGraph)
NOT_SIMULATED(cudaStreamUpdateCaptureDependencies)

/* Callers other than torch get the library's status for "not initialised". */
#define MAKES_A_HANDLE(name, status) \
    int name(void *handle) { \
        sim_refuse_guest_kernels(__builtin_return_address(0)); \
        return status; \
    }

MAKES_A_HANDLE(cublasCreate_v2, 1)
MAKES_A_HANDLE(cudnnCreate, 1001)
MAKES_A_HANDLE(cufftCreate, 7)
MAKES_A_HANDLE(cusolverDnCreate, 1)
MAKES_A_HANDLE(cusparseCreate, 1)
