/* Names: repack_copy_BYTES, repack_widen_TYPE and repack_split_TYPE. helper_params.h says what each does. */
#include "kernels/core/cost.h"
#include "kernels/core/name.h"
#include "kernels/core/recipe.h"
#include "kernels/families/helpers/helper_params.h"
#include "kernels/families/helpers/helpers.h"

COST(REPACK_MICROSECONDS, 1.77); /* its launch */
COST(REPACK_PER_MB, 0.3111);     /* microseconds, read or written */
COST(TRANSPOSE_PER_MB, 0.09222); /* microseconds more, where it gathers across lines */

static const char *const form_names[] = {"copy", "widen", "split"};

/* A copy cares only for the size, so one type stands for all of that size. */
static gemmd_type type_of_size(int bytes)
{
    return bytes == 1   ? GEMMD_S8
           : bytes == 2 ? GEMMD_F16
           : bytes == 4 ? GEMMD_F32
           : bytes == 8 ? GEMMD_F64
                        : GEMMD_CF64;
}

static void repack_format(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    if (spec->form == FORM_COPY)
        name_append(name, "_copy_%d", dtype_bytes(spec->input));
    else
        name_append(name, "_%s_%s", form_names[spec->form], dtype_name(spec->input));
}

static void repack_parse(const char *text, struct kernel_spec *spec)
{
    spec->form = name_take(&text, "_split")   ? FORM_SPLIT
                 : name_take(&text, "_widen") ? FORM_WIDEN
                                              : FORM_COPY;
    spec->input = spec->form == FORM_COPY ? type_of_size(name_take_number(&text, "_copy_"))
                                          : name_take_type(&text, "_");
    spec->output = dtype_default_output(spec->input);
}

static const char *repack_why_unbuildable(const struct kernel_spec *spec, const struct geometry *g)
{
    if (g->form == FORM_WIDEN && !dtype_is_fp8(spec->input))
        return "only fp8 is widened";
    if (g->form == FORM_SPLIT && spec->input != GEMMD_F32 && spec->input != GEMMD_CF32)
        return "only f32 and cf32 are split";
    return NULL;
}

static void repack_define(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                          const struct geometry *g)
{
    define_word(recipe, "INPUT", dtype_name(spec->input));
    define_word(recipe, "FORM", form_names[g->form]);
}

const struct family repack_family = {.name = "repack",
                                     .source = "kernels/families/helpers/repack.cu",
                                     .parameter_bytes = sizeof(struct repack_params),
                                     .format = repack_format,
                                     .parse = repack_parse,
                                     .why_unbuildable = repack_why_unbuildable,
                                     .define = repack_define};

static void add_job(struct builder *builder, const struct arrangement *a, const struct input *input,
                    struct repack_job *job)
{
    const struct side *side = &input->side;
    const struct operand *operand = &a->problem->operands[side->id];
    job->from = input->k_major ? (struct view){0, side->row_stride, side->k_stride, side->batch_stride}
                               : (struct view){0, side->k_stride, side->row_stride, side->batch_stride};
    job->pitch = input->pitch;
    job->lines = (int)(input->k_major ? side->rows : a->problem->k);
    job->length = (int)(input->k_major ? a->problem->k : side->rows);
    job->conjugate = operand->conjugate && input->form == FORM_SPLIT;
    job->embed = input->rows > side->rows;
    /* A transposing warp reads along the lines, and still writes whole sectors of each. */
    const int size = dtype_bytes(operand->type);
    const int64_t chunks = divide_up((int64_t)job->length * size, input->form == FORM_SPLIT ? 32 : 16);
    const int64_t transposing = larger(size >= 4 ? 4 : 2, REPACK_CHUNKS / job->lines);
    const int64_t across = smaller(smaller(chunks, REPACK_THREADS),
                                   job->from.column_stride == 1 ? larger(32, transposing) : transposing);
    while (1 << job->across_log2 < across)
        job->across_log2++;
    job->tiles_across = (unsigned)divide_up(chunks, 1 << job->across_log2);
    job->tiles_down = (unsigned)divide_up(job->lines, REPACK_CHUNKS >> job->across_log2);
    job->tiles = (unsigned)(side->batches * job->tiles_across * job->tiles_down);
    struct location *location = &builder->operands[side->id];
    builder_point(builder, &job->from.address, *location);
    *location = builder_reserve(builder, side->batches * input->parts * input->lines * input->pitch);
    builder_point(builder, &job->to, *location);
}

static struct location place_witnesses(struct builder *builder, const struct arrangement *a,
                                       const struct side *side, struct repack_job *job)
{
    const struct location location =
        builder_reserve(builder, side->batches * a->schedule.slices * side->rows * 4);
    builder_point(builder, &job->witnesses, location);
    return location;
}

/* Whether Y is X, and would be rewritten in the same way. */
static bool shares_repack(const struct arrangement *a)
{
    return symmetry_is_square(a->problem) && a->x.repacked && a->y.repacked && a->x.k_major == a->y.k_major &&
           a->geometry.expansion == 1 && a->x.form == a->y.form;
}

struct split_marks repack_add_launch(struct builder *builder, const struct arrangement *a, enum form form)
{
    struct kernel_spec spec = spec_make(
        &repack_family, form == FORM_COPY ? type_of_size(dtype_bytes(a->spec.input)) : a->spec.input);
    spec.form = form;
    struct repack_params params = {0};
    builder_begin(builder, &spec, &params);
    if (repack_takes(&a->x, form))
        add_job(builder, a, &a->x, &params.jobs[0]);
    if (shares_repack(a))
        builder->operands[a->y.side.id] = builder->operands[a->x.side.id];
    else if (repack_takes(&a->y, form))
        add_job(builder, a, &a->y, &params.jobs[1]);
    int64_t blocks = (int64_t)params.jobs[0].tiles + params.jobs[1].tiles;
    struct split_marks marks = {.step_k = a->geometry.tile_k / a->geometry.expansion};
    if (form == FORM_SPLIT) {
        marks.flags = builder_reserve(builder, SPLIT_FLAGS);
        builder_point(builder, &params.flags, marks.flags);
        marks.x_witnesses = place_witnesses(builder, a, &a->x.side, &params.jobs[0]);
        marks.y_witnesses =
            shares_repack(a) ? marks.x_witnesses : place_witnesses(builder, a, &a->y.side, &params.jobs[1]);
        params.steps = a->schedule.steps;
        params.step_k = (unsigned)marks.step_k;
        params.slices = a->schedule.slices;
        blocks = smaller(blocks, SPLIT_FLAGS);
    }
    builder_end(builder, blocks, sizeof params);
    return marks;
}

static double job_microseconds(const struct arrangement *a, const struct input *input, enum form form)
{
    if (!repack_takes(input, form))
        return 0;
    const double read =
        (double)(input->side.batches * input->side.rows * a->problem->k) * dtype_bytes(a->spec.input);
    const bool transposes = (input->k_major ? input->side.k_stride : input->side.row_stride) != 1;
    return (read + input_bytes(input)) / 1e6 * (K(REPACK_PER_MB) + transposes * K(TRANSPOSE_PER_MB));
}

double repack_microseconds(const struct arrangement *a, enum form form)
{
    return K(REPACK_MICROSECONDS) +
           (job_microseconds(a, &a->x, form) + !shares_repack(a) * job_microseconds(a, &a->y, form)) *
               gpu_slowdowns(a->gpu).memory;
}
