/* Modules, and the functions and variables in them. Python reads the code. */
#include <elf.h>
#include <stdio.h>

#include "driver.h"

#define GET_MODULE(name, handle) \
    module *name = sim_get("module", handle); \
    if (!name) return sim_failure(CUDA_ERROR_INVALID_HANDLE)

typedef struct {
    uint32_t magic;
    uint16_t version, own_size;
    uint64_t rest_size;
} fatbin_header;

static size_t image_size(const void *image) {
    if (!strncmp(image, "\x50\xED\x55\xBA", 4)) {
        fatbin_header header;
        memcpy(&header, image, sizeof header);
        return header.own_size + header.rest_size;
    }
    if (strncmp(image, ELFMAG, SELFMAG)) return strstr(image, ".version") ? strlen(image) : 0;
    const Elf64_Ehdr *header = image;
    size_t sections = header->e_shoff + header->e_shnum * header->e_shentsize;
    size_t segments = header->e_phoff + header->e_phnum * header->e_phentsize;
    return sections > segments ? sections : segments;
}

static CUresult load(CUmodule *handle, const void *image, bool of_guest) {
    TRY(sim_require(NULL));
    size_t size = image_size(image);
    if (!size) return sim_fail(CUDA_ERROR_INVALID_IMAGE, "it is not a cubin, a fatbin, or PTX with a .version");
    module loaded = {.context = sim_current()->handle, .of_guest = of_guest};
    SIM_CALLS_PYTHON();
    CUresult failure = sim.describe_module(&loaded.code, image, size);
    if (failure) {
        sim_clear_module(&loaded.code);
        return sim_failure(failure);
    }
    *(module *)(of_guest ? sim_new_internal : sim_new)("module", sizeof loaded, handle) = loaded;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *image, unsigned int count, CUjit_option *options,
                            void **values) {
    DRIVER_CALL();
    return load(handle, image, false);
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    sim_refuse_guest_kernels(__builtin_return_address(0)); /* torch compiles some of its own with NVRTC */
    bool of_guest = sim_is_guest_code(__builtin_return_address(0));
    DRIVER_CALL();
    return load(handle, image, of_guest);
}

CUresult cuModuleUnload(CUmodule handle) {
    DRIVER_RELEASE();
    TRY(sim_unsafe_call());
    GET_MODULE(owner, handle);
    size_t position = 0;
    for (function *next; (next = sim_next("kernel", &position));)
        if (next->module == handle) sim_delete("kernel", next->handle);
    sim_clear_module(&owner->code);
    sim_delete("module", handle);
    return injected;
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
    DRIVER_CALL();
    GET_MODULE(owner, module_handle);
    size_t position = 0;
    for (function *next; (next = sim_next("kernel", &position));)
        if (next->module == module_handle && !strcmp(next->name, name)) return *handle = next->handle, CUDA_SUCCESS;
    function found = {.module = module_handle};
    SIM_CALLS_PYTHON();
    if (!sim.describe_kernel(&owner->code, name, &found.facts)) return sim_failure(CUDA_ERROR_NOT_FOUND);
    found.shared_limit = DEFAULT_SHARED_LIMIT - found.facts.static_shared;
    snprintf(found.name, NAME_BYTES, "%s", name);
    function *made = (owner->of_guest ? sim_new_internal : sim_new)("kernel", sizeof found, &found.handle);
    *made = found, *handle = found.handle;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule handle, const char *name) {
    DRIVER_CALL();
    GET_MODULE(owner, handle);
    for (size_t index = 0; index < owner->code.variable_count; index++) {
        const sim_variable *variable = &owner->code.variables[index];
        if (strcmp(variable->name, name)) continue;
        if (address) *address = (CUdeviceptr)variable->address;
        if (size) *size = variable->size;
        return CUDA_SUCCESS;
    }
    return sim_failure(CUDA_ERROR_NOT_FOUND);
}

int thread_limit(const function *kernel) {
    const int *block = kernel->facts.block;
    return block[0] ? block[0] * block[1] * block[2] : kernel->facts.max_threads ?: 1024;
}

static int attribute_of(const function *kernel, CUfunction_attribute attribute) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return thread_limit(kernel);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return kernel->facts.static_shared;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return kernel->shared_limit;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET: return kernel->facts.needs_cluster;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: return kernel->facts.cluster[0];
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT: return kernel->facts.cluster[1];
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH: return kernel->facts.cluster[2];
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: return kernel->allows_large_clusters;
    default: return 0;
    }
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
    DRIVER_CALL();
    GET_FUNCTION(found, handle);
    *value = attribute_of(found, attribute);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    enum { LAST_IN_THIS_VERSION = 15 };
    DRIVER_CALL();
    GET_FUNCTION(found, handle);
    if (attribute > (CUfunction_attribute)LAST_IN_THIS_VERSION) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) found->allows_large_clusters = value;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
    if (value < 0 || value > SHARED_LIMIT - found->facts.static_shared)
        return sim_fail(CUDA_ERROR_INVALID_VALUE, "static and dynamic shared memory may have %d bytes", SHARED_LIMIT);
    found->shared_limit = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction handle, int preference) {
    DRIVER_CALL();
    GET_FUNCTION(found, handle);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *size) {
    DRIVER_CALL();
    GET_FUNCTION(found, handle);
    if (index >= (size_t)found->facts.count) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    *offset = found->facts.offsets[index], *size = found->facts.sizes[index];
    return CUDA_SUCCESS;
}

/* By the limits of compute capability 9.0 on blocks, warps and shared memory. Registers are not simulated. */
int resident_blocks(const function *kernel, int threads, size_t shared_bytes) {
    enum { BLOCKS = 32, WARPS = 64, SHARED_BYTES = 228 << 10, RESERVED_BYTES = 1024 };
    if (threads > thread_limit(kernel) || shared_bytes > (size_t)kernel->shared_limit) return 0;
    int by_warps = WARPS / ((threads + 31) / 32);
    int by_memory = SHARED_BYTES / (kernel->facts.static_shared + shared_bytes + RESERVED_BYTES);
    int count = by_warps < by_memory ? by_warps : by_memory;
    return count < BLOCKS ? count : BLOCKS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction handle, int threads, size_t shared_bytes) {
    DRIVER_CALL();
    GET_FUNCTION(found, handle);
    TRY(sim_require(NULL));
    if (threads < 1) return sim_failure(CUDA_ERROR_INVALID_VALUE);
    *count = resident_blocks(found, threads, shared_bytes);
    return CUDA_SUCCESS;
}
