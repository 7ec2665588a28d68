/* Types of 32 bits or more by mma.sync, with no repack: for products that are too thin, shallow or small to
 * repay one, and for layouts that TMA loads slowly. */
#include "kernels/core/cost.h"
#include "kernels/core/recipe.h"
#include "kernels/core/ring.h"

enum { CHUNK_BYTES = 64, VECTOR_BYTES = 16, STAGES_MAX = 8 };

/* clang-format off */
/* A tile, a warp's part of it, and the blocks on an SM. */
#define TILE(m, n, warp_m, warp_n, blocks) {m, n, 1, 1, 1, blocks, 0, false, (warp_m) / 8, (warp_n) / 4}
#define BOTH_WAYS(m, n, warp_m, warp_n, blocks) TILE(m, n, warp_m, warp_n, blocks), TILE(n, m, warp_n, warp_m, blocks)

static const struct kernel_shape shapes[] = {
    /* Warps divide k. */
    TILE(16, 16, 16, 16, 4), BOTH_WAYS(32, 16, 32, 16, 2), TILE(32, 32, 32, 32, 1), TILE(32, 32, 16, 32, 2),
    BOTH_WAYS(64, 32, 32, 32, 2),
    /* Thin. */
    BOTH_WAYS(64, 16, 16, 16, 4), BOTH_WAYS(128, 16, 32, 16, 3), BOTH_WAYS(128, 32, 32, 32, 3),
    /* Square. */
    TILE(32, 32, 16, 16, 4), TILE(64, 32, 16, 32, 4), TILE(32, 64, 16, 32, 4), TILE(64, 64, 32, 32, 4),
    TILE(64, 64, 16, 32, 2), BOTH_WAYS(128, 64, 32, 32, 2), TILE(128, 128, 32, 64, 2),
    {0}};
/* clang-format on */

static bool is_split(const struct kernel_spec *spec)
{
    return (spec->input == GEMMD_F32 && !spec->tf32) || spec->input == GEMMD_CF32;
}

/* See fragment_tile.cuh. */
static int tile_bytes(bool k_major, int rows, int line_bytes)
{
    return rows * line_bytes + (k_major ? 0 : line_bytes / VECTOR_BYTES * 32);
}

static void wide_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    g->needs = FEATURE_MMA;
    g->threads = spec->blocks_per_sm > 2 ? 128 : 256;
    ring_divide_warps(spec, g);
    const int line_bytes = (int)larger(LINE_BYTES, (int64_t)g->threads_k * CHUNK_BYTES);
    g->tile_k = line_bytes / dtype_bytes(g->stored);
    g->stage_bytes = tile_bytes(spec->x_k_major, spec->tile_m, line_bytes) +
                     tile_bytes(spec->y_k_major, spec->tile_n, line_bytes);
    g->shared_bytes = ring_warps_shared_bytes(spec, g);
}

/* A warp holds a chunk of all its rows of X, and of eight of Y. */
static int working_registers(const struct kernel_spec *spec)
{
    enum { ADDRESSES = 32 };
    const int per_row = is_split(spec) ? 6 : spec->input == GEMMD_CF64 ? 8 : 4;
    return (spec->own_m + 1) * per_row + is_split(spec) * 16 + (spec->input == GEMMD_CF32) * 10 + ADDRESSES;
}

static const char *wide_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    if (dtype_bytes(g->stored) < 4 || g->stored == GEMMD_S32)
        return "the wide family takes f32, f64, cf32 and cf64";
    if (!is_power_of_two(spec->tile_m, 16, 128) || !is_power_of_two(spec->tile_n, 16, 128) ||
        !is_power_of_two(spec->own_m, 2, spec->tile_m / 8) ||
        !is_power_of_two(spec->own_n, 2, spec->tile_n / 4))
        return "sides are powers of two: a tile's from 16 to 128, and a thread's from 2";
    if (32 * g->warps_m * g->warps_n * g->threads_k != g->threads)
        return "a tile takes at most 8 warps, or 4 if more than two blocks share an SM";
    if (spec->stages < 2 || spec->stages > STAGES_MAX || spec->blocks_per_sm > 4)
        return "there are 2 to 8 stages, and at most 4 blocks on an SM";
    if (is_split(spec) && spec->own_m * spec->own_n > 32)
        return "a thread has at most 32 sums of split f32";
    if (g->accumulators > 64 || g->accumulators + working_registers(spec) > geometry_registers(g))
        return "the tile needs more registers than a thread has";
    return NULL;
}

static void wide_define(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                        const struct geometry *g)
{
    ring_define_warps(recipe, spec, g);
    define_number(recipe, "SPLITS", is_split(spec));
}

/* More than half of each side of a tile must be used, unless it is the least. */
static bool wide_suits(const struct kernel_spec *spec, const struct problem *problem)
{
    const int64_t rows = spec->swapped ? problem->n : problem->m,
                  columns = spec->swapped ? problem->m : problem->n;
    return (spec->tile_m == 16 || spec->tile_m < 2 * rows) &&
           (spec->tile_n == 16 || spec->tile_n < 2 * columns);
}

static const char *wide_arrange(struct arrangement *a)
{
    if (!is_split(&a->spec))
        return NULL;
    if (a->problem->precision == GEMMD_PRECISION_STRICT)
        return "strict precision allows no tensor cores";
    /* Each chunk's sum moves to an f32 add, so where tensor cores keep 25 bits, the bound holds for a single
     * one. */
    const int64_t terms = a->k * (a->spec.input == GEMMD_CF32 ? 2 : 1);
    return terms < (a->gpu->cc >= 90 ? CHUNK_BYTES / 4 : SPLIT_K_MIN)
               ? "k is too short for split f32 to keep SGEMM's error bound"
               : NULL;
}

/* Clocks of a scheduler, which has a quarter of the warps, for one warp's chunk of k. */
COST(WIDE_MMA, 3.198);     /* of its tensor cores, for 16 x 8 sums over 32 bytes of 16-bit or tf32 values */
COST(WIDE_DOUBLE, 42.66);  /* the same, for the 64 bytes of f64 */
COST(WIDE_COMPLEX, 39.94); /* the same, for half of a cf64 fragment */
COST(WIDE_ISSUE, 3.796);   /* to issue any of those, with its share of reads and f32 adds */
COST(WIDE_ROUND, 12.22);   /* to read a vector of eight rows, and round it to tf32 */
COST(WIDE_SPLIT, 43.63);   /* the same, to split it */
COST(WIDE_STEP, 36.64);    /* for a warp's barrier and addresses in a step */
COST(WIDE_TILE, 181.3);    /* for it to find a tile, and its addresses */

static double wide_microseconds(const struct arrangement *a)
{
    const struct kernel_spec *spec = &a->spec;
    const struct slowdowns slow = gpu_slowdowns(a->gpu);
    const double size = dtype_bytes(spec->input), k = ring_block_k(a), warps = a->geometry.threads / 128.0;
    const double chunks = ceil(k * size / CHUNK_BYTES / a->geometry.threads_k);
    const bool doubles = !is_split(spec) && !spec->tf32;
    const double multiplies = spec->own_m * spec->own_n / 4.0 *
                              (is_split(spec) ? 6
                               : spec->tf32   ? 2
                                              : 1) *
                              (dtype_is_complex(spec->input) ? 2 : 1);
    const double vector = spec->tf32 * K(WIDE_ROUND) + is_split(spec) * K(WIDE_SPLIT);
    const double chunk = multiplies * K(WIDE_ISSUE) + (spec->own_m + spec->own_n / 2.0) * vector;
    const double tensor = !doubles ? K(WIDE_MMA) * slow.mma_f16
                                   : (size == 16 ? K(WIDE_COMPLEX) : K(WIDE_DOUBLE)) * slow.mma_f64;
    return ring_microseconds(
        a, (struct ring_work){
               warps * (chunks * chunk + ceil(k / a->geometry.tile_k) * K(WIDE_STEP) + K(WIDE_TILE)),
               warps * chunks * multiplies * tensor});
}

const struct family wide_family = {.name = "wide",
                                   .source = "kernels/families/wide/wide.cu",
                                   .parameter_bytes = sizeof(struct ring_params),
                                   .options = OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_TF32 | OPTION_STAGES |
                                              OPTION_BLOCKS_PER_SM | OPTION_THREAD_TILE,
                                   .geometry = wide_geometry,
                                   .why_unbuildable = wide_why_unbuildable,
                                   .define = wide_define,
                                   .tensor_cores = true,
                                   .any_strides = true,
                                   .shapes = shapes,
                                   .suits = wide_suits,
                                   .row_order_k = 32,
                                   .least_stages = 2,
                                   .useful_stages = 4,
                                   .arrange = wide_arrange,
                                   .other_slices = ring_even_slices,
                                   .add_launch = ring_add_launch,
                                   .microseconds = wide_microseconds};
