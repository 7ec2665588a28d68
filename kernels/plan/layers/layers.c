/* Plans that are made of products and helpers:
 *
 *   gated     one product with the gate in its epilogue; or one that stores its sums, and then `gate`
 *   grouped   `groups`, and one product
 *   experts   `route`, a gated and grouped product, a grouped product, and `combine`
 *   a pass    one helper */
#include "kernels/plan/layers/layers.h"

#include <math.h>
#include <stdio.h>

#include "kernels/core/name.h"
#include "kernels/families/layers/launches.h"
#include "kernels/families/table.h"
#include "kernels/plan/arrange.h"
#include "kernels/plan/layers/grouped.h"
#include "proto/error.h"

/* Grouped estimates are rough, and in races on an H200 a gate in the epilogue never lost.
 */
static const double GROUPED_FUSING_MARGIN = 1.2;

/* A row is copied once, but gathered again for each tile of the weights. In races on an H200, gathering won
 * or tied up to these many columns, and lost up to 18% beyond. It costs less where memory is the limit, with
 * few rows for each expert. */
enum { GATHERED_COLUMNS = 1536, GATHERED_COLUMNS_OF_FEW_ROWS = 8192, FEW_GATHERED_ROWS = 32 };

/* One product, and how it will run. The arrangement points at `whole`, or at `inner` if the gate follows. */
struct stage {
    struct problem whole, inner;
    struct arrangement a;
};

static gemmd_status choose(const struct problem *problem, const struct gpu *gpu,
                           const struct preference *wanted, struct arrangement *a, double *microseconds)
{
    if (problem->grouping)
        return grouped_choose(problem, gpu, wanted, a, microseconds);
    TRY(choose_arrangement(problem, gpu, wanted, a));
    *microseconds = choose_estimate(a);
    return GEMMD_OK;
}

/* All zeros if there is none. */
static struct kernel_spec named_spec(const struct preference *wanted)
{
    struct kernel_spec spec;
    return wanted->kernel[0] && spec_parse(wanted->kernel, &spec) == GEMMD_OK ? spec
                                                                              : (struct kernel_spec){0};
}

static gemmd_status choose_stage(struct stage *stage, const struct gpu *gpu, const struct preference *wanted)
{
    double fused = INFINITY, apart = INFINITY;
    struct arrangement inner;
    const bool must_fuse = named_spec(wanted).gate; /* first: parsing may replace the thread's message */
    const gemmd_status status = choose(&stage->whole, gpu, wanted, &stage->a, &fused);
    if (!stage->whole.gate || must_fuse)
        return status;
    stage->inner = gated_inner_product(&stage->whole);
    TRY(choose(&stage->inner, gpu, wanted, &inner, &apart));
    const double margin = stage->whole.grouping ? GROUPED_FUSING_MARGIN : 1;
    if (status != GEMMD_OK || apart * margin + gate_microseconds(&stage->whole, gpu) < fused)
        stage->a = inner;
    return GEMMD_OK;
}

static struct location reserve_d(struct builder *builder, const struct problem *problem)
{
    const struct operand *d = &problem->operands[OPERAND_D];
    return builder_reserve(builder,
                           operand_batches(problem, OPERAND_D) * d->rows * d->ld * dtype_bytes(d->type));
}

static gemmd_status add_stage(struct builder builder, const struct stage *stage)
{
    struct builder product = builder;
    builder.problem = &stage->whole;
    product.problem = stage->a.problem;
    if (product.problem == &stage->whole)
        return choose_add_launches(product, &stage->a);
    product.operands[OPERAND_D] = reserve_d(&product, &stage->inner);
    TRY(choose_add_launches(product, &stage->a));
    gate_add_launch(&builder, product.operands[OPERAND_D]);
    return GEMMD_OK;
}

static gemmd_status lay_out_product(struct builder builder, const struct preference *wanted)
{
    struct stage stage = {.whole = *builder.problem};
    TRY(choose_stage(&stage, builder.gpu, wanted));
    spec_name(&stage.a.spec, builder.plan->kernel);
    if (stage.whole.grouping) {
        const struct reserved_table table = table_reserve(&builder, &stage.a);
        groups_add_launch(&builder, &table);
        builder.group_table = table.location;
    }
    return add_stage(builder, &stage);
}

/* Changes a layer's first product to its twin that reads the rows where they lie in x, if there is one. */
static const char *gather_rows(struct stage *stage, const struct problem *layer,
                               const struct preference *wanted)
{
    const struct operand *x = &layer->operands[OPERAND_A];
    const int size = dtype_bytes(x->type);
    struct kernel_spec twin = stage->a.spec;
    struct arrangement a;
    twin.gathers = true;
    if (x->alignment < 16 || (x->ld | layer->k) * size % 16 || x->ld * size > UINT32_MAX)
        return "it gathers rows that start and end on 16 bytes, and lie less than 4 GiB apart";
    const char *refusal = spec_why_unbuildable(&twin);
    if (refusal || (refusal = arrange(stage->a.problem, stage->a.gpu, &twin, wanted, &a)))
        return refusal;
    stage->whole.operands[OPERAND_A].ld = stage->inner.operands[OPERAND_A].ld = x->ld;
    return arrange(a.problem, a.gpu, &twin, wanted, &stage->a);
}

static bool gathering_pays(const struct arrangement *a)
{
    const bool few_rows = a->problem->m <= FEW_GATHERED_ROWS * a->problem->batch;
    return a->problem->n <= (few_rows ? GATHERED_COLUMNS_OF_FEW_ROWS : GATHERED_COLUMNS);
}

static gemmd_status choose_first(struct stage *stage, const struct builder *layer,
                                 const struct preference *wanted)
{
    stage->whole = experts_product(layer->problem, true);
    TRY(choose_stage(stage, layer->gpu, wanted));
    const bool named = stage->a.spec.gathers;
    if (!named && (wanted->kernel[0] || !gathering_pays(&stage->a)))
        return GEMMD_OK;
    const char *refusal = gather_rows(stage, layer->problem, wanted);
    return refusal && named
               ? FAIL(GEMMD_ERROR_UNSUPPORTED, "%s cannot run this layer: %s", wanted->kernel, refusal)
               : GEMMD_OK;
}

/* The second product's table is complete once the first has begun, and no launch of the plan writes the
 * weights. So it can load its first weights while the first product ends. */
static void load_weights_early(struct arrangement *a)
{
    const struct input *weights = a->spec.swapped ? &a->x : &a->y;
    if (!weights->repacked)
        a->early = a->spec.swapped ? EARLY_X : EARLY_Y;
}

/* Unless the first product gathers, its A is where the second one's results will be. */
static gemmd_status lay_out_experts(struct builder layer, const struct preference *wanted)
{
    struct stage stages[ROUTE_TABLES];
    struct reserved_table tables[ROUTE_TABLES];
    struct preference own[ROUTE_TABLES] = {*wanted, *wanted};
    const struct kernel_spec named = named_spec(wanted);
    own[named.gate || named.gathers ? 1 : 0].kernel[0] = 0;
    TRY(choose_first(&stages[0], &layer, &own[0]));
    stages[1].whole = experts_product(layer.problem, false);
    TRY(choose_stage(&stages[1], layer.gpu, &own[1]));
    if (stages[0].a.spec.gate) /* the loads would only delay a launch of `gate` */
        load_weights_early(&stages[1].a);
    for (int i = 0; i < ROUTE_TABLES; i++)
        tables[i] = table_reserve(&layer, &stages[i].a);
    spec_name(&stages[0].a.spec, layer.plan->kernel);
    struct sorted_rows sorted = {.ld = stages[1].whole.operands[OPERAND_D].ld};
    sorted.rows = reserve_d(&layer, &stages[1].whole);
    sorted.places = builder_reserve(&layer, stages[0].whole.m * (int64_t)sizeof(int));
    route_add_launch(&layer, &sorted, tables);

    struct builder first = layer, second = layer;
    first.operands[OPERAND_A] = stages[0].a.spec.gathers ? layer.operands[OPERAND_A] : sorted.rows;
    second.operands[OPERAND_D] = sorted.rows;
    first.operands[OPERAND_D] = second.operands[OPERAND_A] = reserve_d(&layer, &stages[0].whole);
    first.group_table = tables[0].location;
    second.group_table = tables[1].location;
    second.operands[OPERAND_B] = layer.operands[OPERAND_DOWN];
    second.operands[OPERAND_BIAS] = layer.operands[OPERAND_DOWN_BIAS];
    TRY(add_stage(first, &stages[0]));
    TRY(add_stage(second, &stages[1]));
    combine_add_launch(&layer, &sorted);
    return GEMMD_OK;
}

static gemmd_status lay_out_pass(struct builder builder, const struct preference *wanted)
{
    struct plan *plan = builder.plan;
    if (wanted->kernel[0] || wanted->slices > 1 || wanted->raster || wanted->swizzle)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "%s takes no kernel, slices, raster or swizzle",
                    problem_op(builder.problem)->name);
    if (problem_uses(builder.problem, OPERAND_D))
        pass_add_launch(&builder);
    snprintf(plan->kernel, sizeof plan->kernel, "%s", plan->launch_count ? plan->launches[0].kernel : "none");
    return GEMMD_OK;
}

gemmd_status layers_lay_out(const struct problem *problem, const struct gpu *gpu,
                            const struct preference *wanted, struct plan *plan)
{
    const struct builder builder = builder_start(plan, problem, gpu, max_blocks_for(gpu, wanted->max_sms));
    if (wanted->no_copies)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "copies cannot be ruled out with groups or a gate");
    if (op_is_pass(problem->op))
        return lay_out_pass(builder, wanted);
    if (!problem_uses(problem, OPERAND_A)) { /* D is empty, or every group of k is */
        struct problem zeros = *problem;
        zeros.grouping = GEMMD_GROUP_NONE;
        return planner_lay_out(&zeros, gpu, wanted, plan);
    }
    if (problem->op != OP_GATED && (wanted->slices > 1 || wanted->raster || wanted->swizzle))
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "%s takes no slices, raster or swizzle",
                    problem_op(problem)->name);
    return problem->op == OP_EXPERTS ? lay_out_experts(builder, wanted) : lay_out_product(builder, wanted);
}
