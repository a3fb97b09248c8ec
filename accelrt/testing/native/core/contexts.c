/* Each thread's stack of contexts. */
#include "sim.h"

static __thread sim_thread thread;

sim_thread *sim_this_thread(void) {
    static long thread_count;
    if (!thread.number) thread.number = ++thread_count;
    return &thread;
}

int sim_context_depth(void) { return thread.depth - (thread.depth && thread.set_by_runtime); }

sim_context *sim_find_context(CUcontext handle) {
    sim_context *primary = sim_find("primary context", handle);
    return primary ? primary : sim_find("context", handle);
}

sim_context *sim_current(void) { return thread.depth ? sim_find_context(thread.contexts[thread.depth - 1]) : NULL; }

CUresult sim_require(CUcontext wanted) {
    sim_context *current = sim_current();
    if (!current) return sim_violation(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (wanted && current->handle != wanted)
        return sim_violation(CUDA_ERROR_INVALID_CONTEXT, "another context is current");
    return CUDA_SUCCESS;
}
