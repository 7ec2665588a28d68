#include "kernels/families/retrace/retrace.h"

#include "kernels/core/builder.h"
#include "kernels/core/name.h"
#include "kernels/core/recipe.h"
#include "kernels/families/retrace/retrace_params.h"

enum { TILE = 64, STAGES = 4, BLOCKS_PER_SM = 3, ALIGNMENT = 16 };

extern const struct family sm80_family, sm90_family;

static void retrace_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    sm80_family.geometry(spec, g);
    g->needs = FEATURE_WGMMA; /* elsewhere there is nothing to retrace */
}

static void retrace_cost(const struct arrangement *a, struct block_work *work)
{
    sm80_family.cost(a, work);
}

static const char *retrace_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    (void)g;
    if ((spec->input != GEMMD_F16 && spec->input != GEMMD_BF16) || spec->triangle)
        return "it takes whole products of f16 and bf16";
    const bool usual = spec->tile_m == TILE && spec->tile_n == TILE && spec->stages == STAGES &&
                       spec->blocks_per_sm == BLOCKS_PER_SM;
    return usual ? NULL : "its one shape is 64x64x64_s4_by3";
}

/* Only the bias and the scales are read differently by a swapped kernel, so without them one serves both. */
static struct kernel_spec spec_for(const struct kernel_spec *retraced)
{
    struct kernel_spec spec = spec_make(&retrace_family, retraced->input);
#define COPY_MEMBER(type, name) spec.name = retraced->name;
    SPEC_EPILOGUE(COPY_MEMBER)
    spec.swapped = retraced->swapped && (spec.bias_type || spec.scaled);
    spec.x_k_major = retraced->x_k_major;
    spec.y_k_major = retraced->y_k_major;
    spec.tile_m = spec.tile_n = TILE;
    spec.stages = STAGES;
    spec.blocks_per_sm = BLOCKS_PER_SM;
    return spec;
}

static int64_t pieces_of(const struct arrangement *a)
{
    return divide_up((int64_t)a->spec.tile_m * a->spec.cluster_m, TILE) *
           divide_up((int64_t)a->spec.tile_n * a->spec.cluster_n, TILE) * a->schedule.tiles;
}

static bool is_aligned(const struct arrangement *a, const struct input *input)
{
    const int64_t batch_bytes = input->side.batch_stride * dtype_bytes(a->spec.input);
    return input->repacked || (a->problem->operands[input->side.id].alignment >= ALIGNMENT &&
                               (input->pitch | batch_bytes) % ALIGNMENT == 0);
}

const char *retrace_adopt(struct arrangement *a, char name[KERNEL_NAME_MAX])
{
    const struct kernel_spec spec = spec_for(&a->spec);
    if (a->spec.family != &sm90_family || a->spec.triangle || a->spec.grouping || spec_why_unbuildable(&spec))
        return "only plain sm90 kernels of f16 and bf16 are retraced";
    if (!is_aligned(a, &a->x) || !is_aligned(a, &a->y) || pieces_of(a) > PROBLEM_EXTENT_MAX)
        return "its operands are not aligned, or it has too many tiles";
    a->spec.family = &retrace_family;
    spec_name(&spec, name);
    return NULL;
}

static void retrace_add_launch(struct builder *builder, const struct arrangement *a)
{
    const struct location x = builder->operands[a->x.side.id], y = builder->operands[a->y.side.id];
    const struct kernel_spec spec = spec_for(&a->spec);
    struct retrace_params params = {.tile_rows = a->spec.tile_m * a->spec.cluster_m,
                                    .tile_columns = a->spec.tile_n * a->spec.cluster_n,
                                    .split = (unsigned)a->spec.split};
    builder_begin(builder, &spec, &params);
    builder_product(builder, a, &params.gemm);
    builder_point(builder, &params.gemm.x.address, x);
    builder_point(builder, &params.gemm.y.address, y);
    builder_align(builder, x, ALIGNMENT);
    builder_align(builder, y, ALIGNMENT);
    builder_end(builder, pieces_of(a), sizeof params);
}

const struct family retrace_family = {.name = "retrace",
                                      .source = "kernels/families/retrace/retrace.cu",
                                      .parameter_bytes = sizeof(struct retrace_params),
                                      .options = OPTION_EPILOGUE | OPTION_LAYOUTS | OPTION_STAGES |
                                                 OPTION_BLOCKS_PER_SM,
                                      .useful_stages = STAGES,
                                      .geometry = retrace_geometry,
                                      .why_unbuildable = retrace_why_unbuildable,
                                      .define = define_ring,
                                      .tensor_cores = true,
                                      .alignment = ALIGNMENT,
                                      .add_launch = retrace_add_launch,
                                      .cost = retrace_cost};
