/* Names: scout_TYPE, residues_TYPE, guard, crt_TYPE_OUTPUT with an epilogue, and halves_TYPE. */
#include "kernels/families/emulation/emulation.h"

#include "kernels/core/name.h"
#include "kernels/core/recipe.h"
#include "kernels/families/emulation/constants.h"

static void format_input(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    name_append(name, "_%s", dtype_name(spec->input));
}

static void parse_input(const char *text, struct kernel_spec *spec)
{
    spec->input = spec->output = name_take_type(&text, "_");
}

static void define_input(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                         const struct geometry *g)
{
    (void)spec;
    define_word(recipe, "INPUT", dtype_name(g->stored));
}

static void rows_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    (void)spec;
    g->threads = ROW_THREADS;
}

static const char *why_not_double(const struct kernel_spec *spec, const struct geometry *g)
{
    (void)g;
    return spec_narrow_type(spec->input) == GEMMD_S8 ? NULL : "only f64 and cf64 go by way of s8";
}

static const char *why_not_single(const struct kernel_spec *spec, const struct geometry *g)
{
    (void)g;
    return spec_narrow_type(spec->input) == GEMMD_F16 ? NULL : "only f32 and cf32 go by way of f16";
}

const struct family scout_family = {.name = "scout",
                                    .source = "kernels/families/emulation/scout.cu",
                                    .parameter_bytes = sizeof(struct scout_params),
                                    .format = format_input,
                                    .parse = parse_input,
                                    .geometry = rows_geometry,
                                    .why_unbuildable = why_not_double,
                                    .define = define_input};

const struct family residues_family = {.name = "residues",
                                       .source = "kernels/families/emulation/residues.cu",
                                       .parameter_bytes = sizeof(struct residue_params),
                                       .format = format_input,
                                       .parse = parse_input,
                                       .geometry = rows_geometry,
                                       .why_unbuildable = why_not_double,
                                       .define = define_input};

const struct family guard_family = {.name = "guard",
                                    .source = "kernels/families/emulation/guard.cu",
                                    .parameter_bytes = sizeof(struct guard_params)};

const struct family crt_family = {.name = "crt",
                                  .source = "kernels/families/emulation/crt.cu",
                                  .parameter_bytes = sizeof(struct crt_params),
                                  .options = OPTION_EPILOGUE,
                                  .why_unbuildable = why_not_double};

const struct family halves_family = {.name = "halves",
                                     .source = "kernels/families/emulation/halves.cu",
                                     .parameter_bytes = sizeof(struct halves_params),
                                     .format = format_input,
                                     .parse = parse_input,
                                     .geometry = rows_geometry,
                                     .why_unbuildable = why_not_single,
                                     .define = define_input};

static void place_rows(struct builder *builder, const struct arrangement *a, const struct side *side,
                       int64_t batches, struct row_job *job)
{
    job->from = (struct view){0, side->row_stride, side->k_stride, side->batch_stride};
    job->rows = (int)side->rows;
    job->k = (int)a->problem->k;
    job->conjugate = a->problem->operands[side->id].conjugate;
    job->groups = (unsigned)(batches * divide_up(side->rows, BLOCK_ROWS));
    builder_point(builder, &job->from.address, builder->operands[side->id]);
}

void scout_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes)
{
    const struct kernel_spec spec = spec_make(&scout_family, a->spec.input);
    struct scout_params params = {
        .scaling = crt_scaling(planes->moduli, a->problem->k, dtype_is_complex(spec.input)),
        .batches = (unsigned)a->problem->batch};
    builder_begin(builder, &spec, &params);
    for (int i = 0; i < 2; i++)
        place_rows(builder, a, i ? &a->y.side : &a->x.side, a->problem->batch, &params.jobs[i]);
    builder_point(builder, &params.failures, planes->failures);
    builder_end(builder, SCOUT_SAMPLES, sizeof params);
}

void residues_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes)
{
    const struct kernel_spec spec = spec_make(&residues_family, a->spec.input);
    struct residue_params params = {
        .scaling = crt_scaling(planes->moduli, a->problem->k, dtype_is_complex(spec.input)),
        .moduli = planes->moduli,
        .failures_max = planes->failures_max};
    builder_begin(builder, &spec, &params);
    for (int i = 0; i < 2; i++) {
        struct residue_job *job = &params.jobs[i];
        place_rows(builder, a, i ? &a->y.side : &a->x.side, a->problem->batch, &job->rows);
        job->rows.pitch = planes->k;
        builder_point(builder, &job->rows.to, planes->residues[i]);
        builder_point(builder, &job->rows.units, planes->units[i]);
        builder_point(builder, &job->levels, planes->levels[i]);
        builder_point(builder, &job->thresholds, planes->thresholds[i]);
    }
    if (planes->failures_max)
        builder_point(builder, &params.failures, planes->failures);
    builder_point(builder, &params.rejected, builder->rejections->list);
    builder_end(builder, (int64_t)params.jobs[0].rows.groups + params.jobs[1].rows.groups, sizeof params);
}

static void place_verdicts(struct builder *builder, const struct arrangement *a, const struct planes *planes,
                           struct verdicts *verdicts)
{
    *verdicts = (struct verdicts){.tile_m = a->spec.tile_m,
                                  .tile_n = a->spec.tile_n,
                                  .rows = (int)planes->rows[0],
                                  .columns = (int)planes->rows[1]};
    builder_schedule(builder, a, &verdicts->schedule);
    builder_point(builder, &verdicts->flags, planes->flags);
}

void guard_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes)
{
    const struct kernel_spec spec = spec_make(&guard_family, GEMMD_F32);
    struct guard_params params = {0};
    builder_begin(builder, &spec, &params);
    place_verdicts(builder, a, planes, &params.verdicts);
    builder_point(builder, &params.levels, planes->sums);
    builder_point(builder, &params.x_thresholds, planes->thresholds[0]);
    builder_point(builder, &params.y_thresholds, planes->thresholds[1]);
    builder_end(builder, a->schedule.tiles, sizeof params);
}

void crt_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes)
{
    const struct kernel_spec spec = spec_for_problem(&crt_family, a->problem, a->spec.swapped);
    const int64_t pieces =
        a->problem->batch * divide_up(planes->rows[0], CRT_ROWS) * divide_up(planes->rows[1], CRT_COLUMNS);
    struct crt_params params = {
        .moduli = planes->moduli, .pieces = (unsigned)pieces, .basis = crt_basis(planes->moduli)};
    builder_begin(builder, &spec, &params);
    place_verdicts(builder, a, planes, &params.verdicts);
    builder_point(builder, &params.residues, planes->sums);
    builder_point(builder, &params.x_units, planes->units[0]);
    builder_point(builder, &params.y_units, planes->units[1]);
    builder_epilogue(builder, &spec, &params.epilogue);
    builder_end(builder, pieces, sizeof params);
}

/* Gives the place of the input's witnesses. */
static struct location place_halves(struct builder *builder, const struct arrangement *a,
                                    const struct input *input, struct halves_job *job)
{
    const struct side *side = &input->side;
    struct location *parts = &builder->operands[side->id],
                    *units = &builder->operands[side->id == OPERAND_A ? OPERAND_SCALE_A : OPERAND_SCALE_B];
    place_rows(builder, a, side, side->batches, &job->rows);
    job->rows.pitch = input->pitch;
    job->embed = input->rows > side->rows;
    *parts = builder_reserve(builder, side->batches * a->geometry.parts * input->lines * input->pitch);
    *units = builder_reserve(builder, side->batches * side->rows * 4);
    const struct location witnesses = builder_reserve(builder, side->batches * side->rows * 4);
    builder_point(builder, &job->rows.to, *parts);
    builder_point(builder, &job->rows.units, *units);
    builder_point(builder, &job->witnesses, witnesses);
    return witnesses;
}

struct split_marks halves_add_launch(struct builder *builder, const struct arrangement *a)
{
    const struct kernel_spec spec = spec_make(&halves_family, a->spec.input);
    struct halves_params params = {0};
    struct split_marks marks = {.flags = builder_reserve(builder, SPLIT_FLAGS),
                                .step_k = a->geometry.tile_k / a->geometry.expansion};
    builder_begin(builder, &spec, &params);
    marks.x_witnesses = place_halves(builder, a, &a->x, &params.jobs[0]);
    marks.y_witnesses = place_halves(builder, a, &a->y, &params.jobs[1]);
    builder_point(builder, &params.flags, marks.flags);
    builder_end(builder,
                smaller(SPLIT_FLAGS, (int64_t)params.jobs[0].rows.groups + params.jobs[1].rows.groups),
                sizeof params);
    return marks;
}
