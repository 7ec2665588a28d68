/* f64 and cf64 from exact s8 products. The arrangement is that of the native kernel, which comes last:
 *
 *   scout      tries the guard's test on a few elements, in a large product
 *   residues   scales A and B to integers, and writes their residues and the guard's levels
 *   s8         multiplies the levels
 *   guard      lists the tiles in which it cannot prove the error bound
 *   s8         multiplies the residues, as one batch for each modulus
 *   crt        recombines them, and stores the tiles that passed
 *   native     computes the listed tiles
 *
 * Where so many are listed that the native kernel alone is quicker, it takes them all, and the two launches
 * before it leave at once. Where the scout foresees that, `residues` and `guard` leave at once too, and the
 * product of levels runs on whatever the workspace holds. Nothing goes to the host, so the plan works in a
 * graph. */
#include "kernels/families/emulation/emulation.h"
#include "kernels/plan/arrange.h"
#include "kernels/plan/composite/composite.h"
#include "kernels/plan/cost/parts.h"
#include "proto/error.h"

/* From an H200's profile, one launch at a time. They are not fitted. */
static const double LAUNCHES_MICROSECONDS = 25;
static const double STREAMED_PER_MB = 0.31;   /* microseconds, read or written */
static const double TRANSPOSED_PER_MB = 0.56; /* the same, to rewrite an operand that is not k-major */
static const double CRT_PER_MB = 0.39;
static const double S8_PER_SM = 5.6e6; /* multiply-adds in a microsecond, at the power limit */
static const double S8_TILE_K = 400;   /* the k that takes as long as a tile's epilogue */

/* Estimates: the scout's launch, and the time of one of its samples for each byte of a row. */
static const double SCOUT_MICROSECONDS = 3, SCOUT_PER_BYTE = 1e-4;
static const double SCOUT_SHARE_MAX = 0.01; /* of the product's time */

enum { MEMORY_SHARE = 5 }; /* the workspace takes at most one part in this many of the GPU's memory */

/* The guard passes normal data with 15 moduli up to about twice this k. Where native f64 is slow, a rejection
 * costs far more than a modulus does. */
static int moduli_for(const struct problem *problem, const struct gpu *gpu)
{
    return problem->k > 16384 || gpu_slowdowns(gpu).f64 > 4 ? MODULI_MAX : MODULI_MIN;
}

static int planes_for(const struct problem *problem, const struct gpu *gpu)
{
    return moduli_for(problem, gpu) *
           (dtype_is_complex(problem->operands[OPERAND_A].type) ? COMPLEX_SETS : 1);
}

/* A broadcast operand is rewritten for each batch. */
static struct planes planes_of(const struct arrangement *a)
{
    return (struct planes){.moduli = moduli_for(a->problem, a->gpu),
                           .count = planes_for(a->problem, a->gpu),
                           .rows = {round_up(a->x.rows, BLOCK_ROWS), round_up(a->y.rows, BLOCK_ROWS)},
                           .k = round_up(a->k, RESIDUE_LINE)};
}

bool via_s8_fits(const struct problem *problem, const struct gpu *gpu)
{
    const double m = (double)round_up(problem->m, BLOCK_ROWS), n = (double)round_up(problem->n, BLOCK_ROWS);
    const double plane =
        (double)problem->batch * ((m + n) * (double)round_up(problem->k, RESIDUE_LINE) + m * n);
    return plane * (planes_for(problem, gpu) + 1) <= (double)gpu->memory_bytes / MEMORY_SHARE;
}

/* Bytes of one plane of both operands, and of one plane of sums, over all batches. */
static double factor_bytes(const struct arrangement *a, const struct planes *p)
{
    return (double)a->problem->batch * (double)(p->rows[0] + p->rows[1]) * (double)p->k;
}

static double sum_bytes(const struct arrangement *a, const struct planes *p)
{
    return (double)a->problem->batch * (double)p->rows[0] * (double)p->rows[1];
}

static bool via_s8_applies(const struct arrangement *a)
{
    return a->spec.via == GEMMD_S8;
}

static const char *via_s8_why_wrong(const struct arrangement *a)
{
    if (a->problem->precision == GEMMD_PRECISION_STRICT)
        return "strict precision allows only native f64";
    if (a->k > RESIDUE_K_MAX)
        return "sums of residues could wrap past k = 130944";
    return !via_s8_fits(a->problem, a->gpu) ? "its workspace would take more than a fifth of the GPU's memory"
                                            : NULL;
}

static double products_microseconds(const struct arrangement *a, const struct planes *p, int planes)
{
    const struct slowdowns slow = gpu_slowdowns(a->gpu);
    const double tiles =
        (double)(a->problem->batch * planes * divide_up(p->rows[0], 128) * divide_up(p->rows[1], 256));
    const double waves = ceil(tiles / (double)smaller(a->gpu->sm_count, a->max_blocks));
    const double arithmetic =
        waves * 128 * 256 * ((double)p->k * slow.mma_s8 + S8_TILE_K) * slow.clock / S8_PER_SM;
    return overlap(arithmetic, factor_bytes(a, p) * planes / 1e6 * STREAMED_PER_MB * slow.memory);
}

/* Of the launches that the guard's verdict can save. */
static double avoidable_microseconds(const struct arrangement *a, const struct planes *p)
{
    const double megabytes = sum_bytes(a, p) * (p->count + dtype_bytes(a->spec.output)) / 1e6;
    return products_microseconds(a, p, p->count) + megabytes * CRT_PER_MB * gpu_slowdowns(a->gpu).memory;
}

static double rewriting_microseconds(const struct arrangement *a, const struct planes *p,
                                     const struct side *side)
{
    const double elements = (double)a->problem->batch * (double)side->rows * (double)p->k;
    return elements * (2 * dtype_bytes(a->spec.input) + p->count + 1) / 1e6 *
           (side->k_stride == 1 ? STREAMED_PER_MB : TRANSPOSED_PER_MB) * gpu_slowdowns(a->gpu).memory;
}

static double via_s8_microseconds(const struct arrangement *a)
{
    const struct planes p = planes_of(a);
    const double groups = (double)(a->problem->batch * (p.rows[0] + p.rows[1])) / BLOCK_ROWS;
    const double rewriting =
        (rewriting_microseconds(a, &p, &a->x.side) + rewriting_microseconds(a, &p, &a->y.side)) *
        fmax(1, a->gpu->sm_count / groups);
    return VIA_S8_RISK * (LAUNCHES_MICROSECONDS + rewriting + products_microseconds(a, &p, 1) +
                          avoidable_microseconds(a, &p));
}

struct search {
    struct problem problem;
    const struct arrangement *native;
    struct arrangement best;
    double least;
};

/* The product's sums are packed by rows, and reduced in its own epilogue. */
static void consider(const struct kernel_spec *spec, void *context)
{
    struct search *search = context;
    const struct preference wanted = {.max_sms = search->native->max_blocks};
    struct arrangement a;
    if (!spec->family->tensor_cores || spec->swapped || spec->stream_k ||
        arrange(&search->problem, search->native->gpu, spec, &wanted, &a))
        return;
    const double microseconds = cost_microseconds(&a);
    if (microseconds < search->least) {
        search->least = microseconds;
        search->best = a;
    }
}

static struct operand packed(gemmd_type type, gemmd_layout layout, int64_t rows, int64_t columns)
{
    return (struct operand){.type = type,
                            .layout = layout,
                            .rows = rows,
                            .columns = columns,
                            .ld = layout == GEMMD_ROW_MAJOR ? columns : rows,
                            .batch_stride = rows * columns,
                            .alignment = PLAN_WORKSPACE_ALIGNMENT};
}

/* An s8 output stands for residues, and any other for the guard's one plane. */
static gemmd_status add_product(struct builder builder, const struct arrangement *a, const struct planes *p,
                                const struct location factors[2], gemmd_type output)
{
    const int64_t m = p->rows[0], n = p->rows[1];
    struct search search = {problem_make(GEMMD_S8, m, n, p->k), a, .least = INFINITY};
    search.problem.batch = a->problem->batch * (output == GEMMD_S8 ? p->count : 1);
    search.problem.operands[OPERAND_A] = packed(GEMMD_S8, GEMMD_ROW_MAJOR, m, p->k);
    search.problem.operands[OPERAND_B] = packed(GEMMD_S8, GEMMD_COLUMN_MAJOR, p->k, n);
    search.problem.operands[OPERAND_D] = packed(output, GEMMD_ROW_MAJOR, m, n);
    shapes_for_problem(&search.problem, a->gpu, consider, &search);
    if (!search.best.problem)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "no s8 kernel can multiply this product's residues");
    builder.problem = &search.problem;
    builder.operands[OPERAND_A] = factors[0];
    builder.operands[OPERAND_B] = factors[1];
    builder.operands[OPERAND_D] = p->sums;
    builder.sums_only = true;
    search.best.spec.family->add_launch(&builder, &search.best);
    return GEMMD_OK;
}

static void reserve(struct builder *builder, const struct arrangement *a, struct planes *p)
{
    for (int i = 0; i < 2; i++) {
        const int64_t rows = a->problem->batch * p->rows[i];
        p->residues[i] = builder_reserve(builder, rows * p->k * p->count);
        p->levels[i] = builder_reserve(builder, rows * p->k);
        p->thresholds[i] = builder_reserve(builder, rows * (int64_t)sizeof(float));
        p->units[i] = builder_reserve(builder, rows * (int64_t)sizeof(double));
    }
    p->sums = builder_reserve(builder, (int64_t)sum_bytes(a, p) * p->count);
    p->flags = builder_reserve(builder, a->schedule.tiles);
}

/* With a repack, and a mirror or a gate after the product, a plan already has PLAN_LAUNCHES_MAX launches. */
static bool takes_scout(const struct arrangement *a)
{
    if (a->x.repacked || a->y.repacked)
        return false;
    const double waves = (double)divide_up(SCOUT_SAMPLES, smaller(a->gpu->sm_count, a->max_blocks));
    const double sample = (double)a->k * dtype_bytes(a->spec.input) * SCOUT_PER_BYTE;
    return SCOUT_MICROSECONDS + waves * sample <= SCOUT_SHARE_MAX * via_s8_microseconds(a);
}

static gemmd_status via_s8_lay_out(const struct composite *const *inner, struct builder builder,
                                   const struct arrangement *a)
{
    struct planes planes = planes_of(a);
    reserve(&builder, a, &planes);
    /* A kernel that was named for a small product never gains, and should still show the method. */
    const double gain = fmax(0.125, 1 - avoidable_microseconds(a, &planes) / cost_microseconds(a));
    const struct rejections rejections = {builder_reserve(&builder, (a->schedule.tiles + INT64_C(1)) * 4),
                                          (unsigned)(gain * a->schedule.tiles), planes.moduli};
    builder.rejections = &rejections;
    if (takes_scout(a)) {
        /* Halfway from the share of tiles that makes all native to the whole, to allow for chance. */
        planes.failures_max = (int)((1 + gain) / 2 * SCOUT_SAMPLES);
        planes.failures = builder_reserve(&builder, SCOUT_SAMPLES);
        scout_add_launch(&builder, a, &planes);
    }
    residues_add_launch(&builder, a, &planes);
    TRY(add_product(builder, a, &planes, planes.levels, GEMMD_BF16));
    guard_add_launch(&builder, a, &planes);
    TRY(add_product(builder, a, &planes, planes.residues, GEMMD_S8));
    crt_add_launch(&builder, a, &planes);
    return composite_lay_out(inner, builder, a);
}

const struct composite via_s8_composite = {via_s8_applies, via_s8_why_wrong, via_s8_microseconds,
                                           via_s8_lay_out};
