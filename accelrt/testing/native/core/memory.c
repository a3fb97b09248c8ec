/* Device addresses lie in a range that the host cannot touch. Their bytes are kept elsewhere. */
#include <sys/mman.h>

#include "core.h"

#define ADDRESS_SPACE ((size_t)64 << 30)
#define ALIAS_DISTANCE ((CUdeviceptr)1 << 58)
enum { ALIGNMENT = 256, PAGE = 4096, SMALL_LIMIT = 1 << 20, LARGE_PAGE = 2 << 20, SCRIBBLE_LIMIT = 16 << 20 };
enum { FREEING_LIMIT = 256 << 20 }; /* beyond it a stream runs, so that the host gets its memory back */

const char *const sim_block_names[] = {"device memory", "pinned memory", "registered host memory"};
static sim_block *blocks; /* by address */
static size_t block_count, capacity, used_bytes[SIM_DEVICE_LIMIT], freeing_bytes;
static char *space, *cursor;

static size_t first_after(const void *address) {
    size_t low = 0, high = block_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (blocks[middle].address <= (const char *)address) low = middle + 1;
        else high = middle;
    }
    return low;
}

sim_block *sim_block_at(const void *address) {
    size_t after = first_after(address);
    sim_block *block = after ? &blocks[after - 1] : NULL;
    return block && (const char *)address < block->address + block->size ? block : NULL;
}

const sim_block *sim_block_from(const void *address) {
    size_t after = first_after(address);
    return sim_block_at(address) ?: after < block_count ? &blocks[after] : NULL;
}

static size_t padded(size_t size) { return (size / ALIGNMENT + 2) * ALIGNMENT; }

/* It moves ever onwards, so a freed address stays invalid for a long time. */
static char *unused_range(size_t size) {
    if (!space) { /* with a margin at each end, since paging.c opens whole pieces */
        space = mmap(NULL, ADDRESS_SPACE + 2 * LARGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        cursor = space = space == MAP_FAILED ? space : space + LARGE_PAGE;
    }
    for (int laps = 0; space != MAP_FAILED && laps < 2;) {
        size_t after = first_after(cursor + padded(size));
        const sim_block *last = after ? &blocks[after - 1] : NULL;
        if (cursor + padded(size) > space + ADDRESS_SPACE) {
            cursor = space, laps++;
        } else if (last && last->kind == SIM_DEVICE && last->address + padded(last->size) > cursor) {
            cursor = last->address + padded(last->size);
        } else {
            cursor += padded(size);
            return cursor - padded(size);
        }
    }
    return NULL;
}

static size_t device_bytes_taken(const sim_block *block) {
    if (block->kind != SIM_DEVICE) return 0;
    return block->size > SMALL_LIMIT ? (block->size + LARGE_PAGE - 1) / LARGE_PAGE * LARGE_PAGE : block->size;
}

CUresult sim_allocate(sim_block_kind kind, size_t size, void **address) {
    sim_context *context = sim_current();
    sim_block block = {*address, *address, size, kind, context->handle, context->device, .of_guest = sim_guest};
    if (size == 0) return sim_fail(CUDA_ERROR_INVALID_VALUE, "the size is 0");
    if (kind == SIM_REGISTERED) {
        size_t before_end = first_after(block.address + size - 1);
        if (before_end && blocks[before_end - 1].address + blocks[before_end - 1].size > block.address)
            return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    } else {
        size_t left = SIM_DEVICE_BYTES - used_bytes[block.device];
        if (size > SIM_DEVICE_BYTES || device_bytes_taken(&block) > left)
            return sim_fail(CUDA_ERROR_OUT_OF_MEMORY, "the simulated device has %zu bytes left", left);
        if (posix_memalign((void **)&block.bytes, kind == SIM_DEVICE ? 16 : PAGE, size))
            return sim_fail(CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory for the simulator");
        block.address = kind == SIM_DEVICE ? unused_range(size) : block.bytes;
        if (!block.address) {
            free(block.bytes);
            return sim_fail(CUDA_ERROR_OUT_OF_MEMORY, "the simulator has no address space: see ulimit -v");
        }
        memset(block.bytes, 0xFF, size < SCRIBBLE_LIMIT ? size : SCRIBBLE_LIMIT); /* NaN in every float type */
    }
    if (block_count == capacity) blocks = realloc(blocks, (capacity = capacity * 2 + 64) * sizeof block);
    size_t index = first_after(block.address);
    memmove(&blocks[index + 1], &blocks[index], (block_count++ - index) * sizeof block);
    blocks[index] = block;
    used_bytes[block.device] += device_bytes_taken(&block);
    if (!sim_guest) sim_tally(sim_block_names[kind], 1);
    *address = block.address;
    return CUDA_SUCCESS;
}

static void count_as_freed(const sim_block *block) {
    used_bytes[block->device] -= device_bytes_taken(block);
    if (!block->of_guest) sim_tally(sim_block_names[block->kind], -1);
}

static void remove_block(sim_block *block) {
    size_t index = block - blocks;
    if (block->kind != SIM_REGISTERED) free(block->bytes);
    memmove(&blocks[index], &blocks[index + 1], (--block_count - index) * sizeof *block);
}

static CUresult check_live(sim_block_kind kind, const void *address) {
    const sim_block *block = sim_block_at(address);
    if (block && block->address == address && block->kind == kind && !block->freeing) return CUDA_SUCCESS;
    return sim_violation(CUDA_ERROR_INVALID_VALUE, "%p is not live %s", address, sim_block_names[kind]);
}

/* Unlike the driver it waits for nothing, so work that still needs the memory is caught. */
CUresult sim_free(sim_block_kind kind, const void *address) {
    TRY(check_live(kind, address));
    sim_clock users = sim_close_history(sim_block_at(address));
    /* Left for later, that work would write to the host's heap. A freed device address only faults. */
    if (kind != SIM_DEVICE) sim_run(&users);
    sim_clear_clock(&users);
    count_as_freed(sim_block_at(address));
    remove_block(sim_block_at(address));
    return CUDA_SUCCESS;
}

static CUresult do_nothing(const void *payload) { return CUDA_SUCCESS; }

static CUresult finish_free(const void *payload) {
    sim_block *block = sim_block_at(*(void *const *)payload);
    freeing_bytes -= block->size;
    sim_forget_history(block);
    remove_block(block);
    return CUDA_SUCCESS;
}

/* In a stream's order an allocation and a free each count as a write of it all, so any use out of order is a race. */
static CUresult enqueue_on_whole(CUstream stream, sim_action action, const void *address) {
    sim_access whole = sim_span(SIM_WRITES, address, sim_bytes_from(address));
    return sim_enqueue(stream, (sim_job){action, &address, sizeof address, &whole, 1});
}

CUresult sim_allocate_on(CUstream stream, size_t size, void **address) {
    TRY(sim_allocate(SIM_DEVICE, size, address));
    sim_block_at(*address)->pooled = true;
    return enqueue_on_whole(stream, do_nothing, *address);
}

CUresult sim_free_on(CUstream stream, const void *address) {
    TRY(check_live(SIM_DEVICE, address));
    sim_block *block = sim_block_at(address);
    block->freeing = true, freeing_bytes += block->size;
    count_as_freed(block);
    TRY(enqueue_on_whole(stream, finish_free, address));
    if (freeing_bytes > FREEING_LIMIT) {
        sim_clock so_far = sim_clock_of(sim_stream_of(stream));
        sim_run(&so_far);
        sim_clear_clock(&so_far);
    }
    return CUDA_SUCCESS;
}

size_t sim_used_bytes(int device) { return used_bytes[device]; }

size_t sim_bytes_from(const void *address) {
    const sim_block *block = sim_block_at(address);
    return block ? block->address + block->size - (const char *)address : 0;
}

void *sim_device_bytes(const void *address, size_t size) {
    const sim_block *block = sim_block_at(address);
    if (block && size <= sim_bytes_from(address)) return block->bytes + ((const char *)address - block->address);
    sim_violation(0, "%zu bytes at %p are not live device memory", size, address);
    return NULL;
}

void *sim_any_bytes(const void *address, size_t size) {
    bool on_device = space && (const char *)address >= space && (const char *)address < space + ADDRESS_SPACE;
    return on_device ? sim_device_bytes(address, size) : (void *)address;
}

bool sim_is_partly_pinned(const void *address, size_t size) {
    const sim_block *block = sim_block_from(address);
    if (!block || block->kind == SIM_DEVICE || block->address >= (const char *)address + size) return false;
    return size > sim_bytes_from(address);
}

static bool has_alias(CUdeviceptr address) {
    const sim_block *block = sim.registered_aliases ? sim_block_at((void *)address) : NULL;
    return block && block->kind == SIM_REGISTERED;
}

CUdeviceptr sim_address_for_device(const void *address) {
    return (CUdeviceptr)address + (has_alias((CUdeviceptr)address) ? ALIAS_DISTANCE : 0);
}

CUresult sim_address_from_device(CUdeviceptr *address) {
    if (has_alias(*address))
        return sim_violation(CUDA_ERROR_ILLEGAL_ADDRESS, "this device cannot use the host's address of registered memory");
    if (has_alias(*address - ALIAS_DISTANCE)) *address -= ALIAS_DISTANCE;
    return CUDA_SUCCESS;
}

bool sim_use_workspace(const void *address, size_t size) {
    void *bytes = size ? sim_device_bytes(address, size) : NULL;
    if (bytes) memset(bytes, 0xFF, size < PAGE ? size : PAGE);
    return bytes || !size;
}
