/* Hopper: persistent blocks, in which one thread feeds a ring of stages by TMA and warpgroups multiply by
 * wgmma. This file has the shapes, and what follows from a spec: threads, registers, shared memory and
 * defines. */
#include "kernels/families/sm90/parts.h"

enum {
    STREAM_K = OPTION_STREAM_K,
    PINGPONG = OPTION_PINGPONG,
    DIRECT = OPTION_DIRECT,
    RAW = OPTION_RAW,
    TURNED = OPTION_TURNED
};

/* clang-format off */
#define SHAPE(m, n, cluster_m, cluster_n, options) {m, n, cluster_m, cluster_n, 1, 1, options, false, 0, 0}
#define BY(m, n, blocks, options) {m, n, 1, 1, 1, blocks, options, false, 0, 0}
#define SPLIT_K(m, n, split, blocks) {m, n, 1, 1, split, blocks, DIRECT, false, 0, 0}
#define RAW_SPLIT_K(m, n, split, blocks) {m, n, 1, 1, split, blocks, RAW | DIRECT, false, 0, 0}
#define RAW_TURNED(n, cluster_m, options) SHAPE(128, n, cluster_m, 1, RAW | DIRECT | TURNED | (options))
#define FITTED(m, split, options) {m, 0, 1, 1, split, 1, DIRECT | (options), false, 0, 0}
#define DOUBLE(m, n, blocks) {m, n, 1, 1, 1, blocks, DIRECT, true, 0, 0}
#define DOUBLE_STREAM_K(m, n) {m, n, 1, 1, 1, 1, DIRECT | STREAM_K, true, 0, 0}

/* Many widths, so that one of them fills the last wave. */
static const struct kernel_shape shapes[] = {
    SHAPE(128, 256, 2, 1, 0), SHAPE(128, 256, 1, 1, 0), SHAPE(256, 128, 1, 1, 0),
    SHAPE(192, 192, 2, 1, 0), SHAPE(192, 128, 1, 2, 0), SHAPE(128, 224, 2, 1, 0), SHAPE(128, 192, 1, 1, 0),
    SHAPE(128, 160, 1, 1, 0), SHAPE(128, 128, 2, 1, 0), SHAPE(128, 128, 1, 2, 0), SHAPE(128, 128, 1, 1, 0),
    SHAPE(128, 96, 1, 1, 0), SHAPE(128, 80, 1, 1, 0), SHAPE(128, 64, 1, 1, 0), SHAPE(128, 48, 1, 1, 0),
    SHAPE(64, 256, 1, 1, 0), SHAPE(64, 128, 1, 1, 0), SHAPE(64, 64, 2, 1, 0), SHAPE(64, 64, 1, 1, 0),
    SHAPE(64, 48, 1, 1, 0), SHAPE(64, 32, 1, 1, 0), SHAPE(128, 224, 1, 1, 0), SHAPE(64, 224, 1, 1, 0),
    SHAPE(128, 112, 1, 1, 0), SHAPE(64, 112, 1, 1, 0), SHAPE(64, 96, 2, 1, 0), SHAPE(192, 128, 1, 1, 0),
    BY(64, 128, 2, 0), BY(64, 64, 3, 0), BY(64, 32, 2, 0),
    SHAPE(128, 192, 2, 1, PINGPONG), SHAPE(128, 192, 1, 1, PINGPONG), SHAPE(128, 176, 2, 1, PINGPONG),
    SHAPE(128, 160, 2, 1, PINGPONG), SHAPE(128, 128, 2, 1, PINGPONG), SHAPE(128, 128, 1, 1, PINGPONG),
    SHAPE(64, 256, 2, 1, PINGPONG), SHAPE(64, 128, 1, 1, PINGPONG),
    SHAPE(128, 256, 2, 1, STREAM_K), SHAPE(128, 128, 1, 1, STREAM_K), SHAPE(128, 128, 2, 1, STREAM_K),
    SHAPE(128, 128, 2, 2, STREAM_K), SHAPE(128, 128, 4, 1, STREAM_K), SHAPE(128, 128, 4, 2, STREAM_K),
    SHAPE(128, 128, 4, 4, STREAM_K), SHAPE(128, 192, 2, 1, STREAM_K),
    SPLIT_K(64, 64, 2, 1), SPLIT_K(64, 64, 4, 1), SPLIT_K(64, 64, 8, 1), SPLIT_K(128, 64, 2, 1),
    SPLIT_K(128, 64, 4, 1),
    FITTED(64, 1, 0), FITTED(64, 2, 0), FITTED(128, 1, 0), FITTED(128, 2, 0), FITTED(192, 1, TURNED),
    SHAPE(128, 256, 2, 1, RAW), SHAPE(128, 192, 2, 1, RAW), SHAPE(128, 192, 1, 1, RAW),
    SHAPE(128, 160, 1, 1, RAW), SHAPE(128, 128, 2, 1, RAW), SHAPE(128, 128, 1, 1, RAW),
    SHAPE(128, 96, 1, 1, RAW), SHAPE(128, 64, 1, 1, RAW), SHAPE(192, 96, 1, 1, RAW),
    SHAPE(64, 128, 1, 1, RAW), BY(64, 64, 2, RAW), SHAPE(128, 128, 1, 1, RAW | STREAM_K),
    RAW_SPLIT_K(128, 64, 2, 1),
    RAW_TURNED(192, 1, 0), RAW_TURNED(160, 1, 0), RAW_TURNED(128, 2, 0), RAW_TURNED(96, 1, 0),
    RAW_TURNED(128, 1, STREAM_K),
    DOUBLE(128, 128, 1), DOUBLE(128, 96, 1), DOUBLE(128, 64, 1), DOUBLE(64, 128, 1), DOUBLE(64, 64, 1),
    DOUBLE(64, 32, 2), DOUBLE(32, 32, 3), DOUBLE_STREAM_K(128, 128), DOUBLE_STREAM_K(64, 128),
    DOUBLE_STREAM_K(128, 64), DOUBLE_STREAM_K(64, 64), DOUBLE_STREAM_K(64, 160), {0}};

static const struct kernel_shape narrow_shapes[] = {
    BY(64, 8, 1, DIRECT), BY(64, 8, 2, DIRECT), BY(64, 8, 3, DIRECT), BY(128, 8, 2, DIRECT),
    SPLIT_K(64, 8, 2, 1), SPLIT_K(64, 8, 2, 2), SPLIT_K(64, 8, 4, 2), SPLIT_K(64, 8, 8, 2),
    BY(128, 16, 1, RAW | DIRECT), BY(128, 16, 2, RAW | DIRECT), BY(64, 16, 2, RAW | DIRECT),
    RAW_SPLIT_K(64, 16, 4, 2), RAW_SPLIT_K(128, 16, 2, 1), {0}};
/* clang-format on */

/* wgmma itself reads a tf32 X whose k is contiguous. */
static bool sm90_suits(const struct kernel_spec *spec, const struct problem *problem)
{
    return !(spec->raw && spec->tf32 &&
             side_of(problem, spec->swapped ? OPERAND_B : OPERAND_A).k_stride == 1);
}

static int sm90_epilogue_bytes(const struct kernel_spec *spec, struct geometry *g)
{
    const int math_warps = g->warps_m * (spec->pingpong ? 2 : 1);
    if (spec->split > 1) {
        const int fragments = (int)divide_up((int64_t)spec->tile_m * spec->tile_n, 128L * g->warps_m);
        return (int)round_up(fragments, spec->split) * 16 * 32 * g->warps_m;
    }
    if (spec->direct)
        return 0;
    const int row_bytes = spec->tile_n / (spec->gate ? 2 : 1) * dtype_bytes(spec->output) / g->expansion;
    g->staging_bytes = math_warps > 8 || row_bytes <= 128 ? 2048 : 4096;
    const int widest = row_bytes <= 128 ? 128 : g->staging_bytes / 32;
    for (int bytes = 32; bytes <= widest && row_bytes % bytes == 0; bytes *= 2)
        g->strip_bytes = bytes;
    return math_warps * (g->staging_bytes + 128);
}

/* Other tiles hide their epilogue in other ways, or have no registers to spare. */
static int deferred_columns(const struct kernel_spec *spec, const struct geometry *g)
{
    const bool has_room =
        g->moves_registers && g->warps_m == 8 && !g->promotes && !spec->raw && g->accumulators <= 128;
    const int size = dtype_bytes(spec->output);
    const bool needs_erfc = size == 4 && spec->activation == GEMMD_GELU;
    if (!has_room || !g->strip_bytes || size < 2 || needs_erfc || spec->gate)
        return 0;
    return (int)smaller(spec->tile_n, 128) / DEFERRED_PIECE_COLUMNS * DEFERRED_PIECE_COLUMNS;
}

static void sm90_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    g->needs = FEATURE_WGMMA;
    g->promotes |= dtype_is_fp8(g->stored);
    /* Three parts of each operand leave room for enough stages only with half lines. */
    const int line_bytes = g->parts > 2 ? LINE_BYTES / 2 : LINE_BYTES;
    g->tile_k = line_bytes / dtype_bytes(g->stored);
    g->warps_m = spec->pingpong || spec->tile_m <= 64 ? 4 : spec->tile_m == 192 ? 12 : 8;
    if (spec->swapped && spec_is_halved(spec)) /* one warpgroup holds the gates and their ups */
        g->warps_m = 4;
    const int words = g->sum_bytes / 4; /* registers for one result */
    if (words > 1) {
        g->warps_n = 2;
        g->warps_m = spec->tile_m < 64 ? 2 : 4;
    }
    const int math_warps = g->warps_m * g->warps_n * (spec->pingpong ? 2 : 1);
    const int sums = spec->tile_m * spec->tile_n * words / (32 * g->warps_m * g->warps_n);
    g->chunk_n = g->promotes && sums + spec->tile_n / 2 > 192 ? spec->tile_n / 2 : spec->tile_n;
    /* Blocks that share an SM have no registers for a whole step of complex operands. */
    g->chunk_k = words == 4 && spec->blocks_per_sm > 1 ? g->tile_k / 2 : g->tile_k;
    g->accumulators = sums + (g->promotes ? g->chunk_n / 2 : 0);
    g->moves_registers = math_warps > 4 && spec->blocks_per_sm == 1 && g->accumulators * words > 64;
    g->threads = 32 * math_warps + (g->moves_registers || sm90_gather_warps(spec) ? 128 : 32);
    g->stage_bytes = spec->tile_m * (spec->raw ? LINE_BYTES : g->parts * line_bytes) +
                     spec->tile_n * g->parts * line_bytes;
    g->barrier_bytes = 16;
    g->shared_bytes =
        spec->stages * (g->stage_bytes + g->barrier_bytes) + sm90_epilogue_bytes(spec, g) + MAILBOX_BYTES;
    g->deferred_columns = deferred_columns(spec, g);
    /* A narrower tile waits for memory, and gains nothing. */
    g->reads_ahead =
        spec->raw && spec->tile_n > 32 && geometry_registers(g) - g->accumulators >= (spec->tf32 ? 88 : 96);
}

static const char *why_unbuildable_schedule(const struct kernel_spec *spec)
{
    if (!is_power_of_two(spec->cluster_m, 1, 4) || !is_power_of_two(spec->cluster_n, 1, 4))
        return "a cluster's sides are 1, 2 or 4";
    if (spec->split > 8)
        return "k is split among at most 8 blocks";
    if (spec->split > 1 &&
        (spec->cluster_m * spec->cluster_n > 1 || spec->stream_k || spec->pingpong || !spec->direct))
        return "split-K needs direct stores and a 1x1 cluster, with no stream-K or ping-pong";
    return NULL;
}

static const char *why_unbuildable_double(const struct kernel_spec *spec, const struct geometry *g)
{
    if (!spec->direct || spec->pingpong || spec->split > 1)
        return "f64 has direct stores, and no ping-pong or split-K";
    if (!is_power_of_two(spec->tile_m, 32, 256) || spec->tile_n % 32 || spec->tile_n > 256)
        return "an f64 tile has 32, 64, 128 or 256 rows, and up to 256 columns in steps of 32";
    if (g->cluster > 1)
        return "f64 is too slow to need multicast";
    return NULL;
}

static const char *why_unbuildable_gate(const struct kernel_spec *spec, const struct geometry *g)
{
    if (dtype_bytes(spec->output) != 2)
        return "a gate in the epilogue gives 16-bit results";
    if (spec->swapped)
        return spec_is_halved(spec) && spec->tile_m != 128 ? "a swapped tile has 64 gates and 64 ups" : NULL;
    const int grain = !spec_is_halved(spec) ? 16 : spec->y_k_major ? 16 * spec->cluster_m : 128;
    return spec->tile_n % grain || (!spec->direct && !g->strip_bytes)
               ? "half of the tile's columns cannot be cut into the boxes that TMA moves"
               : NULL;
}

static const char *why_unbuildable_raw(const struct kernel_spec *spec, const struct geometry *g)
{
    if ((g->parts != SPLIT_PARTS && !spec->tf32) || spec->triangle)
        return "only tf32, and f32 and cf32 in three parts, are read raw, and not for a triangle";
    if (g->chunk_n < spec->tile_n)
        return "the tile needs more registers than a thread has";
    return spec->pingpong || spec->tile_m > 192 || spec->tile_n % 16 || spec->cluster_n > 2
               ? "a raw tile has up to 192 rows, columns in steps of 16, no ping-pong, and at most two "
                 "blocks that share X"
               : NULL;
}

static const char *sm90_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    /* wgmma reads its operands from shared memory; mma.sync needs registers for fragments too. */
    const int fragments = (int)smaller(100, (g->stored == GEMMD_F64 ? 56 : 48) + g->accumulators / 2);
    const int working = dtype_bytes(g->stored) <= 4 ? 40 + 24 * spec->raw : fragments;
    const char *reason = why_unbuildable_ring(spec, g, geometry_registers(g) - g->accumulators - working);
    if (reason || (spec->raw && (reason = why_unbuildable_raw(spec, g))))
        return reason;
    if (dtype_bytes(g->stored) > 4)
        return why_unbuildable_double(spec, g);
    if (spec->tile_m % 64 || spec->tile_m > 256 || spec->tile_n > 256 || g->chunk_n % 8)
        return "a tile has 64 to 256 rows in steps of 64, and up to 256 columns in steps of 8";
    const bool fused =
        spec->c_type || spec->bias_type || spec->scaled || spec->activation || spec->gate || spec->grouping;
    if (g->accumulators > 144 && !g->promotes && (fused || spec->stream_k || spec->direct))
        return "the tile leaves too few registers for anything but plain, staged stores";
    if (g->warps_m == 12 && g->chunk_n > 192)
        return "three warpgroups start with too few registers for a wgmma wider than 192";
    if (g->stored == GEMMD_S8 && spec->tile_n > 32 && spec->tile_n % 16)
        return "s8 tiles wider than 32 go in steps of 16";
    if (spec->y_k_major ? spec->tile_n % (8 * spec->cluster_m) : spec->tile_n % 64)
        return "the tile's columns cannot be cut into the boxes that TMA loads";
    if (spec->swapped && !spec->direct && (spec->gate || spec->grouping == GEMMD_GROUP_ROWS))
        return "a gate, or groups of rows, need direct stores in a swapped kernel";
    reason = spec->gate ? why_unbuildable_gate(spec, g) : NULL;
    return reason ? reason : why_unbuildable_schedule(spec);
}

void sm90_define_x_from_registers(struct kernel_recipe *recipe, int chunk_n)
{
    define_number(recipe, "LAST_X_OPERAND", chunk_n / 2 + 3);
    define_number(recipe, "Y_OPERAND", chunk_n / 2 + 4);
    define_number(recipe, "FLAG_OPERAND", chunk_n / 2 + 5);
}

static void sm90_define(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                        const struct geometry *g)
{
    define_ring(recipe, spec, g);
    define_number(recipe, "CLUSTER_M", spec->cluster_m);
    define_number(recipe, "CLUSTER_N", spec->cluster_n);
    define_number(recipe, "SPLIT", spec->split);
    define_number(recipe, "STREAM_K", spec->stream_k);
    define_number(recipe, "PINGPONG", spec->pingpong);
    define_number(recipe, "DIRECT", spec->direct);
    define_number(recipe, "CHUNK_N", g->chunk_n);
    define_number(recipe, "CHUNK_K", g->chunk_k);
    define_number(recipe, "MOVES_REGISTERS", g->moves_registers);
    define_number(recipe, "STAGING_BYTES", g->staging_bytes ? g->staging_bytes : 2048);
    define_number(recipe, "STRIP_BYTES", g->strip_bytes);
    define_number(recipe, "DEFERRED_COLUMNS", g->deferred_columns);
    if (spec->raw) {
        define_word(recipe, "RAW_X", dtype_name(spec->input));
        define_number(recipe, "READS_AHEAD", g->reads_ahead);
        sm90_define_x_from_registers(recipe, g->chunk_n);
    }
    if (spec->gathers)
        define_number(recipe, "GATHER_WARPS", sm90_gather_warps(spec));
}

const struct family sm90_family = {
    .name = "sm90",
    .source = "kernels/families/sm90/sm90.cu",
    .parameter_bytes = sizeof(struct sm90_params),
    .options = OPTION_GROUPED | OPTION_GATE | OPTION_GATHER | OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_TF32 |
               OPTION_SPLIT_F32 | OPTION_VIA_S8 | OPTION_STAGES | OPTION_BLOCKS_PER_SM | OPTION_CLUSTER |
               OPTION_SPLIT_K | STREAM_K | PINGPONG | DIRECT | RAW,
    .geometry = sm90_geometry,
    .why_unbuildable = sm90_why_unbuildable,
    .define = sm90_define,
    .tensor_cores = true,
    .alignment = 16,
    .shapes = shapes,
    .narrow_shapes = narrow_shapes,
    .suits = sm90_suits,
    .least_stages = 3,
    .useful_stages = SPEC_STAGES_MAX,
    .arrange = sm90_arrange,
    .add_launch = sm90_add_launch,
    .cost = sm90_cost};
