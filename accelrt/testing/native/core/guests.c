/* torch is a guest. Its calls are checked like any other, but it may hold the GIL, tests do not count or fail its
   calls, and what it keeps is no leak. */
#include <dlfcn.h>
#include <link.h>

#include "sim.h"

__thread bool sim_guest;

/* These call the driver themselves, and not through the runtime's stand-in. */
static const char *const guest_files[] = {"/libtorch", "/libc10", "/libcudart.so"};

static bool contains(const struct dl_phdr_info *file, const void *address) {
    for (int index = 0; index < file->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[index];
        uintptr_t offset = (uintptr_t)address - file->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return true;
    }
    return false;
}

static int is_guest_file_at(struct dl_phdr_info *file, size_t size, void *address) {
    const char *name = strrchr(file->dlpi_name, '/');
    for (size_t index = 0; name && index < sizeof guest_files / sizeof *guest_files; index++)
        if (!strncmp(name, guest_files[index], strlen(guest_files[index]))) return contains(file, address);
    return false;
}

bool sim_is_guest_code(const void *address) { return dl_iterate_phdr(is_guest_file_at, (void *)address); }

/* For calls whose failure torch would throw with no more than a status. This throws in its place, and says why. */
void sim_refuse_guest_kernels(const void *caller) {
    if (!sim_is_guest_code(caller)) return;
    void *cpp = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void (*throw_runtime_error)(const char *) = cpp ? dlsym(cpp, "_ZSt21__throw_runtime_errorPKc") : NULL;
    if (throw_runtime_error) throw_runtime_error(SIM_NO_KERNELS);
}
