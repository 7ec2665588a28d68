/* The launches of a plan, in order: a repack if an operand needs one, the product, a reduction if k was
 * sliced, and, for split f32, the portable kernel that takes over when a value is unfit. */
#include <stdio.h>
#include <string.h>

#include "kernels/plan/arithmetic.h"
#include "kernels/plan/builder.h"
#include "kernels/plan/choose.h"
#include "kernels/plan/shapes.h"
#include "proto/dtype.h"
#include "proto/error.h"

_Static_assert(sizeof(struct sm90_params) <= PLAN_PARAMETER_BYTES_MAX, "the largest parameters fit a plan");

/* The driver's numbers, from CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapL2promotion. */
enum { MAP_U8 = 0, MAP_U16 = 1, MAP_U32 = 2, MAP_U64 = 4, MAP_TF32 = 11, PROMOTE_128 = 2, PROMOTE_256 = 3 };

struct layout {
    struct builder builder;
    struct location x, y, flags, slices; /* where the product reads, its gate, and where it writes slices */
};

static int64_t lines_of(const struct arrangement *a, const struct source *source)
{
    return source->k_major ? source->rows : a->k;
}

static struct location locate(struct builder *builder, const struct arrangement *a,
                              const struct source *source)
{
    if (!source->repacked)
        return (struct location){source->side.id, 0};
    return builder_reserve(builder,
                           source->side.batches * a->geometry.parts * lines_of(a, source) * source->pitch);
}

static void describe_repack(struct builder *builder, const struct arrangement *a, const struct source *source,
                            struct location to, struct repack_job *job)
{
    if (!source->repacked)
        return;
    const struct side *side = &source->side;
    const struct operand *operand = &a->problem->operands[side->id];
    job->from = source->k_major ? (struct view){0, side->row_stride, side->k_stride, side->batch_stride}
                                : (struct view){0, side->k_stride, side->row_stride, side->batch_stride};
    job->pitch = source->pitch;
    job->lines = (int)(source->k_major ? side->rows : a->problem->k);
    job->length = (int)(source->k_major ? a->problem->k : side->rows);
    job->conjugate = operand->conjugate && a->geometry.form == FORM_SPLIT;
    job->embed = source->rows > side->rows;
    /* A transposing warp reads along the lines, and still writes whole sectors of each. */
    const int size = dtype_bytes(operand->type);
    const int64_t chunks = divide_up((int64_t)job->length * size, a->geometry.form == FORM_SPLIT ? 32 : 16);
    const int64_t transposing = larger(size >= 4 ? 4 : 2, REPACK_CHUNKS / job->lines);
    const int64_t across = smaller(smaller(chunks, REPACK_THREADS),
                                   job->from.column_stride == 1 ? larger(32, transposing) : transposing);
    while (1 << job->across_log2 < across)
        job->across_log2++;
    job->tiles_across = (unsigned)divide_up(chunks, 1 << job->across_log2);
    job->tiles_down = (unsigned)divide_up(job->lines, REPACK_CHUNKS >> job->across_log2);
    job->tiles = (unsigned)(side->batches * job->tiles_across * job->tiles_down);
    builder_point(builder, &job->from.address, (struct location){side->id, 0});
    builder_point(builder, &job->to, to);
}

static void add_repack(struct layout *layout, const struct arrangement *a)
{
    struct builder *builder = &layout->builder;
    const struct kernel_spec spec = spec_repack(a->geometry.form, a->spec.input);
    struct repack_params params = {0};
    builder_begin(builder, &spec, &params);
    describe_repack(builder, a, &a->x, layout->x, &params.jobs[0]);
    describe_repack(builder, a, &a->y, layout->y, &params.jobs[1]);
    int64_t blocks = (int64_t)params.jobs[0].tiles + params.jobs[1].tiles;
    if (spec.form == FORM_SPLIT) {
        layout->flags = builder_reserve(builder, GATE_BYTES);
        builder_point(builder, &params.flags, layout->flags);
        blocks = smaller(blocks, GATE_BYTES);
    }
    builder_end(builder, blocks, sizeof params);
}

static void place_gate(struct layout *layout, struct gate *gate, bool when_flagged)
{
    gate->when_flagged = when_flagged;
    if (layout->flags.source == PLAN_WORKSPACE)
        builder_point(&layout->builder, &gate->address, layout->flags);
}

static struct view view_of(const struct arrangement *a, const struct source *source)
{
    const struct side *side = &source->side;
    if (!source->repacked)
        return (struct view){0, side->row_stride, side->k_stride, side->batch_stride};
    const int64_t pitch = source->pitch / dtype_bytes(a->geometry.stored);
    return (struct view){0, source->k_major ? pitch : 1, source->k_major ? 1 : pitch,
                         lines_of(a, source) * pitch};
}

static void place_slices(struct layout *layout, const struct arrangement *a, struct epilogue_params *epilogue)
{
    const int64_t rows = a->x.side.rows, columns = a->y.side.rows;
    const gemmd_type sum = a->spec.output;
    layout->slices = builder_reserve(&layout->builder, a->problem->batch * a->schedule.slices * rows *
                                                           columns * dtype_bytes(sum));
    epilogue->rows = (int)rows;
    epilogue->columns = (int)columns;
    epilogue->out = (struct view){0, columns, 1, rows * columns};
    builder_point(&layout->builder, &epilogue->out.address, layout->slices);
    if (sum == GEMMD_S32)
        epilogue->alpha.s32 = 1;
    else if (sum == GEMMD_F32 || sum == GEMMD_CF32)
        epilogue->alpha.f32[0] = 1;
    else
        epilogue->alpha.f64[0] = 1;
}

static void describe_product(struct layout *layout, const struct arrangement *a, struct gemm_params *params)
{
    const struct operand *operands = a->problem->operands;
    params->x = view_of(a, &a->x);
    params->y = view_of(a, &a->y);
    params->x_rows = (int)a->x.rows;
    params->y_rows = (int)a->y.rows;
    params->k = (int)a->k;
    params->x_batch_step = a->x.side.batches > 1 ? a->geometry.parts : 0;
    params->y_batch_step = a->y.side.batches > 1 ? a->geometry.parts : 0;
    params->x_conjugate = operands[a->x.side.id].conjugate && a->geometry.form != FORM_SPLIT;
    params->y_conjugate = operands[a->y.side.id].conjugate && a->geometry.form != FORM_SPLIT;
    params->schedule = a->schedule;
    place_gate(layout, &params->gate, a->spec.family == FAMILY_PORTABLE);
    if (a->schedule.slices > 1)
        place_slices(layout, a, &params->epilogue);
    else
        builder_epilogue(&layout->builder, &a->spec, &params->epilogue);
}

/* A stride of no use, over an extent of 1, must still be one that the driver accepts. */
static struct tensor_map map_of(int size, const int64_t extents[3], int64_t pitch, int64_t batch_bytes,
                                int inner_bytes, int outer)
{
    return (struct tensor_map){.data_type = size == 1   ? MAP_U8
                                            : size == 2 ? MAP_U16
                                            : size == 4 ? MAP_U32
                                                        : MAP_U64,
                               .rank = 3,
                               .swizzle = inner_bytes == 128 ? 3 : (uint32_t)inner_bytes / 32,
                               .l2_promotion = pitch % 128 ? PROMOTE_128 : PROMOTE_256,
                               .extents = {(uint64_t)extents[0], (uint64_t)extents[1], (uint64_t)extents[2]},
                               .strides = {(uint64_t)pitch, (uint64_t)(extents[2] > 1 ? batch_bytes : pitch)},
                               .box = {(uint32_t)(inner_bytes / size), (uint32_t)outer, 1}};
}

/* A box is one block's piece of a tile that `sharers` blocks load together. */
static void map_source(struct builder *builder, const struct arrangement *a, const struct source *source,
                       struct location location, const struct operand_maps *maps)
{
    const int tile_rows = source == &a->x ? a->spec.tile_m : a->spec.tile_n;
    const int sharers = source == &a->x ? a->spec.cluster_n : a->spec.cluster_m;
    const int size = dtype_bytes(a->geometry.stored), tile_k = a->geometry.tile_k;
    const int mapped = size > 8 ? 2 : 1; /* there is no 16-byte element */
    const int64_t extents[3] = {(source->k_major ? a->k : source->rows) * mapped, lines_of(a, source),
                                source->side.batches * a->geometry.parts};
    struct tensor_map map =
        map_of(size / mapped, extents, source->pitch, view_of(a, source).batch_stride * size, tile_k * size,
               (source->k_major ? tile_rows : tile_k) / sharers);
    if (a->spec.tf32)
        map.data_type = MAP_TF32; /* rounds as it loads, where the tensor cores would truncate */
    builder_map(builder, &maps->whole, location, &map);
    map.box[1] = (uint32_t)(source->rows % map.box[1]);
    if (source->k_major && map.box[1])
        builder_map(builder, &maps->edge, location, &map);
}

static void map_out(struct layout *layout, const struct arrangement *a, struct sm90_params *params)
{
    const struct view *out = &params->gemm.epilogue.out;
    const int size = dtype_bytes(a->spec.output);
    const int64_t extents[3] = {a->y.rows, a->x.rows, a->problem->batch * a->schedule.slices};
    const int64_t pitch = (a->x.rows > 1 ? out->row_stride : a->y.side.rows) * size;
    const struct tensor_map map = map_of(size / a->geometry.expansion, extents, pitch,
                                         out->batch_stride * size, a->geometry.strip_bytes, 16);
    params->out_mapped = true;
    builder_map(&layout->builder, &params->out_map,
                a->schedule.slices > 1 ? layout->slices : (struct location){OPERAND_D, 0}, &map);
}

static void place_stream_k(struct builder *builder, const struct arrangement *a, struct sm90_params *params)
{
    const int64_t blocks = (int64_t)a->schedule.sharing_units * a->geometry.cluster;
    const int64_t tile_bytes = (int64_t)a->spec.tile_m * a->spec.tile_n * a->geometry.sum_bytes;
    const int warps = a->geometry.warps_m * a->geometry.warps_n;
    builder_point(builder, &params->partials, builder_reserve(builder, 2 * blocks * tile_bytes));
    builder_point(builder, &params->counters, builder_reserve(builder, blocks * warps * 8));
    builder_nonce(builder, &params->nonce);
}

static void add_sm90(struct layout *layout, const struct arrangement *a)
{
    struct builder *builder = &layout->builder;
    const struct kernel_spec *spec = &a->spec;
    struct sm90_params params = {0};
    builder_begin(builder, spec, &params);
    describe_product(layout, a, &params.gemm);
    map_source(builder, a, &a->x, layout->x, &params.x);
    map_source(builder, a, &a->y, layout->y, &params.y);
    if (a->out_mapped)
        map_out(layout, a, &params);
    if (a->schedule.shared_tiles)
        place_stream_k(builder, a, &params);
    params.early = a->early;
    params.x_read_once = a->x.read_once;
    params.y_read_once = a->y.read_once;
    params.prefetched_steps = (unsigned char)a->prefetched_steps;
    params.warmed_steps = (unsigned char)a->warmed_steps;
    params.admission_steps = (unsigned char)a->admission_steps;
    builder_end(builder, arrangement_blocks(a), sizeof params);
}

static void add_product(struct layout *layout, const struct arrangement *a, int64_t most_blocks)
{
    struct builder *builder = &layout->builder;
    struct gemm_params params = {0};
    builder_begin(builder, &a->spec, &params);
    describe_product(layout, a, &params);
    builder_point(builder, &params.x.address, layout->x);
    builder_point(builder, &params.y.address, layout->y);
    if (a->spec.family == FAMILY_SM80) {
        builder_align(builder, layout->x, 16);
        builder_align(builder, layout->y, 16);
    }
    builder_end(builder, smaller(a->schedule.units, most_blocks), sizeof params);
}

static void add_reduction(struct layout *layout, bool swapped, int slices)
{
    struct builder *builder = &layout->builder;
    const struct problem *problem = builder->problem;
    const struct kernel_spec spec = spec_for_problem(FAMILY_REDUCE, problem, swapped);
    struct reduce_params params = {
        .elements = problem->batch * problem->m * problem->n, .slices = slices, .sharers = 1};
    while (params.sharers < 8 && params.sharers * 16 < slices)
        params.sharers *= 2;
    builder_begin(builder, &spec, &params);
    if (slices)
        builder_point(builder, &params.partials, layout->slices);
    place_gate(layout, &params.gate, false);
    builder_epilogue(builder, &spec, &params.epilogue);
    builder_end(
        builder,
        smaller(divide_up(params.elements * params.sharers, REDUCE_THREADS), 8L * builder->gpu->sm_count),
        sizeof params);
}

/* Usually it leaves at once, so its grid is no larger than one wave. */
static gemmd_status add_fallback(struct layout *layout, const struct arrangement *split, int max_sms)
{
    struct kernel_spec spec = spec_for_problem(FAMILY_PORTABLE, split->problem, split->spec.swapped);
    spec.tile_m = spec.tile_n = 64;
    struct arrangement a;
    const char *refusal = arrange(split->problem, split->gpu, max_sms, &spec, &(struct choice){0}, &a);
    if (refusal)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "the portable kernel cannot run this product: %s", refusal);
    layout->x = locate(&layout->builder, &a, &a.x);
    layout->y = locate(&layout->builder, &a, &a.y);
    add_product(layout, &a, arrangement_capacity(&a));
    return GEMMD_OK;
}

gemmd_status planner_lay_out(const struct problem *problem, const struct gpu *gpu,
                             const struct plan_limits *limits, const struct choice *choice, struct plan *plan)
{
    const int max_sms = limits ? limits->max_sms : 0;
    struct layout layout = {.builder = {plan, problem, gpu, max_blocks_for(gpu, max_sms), NULL}};
    memset(plan, 0, sizeof *plan);
    plan->format = PLAN_FORMAT;
    if (!problem_uses(problem, OPERAND_A)) {
        if (problem_uses(problem, OPERAND_D))
            add_reduction(&layout, problem->operands[OPERAND_D].layout == GEMMD_COLUMN_MAJOR, 0);
        snprintf(plan->kernel, sizeof plan->kernel, "%s",
                 plan->launch_count ? plan->launches[0].kernel : "none");
        return GEMMD_OK;
    }

    struct arrangement a;
    TRY(choose_arrangement(problem, gpu, limits, choice, &a));
    spec_name(&a.spec, plan->kernel);
    layout.x = locate(&layout.builder, &a, &a.x);
    layout.y = locate(&layout.builder, &a, &a.y);
    if (a.x.repacked || a.y.repacked)
        add_repack(&layout, &a);
    if (a.spec.family == FAMILY_SM90)
        add_sm90(&layout, &a);
    else
        add_product(&layout, &a, INT32_MAX);
    if (a.schedule.slices > 1)
        add_reduction(&layout, a.spec.swapped, (int)a.schedule.slices);
    return a.geometry.form == FORM_SPLIT ? add_fallback(&layout, &a, max_sms) : GEMMD_OK;
}
