/* Lets a kernel that runs on the CPU use device addresses as they are. Each piece of that range is opened and filled
   when the kernel first faults on it, and is written back and shut when the kernel ends. */
#include <sys/mman.h>

#include "core.h"

enum { PIECE_BYTES = 64 << 10, OPEN_LIMIT = 4096, UNALLOCATED = 0xFF };

static char *open_pieces[OPEN_LIMIT];
static size_t open_count;
static const char *stray_write;

static char *end_within(const sim_block *block, char *piece) {
    char *end = block->address + block->size;
    return end < piece + PIECE_BYTES ? end : piece + PIECE_BYTES;
}

static void copy_blocks(char *piece, bool back) {
    char *at = piece;
    for (const sim_block *block; (block = sim_block_from(at)) && block->address < piece + PIECE_BYTES;) {
        char *start = block->address > at ? block->address : at, *bytes = block->bytes + (start - block->address);
        at = end_within(block, piece);
        if (back) memcpy(bytes, start, at - start), memset(start, UNALLOCATED, at - start);
        else memcpy(start, bytes, at - start);
        if (at == piece + PIECE_BYTES) return;
    }
}

static void shut_pieces(void) {
    while (open_count) {
        char *piece = open_pieces[--open_count];
        copy_blocks(piece, true);
        if (piece[0] != (char)UNALLOCATED || memcmp(piece, piece + 1, PIECE_BYTES - 1))
            for (stray_write = piece; *stray_write == (char)UNALLOCATED;) stray_write++;
        mmap(piece, PIECE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    }
}

bool sim_open_piece(const void *address) {
    const sim_block *block = sim_block_at(address);
    char *piece = (char *)((uintptr_t)address / PIECE_BYTES * PIECE_BYTES);
    if (!block || block->kind != SIM_DEVICE) return false;
    if (open_count == OPEN_LIMIT) shut_pieces();
    if (mprotect(piece, PIECE_BYTES, PROT_READ | PROT_WRITE)) return false;
    open_pieces[open_count++] = piece;
    memset(piece, UNALLOCATED, PIECE_BYTES);
    copy_blocks(piece, false);
    return true;
}

const void *sim_shut_pieces(void) {
    shut_pieces();
    const void *found = stray_write;
    stray_write = NULL;
    return found;
}
