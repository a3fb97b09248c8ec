/* Tensor maps, with the limits of cuda.h. The real layout is secret; testing/_arguments.py reads this one. */
#include "driver.h"

enum { RANK_LIMIT = 5 };

typedef struct {
    void *address;
    uint64_t marks; /* clients clear bit 21 of this word for small tensors, to get round a fault of some drivers */
    uint64_t strides[RANK_LIMIT - 1];
    uint32_t shape[RANK_LIMIT];
    uint8_t type, rank, interleave, swizzle, promotion, fill, is_im2col, steps[RANK_LIMIT];
    uint16_t box[RANK_LIMIT];
    int16_t corners[2][RANK_LIMIT - 2];
} layout;
_Static_assert(sizeof(layout) <= sizeof(CUtensorMap), "it must fit");

static const uint8_t itemsizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

#define REQUIRE(condition, reason) \
    if (!(condition)) return sim_fail(CUDA_ERROR_INVALID_VALUE, reason)

static CUresult describe(layout *made, uint32_t rank, const uint64_t *shape, const uint64_t *strides,
                         const uint32_t *steps) {
    TRY(sim_require(NULL));
    if (made->type >= sizeof itemsizes || made->interleave)
        return sim_fail(CUDA_ERROR_NOT_SUPPORTED, "packed types and interleaved layouts are not simulated");
    REQUIRE(rank >= 1 && rank <= RANK_LIMIT, "the rank must be from 1 to 5");
    REQUIRE((uintptr_t)made->address % 16 == 0, "the address must be a multiple of 16");
    REQUIRE(made->swizzle <= CU_TENSOR_MAP_SWIZZLE_128B, "this device lacks that swizzle");
    REQUIRE(!made->fill || made->type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16, "only a float can be filled with NaN");
    for (uint32_t axis = 0; axis < rank; axis++) {
        REQUIRE(shape[axis] >= 1 && shape[axis] <= 1u << 31, "an extent must be from 1 to 2^31");
        REQUIRE(steps[axis] >= 1 && steps[axis] <= 8, "an element stride must be from 1 to 8");
        made->shape[axis] = shape[axis], made->steps[axis] = steps[axis];
        if (axis + 1 == rank) break;
        REQUIRE(strides[axis] % 16 == 0 && !(strides[axis] >> 40), "a stride must be a multiple of 16, below 2^40");
        made->strides[axis] = strides[axis];
    }
    made->rank = rank, made->marks = 1 << 21;
    return CUDA_SUCCESS;
}

static CUresult store(CUtensorMap *map, const layout *made) {
    unsigned inner_bytes = made->box[0] * itemsizes[made->type];
    REQUIRE((uintptr_t)map % 64 == 0, "the map itself must be aligned to 64 bytes");
    REQUIRE(!made->swizzle || inner_bytes <= 16u << made->swizzle, "the box is wider than the swizzle");
    memcpy(memset(map, 0, sizeof *map), made, sizeof *made);
    return CUDA_SUCCESS;
}

/* Padding is cleared too, so that equal maps have equal bytes. */
#define NEW_LAYOUT(name) \
    layout name; \
    memset(&name, 0, sizeof name); \
    name.address = address, name.type = type, name.interleave = interleave, name.swizzle = swizzle; \
    name.promotion = promotion, name.fill = fill

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank, void *address,
                                const uint64_t *shape, const uint64_t *strides, const uint32_t *box,
                                const uint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    DRIVER_CALL();
    NEW_LAYOUT(made);
    TRY(describe(&made, rank, shape, strides, steps));
    for (uint32_t axis = 0; axis < rank; axis++) {
        REQUIRE(box[axis] >= 1 && box[axis] <= 256, "an extent of the box must be from 1 to 256");
        made.box[axis] = box[axis];
    }
    REQUIRE(box[0] * itemsizes[type] % 16 == 0, "a row of the box must be a multiple of 16 bytes");
    return store(map, &made);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank, void *address,
                                 const uint64_t *shape, const uint64_t *strides, const int *lower_corner,
                                 const int *upper_corner, uint32_t channels, uint32_t pixels, const uint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    DRIVER_CALL();
    NEW_LAYOUT(made);
    TRY(describe(&made, rank, shape, strides, steps));
    REQUIRE(rank >= 3, "the rank must be from 3 to 5");
    REQUIRE(channels <= 256 && pixels <= 1024, "there may be 256 channels and 1024 pixels");
    int reach = rank == 3 ? 32768 : rank == 4 ? 128 : 16;
    for (uint32_t axis = 0; axis < rank - 2; axis++) {
        for (int side = 0; side < 2; side++) {
            int offset = (side ? upper_corner : lower_corner)[axis];
            REQUIRE(offset >= -reach && offset < reach, "a corner is out of range for that rank");
            made.corners[side][axis] = offset;
        }
    }
    made.is_im2col = true, made.box[0] = channels, made.box[1] = pixels;
    return store(map, &made);
}
