/* Up to 32 rows against weights at any pitch, by ordinary loads and mma.sync. */
#include "kernels/core/builder.h"
#include "kernels/core/cost.h"

COST(SKINNY_MICROSECONDS, 1.928); /* a launch, with its first loads and the sum over its warps */
COST(SKINNY_PER_KIB, 8.005);      /* clocks: loading operands and shifting them into line */
COST(SKINNY_LATENCY, 2420);       /* clocks that a warp waits for one step's loads */

static const struct kernel_shape narrow_shapes[] = {{16, 8, 1, 1, 1, 1, 0, false, 0, 0}, {0}};

static void skinny_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    g->needs = g->stored == GEMMD_F16 || dtype_bytes(g->stored) == 1 ? FEATURE_MMA_F16 : FEATURE_MMA;
    g->tile_k = LINE_BYTES / dtype_bytes(g->stored);
    g->threads = spec->tile_n <= 8 ? 512 : 256;
    g->slice_steps = g->warps_k = g->threads / 32;
    g->register_blocks = spec->tile_n <= 16 ? 2 : 1;
}

static const char *skinny_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    if (!spec->x_k_major || !spec->y_k_major)
        return "it reads this type only with k contiguous, as rc";
    if (dtype_bytes(g->stored) != 2 && g->stored != GEMMD_S8 && !spec->tf32)
        return "the skinny family takes f16, bf16, s8 and tf32";
    return spec->tile_m == 16 && is_power_of_two(spec->tile_n, 8, 32) ? NULL : "a tile is 16 by 8, 16 or 32";
}

static void skinny_cost(const struct arrangement *a, struct block_work *work)
{
    work->step = (struct step_cost){.busy = (work->x.bytes + work->y.bytes) / 1024 * K(SKINNY_PER_KIB),
                                    .latency = K(SKINNY_LATENCY) / a->geometry.warps_k};
    work->launch_microseconds = K(SKINNY_MICROSECONDS);
}

const struct family skinny_family = {.name = "skinny",
                                     .source = "kernels/families/skinny/skinny.cu",
                                     .parameter_bytes = sizeof(struct gemm_params),
                                     .options = OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_TF32,
                                     .geometry = skinny_geometry,
                                     .why_unbuildable = skinny_why_unbuildable,
                                     .tensor_cores = true,
                                     .narrow_shapes = narrow_shapes,
                                     .add_launch = builder_add_product,
                                     .cost = skinny_cost};
