/* User objects: a destructor that runs once the caller, the graphs and their launches have all let go. */
#include <limits.h>

#include "driver.h"

typedef struct {
    CUhostFn destroy;
    void *data;
    long callers_references, holders;
} user_object;

static void destroy_if_unused(CUuserObject handle) {
    user_object found = *(user_object *)sim_find("user object", handle);
    if (found.callers_references || found.holders) return;
    sim_delete("user object", handle);
    found.destroy(found.data);
}

void hold_user_object(sim_user_objects *holder, CUuserObject handle) {
    holder->handles = realloc(holder->handles, (holder->count + 1) * sizeof handle);
    holder->handles[holder->count++] = handle;
    ((user_object *)sim_find("user object", handle))->holders++;
}

void drop_user_objects(sim_user_objects *holder) {
    for (size_t index = 0; index < holder->count; index++) {
        ((user_object *)sim_find("user object", holder->handles[index]))->holders--;
        destroy_if_unused(holder->handles[index]);
    }
    free(holder->handles);
}

static bool is_count(unsigned int count) { return count && count <= INT_MAX; }

static CUresult give_up(user_object *found, unsigned int count) {
    if (count > found->callers_references)
        return sim_violation(CUDA_ERROR_INVALID_VALUE, "the caller does not own that many references");
    found->callers_references -= count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *handle, void *data, CUhostFn destroy, unsigned int references,
                            unsigned int flags) {
    DRIVER_CALL();
    if (!destroy || !is_count(references) || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return CUDA_ERROR_INVALID_VALUE;
    *(user_object *)sim_new("user object", sizeof(user_object), handle) = (user_object){destroy, data, references, 0};
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned int count) {
    DRIVER_RELEASE();
    user_object *found = sim_get("user object", handle);
    if (!found || !is_count(count)) return CUDA_ERROR_INVALID_VALUE;
    TRY(give_up(found, count));
    destroy_if_unused(handle);
    return injected;
}

CUresult cuGraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned int count, unsigned int flags) {
    DRIVER_CALL();
    sim_graph *graph = sim_get("graph", graph_handle);
    user_object *found = sim_get("user object", handle);
    if (!graph || !found || !is_count(count) || flags > CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_INVALID_VALUE;
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) TRY(give_up(found, count));
    hold_user_object(&graph->user_objects, handle);
    return CUDA_SUCCESS;
}
