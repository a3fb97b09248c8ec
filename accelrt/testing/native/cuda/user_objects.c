/* The caller's references to user objects. */
#include <limits.h>

#include "driver.h"

static CUresult check_count(unsigned int count) {
    return count && count <= INT_MAX ? CUDA_SUCCESS : sim_fail(CUDA_ERROR_INVALID_VALUE, "%u is not a count", count);
}

static CUresult give_up(sim_user_object *found, unsigned int count) {
    if (count > found->callers_references)
        return sim_violation(CUDA_ERROR_INVALID_VALUE, "the caller does not own that many references");
    found->callers_references -= count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *handle, void *data, CUhostFn destroy, unsigned int references,
                            unsigned int flags) {
    DRIVER_CALL();
    TRY(check_count(references));
    if (!destroy || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return sim_fail(CUDA_ERROR_INVALID_VALUE, "it needs a destructor, and CU_USER_OBJECT_NO_DESTRUCTOR_SYNC");
    sim_user_object *made = sim_new("user object", sizeof *made, handle);
    *made = (sim_user_object){destroy, data, references, 0};
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned int count) {
    DRIVER_RELEASE();
    sim_user_object *found = sim_get("user object", handle);
    if (!found) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    TRY(check_count(count));
    TRY(give_up(found, count));
    sim_destroy_if_unused(handle);
    return injected;
}

CUresult cuGraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned int count, unsigned int flags) {
    DRIVER_CALL();
    sim_graph *graph = sim_get("graph", graph_handle);
    sim_user_object *found = sim_get("user object", handle);
    if (!graph || !found || flags > CU_GRAPH_USER_OBJECT_MOVE) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    TRY(check_count(count));
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) TRY(give_up(found, count));
    sim_hold_user_object(&graph->user_objects, handle);
    return CUDA_SUCCESS;
}
