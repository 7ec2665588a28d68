/* f32 on tensor cores. A repack splits each value into three bf16 parts, and the product of the parts
 * follows. A last launch, of the simt family, mends the results of any rows and columns whose values the
 * parts could not hold. kernels/common/split.h has the details. A raw kernel splits X itself, so its repack
 * takes only Y.
 *
 * By way of f16, for precision=fast, there are two parts, whose rows are scaled. The product then takes the
 * inverses as its scale_a and scale_b. */
#include "kernels/core/cost.h"
#include "kernels/families/emulation/emulation.h"
#include "kernels/families/helpers/helpers.h"
#include "kernels/families/table.h"
#include "kernels/plan/arrange.h"
#include "kernels/plan/composite/composite.h"
#include "proto/error.h"

COST(MENDING_MICROSECONDS, 1.797); /* the launch of a mending kernel that finds no flag, and leaves */

static bool split_applies(const struct arrangement *a)
{
    return a->geometry.form == FORM_SPLIT;
}

static const char *split_why_wrong(const struct arrangement *a)
{
    if (a->problem->precision == GEMMD_PRECISION_STRICT)
        return "strict precision allows no tensor cores";
    if (a->spec.c_type == GEMMD_E5M2 && a->spec.output == GEMMD_E5M2)
        return "an e5m2 D saturates, so it could not keep an infinite C for the launch that mends it";
    return a->problem->k < SPLIT_K_MIN ? "split f32 keeps SGEMM's error bound only from k = 32" : NULL;
}

/* One block mends a tile over a whole slice of k. Where tiles are few and deep, that takes many times as long
 * as the product unless k is in slices, which should therefore win over other ways to divide it. */
static double split_microseconds(const struct arrangement *a)
{
    enum { MENDED_K_PER_MICROSECOND = 100 };
    const double mending = (double)a->k / a->schedule.slices / MENDED_K_PER_MICROSECOND,
                 repack = repack_microseconds(a, FORM_SPLIT) *
                          (a->spec.via ? 1.5 : 1); /* which reads its rows twice */
    const bool divides_otherwise = a->spec.split > 1 || cuts_tiles(&a->schedule);
    return repack + K(MENDING_MICROSECONDS) + (divides_otherwise && mending > 2 * repack ? 0.1 * mending : 0);
}

/* Small tiles mend a few rows soonest, and large ones mend a whole product soonest. The two add
 * in different orders, so the bound must stay above the rows of any merged launch. */
static struct kernel_spec mending_spec(const struct arrangement *a)
{
    const bool large = smaller(a->problem->m, a->problem->n) >= 2048;
    struct kernel_spec spec = spec_for_problem(&simt_family, a->problem, a->spec.swapped);
    spec.tile_m = spec.tile_n = large ? 64 : 32;
    spec.own_m = large ? 8 : 4;
    spec.own_n = 4;
    spec.x_k_major = is_k_major(a->problem, a->x.side.id);
    spec.y_k_major = is_k_major(a->problem, a->y.side.id);
    spec.stages = 3;
    spec.blocks_per_sm = 2;
    return a->schedule.slices > 1 ? slices_spec(&spec, a->gpu) : spec;
}

static struct operand units_of(const struct side *side)
{
    return (struct operand){.type = GEMMD_F32,
                            .rows = 1,
                            .columns = side->rows,
                            .ld = side->rows,
                            .batch_stride = side->batches > 1 ? side->rows : 0};
}

static gemmd_status split_lay_out(const struct composite *const *inner, struct builder builder,
                                  const struct arrangement *a)
{
    struct builder parts = builder;
    struct problem scaled = *a->problem;
    const struct split_marks marks =
        a->spec.via ? halves_add_launch(&parts, a) : repack_add_launch(&parts, a, FORM_SPLIT);
    parts.marks = &marks;
    if (a->spec.via) {
        scaled.operands[OPERAND_SCALE_A] = units_of(a->spec.swapped ? &a->y.side : &a->x.side);
        scaled.operands[OPERAND_SCALE_B] = units_of(a->spec.swapped ? &a->x.side : &a->y.side);
        parts.problem = &scaled;
    }
    TRY(composite_lay_out(inner, parts, a));

    const struct kernel_spec spec = mending_spec(a);
    struct arrangement mending;
    const struct preference wanted = {.slices = (int)a->schedule.slices, .max_sms = a->max_blocks};
    const char *refusal = arrange(a->problem, a->gpu, &spec, &wanted, &mending);
    if (refusal)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "no kernel can mend this product: %s", refusal);
    mending.schedule.steps = a->schedule.steps;
    builder.max_blocks = (int)arrangement_capacity(&mending); /* one wave, since it usually leaves at once */
    builder.marks = &marks;
    simt_family.add_launch(&builder, &mending);
    return GEMMD_OK;
}

const struct composite split_f32_composite = {split_applies, split_why_wrong, split_microseconds,
                                              split_lay_out};
