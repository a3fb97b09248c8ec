/* A module's code and its variables, as Python finds them in the image. */
#include "core.h"

static void *copy_of(const void *bytes, size_t size) { return memcpy(malloc(size), bytes, size); }

void sim_set_image(sim_module *module, const void *image, size_t size) {
    module->image = copy_of(image, size), module->size = size;
}

/* Its memory is the module's, so it is in no tally of its own. */
CUresult sim_add_variable(sim_module *module, const char *name, size_t size, const void *initial) {
    void *address = NULL;
    bool was_guest = sim_guest;
    sim_guest = true;
    CUresult failure = sim_allocate(SIM_DEVICE, size, &address);
    sim_guest = was_guest;
    if (failure) return failure;
    void *bytes = sim_device_bytes(address, size);
    initial ? memcpy(bytes, initial, size) : memset(bytes, 0, size);
    module->variables = realloc(module->variables, (module->variable_count + 1) * sizeof(sim_variable));
    module->variables[module->variable_count++] =
        (sim_variable){strdup(name), address, size, initial ? copy_of(initial, size) : NULL};
    return CUDA_SUCCESS;
}

void sim_clear_module(sim_module *module) {
    for (size_t index = 0; index < module->variable_count; index++) {
        sim_variable *variable = &module->variables[index];
        sim_free(SIM_DEVICE, variable->address);
        free(variable->name), free(variable->initial);
    }
    free(module->variables), free(module->image);
}
