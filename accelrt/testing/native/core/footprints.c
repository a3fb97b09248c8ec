/* What an open operation really touched. A kernel's writes are the elements that its host function changed. */
#include "core.h"

enum { WATCH_LIMIT = 16 << 20, ACCESS_LIMIT = 1024 };

typedef struct sim_watch {
    struct sim_watch *next;
    const char *address;
    size_t size, itemsize;
    char before[];
} sim_watch;

static __thread sim_operation *traced;

void sim_touched(sim_access access) {
    if (!traced || !access.size || traced->access_count == ACCESS_LIMIT) return;
    traced->accesses = realloc(traced->accesses, (traced->access_count + 1) * sizeof access);
    traced->accesses[traced->access_count++] = access;
}

/* Python calls this for each pointer that it hands to a host function. Pinned memory is not watched, since another
   thread may change it meanwhile. */
void sim_lend(const char *address, size_t itemsize, bool writable) {
    size_t size = sim_bytes_from(address) / itemsize * itemsize;
    sim_touched(sim_span(SIM_REACHES, address, size));
    if (!traced || !traced->rivals.count || !writable || sim_block_at(address)->kind != SIM_DEVICE) return;
    if (size > WATCH_LIMIT) size = WATCH_LIMIT;
    sim_watch *watch = malloc(sizeof *watch + size);
    *watch = (sim_watch){traced->watches, address, size, itemsize};
    memcpy(watch->before, sim_device_bytes(address, size), size);
    traced->watches = watch;
}

static size_t next_change(const sim_watch *watch, const char *now, size_t at) {
    enum { STRIDE = 256 };
    while (at + STRIDE <= watch->size && !memcmp(watch->before + at, now + at, STRIDE)) at += STRIDE;
    while (at < watch->size && watch->before[at] == now[at]) at++;
    return at / watch->itemsize * watch->itemsize;
}

static void note_changes(const sim_watch *watch) {
    const char *now = sim_device_bytes(watch->address, watch->size);
    for (size_t start, end = 0; now && (start = next_change(watch, now, end)) < watch->size;) {
        end = start + watch->itemsize;
        while (end < watch->size && memcmp(watch->before + end, now + end, watch->itemsize)) end += watch->itemsize;
        sim_touched(sim_span(SIM_WRITES, watch->address + start, end - start));
    }
}

CUresult sim_run_traced(sim_operation *operation, sim_action action, const void *payload) {
    sim_operation *outer = traced;
    traced = operation;
    if (operation) operation->access_count = 0;
    CUresult result = action(payload);
    for (sim_watch *watch; operation && (watch = operation->watches); free(watch)) {
        operation->watches = watch->next;
        note_changes(watch);
    }
    traced = outer;
    return result;
}
