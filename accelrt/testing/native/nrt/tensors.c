/* Tensors and tensor sets. */
#include <stdio.h>

#include "runtime.h"

static void make_tensor(storage *in, char *bytes, size_t size, nrt_tensor_t **handle) {
    in->users++;
    *(tensor *)sim_new("Neuron tensor", sizeof(tensor), handle) = (tensor){in, bytes, size};
}

static bool within(const tensor *whole, size_t offset, size_t size) {
    return offset <= whole->size && size <= whole->size - offset;
}

NRT_STATUS nrt_tensor_allocate(nrt_tensor_placement_t placement, int core, size_t size, const char *name,
                               nrt_tensor_t **handle) {
    RUNTIME_CALL();
    if (!size || placement != NRT_TENSOR_PLACEMENT_DEVICE || (uint32_t)core >= visible_cores()) return NRT_INVALID;
    if (size >> 32 && sim.nrt_minor < 30) {
        sim_violation(0, "4 GiB or more is undefined before 2.30");
        return NRT_INVALID;
    }
    storage *made = size <= SIM_DEVICE_BYTES ? malloc(sizeof *made + size) : NULL;
    if (!made) return NRT_RESOURCE;
    *made = (storage){0, core, size};
    memset(made->bytes, 0xFF, size < 1 << 20 ? size : 1 << 20);
    make_tensor(made, made->bytes, size, handle);
    return NRT_SUCCESS;
}

NRT_STATUS nrt_tensor_allocate_slice(const nrt_tensor_t *handle, size_t offset, size_t size, const char *name,
                                     nrt_tensor_t **part) {
    RUNTIME_CALL();
    GET(tensor, whole, handle);
    if (!size || !within(whole, offset, size)) return NRT_INVALID;
    make_tensor(whole->storage, whole->bytes + offset, size, part);
    return NRT_SUCCESS;
}

void nrt_tensor_free(nrt_tensor_t **handle) {
    SIM_CALL(0);
    size_t position = 0;
    tensor *found = sim_find("Neuron tensor", *handle);
    for (tensor_set *set; (set = sim_next("Neuron tensor_set", &position));)
        for (int index = 0; index < set->count; index++)
            if (set->members[index].tensor == *handle) sim_violation(0, "a tensor set still has the tensor");
    if (found && !--found->storage->users) free(found->storage);
    sim_delete("Neuron tensor", *handle);
    *handle = NULL;
}

size_t nrt_tensor_get_size(const nrt_tensor_t *handle) {
    SIM_CALL(0);
    tensor *found = sim_get("Neuron tensor", handle);
    return found ? found->size : 0;
}

NRT_STATUS nrt_tensor_read(const nrt_tensor_t *handle, void *target, size_t offset, size_t size) {
    RUNTIME_CALL();
    GET(tensor, found, handle);
    return within(found, offset, size) ? memcpy(target, found->bytes + offset, size), NRT_SUCCESS : NRT_INVALID;
}

NRT_STATUS nrt_tensor_write(nrt_tensor_t *handle, const void *source, size_t offset, size_t size) {
    RUNTIME_CALL();
    GET(tensor, found, handle);
    return within(found, offset, size) ? memcpy(found->bytes + offset, source, size), NRT_SUCCESS : NRT_INVALID;
}

NRT_STATUS nrt_tensor_memset(nrt_tensor_t *handle, uint64_t offset, int value, size_t size) {
    RUNTIME_CALL();
    GET(tensor, found, handle);
    return within(found, offset, size) ? memset(found->bytes + offset, value, size), NRT_SUCCESS : NRT_INVALID;
}

NRT_STATUS nrt_tensor_copy(const nrt_tensor_t *source, size_t source_offset, nrt_tensor_t *target, size_t target_offset,
                           size_t size) {
    RUNTIME_CALL();
    GET(tensor, from, source);
    GET(tensor, to, target);
    if (from->storage->core != to->storage->core || !within(from, source_offset, size) ||
        !within(to, target_offset, size))
        return NRT_INVALID;
    memmove(to->bytes + target_offset, from->bytes + source_offset, size);
    return NRT_SUCCESS;
}

NRT_STATUS nrt_allocate_tensor_set(nrt_tensor_set_t **handle) {
    RUNTIME_CALL();
    sim_new("Neuron tensor_set", sizeof(tensor_set), handle);
    return NRT_SUCCESS;
}

void nrt_destroy_tensor_set(nrt_tensor_set_t **handle) {
    SIM_CALL(0);
    tensor_set *set = sim_find("Neuron tensor_set", *handle);
    if (set) free(set->members);
    sim_delete("Neuron tensor_set", *handle);
    *handle = NULL;
}

static int index_of(const tensor_set *set, const char *name) {
    int index = 0;
    while (index < set->count && strcmp(set->members[index].name, name)) index++;
    return index;
}

nrt_tensor_t *member_named(const tensor_set *set, const char *name) {
    int index = index_of(set, name);
    return index < set->count ? set->members[index].tensor : NULL;
}

NRT_STATUS nrt_add_tensor_to_tensor_set(nrt_tensor_set_t *handle, const char *name, nrt_tensor_t *added) {
    RUNTIME_CALL();
    GET(tensor_set, set, handle);
    GET(tensor, found, added);
    int index = index_of(set, name);
    if (index == set->count) set->members = realloc(set->members, ++set->count * sizeof *set->members);
    snprintf(set->members[index].name, NAME_BYTES, "%s", name);
    set->members[index].tensor = added;
    return NRT_SUCCESS;
}
