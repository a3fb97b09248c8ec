/* The runtime's own structs, as of CUDA 13. What the simulator has no value for is left unnamed, and is zero. */
#pragma once
#include <stddef.h>

enum { cudaMemoryTypeUnregistered = 0, cudaMemoryTypeHost = 1, cudaMemoryTypeDevice = 2 };
enum { cudaInvalidDeviceId = -2 };

struct cudaPointerAttributes {
    int type;
    int device;
    void *devicePointer;
    void *hostPointer;
    long unused[8];
};

struct cudaDeviceProp {
    char name[256];
    char uuid[16];
    char unused_1[16];
    size_t totalGlobalMem;
    size_t sharedMemPerBlock;
    int regsPerBlock;
    int warpSize;
    size_t memPitch;
    int maxThreadsPerBlock;
    int maxThreadsDim[3];
    int maxGridSize[3];
    size_t totalConstMem;
    int major;
    int minor;
    char unused_2[16];
    int multiProcessorCount;
    int integrated;
    int canMapHostMemory;
    char unused_3[172];
    int pciBusID;
    char unused_4[16];
    int unifiedAddressing;
    char unused_5[12];
    int maxThreadsPerMultiProcessor;
    char unused_6[16];
    size_t sharedMemPerMultiprocessor;
    int regsPerMultiprocessor;
    char unused_7[36];
    size_t sharedMemPerBlockOptin;
    char unused_8[8];
    int maxBlocksPerMultiProcessor;
    char unused_9[316];
};
