/* Types of 16 bits or fewer by mma.sync, with no repack: for shallow products, whose few steps TMA would fill
 * mostly with zeros, and for thin and small ones at any pitch. */
#include "kernels/core/cost.h"
#include "kernels/core/ring.h"

enum { WARPS = 8, CHUNK_K = 16, STAGES_MAX = 8 };

/* clang-format off */
/* A tile, a warp's part of it, and the blocks on an SM. */
#define TILE(m, n, warp_m, warp_n, blocks) {m, n, 1, 1, 1, blocks, 0, false, (warp_m) / 8, (warp_n) / 4}
#define BOTH_WAYS(m, n, warp_m, warp_n, blocks) TILE(m, n, warp_m, warp_n, blocks), TILE(n, m, warp_n, warp_m, blocks)

static const struct kernel_shape shapes[] = {
    /* Warps divide k. */
    TILE(16, 8, 16, 8, 4), TILE(16, 16, 16, 16, 4), TILE(32, 32, 16, 32, 4), TILE(64, 8, 16, 8, 4),
    BOTH_WAYS(64, 16, 16, 16, 4),
    /* Thin. */
    TILE(128, 8, 16, 8, 4), BOTH_WAYS(128, 16, 16, 16, 4), BOTH_WAYS(256, 16, 32, 16, 3),
    BOTH_WAYS(128, 32, 32, 16, 3), BOTH_WAYS(256, 32, 32, 32, 3),
    /* Square. */
    TILE(64, 64, 16, 32, 4), BOTH_WAYS(128, 64, 32, 32, 3), TILE(128, 128, 32, 64, 2),
    {0}};
/* clang-format on */

static void narrow_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    g->needs = FEATURE_MMA;
    g->threads = 32 * WARPS;
    ring_divide_warps(spec, g);
    const int least = spec->tile_m + spec->tile_n > 160 && g->threads_k == 1 ? LINE_BYTES / 2 : LINE_BYTES;
    const int line_bytes = (int)larger(least, 64L * g->threads_k);
    g->tile_k = line_bytes / dtype_bytes(g->stored);
    g->slice_steps = line_bytes > LINE_BYTES ? 1 : 2;
    g->stage_bytes = (spec->tile_m + spec->tile_n) * line_bytes;
    g->shared_bytes = ring_warps_shared_bytes(spec, g);
}

/* Up to four unaligned loads of 32 bytes are in flight, beside the addresses. */
static int working_registers(const struct kernel_spec *spec, const struct geometry *g)
{
    const int64_t bytes = larger(spec->tile_m, spec->tile_n) * g->tile_k * dtype_bytes(g->stored);
    return 8 * (int)smaller(4, divide_up(bytes, 16L * g->threads)) + (g->accumulators < 32 ? 24 : 16);
}

static const char *narrow_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    if (dtype_bytes(g->stored) > 2)
        return "the narrow family takes f16, bf16, fp8 and s8";
    if (dtype_bytes(g->stored) == 1 && !(spec->x_k_major && spec->y_k_major))
        return "it reads this type only with k contiguous, as rc";
    if (!is_power_of_two(spec->tile_m, 16, 256) || !is_power_of_two(spec->tile_n, 8, 256) ||
        !is_power_of_two(spec->own_m, 2, spec->tile_m / 8) ||
        !is_power_of_two(spec->own_n, 2, spec->tile_n / 4))
        return "sides are powers of two: a tile's from 16 by 8 to 256, and a thread's from 2";
    if (g->warps_m * g->warps_n * g->threads_k != WARPS)
        return "a tile takes at most 8 warps";
    if (spec->stages < 2 || spec->stages > STAGES_MAX || spec->blocks_per_sm > 4)
        return "there are 2 to 8 stages, and at most 4 blocks on an SM";
    if (g->accumulators + working_registers(spec, g) > geometry_registers(g))
        return "the tile needs more registers than a thread has";
    return NULL;
}

/* More than half of each side of a tile must be used, unless it is the least. */
static bool narrow_suits(const struct kernel_spec *spec, const struct problem *problem)
{
    const int64_t rows = spec->swapped ? problem->n : problem->m,
                  columns = spec->swapped ? problem->m : problem->n;
    return (spec->tile_m == 16 || spec->tile_m < 2 * rows) &&
           (spec->tile_n == 8 ? columns <= 8 : spec->tile_n == 16 || spec->tile_n < 2 * columns);
}

/* Clocks of a scheduler, which has a quarter of the warps, for one warp's chunk of k. */
COST(NARROW_MMA, 5.425);   /* of its tensor cores, for 16 x 8 sums */
COST(NARROW_READ, 7.661);  /* to read eight rows from shared memory */
COST(NARROW_WIDEN, 2.256); /* more, to widen them from fp8 */
COST(NARROW_STEP, 95.63);  /* for a warp's barrier and addresses in a step */
COST(NARROW_TILE, 20.4);   /* for it to find a tile, and its addresses */
/* The same, for a result of each lane. */
COST(NARROW_C, 1.616);        /* to add C */
COST(NARROW_C_SINGLY, 6.816); /* more, where C is loaded an element at a time */
COST(NARROW_SMOOTH, 9.232);   /* for a smooth activation */
/* Microseconds for a thousand lines of an operand so small that all blocks ask one slice of L2 for it. */
COST(NARROW_CROWDED, 0.04397);

static double crowded_microseconds(const struct arrangement *a, const struct input *input, int tile_rows)
{
    enum { SLICE_BYTES = 2048 };
    const double lines = input->k_major ? (double)smaller(tile_rows, input->rows) : (double)a->k;
    const double first_wave = (double)smaller(a->schedule.tiles, arrangement_capacity(a));
    const double spread = fmax(1, input_bytes(input) / SLICE_BYTES);
    return lines * first_wave / 1000 / (spread * spread) * K(NARROW_CROWDED);
}

static double narrow_microseconds(const struct arrangement *a)
{
    const struct kernel_spec *spec = &a->spec;
    const double k = ring_block_k(a), warps = WARPS / 4.0, chunks = ceil(k / CHUNK_K / a->geometry.threads_k);
    const double reads =
        (spec->own_m + spec->own_n / 2.0) * (K(NARROW_READ) + dtype_is_fp8(spec->input) * K(NARROW_WIDEN));
    const double multiplies = spec->own_m * spec->own_n / 4.0 * K(NARROW_MMA) * gpu_slowdowns(a->gpu).mma_f16;
    const double steps = ceil(k / a->geometry.tile_k) * K(NARROW_STEP);
    const double result = (spec->c_type != 0) * (K(NARROW_C) + (a->y.rows % 4 != 0) * K(NARROW_C_SINGLY)) +
                          spec_activation_is_smooth(spec) * K(NARROW_SMOOTH);
    const double issue =
        chunks * reads + steps + K(NARROW_TILE) + result * spec->tile_m * spec->tile_n / a->geometry.threads;
    return ring_microseconds(a, (struct ring_work){warps * issue, warps * chunks * multiplies}) +
           crowded_microseconds(a, &a->x, spec->tile_m) + crowded_microseconds(a, &a->y, spec->tile_n);
}

const struct family narrow_family = {
    .name = "narrow",
    .source = "kernels/families/narrow/narrow.cu",
    .parameter_bytes = sizeof(struct ring_params),
    .options = OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_STAGES | OPTION_BLOCKS_PER_SM | OPTION_THREAD_TILE,
    .geometry = narrow_geometry,
    .why_unbuildable = narrow_why_unbuildable,
    .define = ring_define_warps,
    .tensor_cores = true,
    .any_strides = true,
    .shapes = shapes,
    .suits = narrow_suits,
    .least_stages = 2,
    .useful_stages = 2, /* more would take L1, through which unaligned loads pass */
    .row_order_k = 128,
    .add_launch = ring_add_launch,
    .microseconds = narrow_microseconds};
