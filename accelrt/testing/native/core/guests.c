/* torch and Triton are guests. Their calls are checked like any other, but they may hold the GIL, tests do not count
   or fail their calls, and what they keep is no leak. */
#include <dlfcn.h>
#include <link.h>

#include "sim.h"

__thread bool sim_guest;

/* These call the driver themselves, and not through the runtime's stand-in. */
static const char *const torch_files[] = {"/libtorch", "/libc10", "/libcudart.so", NULL};
static const char *const triton_files[] = {"/cuda_utils.", NULL};

typedef struct {
    const char *const *names;
    const void *address;
} search;

static bool contains(const struct dl_phdr_info *file, const void *address) {
    for (int index = 0; index < file->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[index];
        uintptr_t offset = (uintptr_t)address - file->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return true;
    }
    return false;
}

static int is_named_file_at(struct dl_phdr_info *file, size_t size, void *argument) {
    const search *wanted = argument;
    const char *name = strrchr(file->dlpi_name, '/');
    for (const char *const *each = wanted->names; name && *each; each++)
        if (!strncmp(name, *each, strlen(*each))) return contains(file, wanted->address);
    return false;
}

static bool is_code_of(const char *const *names, const void *address) {
    return dl_iterate_phdr(is_named_file_at, &(search){names, address});
}

bool sim_is_guest_code(const void *address) {
    return is_code_of(torch_files, address) || is_code_of(triton_files, address);
}

/* For calls whose failure torch would throw with no more than a status. This throws in its place, and says why. */
void sim_refuse_guest_kernels(const void *caller) {
    if (!is_code_of(torch_files, caller)) return;
    void *cpp = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void (*throw_runtime_error)(const char *) = cpp ? dlsym(cpp, "_ZSt21__throw_runtime_errorPKc") : NULL;
    if (throw_runtime_error) throw_runtime_error(SIM_NO_KERNELS);
}
