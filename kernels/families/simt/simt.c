/* Fused multiply-adds from a cp.async ring, with no repack: for thin, shallow and small products at any
 * pitch, for `precision=strict`, and for GPUs whose tensor cores do not make split f32 pay. */
#include "kernels/core/cost.h"
#include "kernels/core/recipe.h"
#include "kernels/core/ring.h"

enum { THREADS = 256, VECTOR_BYTES = 16, PASS_WORDS = 32, STAGES_MAX = 8 };

/* clang-format off */
#define TILE(m, n, own_m, own_n, blocks) {m, n, 1, 1, 1, blocks, 0, false, own_m, own_n}
#define BOTH_WAYS(m, n, own_m, own_n, blocks) TILE(m, n, own_m, own_n, blocks), TILE(n, m, own_n, own_m, blocks)
#define THIN(m, own_m, blocks) \
    BOTH_WAYS(m, 1, own_m, 1, blocks), BOTH_WAYS(m, 2, own_m, 2, blocks), BOTH_WAYS(m, 4, own_m, 4, blocks)

static const struct kernel_shape shapes[] = {
    /* Thin: the fewer the rows, the more threads divide k. */
    THIN(8, 1, 4), THIN(32, 4, 2), THIN(64, 2, 3), THIN(256, 1, 4),
    TILE(8, 8, 2, 4, 4), BOTH_WAYS(32, 8, 4, 8, 2), BOTH_WAYS(64, 8, 4, 4, 3), BOTH_WAYS(256, 8, 2, 4, 3),
    BOTH_WAYS(32, 16, 4, 8, 2), BOTH_WAYS(64, 16, 4, 4, 2), BOTH_WAYS(128, 16, 4, 8, 2), BOTH_WAYS(128, 16, 4, 2, 3),
    BOTH_WAYS(128, 32, 4, 4, 3),
    /* Small and shallow. */
    TILE(16, 16, 2, 2, 4), TILE(32, 32, 4, 4, 2), TILE(64, 64, 4, 4, 3), TILE(64, 64, 4, 4, 1),
    /* Large. */
    TILE(64, 64, 8, 4, 2), TILE(128, 64, 8, 4, 2), TILE(128, 128, 8, 8, 2),
    {0}};
/* clang-format on */

static int passes_of(const struct geometry *g)
{
    return g->accumulators > PASS_WORDS ? 2 : 1;
}

/* Of the sums in shared memory, in elements. A warp then writes its rows to different banks. */
static int sums_pitch(const struct kernel_spec *spec, const struct geometry *g)
{
    return spec->tile_n +
           (spec->tile_n >= 16 ? (spec->tile_n > 16 ? 32 : 16) / g->sum_bytes : spec->tile_n > 1);
}

static int tile_bytes(bool k_major, int rows, int line_bytes)
{
    return rows * (line_bytes + (k_major ? VECTOR_BYTES : 0));
}

static void simt_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    const int64_t own = (int64_t)spec->own_m * spec->own_n;
    g->needs = FEATURE_MMA; /* which came with cp.async */
    g->threads_k = (int)larger(1, smaller(THREADS, THREADS * own / ((int64_t)spec->tile_m * spec->tile_n)));
    const int line_bytes = (int)larger((int64_t)g->threads_k * VECTOR_BYTES,
                                       spec->tile_m + spec->tile_n > 192 ? LINE_BYTES / 2 : LINE_BYTES);
    g->tile_k = line_bytes / dtype_bytes(g->stored);
    g->accumulators = (int)own * g->sum_bytes / 4;
    g->stage_bytes = tile_bytes(spec->x_k_major, spec->tile_m, line_bytes) +
                     tile_bytes(spec->y_k_major, spec->tile_n, line_bytes);
    const int sums_bytes = g->threads_k * spec->tile_m / passes_of(g) * sums_pitch(spec, g) * g->sum_bytes;
    g->shared_bytes = (int)larger((int64_t)spec->stages * g->stage_bytes, sums_bytes);
}

static const char *simt_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    const int size = dtype_bytes(g->stored);
    if (size == 1)
        return "the simt family takes no 8-bit types";
    if (!is_power_of_two(spec->tile_m, 1, 256) || !is_power_of_two(spec->tile_n, 1, 256) ||
        !is_power_of_two(spec->own_m, 1, (int)smaller(8, spec->tile_m)) ||
        !is_power_of_two(spec->own_n, 1, (int)smaller(8, spec->tile_n)))
        return "sides are powers of two: a tile's up to 256, and a thread's up to 8";
    if (spec->tile_m / spec->own_m * (spec->tile_n / spec->own_n) * g->threads_k != THREADS ||
        g->threads_k > 32)
        return "a tile takes from 8 to 256 threads";
    if ((!spec->x_k_major && !is_power_of_two(spec->tile_m * size, 32, 4096)) ||
        (!spec->y_k_major && !is_power_of_two(spec->tile_n * size, 32, 4096)))
        return "the tile is too narrow for an operand that is not k-major";
    if (spec->stages < 2 || spec->stages > STAGES_MAX || spec->blocks_per_sm > 4)
        return "there are 2 to 8 stages, and at most 4 blocks on an SM";
    /* A vector of each of a thread's rows of X, one of Y, and addresses. */
    const int working = (int)(smaller(spec->own_m, spec->own_n) + 1) * 4 * g->sum_bytes / size + 28;
    if (g->accumulators > (size == 2 ? PASS_WORDS : 2 * PASS_WORDS) ||
        g->accumulators + working > geometry_registers(g))
        return "the tile needs more registers than a thread has";
    return NULL;
}

static void simt_define(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                        const struct geometry *g)
{
    define_ring(recipe, spec, g);
    define_number(recipe, "OWN_M", spec->own_m);
    define_number(recipe, "OWN_N", spec->own_n);
    define_number(recipe, "PASSES", passes_of(g));
    define_number(recipe, "SUMS_PITCH", sums_pitch(spec, g));
}

/* A tile's shorter side must be mostly used, and one of up to 8 must span the product. */
static bool suits_side(int tile, int other, int64_t extent)
{
    return tile > other ||
           (tile <= 8 && tile < other ? tile >= extent && tile < 2 * extent : tile < 4 * extent);
}

static bool simt_suits(const struct kernel_spec *spec, const struct problem *problem)
{
    const int64_t rows = spec->swapped ? problem->n : problem->m,
                  columns = spec->swapped ? problem->m : problem->n;
    return suits_side(spec->tile_m, spec->tile_n, rows) && suits_side(spec->tile_n, spec->tile_m, columns);
}

/* Clocks for which a block keeps its SM busy. */
COST(SIMT_FMA, 2.14);    /* for one multiply-add by every thread */
COST(SIMT_READ, 6.558);  /* for every thread to read a vector from shared memory */
COST(SIMT_WIDEN, 64.69); /* more, to widen a vector of 16-bit values */
COST(SIMT_STEP, 92.22);  /* for a step's barrier and addresses */
COST(SIMT_TILE, 265.9);  /* to find a tile, and its addresses */

static double simt_microseconds(const struct arrangement *a)
{
    const gemmd_type type = a->geometry.stored;
    const struct slowdowns slow = gpu_slowdowns(a->gpu);
    const double size = dtype_bytes(type), vector = 16 / size, k = ring_block_k(a);
    const double fma = K(SIMT_FMA) * (dtype_is_complex(type) ? 4 : 1) *
                       (type == GEMMD_F64 || type == GEMMD_CF64 ? 2 * slow.f64 : slow.f32);
    const double multiply = ceil(k / vector / a->geometry.threads_k) *
                            (vector * a->spec.own_m * a->spec.own_n * fma +
                             (a->spec.own_m + a->spec.own_n) * (K(SIMT_READ) + (size == 2) * K(SIMT_WIDEN)));
    return ring_microseconds(
        a,
        (struct ring_work){.issue = multiply + ceil(k / a->geometry.tile_k) * K(SIMT_STEP) + K(SIMT_TILE)});
}

const struct family simt_family = {.name = "simt",
                                   .source = "kernels/families/simt/simt.cu",
                                   .parameter_bytes = sizeof(struct ring_params),
                                   .options = OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_STAGES |
                                              OPTION_BLOCKS_PER_SM | OPTION_THREAD_TILE,
                                   .geometry = simt_geometry,
                                   .why_unbuildable = simt_why_unbuildable,
                                   .define = simt_define,
                                   .any_strides = true,
                                   .shapes = shapes,
                                   .suits = simt_suits,
                                   .row_order_k = 32,
                                   .least_stages = 2,
                                   .useful_stages = 4,
                                   .add_launch = ring_add_launch,
                                   .microseconds = simt_microseconds};
