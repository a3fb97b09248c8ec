/* The table of live objects, and the count of each kind. */
#include "core.h"

enum { SLOT_BITS = 24, ALIGNMENT_BITS = 4, KIND_LIMIT = 64 };

typedef struct {
    const char *kind; /* NULL while the slot is free */
    void *object;
    uintptr_t handle;
    size_t next_free;
    bool tallied;
} slot;

static slot *slots;
static size_t slot_count, capacity, first_free = SIZE_MAX;
static uintptr_t serial;
static struct {
    const char *kind;
    long count;
} tallies[KIND_LIMIT];

void sim_tally(const char *kind, long change) {
    int index = 0;
    while (tallies[index].kind && strcmp(tallies[index].kind, kind)) index++;
    tallies[index].kind = kind;
    tallies[index].count += change;
}

void sim_each_tally(void (*report)(const char *kind, long count)) {
    for (int index = 0; tallies[index].kind; index++)
        if (tallies[index].count) report(tallies[index].kind, tallies[index].count);
}

static void *add(const char *kind, size_t size, void *handle_out, bool tallied) {
    size_t index = first_free;
    if (index != SIZE_MAX) {
        first_free = slots[index].next_free;
    } else {
        if (slot_count == capacity) slots = realloc(slots, (capacity = capacity * 2 + 64) * sizeof(slot));
        index = slot_count++;
    }
    slots[index] = (slot){kind, calloc(1, size), (++serial << SLOT_BITS | index) << ALIGNMENT_BITS, 0, tallied};
    memcpy(handle_out, &slots[index].handle, sizeof(void *));
    if (tallied) sim_tally(kind, 1);
    return slots[index].object;
}

void *sim_new(const char *kind, size_t size, void *handle_out) { return add(kind, size, handle_out, !sim_guest); }
void *sim_new_internal(const char *kind, size_t size, void *handle_out) { return add(kind, size, handle_out, false); }

static slot *slot_of(const char *kind, const void *handle) {
    size_t index = (uintptr_t)handle >> ALIGNMENT_BITS & ((1 << SLOT_BITS) - 1);
    if (index >= slot_count || !slots[index].kind || slots[index].handle != (uintptr_t)handle) return NULL;
    return slots[index].kind == kind || !strcmp(slots[index].kind, kind) ? &slots[index] : NULL;
}

void *sim_find(const char *kind, const void *handle) {
    slot *found = slot_of(kind, handle);
    return found ? found->object : NULL;
}

void *sim_get(const char *kind, const void *handle) {
    void *object = sim_find(kind, handle);
    if (!object) sim_violation(0, "%p is not a live %s", handle, kind);
    return object;
}

void *sim_next(const char *kind, size_t *position) {
    while (*position < slot_count) {
        slot *next = &slots[(*position)++];
        if (next->kind && !strcmp(next->kind, kind)) return next->object;
    }
    return NULL;
}

bool sim_delete(const char *kind, const void *handle) {
    if (!sim_get(kind, handle)) return false;
    slot *found = slot_of(kind, handle);
    free(found->object);
    if (found->tallied) sim_tally(kind, -1);
    *found = (slot){.next_free = first_free};
    first_free = found - slots;
    return true;
}
