/* Capture and replay. */
#include "runtime.h"

CUresult cudaStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return FORWARD_ON_STREAM(stream, cuStreamBeginCapture_v2(stream, mode));
}

CUresult cudaStreamEndCapture(CUstream stream, CUgraph *graph) {
    return FORWARD_ON_STREAM(stream, cuStreamEndCapture(stream, graph));
}

CUresult cudaStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return FORWARD_ON_STREAM(stream, cuStreamIsCapturing(stream, status));
}

CUresult cudaStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph,
                                  const CUgraphNode **dependencies, const void **edges, size_t *dependency_count) {
    if (edges) *edges = NULL;
    return FORWARD_ON_STREAM(stream,
                             cuStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, dependency_count));
}

CUresult cudaThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return FORWARD(cuThreadExchangeStreamCaptureMode(mode));
}

CUresult cudaGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    return nodes ? refuse("a graph's nodes") : FORWARD(cuGraphGetNodes(graph, NULL, count));
}

CUresult cudaGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return FORWARD_IN_CONTEXT(cuGraphInstantiateWithFlags(executable, graph, flags));
}

CUresult cudaGraphLaunch(CUgraphExec executable, CUstream stream) {
    return FORWARD_ON_STREAM(stream, cuGraphLaunch(executable, stream));
}

CUresult cudaGraphDestroy(CUgraph graph) { return FORWARD(cuGraphDestroy(graph)); }

CUresult cudaGraphExecDestroy(CUgraphExec executable) { return FORWARD(cuGraphExecDestroy(executable)); }

CUresult cudaUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned int references,
                              unsigned int flags) {
    return FORWARD(cuUserObjectCreate(object, data, destroy, references, flags));
}

CUresult cudaUserObjectRelease(CUuserObject object, unsigned int count) {
    return FORWARD(cuUserObjectRelease(object, count));
}

CUresult cudaGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned int count, unsigned int flags) {
    return FORWARD(cuGraphRetainUserObject(graph, object, count, flags));
}
