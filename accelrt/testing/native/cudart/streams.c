/* Streams and events. */
#include "runtime.h"

CUresult cudaStreamCreateWithPriority(CUstream *stream, unsigned int flags, int priority) {
    return FORWARD_IN_CONTEXT(cuStreamCreateWithPriority(stream, flags, priority));
}

CUresult cudaStreamCreateWithFlags(CUstream *stream, unsigned int flags) {
    return FORWARD_IN_CONTEXT(cuStreamCreate(stream, flags));
}

CUresult cudaStreamCreate(CUstream *stream) { return cudaStreamCreateWithFlags(stream, 0); }

CUresult cudaStreamDestroy(CUstream stream) { return FORWARD_ON_STREAM(stream, cuStreamDestroy_v2(stream)); }

CUresult cudaStreamGetPriority(CUstream stream, int *priority) {
    return FORWARD_ON_STREAM(stream, cuStreamGetPriority(stream, priority));
}

CUresult cudaStreamQuery(CUstream stream) { return FORWARD_ON_STREAM(stream, cuStreamQuery(stream)); }

CUresult cudaStreamSynchronize(CUstream stream) {
    return FORWARD_ON_STREAM(stream, unnoticed_refusal() ?: cuStreamSynchronize(stream));
}

CUresult cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags) {
    return FORWARD_ON_STREAM(stream, cuStreamWaitEvent(stream, event, flags));
}

CUresult cudaLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    return FORWARD_ON_STREAM(stream, cuLaunchHostFunc(stream, function, data));
}

CUresult cudaEventCreateWithFlags(CUevent *event, unsigned int flags) {
    return FORWARD_IN_CONTEXT(cuEventCreate(event, flags));
}

CUresult cudaEventCreate(CUevent *event) { return cudaEventCreateWithFlags(event, 0); }

CUresult cudaEventDestroy(CUevent event) { return FORWARD(cuEventDestroy_v2(event)); }

CUresult cudaEventRecord(CUevent event, CUstream stream) {
    return FORWARD_ON_STREAM(stream, cuEventRecord(event, stream));
}

CUresult cudaEventRecordWithFlags(CUevent event, CUstream stream, unsigned int flags) {
    return flags ? refuse("external events") : cudaEventRecord(event, stream);
}

CUresult cudaEventQuery(CUevent event) { return FORWARD(cuEventQuery(event)); }

CUresult cudaEventSynchronize(CUevent event) { return FORWARD(unnoticed_refusal() ?: cuEventSynchronize(event)); }

CUresult cudaEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return FORWARD(cuEventElapsedTime(milliseconds, start, end));
}
