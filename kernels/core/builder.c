#include "kernels/core/builder.h"

#include <string.h>

#include "kernels/common/groups.h"
#include "kernels/core/name.h"

static struct plan_launch *current(const struct builder *builder)
{
    return &builder->plan->launches[builder->plan->launch_count];
}

struct builder builder_start(struct plan *plan, const struct problem *problem, const struct gpu *gpu,
                             int max_blocks)
{
    struct builder builder = {.plan = plan, .problem = problem, .gpu = gpu, .max_blocks = max_blocks};
    for (uint32_t id = 0; id < OPERAND_COUNT; id++)
        builder.operands[id].source = id;
    memset(plan, 0, sizeof *plan);
    plan->format = PLAN_FORMAT;
    return builder;
}

struct location builder_reserve(struct builder *builder, int64_t bytes)
{
    const struct location location = {PLAN_WORKSPACE, builder->plan->workspace_bytes};
    builder->plan->workspace_bytes += (uint64_t)round_up(bytes, PLAN_WORKSPACE_ALIGNMENT);
    return location;
}

void builder_begin(struct builder *builder, const struct kernel_spec *spec, const void *parameters)
{
    const struct geometry geometry = spec_geometry(spec);
    struct plan_launch *launch = current(builder);
    *launch = (struct plan_launch){.grid = {1, 1, 1},
                                   .block = {(uint32_t)geometry.threads, 1, 1},
                                   .cluster = (uint32_t)geometry.cluster,
                                   .shared_bytes = (uint32_t)geometry.shared_bytes,
                                   .dependent = builder->gpu->target_sm >= 90};
    spec_name(spec, launch->kernel);
    builder->parameters = parameters;
}

void builder_end(struct builder *builder, int64_t blocks, size_t parameter_bytes)
{
    current(builder)->grid[0] = (uint32_t)smaller(blocks, builder->max_blocks);
    current(builder)->parameter_bytes = (uint32_t)parameter_bytes;
    memcpy(current(builder)->parameters, builder->parameters, parameter_bytes);
    builder->parameters = NULL;
    builder->plan->launch_count++;
}

static struct plan_patch *patch(struct builder *builder, const void *field, enum patch_kind kind,
                                struct location from)
{
    struct plan_launch *launch = current(builder);
    struct plan_patch *added = &launch->patches[launch->patch_count++];
    *added = (struct plan_patch){.kind = kind,
                                 .at = (uint32_t)((const unsigned char *)field - builder->parameters),
                                 .source = from.source,
                                 .offset = from.offset};
    return added;
}

void builder_align(struct builder *builder, struct location location, uint32_t bytes)
{
    if (location.source < OPERAND_COUNT && builder->plan->alignment[location.source] < bytes)
        builder->plan->alignment[location.source] = bytes;
}

void builder_point(struct builder *builder, const unsigned long long *field, struct location location)
{
    patch(builder, field, PATCH_POINTER, location);
    if (location.source < OPERAND_COUNT) {
        const gemmd_type type = builder->problem->operands[location.source].type;
        builder_align(builder, location, (uint32_t)dtype_alignment(type));
    }
}

void builder_map(struct builder *builder, const struct encoded_map *field, struct location location,
                 const struct tensor_map *map)
{
    patch(builder, field, PATCH_TENSOR_MAP, location)->map = *map;
    builder_align(builder, location, 16);
}

void builder_nonce(struct builder *builder, const unsigned long long *field)
{
    patch(builder, field, PATCH_NONCE, (struct location){0});
}

static void place_scalar(struct builder *builder, const union scalar *field, gemmd_type type,
                         enum scalar_id real)
{
    for (uint32_t part = 0; part < (dtype_is_complex(type) ? 2U : 1U); part++) {
        const struct location from = {real + part, 0};
        if (type == GEMMD_S32)
            patch(builder, &field->s32, PATCH_S32, from);
        else if (type == GEMMD_F32 || type == GEMMD_CF32)
            patch(builder, &field->f32[part], PATCH_F32, from);
        else
            patch(builder, &field->f64[part], PATCH_F64, from);
    }
}

static void place(struct builder *builder, struct view *view, enum operand_id id, int64_t row_stride,
                  int64_t column_stride)
{
    const struct problem *problem = builder->problem;
    if (!problem_uses(problem, id))
        return;
    *view = (struct view){0, row_stride, column_stride,
                          problem->batch > 1 ? problem->operands[id].batch_stride : 0};
    builder_point(builder, &view->address, builder->operands[id]);
}

static void place_matrix(struct builder *builder, struct view *view, enum operand_id id, bool swapped)
{
    const struct operand *matrix = &builder->problem->operands[id];
    const bool by_rows = (matrix->layout == GEMMD_ROW_MAJOR) != swapped;
    place(builder, view, id, by_rows ? matrix->ld : 1, by_rows ? 1 : matrix->ld);
}

static void place_vector(struct builder *builder, struct view *view, enum operand_id id, bool down_rows)
{
    const struct operand *vector = &builder->problem->operands[id];
    const int64_t stride = vector->columns == 1 ? 0 : vector->layout == GEMMD_ROW_MAJOR ? 1 : vector->ld;
    place(builder, view, id, down_rows ? stride : 0, down_rows ? 0 : stride);
}

void builder_epilogue(struct builder *builder, const struct kernel_spec *spec,
                      struct epilogue_params *epilogue)
{
    const struct problem *problem = builder->problem;
    const bool swapped = spec->swapped;
    epilogue->rows = (int)(swapped ? problem->n : problem->m);
    epilogue->columns = (int)(swapped ? problem->m : problem->n);
    place_matrix(builder, &epilogue->out, OPERAND_D, swapped);
    place_matrix(builder, &epilogue->c, OPERAND_C, swapped);
    place_vector(builder, &epilogue->bias, OPERAND_BIAS, swapped);
    const enum operand_id x_scale = swapped ? OPERAND_SCALE_B : OPERAND_SCALE_A,
                          y_scale = swapped ? OPERAND_SCALE_A : OPERAND_SCALE_B;
    place_vector(builder, &epilogue->x_scale, x_scale, true);
    place_vector(builder, &epilogue->y_scale, y_scale, false);
    epilogue->x_scale_is_f64 = problem->operands[x_scale].type == GEMMD_F64;
    epilogue->y_scale_is_f64 = problem->operands[y_scale].type == GEMMD_F64;
    /* With k = 0, alpha stays zero: even an infinite one must not touch the result. */
    if (problem_uses(problem, OPERAND_A))
        place_scalar(builder, &epilogue->alpha, spec_value_type(spec), SCALAR_ALPHA_REAL);
    if (spec->c_type)
        place_scalar(builder, &epilogue->beta, spec_value_type(spec), SCALAR_BETA_REAL);
}

static struct view view_of(const struct input *input)
{
    const struct side *side = &input->side;
    if (!input->repacked)
        return (struct view){0, side->row_stride, side->k_stride, side->batch_stride};
    const int64_t pitch = input->pitch / dtype_bytes(input->stored);
    return (struct view){0, input->k_major ? pitch : 1, input->k_major ? 1 : pitch, input->lines * pitch};
}

static void place_sums(struct builder *builder, const struct arrangement *a, struct epilogue_params *epilogue)
{
    const int64_t rows = a->x.side.rows, columns = a->y.side.rows;
    const gemmd_type sum = spec_value_type(&a->spec);
    epilogue->rows = (int)rows;
    epilogue->columns = (int)columns;
    epilogue->moduli = builder->rejections ? builder->rejections->moduli : 0;
    epilogue->out = (struct view){0, columns, 1, rows * columns};
    builder_point(builder, &epilogue->out.address, builder->operands[OPERAND_D]);
    if (sum == GEMMD_S32)
        epilogue->alpha.s32 = 1;
    else if (sum == GEMMD_F32 || sum == GEMMD_CF32)
        epilogue->alpha.f32[0] = 1;
    else
        epilogue->alpha.f64[0] = 1;
}

void builder_schedule(struct builder *builder, const struct arrangement *a, struct schedule *schedule)
{
    *schedule = a->schedule;
    if (builder->rejections) {
        schedule->rejected_max = builder->rejections->most;
        builder_point(builder, &schedule->rejected, builder->rejections->list);
    }
}

void builder_product(struct builder *builder, const struct arrangement *a, struct gemm_params *params)
{
    const struct operand *operands = a->problem->operands;
    params->x = view_of(&a->x);
    params->y = view_of(&a->y);
    params->x_rows = (int)a->x.rows;
    params->y_rows = (int)a->y.rows;
    params->k = (int)a->k;
    params->x_batch_step = a->x.side.batches > 1 ? (unsigned char)a->x.parts : 0;
    params->y_batch_step = a->y.side.batches > 1 ? (unsigned char)a->y.parts : 0;
    params->x_conjugate = operands[a->x.side.id].conjugate && a->x.form != FORM_SPLIT;
    params->y_conjugate = operands[a->y.side.id].conjugate && a->y.form != FORM_SPLIT;
    builder_schedule(builder, a, &params->schedule);
    if (builder->sums_only)
        place_sums(builder, a, &params->epilogue);
    else
        builder_epilogue(builder, &a->spec, &params->epilogue);
}

void builder_add_product(struct builder *builder, const struct arrangement *a)
{
    const struct location x = builder->operands[a->x.side.id], y = builder->operands[a->y.side.id];
    struct grouped_params params = {0};
    builder_begin(builder, &a->spec, &params);
    builder_product(builder, a, &params.gemm);
    builder_point(builder, &params.gemm.x.address, x);
    builder_point(builder, &params.gemm.y.address, y);
    if (a->spec.grouping)
        builder_point(builder, &params.table, builder->group_table);
    builder_align(builder, x, (uint32_t)a->spec.family->alignment);
    builder_align(builder, y, (uint32_t)a->spec.family->alignment);
    builder_end(builder, arrangement_blocks(a), spec_parameter_bytes(&a->spec));
}
