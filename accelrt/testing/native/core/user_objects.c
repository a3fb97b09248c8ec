/* A user object's destructor runs once its caller, its graphs and their launches have all let go. */
#include "sim.h"

void sim_destroy_if_unused(CUuserObject handle) {
    sim_user_object found = *(sim_user_object *)sim_find("user object", handle);
    if (found.callers_references || found.holders) return;
    sim_delete("user object", handle);
    sim_call_back(found.destroy, found.data);
}

void sim_hold_user_object(sim_user_objects *holder, CUuserObject handle) {
    holder->handles = realloc(holder->handles, (holder->count + 1) * sizeof handle);
    holder->handles[holder->count++] = handle;
    ((sim_user_object *)sim_find("user object", handle))->holders++;
}

void sim_drop_user_objects(sim_user_objects *holder) {
    for (size_t index = 0; index < holder->count; index++) {
        ((sim_user_object *)sim_find("user object", holder->handles[index]))->holders--;
        sim_destroy_if_unused(holder->handles[index]);
    }
    free(holder->handles);
}
