/* Modules and launches. Python reads the code, and runs a host function or the kernel's source in its place. */
#include <elf.h>
#include <stddef.h>
#include <stdio.h>

#include "driver.h"

enum { PARAMETER_LIMIT = 256, VALUE_BYTES = 16, NAME_BYTES = 1024, DEFAULT_SHARED_LIMIT = 48 << 10 };

typedef struct {
    CUcontext context;
    size_t size;
    char image[];
} module;

typedef struct {
    CUfunction handle;
    CUmodule module;
    int count, sizes[PARAMETER_LIMIT], shared_limit;
    char name[NAME_BYTES];
} function;

typedef struct {
    CUfunction function;
    unsigned dimensions[7]; /* grid, block, shared memory */
    char values[PARAMETER_LIMIT][VALUE_BYTES];
} launch;

static size_t image_size(const void *image) {
    const Elf64_Ehdr *header = image;
    if (strncmp(image, ELFMAG, SELFMAG)) return strstr(image, ".version") ? strlen(image) : 0;
    size_t sections = header->e_shoff + header->e_shnum * header->e_shentsize;
    size_t segments = header->e_phoff + header->e_phnum * header->e_phentsize;
    return sections > segments ? sections : segments;
}

/* A cubin runs on devices of its own major version, and of its minor or a later one. This device is 9.0. */
static CUresult check_architecture(const Elf64_Ehdr *header) {
    enum { OWN_ARCHITECTURE = 90, FIRST_ABI_THAT_SHIFTS = 8 };
    if (strncmp((const char *)header, ELFMAG, SELFMAG)) return CUDA_SUCCESS;
    unsigned architecture = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= FIRST_ABI_THAT_SHIFTS ? 8 : 0) & 0xFF;
    if (architecture == OWN_ARCHITECTURE) return CUDA_SUCCESS;
    return sim_fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "the cubin is for sm_%u", architecture);
}

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *image, unsigned int count, CUjit_option *options,
                            void **values) {
    DRIVER_CALL();
    TRY(sim_require(NULL));
    size_t size = image_size(image);
    if (!size) return sim_fail(CUDA_ERROR_INVALID_IMAGE, "it is neither a cubin nor PTX with a .version");
    TRY(check_architecture(image));
    module *made = sim_new("module", sizeof *made + size, handle);
    made->context = sim_current()->handle, made->size = size;
    memcpy(made->image, image, size);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    sim_refuse_guest_kernels(__builtin_return_address(0)); /* torch compiles some of its own with NVRTC */
    return cuModuleLoadDataEx(handle, image, 0, NULL, NULL);
}

CUresult cuModuleUnload(CUmodule handle) {
    DRIVER_RELEASE();
    TRY(sim_unsafe_call());
    size_t position = 0;
    for (function *next; (next = sim_next("kernel", &position));)
        if (next->module == handle) sim_delete("kernel", next->handle);
    return sim_delete("module", handle) ? injected : sim_failure(CUDA_ERROR_INVALID_HANDLE);
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
    DRIVER_CALL();
    module *owner = sim_get("module", module_handle);
    if (!owner) return sim_failure(CUDA_ERROR_INVALID_HANDLE);
    function found = {.module = module_handle, .shared_limit = DEFAULT_SHARED_LIMIT};
    SIM_CALLS_PYTHON();
    found.count = sim.describe_kernel(owner->image, owner->size, name, found.sizes, PARAMETER_LIMIT);
    if (found.count < 0) return CUDA_ERROR_NOT_FOUND;
    snprintf(found.name, NAME_BYTES, "%s", name);
    function *made = sim_new("kernel", sizeof found, &found.handle);
    *made = found, *handle = found.handle;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
    DRIVER_CALL();
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
    return sim_get("kernel", handle) ? CUDA_SUCCESS : sim_failure(CUDA_ERROR_INVALID_HANDLE);
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    DRIVER_CALL();
    function *found = sim_get("kernel", handle);
    if (!found) return sim_failure(CUDA_ERROR_INVALID_HANDLE);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) found->shared_limit = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *size) {
    DRIVER_CALL();
    function *found = sim_get("kernel", handle);
    if (!found) return sim_failure(CUDA_ERROR_INVALID_HANDLE);
    if (index >= (size_t)found->count) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    size_t end = 0;
    for (size_t each = 0; each <= index; each++) {
        *size = found->sizes[each];
        *offset = (end + *size - 1) / *size * *size;
        end = *offset + *size;
    }
    return CUDA_SUCCESS;
}

static CUresult run_launch(const void *payload) {
    SIM_CALLS_PYTHON();
    const launch *job = payload;
    function *found = sim_get("kernel", job->function);
    bool failed = !found || sim.run_kernel(found->name, job->dimensions, job->values);
    return failed ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,
                        unsigned int block_x, unsigned int block_y, unsigned int block_z, unsigned int shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    DRIVER_CALL();
    function *found = sim_get("kernel", handle);
    if (!found) return sim_failure(CUDA_ERROR_INVALID_HANDLE);
    TRY(sim_require(((module *)sim_get("module", found->module))->context));
    uint64_t threads = (uint64_t)block_x * block_y * block_z;
    if (!grid_x || !grid_y || !grid_z || !threads || threads > 1024 || shared_bytes > (unsigned)found->shared_limit)
        return sim_fail(CUDA_ERROR_INVALID_VALUE, "the grid, the block or the shared memory is outside the limits");
    launch job = {handle, {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes}, {{0}}};
    sim_access reaches[PARAMETER_LIMIT];
    size_t reach_count = 0;
    for (int index = 0; index < found->count; index++) {
        CUdeviceptr address;
        memcpy(job.values[index], parameters[index],
               found->sizes[index] < VALUE_BYTES ? found->sizes[index] : VALUE_BYTES);
        memcpy(&address, job.values[index], sizeof address);
        if (found->sizes[index] == sizeof address) TRY(sim_address_from_device(&address));
        memcpy(job.values[index], &address, sizeof address);
        if (found->sizes[index] == sizeof address && sim_block_at((void *)address))
            reaches[reach_count++] = sim_reach((void *)address);
    }
    size_t size = offsetof(launch, values) + found->count * VALUE_BYTES;
    return sim_enqueue(stream, (sim_job){run_launch, &job, size, reaches, reach_count});
}
