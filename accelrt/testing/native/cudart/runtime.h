/* A stand-in for the part of the CUDA 13 runtime that torch uses. It forwards to the simulated driver, whose handles,
   flags and error codes the runtime shares. The real runtime cannot, since it needs the driver's private interfaces. */
#pragma once
#include "sim.h"

/* The driver's functions that accelrt does not bind. */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status);
CUresult cuDeviceGetPCIBusId(char *bus, int capacity, CUdevice device);
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest);
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned int flags, int priority);
CUresult cuStreamGetPriority(CUstream stream, int *priority);
CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned int flags);
CUresult cuMemHostUnregister(void *address);
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count);

/* errors.c */
CUresult record_error(CUresult result);
CUresult refuse(const char *what);
CUresult refuse_kernel(void);
CUresult unnoticed_refusal(void);

/* calls.c */
CUresult begin_call(void);
CUresult begin_call_in_context(void);
CUresult begin_call_on_stream(CUstream stream);
CUresult end_call(CUresult result);
CUresult select_device(int device);

/* Each makes the driver's call as a guest, unless what comes before it fails, and records the result. */
#define FORWARD(call) end_call(begin_call() ?: (call))
#define FORWARD_IN_CONTEXT(call) end_call(begin_call_in_context() ?: (call))
#define FORWARD_ON_STREAM(stream, call) end_call(begin_call_on_stream(stream) ?: (call))

#define TRY(call) \
    do { \
        CUresult failure = (call); \
        if (failure) return failure; \
    } while (0)
