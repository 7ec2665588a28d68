/* Tensor cores without wgmma, from Turing on: a ring of stages filled by cp.async, ldmatrix and mma.sync.
 * fp8 is multiplied as f16. A `widen` kernel converts it in registers, each time that a warp reads it; the
 * others have it converted once, by a repack through global memory, which pays only in large products. */
#include "kernels/core/builder.h"
#include "kernels/core/cost.h"
#include "kernels/core/recipe.h"

COST(MMA_SYNC_ALONE, 0.1526); /* share of a warp's turn that its double-buffered fragments do not hide */

/* clang-format off */
#define SHAPE(m, n, blocks) {m, n, 1, 1, 1, blocks, 0, false, 0, 0}
#define WIDEN(m, n, blocks) {m, n, 1, 1, 1, blocks, OPTION_WIDEN, false, 0, 0}
static const struct kernel_shape shapes[] = {
    SHAPE(128, 256, 1), SHAPE(128, 128, 2), SHAPE(128, 128, 1), SHAPE(128, 64, 2), SHAPE(128, 64, 1),
    SHAPE(64, 128, 2), SHAPE(64, 64, 2), SHAPE(64, 64, 3), SHAPE(64, 32, 3), SHAPE(32, 32, 4),
    WIDEN(128, 128, 2), WIDEN(128, 128, 1), WIDEN(128, 64, 2), WIDEN(64, 128, 2), WIDEN(64, 64, 2), {0}};
static const struct kernel_shape narrow_shapes[] = {SHAPE(64, 16, 4), WIDEN(64, 16, 4), WIDEN(64, 16, 2),
    WIDEN(128, 16, 2), {0}};
/* clang-format on */

static int padded_tile_bytes(bool k_major, int rows, int tile_k, int size)
{
    return k_major ? rows * (tile_k + 4) * size : tile_k * (rows * size + 32);
}

static void sm80_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    if (dtype_is_fp8(spec->input) && !spec->widens) {
        g->form = FORM_WIDEN;
        g->stored = GEMMD_F16;
    }
    const int size = dtype_bytes(g->stored);
    const int words = g->sum_bytes / 4 * (g->promotes ? 2 : 1); /* registers for one result */
    const int all = spec->tile_m * spec->tile_n * words;
    const int warps = all > 128 * 128 ? 8 : 4;
    g->needs = g->stored == GEMMD_F16 || dtype_bytes(g->stored) == 1 ? FEATURE_MMA_F16 : FEATURE_MMA;
    g->tile_k = LINE_BYTES / size;
    g->warps_n = spec->tile_n < 32 ? 1 : warps == 8 && spec->tile_n >= spec->tile_m ? 4 : 2;
    g->warps_m = warps / g->warps_n;
    g->threads = 32 * warps;
    g->accumulators = all / g->threads;
    g->stage_bytes = size < 8 ? (spec->tile_m + spec->tile_n) * LINE_BYTES
                              : padded_tile_bytes(spec->x_k_major, spec->tile_m, g->tile_k, size) +
                                    padded_tile_bytes(spec->y_k_major, spec->tile_n, g->tile_k, size);
    g->shared_bytes = spec->stages * g->stage_bytes;
}

/* Beyond the sums, two slices of fragments and the addresses. */
static int spare_registers(const struct geometry *g)
{
    return geometry_registers(g) - g->accumulators - (int)smaller(100, 48 + g->accumulators / 2);
}

/* With fewer than these, ptxas spills the addresses of a thread's rows. */
static int gathering_registers(const struct kernel_spec *spec, const struct geometry *g)
{
    return spec->gathers ? 32 + 4 * spec_slot_rows(spec) * (LINE_BYTES / 16) / g->threads : 0;
}

static const char *sm80_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    if (spec->widens && !dtype_is_fp8(spec->input))
        return "only fp8 is widened";
    if (spec->gate && dtype_bytes(spec->output) != 2)
        return "a gate in the epilogue gives 16-bit results";
    const char *reason = why_unbuildable_ring(spec, g, spare_registers(g) - gathering_registers(spec, g));
    if (reason)
        return reason;
    const int size = dtype_bytes(g->stored);
    if (!is_power_of_two(spec->tile_m, 32, 256) || !is_power_of_two(spec->tile_n, 16, 256) ||
        spec->tile_m < 16 * g->warps_m)
        return "a tile's sides are powers of two, from 16 a warp to 256";
    if ((!spec->x_k_major && spec->tile_m * size < 128) || (!spec->y_k_major && spec->tile_n * size < 128))
        return "the tile is too narrow for an operand that is not k-major";
    if (larger(spec->x_k_major ? 0 : spec->tile_m, spec->y_k_major ? 0 : spec->tile_n) * size >
        16L * g->threads)
        return "the tile is too wide for an operand that is not k-major";
    return NULL;
}

static const char *sm80_why_unfit_for_gpu(const struct geometry *g, const struct gpu *gpu)
{
    if (!(gpu->features & FEATURE_MMA) && spare_registers(g) < g->stage_bytes / g->threads / 4)
        return "without cp.async a stage passes through registers, and this tile leaves too few";
    return NULL;
}

static const char *sm80_arrange(struct arrangement *a)
{
    return spec_is_halved(&a->spec) && a->problem->n % 16 ? "it takes gates and ups in blocks of 8" : NULL;
}

/* Each warp converts its own fragments, on integer units that finish two warps' instructions a clock. */
static double widening_clocks(const struct arrangement *a)
{
    const struct geometry *g = &a->geometry;
    const double pairs = (a->spec.tile_m * g->warps_n + a->spec.tile_n * g->warps_m) * g->tile_k / 2.0;
    const int instructions = a->spec.input == GEMMD_E5M2 || a->gpu->target_sm >= 89 ? 1 : 6;
    return pairs / 32 * instructions / 2;
}

static void sm80_cost(const struct arrangement *a, struct block_work *work)
{
    work->step = cost_mma_step(a, work, K(MMA_SYNC_ALONE));
    if (a->spec.widens)
        work->step.busy = overlap(work->step.busy, widening_clocks(a));
    cost_add_ring(a, work);
}

const struct family sm80_family = {
    .name = "sm80",
    .source = "kernels/families/sm80/sm80.cu",
    .parameter_bytes = sizeof(struct gemm_params),
    .options = OPTION_GROUPED | OPTION_GATE | OPTION_GATHER | OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_TF32 |
               OPTION_SPLIT_F32 | OPTION_VIA_S8 | OPTION_STAGES | OPTION_BLOCKS_PER_SM | OPTION_WIDEN,
    .geometry = sm80_geometry,
    .why_unbuildable = sm80_why_unbuildable,
    .why_unfit_for_gpu = sm80_why_unfit_for_gpu,
    .define = define_ring,
    .tensor_cores = true,
    .alignment = 16,
    .shapes = shapes,
    .narrow_shapes = narrow_shapes,
    .superseded_by = FEATURE_WGMMA,
    .useful_stages = 5,
    .arrange = sm80_arrange,
    .add_launch = builder_add_product,
    .cost = sm80_cost};
