/* The families that multiply by packed weights. quant90 uses wgmma and quant80 mma.sync; their kernels are
 * swapped, so that the weights are X, which the tensor cores take from registers. quantfp8 first quantises A,
 * and multiplies in fp8. */
#include "kernels/core/recipe.h"
#include "kernels/families/quantized/parts.h"
#include "kernels/families/sm90/parts.h"

enum { TEAM_THREADS = 128, SPLIT_MAX = 8, WIDEN_COLUMNS_MAX = 32 };

/* A thread holds two rows of each of its team's panels, and a quarter of the columns. */
#define SHAPE(tile_m, tile_n, panels, cluster_m, split, blocks, options)                        \
    {                                                                                           \
        tile_m, tile_n, cluster_m, 1, split, blocks, options, false, 2 * (panels), (tile_n) / 4 \
    }

// clang-format off
static const struct kernel_shape narrow_shapes_90[] = {
    SHAPE(64, 8, 1, 1, 1, 4, 0),  SHAPE(64, 8, 1, 1, 2, 4, 0),  SHAPE(64, 8, 1, 1, 4, 4, 0),
    SHAPE(64, 8, 1, 1, 8, 4, 0),  SHAPE(128, 8, 1, 1, 1, 2, 0), SHAPE(128, 8, 1, 1, 2, 2, 0),
    SHAPE(128, 8, 1, 1, 4, 2, 0), SHAPE(128, 8, 1, 1, 4, 3, 0), SHAPE(128, 8, 1, 1, 8, 3, 0),
    SHAPE(192, 8, 1, 1, 4, 2, 0), SHAPE(64, 64, 1, 1, 1, 2, 0), SHAPE(64, 64, 1, 1, 2, 2, 0),
    SHAPE(128, 8, 1, 1, 1, 2, OPTION_STREAM_K), SHAPE(256, 8, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(128, 64, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(128, 8, 1, 1, 2, 3, 0), SHAPE(128, 8, 1, 1, 2, 3, OPTION_WIDEN),
    SHAPE(64, 8, 1, 1, 1, 4, OPTION_WIDEN),  SHAPE(64, 8, 1, 1, 2, 4, OPTION_WIDEN),
    SHAPE(64, 8, 1, 1, 4, 4, OPTION_WIDEN),  SHAPE(128, 8, 1, 1, 1, 2, OPTION_WIDEN),
    SHAPE(128, 8, 1, 1, 2, 2, OPTION_WIDEN), SHAPE(128, 8, 1, 1, 4, 2, OPTION_WIDEN),
    SHAPE(128, 8, 2, 1, 1, 2, OPTION_WIDEN), SHAPE(128, 8, 1, 1, 1, 2, OPTION_WIDEN | OPTION_STREAM_K),
    SHAPE(256, 8, 1, 1, 1, 1, OPTION_WIDEN | OPTION_STREAM_K),
    SHAPE(256, 8, 2, 1, 1, 1, OPTION_WIDEN | OPTION_STREAM_K), {0}};

static const struct kernel_shape shapes_90[] = {
    SHAPE(128, 256, 1, 2, 1, 1, 0), SHAPE(128, 256, 1, 2, 1, 1, OPTION_STREAM_K),
    SHAPE(192, 128, 1, 1, 1, 1, 0), SHAPE(192, 128, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(128, 128, 1, 1, 1, 1, 0), SHAPE(128, 128, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(128, 128, 1, 1, 2, 1, 0), SHAPE(64, 128, 1, 1, 1, 1, 0), {0}};

static const struct kernel_shape shapes_fp8[] = {
    SHAPE(128, 256, 1, 1, 1, 1, 0), SHAPE(128, 256, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(128, 128, 1, 1, 1, 1, 0), SHAPE(128, 128, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(128, 64, 1, 1, 1, 1, 0),  SHAPE(128, 64, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(128, 192, 1, 1, 1, 1, 0), SHAPE(128, 64, 1, 1, 2, 1, 0), {0}};
// clang-format on

static const struct kernel_shape narrow_shapes_80[] = {
    SHAPE(128, 8, 1, 1, 1, 2, OPTION_STREAM_K),
    SHAPE(256, 8, 2, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(64, 8, 1, 1, 1, 2, 0),
    SHAPE(64, 8, 1, 1, 1, 1, 0),
    SHAPE(128, 8, 1, 1, 1, 2, OPTION_WIDEN | OPTION_STREAM_K),
    SHAPE(64, 8, 1, 1, 1, 2, OPTION_WIDEN),
    {0}};

static const struct kernel_shape shapes_80[] = {
    SHAPE(128, 128, 1, 1, 1, 1, 0), SHAPE(128, 128, 1, 1, 1, 1, OPTION_STREAM_K),
    SHAPE(256, 64, 2, 1, 1, 1, 0),  SHAPE(128, 64, 2, 1, 1, 2, 0),
    SHAPE(64, 64, 1, 1, 1, 1, 0),   {0}};

static int panels_of(const struct kernel_spec *spec)
{
    return (int)larger(1, spec->own_m / 2);
}

/* Fragments of k that are decoded together. wgmma reads one such batch while the next is decoded. */
static int batch_fragments(const struct kernel_spec *spec, const struct geometry *g)
{
    return uses_wgmma(g) && panels_of(spec) == 1 && geometry_registers(g) - g->accumulators >= 80 ? 4 : 2;
}

/* Of one wgmma. In fp8 its sums need registers beside the tile's. */
static int chunk_columns(const struct kernel_spec *spec, const struct geometry *g)
{
    return quantizes_a(g) && spec->tile_n > 192 ? spec->tile_n / 2 : spec->tile_n;
}

/* Beside the sums, a thread holds the codes, the decoded batches, and each panel's scales. */
static int spare_registers(const struct kernel_spec *spec, const struct geometry *g)
{
    if (quantizes_a(g))
        return geometry_registers(g) - g->accumulators - chunk_columns(spec, g) / 2 - 40;
    const struct packed_form form = dtype_packed_form(spec->weights);
    if (spec->widens) /* and with offsets, the sums of A */
        return geometry_registers(g) - g->accumulators - panels_of(spec) * (packed_code_bits(form) + 16) -
               (form.shift == PACKED_OFFSETS ? spec->tile_n / 2 + 8 : 0) - (uses_wgmma(g) ? 32 : 48);
    const int each_panel = packed_code_bits(form) + 8 * batch_fragments(spec, g) +
                           (form.scale == PACKED_TWO_LEVEL || form.shift == PACKED_OFFSETS ? 8 : 4);
    return geometry_registers(g) - g->accumulators - panels_of(spec) * each_panel - (uses_wgmma(g) ? 24 : 48);
}

static void ring_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    g->tile_k = PACKED_K;
    g->warps_m = (int)larger(1, spec->tile_m / 16 / panels_of(spec));
    g->threads = 32 * g->warps_m;
    g->accumulators = panels_of(spec) * spec->tile_n / 2;
    const int block_bytes = dtype_bytes(spec->weights);
    g->stage_bytes =
        spec->tile_m / PACKED_ROWS * block_bytes +
        (quantizes_a(g) ? spec->tile_n / PACKED_ROWS * block_bytes : spec->tile_n * 2 * LINE_BYTES);
    g->shared_bytes = spec->stages * (g->stage_bytes + g->barrier_bytes);
}

static void geometry_80(const struct kernel_spec *spec, struct geometry *g)
{
    /* e2m1 is decoded as bf16, and offsets are added as tf32. Turing has neither. */
    const bool needs_bf16 = spec->input == GEMMD_BF16 || dtype_packed_form(spec->weights).code == PACKED_E2M1;
    g->needs = needs_bf16 || spec->widens ? FEATURE_MMA : FEATURE_MMA_F16;
    ring_geometry(spec, g);
}

/* The producer is one warp, or a whole warpgroup if the consumers need its registers. */
static void geometry_90(const struct kernel_spec *spec, struct geometry *g)
{
    g->needs = FEATURE_WGMMA;
    g->barrier_bytes = 16;
    ring_geometry(spec, g);
    g->shared_bytes += spec->split > 1 ? 16 : 0; /* a barrier for the parts */
    g->threads += 32;
    g->moves_registers =
        spec->blocks_per_sm == 1 && (g->warps_m == 8 || g->warps_m == 12) && spare_registers(spec, g) < 16;
    g->threads += g->moves_registers ? TEAM_THREADS - 32 : 0;
}

static void geometry_fp8(const struct kernel_spec *spec, struct geometry *g)
{
    g->stored = GEMMD_E4M3;
    geometry_90(spec, g);
}

static const char *why_unbuildable_cluster(const struct kernel_spec *spec, const struct geometry *g)
{
    if (spec->cluster_n != 1 || spec->cluster_m > 2 || spec->split > SPLIT_MAX)
        return "a cluster is 2x1, or up to 8 blocks that divide k";
    if (spec->split > 1 && (spec->cluster_m > 1 || spec->stream_k))
        return "split-K goes with neither multicast nor stream-K";
    const int piece_sums = quantizes_a(g) ? 8 : 4;
    const int64_t parts_bytes =
        round_up(g->accumulators, (int64_t)piece_sums * spec->split) * g->sum_bytes * 32 * g->warps_m;
    if (spec->split > 1 && parts_bytes > (int64_t)spec->stages * g->stage_bytes)
        return "split-K needs room for a tile's sums in the stages";
    return NULL;
}

static bool can_widen(const struct kernel_spec *spec)
{
    const struct packed_form form = dtype_packed_form(spec->weights);
    return spec->tile_n <= WIDEN_COLUMNS_MAX &&
           (form.shift != PACKED_OFFSETS || (form.group == 32 && form.scale != PACKED_F32));
}

static const char *quantized_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    if (!dtype_is_packed(spec->weights) || (spec->input != GEMMD_F16 && spec->input != GEMMD_BF16))
        return "it multiplies f16 or bf16 by packed weights";
    if (spec->swapped == quantizes_a(g) || !spec->x_k_major || !spec->y_k_major)
        return "it reads its operands as rc, and is swapped unless it multiplies in fp8";
    if (quantizes_a(g) &&
        (spec->weights != DTYPE_FP8_BLOCK || spec->own_m != 2 || spec->tile_n % PACKED_ROWS))
        return "it takes fp8_block weights, in whole panels";
    if (spec->widens && !can_widen(spec))
        return "it scales sums only up to 32 columns, and with offsets only for groups of 32 and not in f32";
    if (spec_is_halved(spec) && (spec->own_m != 2 || spec->tile_m % (2 * PACKED_ROWS)))
        return "halves of gates and ups need pairs of teams, with one panel each";
    if ((spec->own_m != 2 && spec->own_m != 4) || spec->own_n * 4 != spec->tile_n)
        return "a thread holds 2 or 4 rows, and a quarter of the columns";
    if (spec->tile_m % (PACKED_ROWS * panels_of(spec)) || g->warps_m > 16 || spec->tile_n % 8 ||
        spec->tile_n > 256)
        return "a tile is 1 to 4 teams of whole panels, by a multiple of 8 up to 256";
    if (uses_wgmma(g) && !spec->widens && geometry_registers(g) - g->accumulators < 64)
        return "with fewer than 64 registers beside the sums, ptxas serialises wgmma";
    const char *reason = why_unbuildable_cluster(spec, g);
    return reason ? reason : why_unbuildable_ring(spec, g, spare_registers(spec, g));
}

/* Two panels a team pay only by sharing the sums of A. Of the forms that are scaled in pairs, only MXFP4 is
 * slow enough for groups to need another way. */
static bool quantized_suits(const struct kernel_spec *spec, const struct problem *problem)
{
    const struct packed_form form = dtype_packed_form(spec->weights);
    if (spec->blocks_per_sm == 3 && spec->split == 2 && !problem->grouping) /* only groups have raced it */
        return false;
    if (spec->widens && panels_of(spec) > 1)
        return form.shift == PACKED_OFFSETS;
    return !spec->widens || !problem->grouping || !scales_in_pairs(spec) || form.code == PACKED_E2M1;
}

static void quantized_define(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                             const struct geometry *g)
{
    const struct packed_form form = dtype_packed_form(spec->weights);
    define_number(recipe, "CODE", form.code);
    define_number(recipe, "SCALE", form.scale);
    define_number(recipe, "SHIFT", form.shift);
    define_number(recipe, "GROUP", form.group);
    define_number(recipe, "SCALES_START", packed_scales_start(form));
    define_number(recipe, "SHIFTS_START", packed_shifts_start(form));
    define_number(recipe, "FACTORS_START", packed_factors_start(form));
    define_number(recipe, "BLOCK_BYTES", packed_block_bytes(form));
    define_number(recipe, "PANELS", panels_of(spec));
    define_number(recipe, "STAGES", spec->stages);
    define_number(recipe, "CLUSTER_M", spec->cluster_m);
    define_number(recipe, "SPLIT", spec->split);
    define_number(recipe, "STREAM_K", spec->stream_k);
    define_number(recipe, "WIDENS", spec->widens);
    define_number(recipe, "PACKED_Y", quantizes_a(g));
    if (!uses_wgmma(g))
        return;
    const int chunk_n = chunk_columns(spec, g);
    define_number(recipe, "X_K_MAJOR", 1);
    define_number(recipe, "Y_K_MAJOR", 1);
    define_number(recipe, "CHUNK_N", chunk_n);
    sm90_define_x_from_registers(recipe, chunk_n);
    define_number(recipe, "MOVES_REGISTERS", g->moves_registers);
    define_number(recipe, "BATCH_FRAGMENTS", batch_fragments(spec, g));
}

enum {
    DECODING_OPTIONS = OPTION_GROUPED | OPTION_GATE | OPTION_WIDEN,
    COMMON_OPTIONS = OPTION_PACKED | OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_THREAD_TILE | OPTION_STAGES |
                     OPTION_BLOCKS_PER_SM | OPTION_STREAM_K
};

#define COMMON_MEMBERS                                                                           \
    .parameter_bytes = sizeof(struct sm90_params), .why_unbuildable = quantized_why_unbuildable, \
    .define = quantized_define, .suits = quantized_suits, .tensor_cores = true, .alignment = 16, \
    .arrange = quantized_arrange, .add_launch = quantized_add_launch, .microseconds = quantized_microseconds

const struct family quant90_family = {.name = "quant90",
                                      .source = "kernels/families/quantized/quant90.cu",
                                      .options =
                                          COMMON_OPTIONS | DECODING_OPTIONS | OPTION_CLUSTER | OPTION_SPLIT_K,
                                      .geometry = geometry_90,
                                      .shapes = shapes_90,
                                      .narrow_shapes = narrow_shapes_90,
                                      .least_stages = 3,
                                      .useful_stages = SPEC_STAGES_MAX,
                                      COMMON_MEMBERS};

const struct family quantfp8_family = {.name = "quantfp8",
                                       .source = "kernels/families/quantized/quant90.cu",
                                       .options = COMMON_OPTIONS | OPTION_SPLIT_K,
                                       .geometry = geometry_fp8,
                                       .any_strides = true,
                                       .shapes = shapes_fp8,
                                       .least_stages = 3,
                                       .useful_stages = 8,
                                       COMMON_MEMBERS};

const struct family quant80_family = {.name = "quant80",
                                      .source = "kernels/families/quantized/quant80.cu",
                                      .options = COMMON_OPTIONS | DECODING_OPTIONS,
                                      .geometry = geometry_80,
                                      .shapes = shapes_80,
                                      .narrow_shapes = narrow_shapes_80,
                                      .superseded_by = FEATURE_WGMMA,
                                      .least_stages = 2,
                                      .useful_stages = 8,
                                      COMMON_MEMBERS};
