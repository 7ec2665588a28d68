/* Slices are for a deep product whose tiles are too few to fill the GPU. Parts of k go to separate blocks,
 * which write their sums to the workspace; `reduce` then adds those and applies the epilogue.
 *
 * Slices also keep s8 from wrapping on the way to a floating-point D: each is short enough for its s32 sums
 * to be exact, and `reduce` adds them in 64 bits. */
#include "kernels/families/helpers/helpers.h"
#include "kernels/plan/composite/composite.h"
#include "proto/error.h"

struct kernel_spec slices_spec(const struct kernel_spec *spec, const struct gpu *gpu)
{
    struct kernel_spec sliced = *spec;
    sliced.output = dtype_accumulator(spec->input);
    sliced.c_type = sliced.bias_type = GEMMD_TYPE_DEFAULT;
    sliced.scaled = false;
    sliced.activation = GEMMD_IDENTITY;
    sliced.stages = (int)smaller(spec->stages, larger(2, spec_most_stages(&sliced, gpu)));
    return sliced;
}

struct kernel_spec slices_spec_beside_reduction(const struct kernel_spec *spec, const struct gpu *gpu)
{
    enum { STAGES_MIN = 5 };
    struct kernel_spec sliced = slices_spec(spec, gpu);
    const struct geometry g = spec_geometry(&sliced);
    if (!g.moves_registers && sliced.stages > STAGES_MIN &&
        geometry_spare_shared_bytes(&g, gpu) < REDUCTION_SHARED_BYTES)
        sliced.stages--;
    return sliced;
}

int slices_needed(const struct problem *problem, const struct kernel_spec *spec)
{
    enum { S8_TERMS_MAX = INT32_MAX / (INT8_MIN * INT8_MIN) };
    if (problem->operands[OPERAND_A].type != GEMMD_S8 || problem->operands[OPERAND_D].type == GEMMD_S32 ||
        problem->k <= S8_TERMS_MAX || !spec_multiplies(spec))
        return 1;
    const int tile_k = spec_geometry(spec).tile_k;
    return (int)divide_up(divide_up(problem->k, tile_k), S8_TERMS_MAX / tile_k);
}

int64_t slices_useful(const struct arrangement *a)
{
    const struct schedule *s = &a->schedule;
    return smaller(s->steps / (unsigned)a->geometry.slice_steps,
                   arrangement_capacity(a) / (s->tiles / s->slices));
}

static bool slices_apply(const struct arrangement *a)
{
    return a->schedule.slices > 1;
}

static const char *slices_why_wrong(const struct arrangement *a)
{
    const int64_t whole_bytes =
        a->problem->batch * a->problem->m * a->problem->n * dtype_bytes(a->spec.output);
    return whole_bytes > 4 * PROBLEM_OPERAND_BYTES_MAX / a->schedule.slices
               ? "its slices would need more than 4 TiB of workspace"
               : NULL;
}

static gemmd_status slices_lay_out(const struct composite *const *inner, struct builder builder,
                                   const struct arrangement *a)
{
    const int64_t sums = a->problem->batch * a->schedule.slices * a->problem->m * a->problem->n;
    struct builder sliced = builder;
    sliced.operands[OPERAND_D] = builder_reserve(&builder, sums * dtype_bytes(a->spec.output));
    sliced.sums_only = true;
    TRY(composite_lay_out(inner, sliced, a));
    reduce_add_launch(&builder, a->spec.swapped, (int)a->schedule.slices, sliced.operands[OPERAND_D]);
    return GEMMD_OK;
}

const struct composite slices_composite = {slices_apply, slices_why_wrong, reduce_microseconds,
                                           slices_lay_out};
