/* Fills in struct sm90_params: the tensor maps, and the workspace of stream-K and of claims. */
#include "kernels/families/sm90/parts.h"
#include "kernels/families/sm90/sm90_params.h"

_Static_assert(sizeof(struct sm90_params) <= PLAN_PARAMETER_BYTES_MAX, "the largest parameters fit a plan");

/* The driver's numbers, from CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapL2promotion. */
enum { MAP_U8 = 0, MAP_U16 = 1, MAP_U32 = 2, MAP_U64 = 4, MAP_TF32 = 11, PROMOTE_128 = 2, PROMOTE_256 = 3 };

/* A stride of no use, over an extent of 1, must still be one that the driver accepts. */
static struct tensor_map map_of(int size, const int64_t extents[3], int64_t pitch, int64_t batch_bytes,
                                int inner_bytes, int outer)
{
    return (struct tensor_map){.data_type = size == 1   ? MAP_U8
                                            : size == 2 ? MAP_U16
                                            : size == 4 ? MAP_U32
                                                        : MAP_U64,
                               .rank = 3,
                               .swizzle = inner_bytes == 128 ? 3 : (uint32_t)inner_bytes / 32,
                               .l2_promotion = pitch % 128 ? PROMOTE_128 : PROMOTE_256,
                               .extents = {(uint64_t)extents[0], (uint64_t)extents[1], (uint64_t)extents[2]},
                               .strides = {(uint64_t)pitch, (uint64_t)(extents[2] > 1 ? batch_bytes : pitch)},
                               .box = {(uint32_t)(inner_bytes / size), (uint32_t)outer, 1}};
}

void sm90_map_lines(struct builder *builder, const struct arrangement *a, const struct input *input,
                    const struct view *view, int box_lines, const struct operand_maps *maps)
{
    const int size = dtype_bytes(input->stored);
    const struct location location = builder->operands[input->side.id];
    const int mapped = size > 8 ? 2 : 1; /* there is no 16-byte element */
    const int64_t extents[3] = {(input->k_major ? input->k : input->rows) * mapped, input->lines,
                                input->side.batches * input->parts};
    struct tensor_map map = map_of(size / mapped, extents, input->pitch, view->batch_stride * size,
                                   (int)smaller((int64_t)input->tile_k * size, LINE_BYTES), box_lines);
    if (a->spec.grouping == GEMMD_GROUP_K) { /* the windows of groups.h */
        map.extents[1] = (uint64_t)a->geometry.tile_k;
        map.extents[2] = (uint64_t)(a->k - a->geometry.tile_k + 1);
        map.strides[1] = map.strides[0];
    }
    if (spec_is_halved(&a->spec) && input->side.id == OPERAND_B && input->k_major)
        map.box[1] /= 2;
    /* Fetching the next step's line too makes a thin product 4% slower. */
    if (input->k_major && (a->x.read_once || a->y.read_once) && !a->spec.weights && !a->spec.grouping)
        map.l2_promotion = PROMOTE_128;
    if (a->spec.tf32)
        map.data_type = MAP_TF32; /* rounds as it loads, where the tensor cores would truncate */
    builder_map(builder, &maps->whole, location, &map);
    map.box[1] = (uint32_t)(input->rows % map.box[1]);
    if (input->k_major && map.box[1])
        builder_map(builder, &maps->edge, location, &map);
}

/* A gathered A has a row for each token, and a box is one row. */
static void map_tokens(struct builder *builder, const struct arrangement *a, const struct input *input,
                       const struct view *view, const struct operand_maps *maps)
{
    struct input tokens = *input;
    tokens.rows = tokens.lines = a->problem->m / a->problem->top_k;
    builder_point(builder, &view->address, builder->operands[OPERAND_A]);
    builder_align(builder, builder->operands[OPERAND_A], 16);
    if (!sm90_gather_warps(&a->spec))
        sm90_map_lines(builder, a, &tokens, view, 1, maps);
}

/* A box is one block's piece of a tile that `sharers` blocks load together. */
static void map_input(struct builder *builder, const struct arrangement *a, const struct input *input,
                      const struct view *view, const struct operand_maps *maps)
{
    if (a->spec.gathers && input->side.id == OPERAND_A) {
        map_tokens(builder, a, input, view, maps);
        return;
    }
    const int tile_rows = input == &a->x ? a->spec.tile_m : a->spec.tile_n;
    const int sharers = input == &a->x ? a->spec.cluster_n : a->spec.cluster_m;
    sm90_map_lines(builder, a, input, view, (input->k_major ? tile_rows : input->tile_k) / sharers, maps);
}

static void map_out(struct builder *builder, const struct arrangement *a, struct sm90_params *params)
{
    const struct view *out = &params->gemm.epilogue.out;
    const int size = dtype_bytes(a->spec.output);
    const int64_t extents[3] = {a->y.rows / (a->spec.gate ? 2 : 1), a->x.rows,
                                operand_batches(a->problem, OPERAND_D) * a->schedule.slices};
    const int64_t pitch = (a->x.rows > 1 ? out->row_stride : a->y.side.rows) * size;
    const struct tensor_map map = map_of(size / a->geometry.expansion, extents, pitch,
                                         out->batch_stride * size, a->geometry.strip_bytes, 16);
    params->out_mapped = true;
    builder_map(builder, &params->out_map, builder->operands[OPERAND_D], &map);
}

void sm90_place_stream_k(struct builder *builder, const struct arrangement *a, struct sm90_params *params)
{
    const int64_t blocks = (int64_t)a->schedule.sharing_units * a->geometry.cluster;
    const int64_t tile_bytes = (int64_t)a->spec.tile_m * a->spec.tile_n * a->geometry.sum_bytes;
    const int warps = a->geometry.warps_m * a->geometry.warps_n;
    builder_point(builder, &params->partials, builder_reserve(builder, 2 * blocks * tile_bytes));
    builder_point(builder, &params->counters, builder_reserve(builder, blocks * warps * 8));
}

/* The first claim must come after the ring's first lap, and its tiles must be long enough to hide it. */
static bool claims_tiles(const struct arrangement *a)
{
    const struct schedule *s = &a->schedule;
    const unsigned whole_tiles = s->tiles - s->shared_tiles;
    const bool has_registers =
        a->spec.input != GEMMD_CF64 && !(a->geometry.warps_m == 12 && (a->spec.scaled || a->spec.via));
    return !a->spec.grouping && a->spec.blocks_per_sm == 1 && has_registers && a->spec.via != GEMMD_S8 &&
           whole_tiles > s->units && whole_tiles <= COUNTER_MAX &&
           s->steps / s->slices > (unsigned)a->spec.stages + CLAIM_LEAD_STEPS;
}

void sm90_add_launch(struct builder *builder, const struct arrangement *a)
{
    struct sm90_params params = {0};
    builder_begin(builder, &a->spec, &params);
    builder_product(builder, a, &params.gemm);
    map_input(builder, a, &a->x, &params.gemm.x, &params.x);
    map_input(builder, a, &a->y, &params.gemm.y, &params.y);
    if (a->out_mapped)
        map_out(builder, a, &params);
    if (a->schedule.shared_tiles)
        sm90_place_stream_k(builder, a, &params);
    params.claiming = !builder->static_schedule && claims_tiles(a);
    if (params.claiming)
        builder_point(builder, &params.claims, builder_reserve(builder, sizeof params.nonce));
    if (a->schedule.shared_tiles || params.claiming)
        builder_nonce(builder, &params.nonce);
    if (a->spec.grouping)
        builder_point(builder, &params.table, builder->group_table);
    if (a->spec.raw && builder->marks) {
        builder_point(builder, &params.flags, builder->marks->flags);
        builder_point(builder, &params.x_witnesses, builder->marks->x_witnesses);
    }
    params.early = a->early;
    params.x_read_once = a->x.read_once;
    params.y_read_once = a->y.read_once;
    params.prefetched_steps = (unsigned char)a->prefetched_steps;
    params.warmed_steps = (unsigned char)a->warmed_steps;
    params.trigger_steps = (unsigned char)a->trigger_steps;
    builder_end(builder, arrangement_blocks(a), sizeof params);
}
