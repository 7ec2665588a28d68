/* The documented rules of cuTensorMapEncodeTiled. */
#include <string.h>

#include "tests/fake_driver/fake.h"

#define MAP_MAGIC UINT64_C(0x70616d726f736e65)
#define DEMAND(rule) \
    if (!(rule))     \
    return REFUSE(CUDA_ERROR_INVALID_VALUE, "a tensor map needs %s", #rule)

_Static_assert(sizeof(struct decoded_map) <= sizeof(CUtensorMap), "a map must fit where the caller keeps it");

/* By CUtensorMapDataType. */
static const uint8_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

CUresult cuTensorMapEncodeTiled(CUtensorMap *place, CUtensorMapDataType type, cuuint32_t rank, void *base,
                                const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill)
{
    ENTER(NEED_CONTEXT);
    if (current_context()->device->cc < 90 || driver_version() < 12000)
        return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "this device or driver has no tensor maps");
    DEMAND((uintptr_t)place % 64 == 0);
    DEMAND(base && (uintptr_t)base % 16 == 0);
    DEMAND((size_t)type < sizeof element_bytes);
    DEMAND(rank >= 1 && rank <= TENSOR_MAP_RANK_MAX);
    DEMAND(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    DEMAND(swizzle <= CU_TENSOR_MAP_SWIZZLE_128B && promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
    const unsigned box_row_bytes = box[0] * element_bytes[type];
    DEMAND(box_row_bytes % 16 == 0);
    DEMAND(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || box_row_bytes <= 16U << swizzle);

    struct decoded_map map = {MAP_MAGIC, (uintptr_t)base, .rank = rank, .data_type = type,
                              .swizzle = swizzle};
    for (unsigned i = 0; i < TENSOR_MAP_RANK_MAX; i++)
        map.extents[i] = map.box[i] = 1;
    for (unsigned i = 0; i < rank; i++) {
        DEMAND(extents[i] >= 1 && extents[i] <= UINT64_C(1) << 32);
        DEMAND(box[i] >= 1 && box[i] <= 256 && element_strides[i] == 1);
        DEMAND(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < UINT64_C(1) << 40));
        map.extents[i] = extents[i];
        map.strides[i] = i == 0 ? element_bytes[type] : strides[i - 1];
        map.box[i] = box[i];
    }
    memcpy(place, &map, sizeof map);
    return CUDA_SUCCESS;
}

CUresult tensor_map_decode(const void *bytes, struct decoded_map *map)
{
    memcpy(map, bytes, sizeof *map);
    if (map->magic != MAP_MAGIC)
        return REFUSE(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the kernel uses a tensor map that was never encoded");
    return CUDA_SUCCESS;
}
