#include "kernels/families/layers/launches.h"

#include "kernels/core/name.h"
#include "kernels/core/recipe.h"

_Static_assert((int)GROUPS_MAX == (int)GEMMD_GROUPS_MAX, "a block has a thread for each group");

/* ---- Families ---- */

static void thread_for_each_group(const struct kernel_spec *spec, struct geometry *g)
{
    (void)spec;
    g->threads = GROUPS_MAX;
}

const struct family groups_family = {.name = "groups",
                                     .source = "kernels/families/layers/groups.cu",
                                     .parameter_bytes = sizeof(struct groups_params),
                                     .geometry = thread_for_each_group};

const struct family route_family = {.name = "route",
                                    .source = "kernels/families/layers/route.cu",
                                    .parameter_bytes = sizeof(struct route_params),
                                    .geometry = thread_for_each_group};

/* The spec's bias_type is that of the router's weights. */
static void combine_format(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    name_append(name, "_%s_%s", dtype_name(spec->input), dtype_name(spec->bias_type));
}

static void combine_parse(const char *text, struct kernel_spec *spec)
{
    spec->input = spec->output = name_take_type(&text, "_");
    spec->bias_type = name_take_type(&text, "_");
}

static const char *combine_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    return g->stored <= GEMMD_F64 && (spec->bias_type == g->stored || spec->bias_type == GEMMD_F32)
               ? NULL
               : "it adds f16, bf16, f32 or f64, with weights of that type or of f32";
}

static void combine_define(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                           const struct geometry *g)
{
    define_word(recipe, "TYPE", dtype_name(g->stored));
    define_word(recipe, "WEIGHT", dtype_name(spec->bias_type));
    define_word(recipe, "SUM", dtype_name(dtype_accumulator(g->stored)));
}

const struct family combine_family = {.name = "combine",
                                      .source = "kernels/families/layers/combine.cu",
                                      .parameter_bytes = sizeof(struct combine_params),
                                      .format = combine_format,
                                      .parse = combine_parse,
                                      .why_unbuildable = combine_why_unbuildable,
                                      .define = combine_define};

static const char *gate_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    return spec->gate && !spec->swapped && !spec->bias_type &&
                   (g->stored == GEMMD_F32 || g->stored == GEMMD_F64)
               ? NULL
               : "it applies a gate, and nothing else, to sums of f32 or f64";
}

const struct family gate_family = {.name = "gate",
                                   .source = "kernels/families/layers/gate.cu",
                                   .parameter_bytes = sizeof(struct gate_params),
                                   .options = OPTION_EPILOGUE | OPTION_GATE,
                                   .why_unbuildable = gate_why_unbuildable};

static void gate_rows_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    (void)spec;
    g->threads = GATE_ROWS_THREADS;
}

static const char *gate_rows_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    return spec->gate && !spec->swapped && !spec->bias_type && spec->output == g->stored
               ? NULL
               : "it has a gate and nothing else, and its results have the type of its values";
}

static void gate_rows_define(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                             const struct geometry *g)
{
    (void)g;
    define_number(recipe, "GRADIENT", spec->family == &gate_gradient_family);
}

#define GATE_ROWS_MEMBERS                                                                                 \
    .source = "kernels/families/layers/gate_rows.cu", .parameter_bytes = sizeof(struct gate_rows_params), \
    .options = OPTION_EPILOGUE | OPTION_GATE, .geometry = gate_rows_geometry,                             \
    .why_unbuildable = gate_rows_why_unbuildable, .define = gate_rows_define

const struct family gate_rows_family = {.name = "gate_rows", GATE_ROWS_MEMBERS};
const struct family gate_gradient_family = {.name = "gate_gradient", GATE_ROWS_MEMBERS};

/* ---- Launches ---- */

static void place_rows(struct builder *builder, struct byte_rows *rows, enum operand_id id)
{
    const struct operand *operand = &builder->problem->operands[id];
    rows->pitch = operand->ld * dtype_bytes(operand->type);
    builder_point(builder, &rows->address, builder->operands[id]);
}

static void place_view(struct builder *builder, struct view *view, const struct operand *operand,
                       struct location location)
{
    *view = (struct view){0, operand->ld, 1, operand->batch_stride};
    builder_point(builder, &view->address, location);
}

/* Leaves the view of an absent operand empty. */
static void place_operand(struct builder *builder, struct view *view, enum operand_id id, uint32_t alignment)
{
    if (!problem_has(builder->problem, id))
        return;
    place_view(builder, view, &builder->problem->operands[id], builder->operands[id]);
    builder_align(builder, builder->operands[id], alignment);
}

static void place_table(struct builder *builder, struct group_table *field,
                        const struct reserved_table *table)
{
    *field = table->shape;
    builder_point(builder, &field->address, table->location);
}

struct reserved_table table_reserve(struct builder *builder, const struct arrangement *a)
{
    const unsigned rows = a->spec.grouping == GEMMD_GROUP_ROWS ? (unsigned)spec_slot_rows(&a->spec) : 0;
    const uint64_t bytes =
        group_tokens_offset(group_slots_max((int)grouped_extent(a->problem), (int)a->problem->batch, rows));
    const int64_t list_bytes = a->spec.gathers ? a->problem->m * (int64_t)sizeof(int) : 0;
    const struct location at = builder_reserve(builder, (int64_t)bytes + list_bytes);
    return (struct reserved_table){
        {0, rows, a->schedule.band}, at, a->spec.gathers, {at.source, at.offset + bytes}};
}

void groups_add_launch(struct builder *builder, const struct reserved_table *table)
{
    enum { CLEARED_BYTES = 256 << 10 }; /* at most, by each block, until every SM has one */
    const struct problem *problem = builder->problem;
    const struct kernel_spec spec = spec_make(&groups_family, GEMMD_F32);
    struct groups_params params = {.groups = (int)problem->batch, .extent = (int)grouped_extent(problem)};
    builder_begin(builder, &spec, &params);
    builder_point(builder, &params.offsets, builder->operands[OPERAND_OFFSETS]);
    place_table(builder, &params.table, table);
    if (problem->grouping == GEMMD_GROUP_ROWS) {
        params.row_bytes = problem->n * dtype_bytes(problem->operands[OPERAND_D].type);
        place_rows(builder, &params.d, OPERAND_D);
    }
    const int64_t blocks = 1 + problem->m * params.row_bytes / CLEARED_BYTES;
    builder_end(builder, smaller(blocks, builder->gpu->sm_count), sizeof params);
}

void route_add_launch(struct builder *builder, const struct sorted_rows *sorted,
                      const struct reserved_table tables[ROUTE_TABLES])
{
    enum { COPIED_BYTES = 32 << 10 }; /* at least, by each block */
    const struct problem *problem = builder->problem;
    const struct kernel_spec spec = spec_make(&route_family, GEMMD_F32);
    const int size = dtype_bytes(problem->operands[OPERAND_A].type);
    struct route_params params = {.sorted.pitch = sorted->ld * size,
                                  .row_bytes = problem->k * size,
                                  .tokens = (int)problem->m,
                                  .top_k = (int)problem->top_k,
                                  .experts = (int)problem->batch,
                                  .index_is_wide = problem->index_type == GEMMD_INDEX_64};
    builder_begin(builder, &spec, &params);
    place_rows(builder, &params.index, OPERAND_INDEX);
    place_rows(builder, &params.x, OPERAND_A);
    builder_point(builder, &params.sorted.address, sorted->rows);
    builder_point(builder, &params.places, sorted->places);
    for (int i = 0; i < ROUTE_TABLES; i++)
        place_table(builder, &params.tables[i], &tables[i]);
    if (tables[0].lists_tokens)
        builder_point(builder, &params.list, tables[0].tokens);
    const int64_t choices = problem->m * problem->top_k,
                  sorters = tables[0].lists_tokens ? divide_up(choices, GROUPS_MAX)
                                                   : divide_up(choices * params.row_bytes, COPIED_BYTES);
    builder_end(builder, smaller(sorters + ROUTE_TABLES, builder->gpu->sm_count), sizeof params);
}

static void add_combine(struct builder *builder, const struct sorted_rows *sorted, int64_t rows,
                        int64_t columns)
{
    const struct problem *problem = builder->problem;
    const struct operand *operands = problem->operands;
    struct kernel_spec spec = spec_make(&combine_family, operands[OPERAND_D].type);
    spec.bias_type = operands[problem_has(problem, OPERAND_WEIGHT) ? OPERAND_WEIGHT : OPERAND_D].type;
    struct combine_params params = {
        .tokens = (int)problem->m, .top_k = (int)problem->top_k, .columns = (int)columns, .rows = (int)rows};
    builder_begin(builder, &spec, &params);
    place_view(builder, &params.sorted, &(struct operand){.ld = sorted->ld}, sorted->rows);
    builder_align(builder, sorted->rows, 16);
    place_operand(builder, &params.weight, OPERAND_WEIGHT, 1);
    place_operand(builder, &params.out, OPERAND_D, 1);
    builder_point(builder, &params.places, sorted->places);
    const int64_t chunks = problem->m * divide_up(columns * dtype_bytes(spec.input), 16);
    builder_end(builder, smaller(divide_up(chunks, LAYER_THREADS), PROBLEM_EXTENT_MAX), sizeof params);
}

void combine_add_launch(struct builder *builder, const struct sorted_rows *sorted)
{
    const struct problem *layer = builder->problem;
    add_combine(builder, sorted, layer->m * layer->top_k, layer->k);
}

void pass_add_launch(struct builder *builder)
{
    const struct problem *problem = builder->problem;
    const struct operand *a = &problem->operands[OPERAND_A];
    if (problem->op == OP_COMBINE) {
        const struct sorted_rows sorted = {builder->operands[OPERAND_A], builder->operands[OPERAND_INDEX],
                                           a->ld};
        add_combine(builder, &sorted, problem->k, problem->n);
        return;
    }
    struct kernel_spec spec =
        spec_make(problem->op == OP_GATE_PASS ? &gate_rows_family : &gate_gradient_family, a->type);
    spec.gate = problem->gate;
    struct gate_rows_params params = {.rows = (int)problem->m, .columns = (int)(problem->n / 2)};
    builder_begin(builder, &spec, &params);
    place_operand(builder, &params.values, OPERAND_A, 16);
    place_operand(builder, &params.gradient, OPERAND_B, 16);
    place_operand(builder, &params.weight, OPERAND_WEIGHT, 1);
    place_operand(builder, &params.out, OPERAND_D, 16);
    builder_end(builder, problem->m, sizeof params);
}

void gate_add_launch(struct builder *builder, struct location sums)
{
    const struct problem *problem = builder->problem, inner = gated_inner_product(problem);
    struct kernel_spec spec = spec_make(&gate_family, inner.operands[OPERAND_D].type);
    spec.output = problem->operands[OPERAND_D].type;
    spec.gate = problem->gate;
    struct gate_params params = {.batches = (int)operand_batches(problem, OPERAND_D),
                                 .rows = (int)problem->m,
                                 .columns = (int)(problem->n / 2)};
    builder_begin(builder, &spec, &params);
    place_view(builder, &params.sums, &inner.operands[OPERAND_D], sums);
    place_view(builder, &params.out, &problem->operands[OPERAND_D], builder->operands[OPERAND_D]);
    const int64_t pieces = params.batches * problem->m * divide_up(params.columns, GATE_BLOCK_COLUMNS);
    builder_end(builder, smaller(pieces, 16L * builder->gpu->sm_count), sizeof params);
}

/* Not fitted: a helper's launch, and its traffic at the memory's rate. */
double gate_microseconds(const struct problem *problem, const struct gpu *gpu)
{
    const gemmd_type input = problem->operands[OPERAND_A].type;
    const double bytes = dtype_bytes(dtype_accumulator(input)) + dtype_bytes(input) / 2.0;
    const double sums = (double)operand_batches(problem, OPERAND_D) * (double)problem->m * (double)problem->n;
    return 2 + 0.3 * sums * bytes / 1e6 * gpu_slowdowns(gpu).memory;
}
