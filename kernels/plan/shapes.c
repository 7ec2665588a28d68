#include "kernels/plan/shapes.h"

#include "kernels/plan/arithmetic.h"
#include "kernels/plan/sides.h"
#include "proto/count.h"
#include "proto/dtype.h"

enum { STREAM_K = 1, PINGPONG = 2, DIRECT = 4, ONLY_DOUBLE = 8 };

struct shape {
    enum family family;
    int tile_m, tile_n, cluster_m, cluster_n, split, blocks_per_sm, options;
};

/* clang-format off */
#define SM90(m, n, cluster_m, cluster_n, options) {FAMILY_SM90, m, n, cluster_m, cluster_n, 1, 1, options}
#define SM90_BY(m, n, blocks, options) {FAMILY_SM90, m, n, 1, 1, 1, blocks, options}
#define SPLIT_K(m, n, split, blocks) {FAMILY_SM90, m, n, 1, 1, split, blocks, DIRECT}
#define DOUBLE(m, n, blocks) {FAMILY_SM90, m, n, 1, 1, 1, blocks, DIRECT | ONLY_DOUBLE}
#define PLAIN(family, m, n, blocks) {FAMILY_##family, m, n, 1, 1, 1, blocks, 0}

/* These follow D's layout. Many widths, so that one of them fills the last wave. */
static const struct shape general[] = {
    SM90(128, 256, 2, 1, 0), SM90(128, 256, 1, 1, 0), SM90(256, 128, 1, 1, 0),
    SM90(192, 192, 2, 1, 0), SM90(192, 128, 1, 2, 0), SM90(128, 224, 2, 1, 0), SM90(128, 192, 1, 1, 0),
    SM90(128, 160, 1, 1, 0), SM90(128, 128, 2, 1, 0), SM90(128, 128, 1, 2, 0), SM90(128, 128, 1, 1, 0),
    SM90(128, 96, 1, 1, 0), SM90(128, 80, 1, 1, 0), SM90(128, 64, 1, 1, 0), SM90(128, 48, 1, 1, 0),
    SM90(64, 256, 1, 1, 0), SM90(64, 128, 1, 1, 0), SM90(64, 64, 2, 1, 0), SM90(64, 64, 1, 1, 0),
    SM90(64, 48, 1, 1, 0), SM90(64, 32, 1, 1, 0), SM90(128, 224, 1, 1, 0), SM90(64, 224, 1, 1, 0),
    SM90(128, 112, 1, 1, 0), SM90(64, 112, 1, 1, 0), SM90(64, 96, 2, 1, 0), SM90(192, 128, 1, 1, 0),
    SM90_BY(64, 128, 2, 0), SM90_BY(64, 64, 3, 0), SM90_BY(64, 32, 2, 0),
    SM90(128, 192, 2, 1, PINGPONG), SM90(128, 192, 1, 1, PINGPONG), SM90(128, 176, 2, 1, PINGPONG),
    SM90(128, 160, 2, 1, PINGPONG), SM90(128, 128, 2, 1, PINGPONG), SM90(128, 128, 1, 1, PINGPONG),
    SM90(64, 256, 2, 1, PINGPONG), SM90(64, 128, 1, 1, PINGPONG),
    SM90(128, 256, 2, 1, STREAM_K), SM90(128, 128, 1, 1, STREAM_K), SM90(128, 128, 2, 1, STREAM_K),
    SM90(128, 128, 2, 2, STREAM_K), SM90(128, 128, 4, 1, STREAM_K), SM90(128, 128, 4, 2, STREAM_K),
    SM90(128, 128, 4, 4, STREAM_K), SM90(128, 192, 2, 1, STREAM_K),
    SPLIT_K(64, 64, 2, 1), SPLIT_K(64, 64, 4, 1), SPLIT_K(64, 64, 8, 1), SPLIT_K(128, 64, 2, 1),
    SPLIT_K(128, 64, 4, 1), SPLIT_K(64, 80, 2, 1),
    DOUBLE(128, 128, 1), DOUBLE(128, 96, 1), DOUBLE(128, 64, 1), DOUBLE(64, 128, 1), DOUBLE(64, 64, 1), DOUBLE(64, 32, 2),
    DOUBLE(32, 32, 3),
    SM90(128, 128, 1, 1, DIRECT | ONLY_DOUBLE | STREAM_K), SM90(64, 128, 1, 1, DIRECT | ONLY_DOUBLE | STREAM_K),

    PLAIN(SM80, 128, 256, 1), PLAIN(SM80, 128, 128, 2), PLAIN(SM80, 128, 128, 1), PLAIN(SM80, 128, 64, 2),
    PLAIN(SM80, 128, 64, 1), PLAIN(SM80, 64, 128, 2), PLAIN(SM80, 64, 64, 2), PLAIN(SM80, 64, 64, 3),
    PLAIN(SM80, 64, 32, 3), PLAIN(SM80, 32, 32, 4),
    PLAIN(PORTABLE, 128, 128, 1), PLAIN(PORTABLE, 64, 64, 1), PLAIN(PORTABLE, 32, 32, 1), PLAIN(PORTABLE, 16, 16, 1),
};

/* Where m or n is small, that side becomes Y, and a tile spans it. Only these least widths are listed. */
enum { NARROW_MAX = 128 };
static const struct shape narrow[] = {
    SM90_BY(64, 8, 1, DIRECT), SM90_BY(64, 8, 2, DIRECT), SM90_BY(64, 8, 3, DIRECT), SM90_BY(128, 8, 2, DIRECT),
    SPLIT_K(64, 8, 2, 1), SPLIT_K(64, 8, 2, 2), SPLIT_K(64, 8, 4, 2), SPLIT_K(64, 8, 8, 2),
    PLAIN(SM80, 64, 16, 4), PLAIN(SKINNY, 16, 8, 1),
};
/* clang-format on */

struct kernel_spec spec_for_problem(enum family family, const struct problem *problem, bool swapped)
{
    const struct operand *operands = problem->operands;
    const gemmd_type input = operands[OPERAND_A].type;
    struct kernel_spec spec = spec_make(family, family == FAMILY_REDUCE ? dtype_accumulator(input) : input);
    spec.tf32 = input == GEMMD_F32 && problem->precision == GEMMD_PRECISION_TF32 && family < FAMILY_PORTABLE;
    spec.swapped = swapped;
    spec.output = operands[OPERAND_D].type;
    spec.c_type = problem_uses(problem, OPERAND_C) ? operands[OPERAND_C].type : GEMMD_TYPE_DEFAULT;
    spec.bias_type = problem_uses(problem, OPERAND_BIAS) ? operands[OPERAND_BIAS].type : GEMMD_TYPE_DEFAULT;
    spec.scaled = problem_uses(problem, OPERAND_SCALE_A) || problem_uses(problem, OPERAND_SCALE_B);
    spec.activation = problem->activation;
    return spec;
}

struct kernel_spec spec_for_slices(const struct kernel_spec *spec, const struct gpu *gpu)
{
    struct kernel_spec sliced = *spec;
    sliced.output = dtype_accumulator(spec->input);
    sliced.c_type = sliced.bias_type = GEMMD_TYPE_DEFAULT;
    sliced.scaled = false;
    sliced.activation = GEMMD_IDENTITY;
    sliced.stages = (int)smaller(spec->stages, larger(2, spec_most_stages(&sliced, gpu)));
    return sliced;
}

struct kernel_spec spec_beside_reduction(const struct kernel_spec *spec, const struct gpu *gpu)
{
    enum { STAGES_MIN = 5 };
    struct kernel_spec sliced = spec_for_slices(spec, gpu);
    const struct geometry g = spec_geometry(&sliced);
    if (sliced.family == FAMILY_SM90 && !g.moves_registers && sliced.stages > STAGES_MIN &&
        spec_spare_shared_bytes(&g, gpu) < REDUCTION_SHARED_BYTES)
        sliced.stages--;
    return sliced;
}

static bool can_build(struct kernel_spec *spec, const struct gpu *gpu)
{
    spec->stages = spec_most_stages(spec, gpu);
    const bool deep_enough = spec->family != FAMILY_SM90 || spec->stages >= 3;
    return deep_enough && !spec_flaw(spec);
}

/* Reads each operand as it lies where the shape can; otherwise the operand is repacked to be k-major. */
static bool apply_shape(const struct shape *shape, const struct problem *problem, const struct gpu *gpu,
                        bool swapped, struct kernel_spec *spec)
{
    *spec = spec_for_problem(shape->family, problem, swapped);
    spec->tile_m = shape->tile_m;
    spec->tile_n = shape->tile_n;
    spec->cluster_m = shape->cluster_m;
    spec->cluster_n = shape->cluster_n;
    spec->split = shape->split;
    spec->blocks_per_sm = shape->blocks_per_sm;
    spec->stream_k = shape->options & STREAM_K;
    spec->pingpong = shape->options & PINGPONG;
    spec->direct = shape->options & DIRECT;
    const bool is_double = spec->input == GEMMD_F64 || spec->input == GEMMD_CF64;
    if (spec_needs(spec) & ~gpu->features || (shape->options & ONLY_DOUBLE && !is_double))
        return false;
    for (int repacks = 0; repacks <= 2; repacks++) {
        const bool any_layout = shape->family == FAMILY_PORTABLE;
        spec->x_k_major =
            any_layout || repacks > 1 || side_of(problem, swapped ? OPERAND_B : OPERAND_A).k_stride == 1;
        spec->y_k_major =
            any_layout || repacks > 0 || side_of(problem, swapped ? OPERAND_A : OPERAND_B).k_stride == 1;
        if (can_build(spec, gpu))
            return true;
    }
    return false;
}

static bool is_offered(enum family family, const struct problem *problem, const struct gpu *gpu)
{
    const gemmd_type input = problem->operands[OPERAND_A].type;
    if (family == FAMILY_PORTABLE)
        return true;
    if (problem->precision == GEMMD_PRECISION_STRICT && (input == GEMMD_F32 || input == GEMMD_CF32))
        return false;
    return family != FAMILY_SM80 || !(gpu->features & FEATURE_WGMMA);
}

void shapes_for_problem(const struct problem *problem, const struct gpu *gpu, spec_visitor *visit,
                        void *context)
{
    struct kernel_spec spec;
    const bool by_columns = problem->operands[OPERAND_D].layout == GEMMD_COLUMN_MAJOR;
    for (size_t i = 0; i < COUNT(general); i++)
        if (is_offered(general[i].family, problem, gpu) &&
            apply_shape(&general[i], problem, gpu, by_columns, &spec))
            visit(&spec, context);

    const bool swapped = problem->m < problem->n;
    const int64_t width =
        smaller(problem->m, problem->n) * (problem->operands[OPERAND_A].type == GEMMD_CF32 ? 2 : 1);
    for (size_t i = 0; i < COUNT(narrow) && width <= NARROW_MAX; i++) {
        struct shape shape = narrow[i];
        while (shape.tile_n < width)
            shape.tile_n *= 2;
        const bool listed_above = swapped == by_columns && shape.tile_n >= 64;
        if (!listed_above && is_offered(shape.family, problem, gpu) &&
            apply_shape(&shape, problem, gpu, swapped, &spec))
            visit(&spec, context);
    }
}
