/* Which specs are offered for a problem, and how one of them would run it. */
#include "kernels/plan/arrange.h"

#include <limits.h>

#include "kernels/common/groups.h"
#include "kernels/families/table.h"

enum { NARROW_MAX = 128 }; /* the widest side that a narrow shape is stretched to */

/* Reads each operand as it lies where the shape can; otherwise the operand is repacked to be k-major. */
static bool apply_shape(const struct kernel_shape *shape, const struct problem *problem,
                        const struct gpu *gpu, struct kernel_spec *spec)
{
    spec->tile_m = shape->tile_m;
    spec->tile_n = shape->tile_n;
    spec->own_m = shape->own_m;
    spec->own_n = shape->own_n;
    spec->cluster_m = shape->cluster_m;
    spec->cluster_n = shape->cluster_n;
    spec->split = shape->split;
    spec->blocks_per_sm = shape->blocks_per_sm;
    spec->stream_k = shape->options & OPTION_STREAM_K;
    spec->pingpong = shape->options & OPTION_PINGPONG;
    spec->widens = shape->options & OPTION_WIDEN;
    spec->raw = shape->options & OPTION_RAW;
    spec->direct = shape->options & OPTION_DIRECT;
    const bool is_double = spec->input == GEMMD_F64 || spec->input == GEMMD_CF64;
    if ((shape->only_double && !is_double) || spec_geometry(spec).needs & ~gpu->features)
        return false;
    if (spec->family->suits && !spec->family->suits(spec, problem))
        return false;
    const bool any_layout = !(spec->family->options & OPTION_LAYOUTS), swapped = spec->swapped;
    for (int turned = 0; turned < 4; turned++) { /* neither, Y, X, both */
        spec->x_k_major =
            any_layout || turned & 2 || side_of(problem, swapped ? OPERAND_B : OPERAND_A).k_stride == 1;
        spec->y_k_major =
            any_layout || turned & 1 || side_of(problem, swapped ? OPERAND_A : OPERAND_B).k_stride == 1;
        if (spec->grouping == GEMMD_GROUP_K && !any_layout)
            spec->x_k_major = spec->y_k_major = false;
        spec->stages = spec_most_stages(spec, gpu);
        if (spec->stages >= spec->family->least_stages && !spec_why_unbuildable(spec))
            return true;
    }
    return false;
}

static bool takes_b(const struct family *family, const struct problem *problem)
{
    return dtype_is_packed(problem->operands[OPERAND_B].type) == !!(family->options & OPTION_PACKED);
}

static bool is_offered(const struct family *family, const struct problem *problem, const struct gpu *gpu)
{
    const gemmd_type input = problem->operands[OPERAND_A].type;
    const bool strict =
        problem->precision == GEMMD_PRECISION_STRICT && (input == GEMMD_F32 || input == GEMMD_CF32);
    return takes_b(family, problem) && !(strict && family->tensor_cores) &&
           !(gpu->features & family->superseded_by);
}

/* Smaller products never repay the rewriting of their operands, on any GPU. */
static gemmd_type offered_via(const struct problem *problem)
{
    const gemmd_type via = spec_narrow_type(problem->operands[OPERAND_A].type);
    const gemmd_precision needed = via == GEMMD_S8 ? GEMMD_PRECISION_DEFAULT : GEMMD_PRECISION_FAST;
    const bool large = smaller(problem->m, problem->n) >= 128 && problem->k >= (via == GEMMD_S8 ? 128 : 512);
    return large && problem->precision == needed ? via : GEMMD_TYPE_DEFAULT;
}

static bool is_listed(const struct kernel_shape *listed, const struct kernel_shape *shape)
{
    for (; listed->tile_m; listed++)
        if (listed->tile_m == shape->tile_m && listed->tile_n == shape->tile_n &&
            listed->split == shape->split && listed->options == shape->options && !listed->only_double)
            return true;
    return false;
}

/* Such widths need direct stores, which only a thin product or a very deep one can afford. A thin one then
 * takes its weights through nearly every SM. */
static bool fit_width(struct kernel_shape *shape, const struct problem *problem, const struct gpu *gpu,
                      bool swapped)
{
    enum { GRAIN = 8, THIN_MIN = 24, THIN_MAX = 128, DEEP_MIN = 96, DEEP_MAX = 192, DEEP_K = 8192 };
    const int64_t rows = swapped ? problem->n : problem->m, columns = swapped ? problem->m : problem->n;
    const int64_t across = gpu->sm_count / shape->split / problem->batch / divide_up(rows, shape->tile_m);
    if (!across || dtype_bytes(problem->operands[OPERAND_A].type) > 2 || problem->grouping || problem->gate)
        return false;
    const int64_t width = round_up(divide_up(columns, across), GRAIN);
    const bool pays = shape->options & OPTION_TURNED
                          ? problem->k >= DEEP_K && across > 1 && width >= DEEP_MIN && width <= DEEP_MAX
                          : round_up(rows, 64) == shape->tile_m && width >= THIN_MIN && width <= THIN_MAX;
    shape->tile_n = pays ? (int)width : 0;
    return pays;
}

static void visit_shapes(const struct family *family, bool narrow, const struct problem *problem,
                         const struct gpu *gpu, spec_visitor *visit, void *context)
{
    const bool swapped = narrow ? problem->m < problem->n : is_by_columns(problem);
    const int64_t width =
        smaller(problem->m, problem->n) * (problem->operands[OPERAND_A].type == GEMMD_CF32 ? 2 : 1);
    const struct kernel_shape *listed = narrow ? family->narrow_shapes : family->shapes;
    if (!listed || !is_offered(family, problem, gpu) || (narrow && width > NARROW_MAX))
        return;
    for (; listed->tile_m; listed++) {
        struct kernel_shape shape = *listed;
        const bool turned = shape.options & OPTION_TURNED;
        if (!shape.tile_n &&
            (!fit_width(&shape, problem, gpu, swapped != turned) || is_listed(family->shapes, &shape)))
            continue;
        while (narrow && shape.tile_n < width)
            shape.tile_n *= 2;
        const bool general_shapes_cover = narrow && swapped == is_by_columns(problem) && shape.tile_n >= 64;
        for (int way = 0; way < 4 && !general_shapes_cover; way++) {
            struct kernel_spec spec = spec_for_problem(family, problem, swapped != turned);
            spec.triangle = way & 1;
            spec.via = way & 2 ? offered_via(problem) : GEMMD_TYPE_DEFAULT;
            if ((way && narrow) || (way & 1 && !symmetry_is_triangle(problem)) || (way & 2 && !spec.via))
                continue;
            if (apply_shape(&shape, problem, gpu, &spec))
                visit(&spec, context);
        }
    }
}

/* Narrow shapes are stretched over A's rows, and the others serve more. A family builds only one of the two
 * ways round. */
static void visit_packed_shapes(const struct family *family, bool narrow, const struct problem *problem,
                                const struct gpu *gpu, spec_visitor *visit, void *context)
{
    const struct kernel_shape *listed = narrow ? family->narrow_shapes : family->shapes;
    if (!listed || !is_offered(family, problem, gpu) ||
        (narrow ? problem->m > NARROW_MAX : problem->m <= NARROW_MAX / 2))
        return;
    for (; listed->tile_m; listed++)
        for (int swapped = 0; swapped <= 1; swapped++) {
            struct kernel_shape shape = *listed;
            while (narrow && shape.tile_n < problem->m)
                shape.tile_n *= 2, shape.own_n *= 2;
            if (problem->grouping) /* the host does not know how many tiles there are to share */
                shape.options &= ~(unsigned)OPTION_STREAM_K;
            struct kernel_spec spec = spec_for_problem(family, problem, swapped);
            if (apply_shape(&shape, problem, gpu, &spec))
                visit(&spec, context);
        }
}

void shapes_for_problem(const struct problem *problem, const struct gpu *gpu, spec_visitor *visit,
                        void *context)
{
    for (int narrow = 0; narrow <= 1; narrow++)
        for (const struct family *const *family = families; *family; family++)
            ((*family)->options & OPTION_PACKED ? visit_packed_shapes : visit_shapes)(
                *family, narrow, problem, gpu, visit, context);
}

int max_blocks_for(const struct gpu *gpu, int max_sms)
{
    /* The GPU spreads blocks over its SMs before it stacks them, so only their count limits the SMs. */
    return max_sms > 0 && max_sms < gpu->sm_count ? max_sms : INT_MAX;
}

static struct input stored_input(const struct arrangement *a, enum operand_id id)
{
    const struct geometry *g = &a->geometry;
    struct input input = {.side = side_of(a->problem, id),
                          .form = g->form,
                          .stored = g->stored,
                          .parts = g->parts,
                          .tile_k = g->tile_k,
                          .k = a->k};
    if (a->spec.raw && (id == OPERAND_B) == a->spec.swapped) {
        input.form = FORM_COPY;
        input.stored = a->spec.input;
        input.parts = 1;
        input.tile_k /= g->expansion;
        input.k = a->problem->k;
    }
    return input;
}

static struct input input_of(const struct arrangement *a, enum operand_id id, bool k_major, int expansion)
{
    struct input input = stored_input(a, id);
    const struct side side = input.side;
    input.rows = side.rows * expansion;
    input.k_major = k_major || (id == OPERAND_B && a->spec.weights);
    if (id == OPERAND_B && a->spec.weights)
        return input;
    const int size = dtype_bytes(input.stored);
    const int64_t length = k_major ? input.k : side.rows, lines = k_major ? side.rows : input.k;
    const int64_t step = k_major ? side.k_stride : side.row_stride,
                  pitch = (k_major ? side.row_stride : side.k_stride) * size;
    const int unit = a->spec.family->alignment;
    const bool aligned = !unit || (a->problem->operands[id].alignment >= unit &&
                                   (lines == 1 || pitch % unit == 0) && side.batch_stride * size % unit == 0);
    const bool usable = input.form == FORM_COPY && (step == 1 || length == 1) && aligned;
    input.repacked = !usable && a->spec.family->options & OPTION_LAYOUTS && !a->spec.family->any_strides;
    input.lines = k_major ? input.rows : input.k;
    /* Lines that start on L2's own 128 bytes load faster. */
    input.pitch =
        input.repacked || lines == 1 ? round_up(length * size, length * size >= 512 ? 128 : 32) : pitch;
    return input;
}

static bool same_function(const struct kernel_spec *a, const struct kernel_spec *b)
{
#define AND_EQUAL(type, name) &&a->name == b->name
    return true SPEC_EPILOGUE(AND_EQUAL);
}

static const char *why_wrong_for_problem(const struct arrangement *a, int slices)
{
    const struct problem *problem = a->problem;
    const struct kernel_spec *spec = &a->spec,
                             needed = spec_for_problem(spec->family, problem, spec->swapped);
    if (!spec_multiplies(spec))
        return "it is a helper, and multiplies nothing";
    if (spec->input != needed.input || spec->weights != needed.weights)
        return "it multiplies another type";
    if (spec->triangle && !symmetry_is_triangle(problem))
        return "it computes one triangle, which is for a matrix times its own transpose";
    if (spec->tf32 && !needed.tf32)
        return "it rounds to tf32, which was not asked for";
    if (spec->via == GEMMD_F16 && problem->precision != GEMMD_PRECISION_FAST)
        return "it multiplies two f16 parts, which takes the precision 'fast'";
    if (slices > 1 && spec->via)
        return "a product by way of another type takes no slices";
    if (spec->grouping != problem->grouping)
        return "its grouping is not the problem's";
    if (spec->gathers && !problem->top_k)
        return "it gathers, which is for the first product of a layer of experts";
    if (slices > 1 && problem->gate)
        return "a gate in the epilogue takes no slices";
    if (slices > 1)
        return spec->stream_k ? "stream-K divides k by itself, and takes no slices" : NULL;
    return same_function(spec, &needed) ? NULL : "its output type or its epilogue is not the problem's";
}

/* A wave reads least when it is about as tall as it is wide. */
static void order_tiles(struct arrangement *a, const struct preference *wanted, int64_t tiles_m,
                        int64_t tiles_n)
{
    struct schedule *s = &a->schedule;
    const bool by_rows = a->k <= a->spec.family->row_order_k && !a->spec.triangle;
    s->along_m = wanted->raster == GEMMD_RASTER_AUTO ? !by_rows && a->x.rows > a->y.rows
                                                     : wanted->raster == GEMMD_RASTER_ALONG_M;
    s->tiles_along = (unsigned)(s->along_m ? tiles_m : tiles_n);
    s->tiles_across = (unsigned)(s->along_m ? tiles_n : tiles_m);
    if (a->spec.triangle) {
        s->along_m = (a->problem->symmetry == SYMMETRY_LOWER) != a->spec.swapped;
        schedule_fold(&s->tiles_along, &s->tiles_across);
    }
    const int64_t height = (int64_t)a->spec.tile_m * a->spec.cluster_m,
                  width = (int64_t)a->spec.tile_n * a->spec.cluster_n;
    const int64_t across = s->along_m ? width : height, wave_area = arrangement_capacity(a) * height * width;
    int64_t band = 1;
    while (!by_rows && band < CHOICE_SWIZZLE_MAX && band * across * band * across < wave_area * 7 / 8)
        band++;
    band = divide_up(s->tiles_across, larger(1, (s->tiles_across + band / 2) / band));
    s->band = (unsigned)smaller(wanted->swizzle ? wanted->swizzle : smaller(band, CHOICE_SWIZZLE_MAX),
                                s->tiles_across);
}

/* The rows of A in a band of a group: few enough to stay in L2 while the weights pass. */
enum { GROUP_BAND_ROWS = 2048 };

/* Counts the most tiles that any offsets could give, as groups.h numbers them. */
static const char *order_slots(struct arrangement *a, int64_t weight_tiles)
{
    struct schedule *s = &a->schedule;
    const int rows = spec_slot_rows(&a->spec);
    s->tiles_along = (unsigned)weight_tiles;
    s->tiles_across = group_slots_max((int)a->problem->m, (int)a->problem->batch, (unsigned)rows);
    if (weight_tiles * s->tiles_across > PROBLEM_EXTENT_MAX)
        return "it would count more than 2^31 tiles, rows or batches";
    s->tiles = s->tiles_along * s->tiles_across;
    s->units = (unsigned)smaller(s->tiles, a->max_blocks);
    s->band = (unsigned)divide_up(GROUP_BAND_ROWS, rows);
    return NULL;
}

const char *arrange(const struct problem *problem, const struct gpu *gpu, const struct kernel_spec *spec,
                    const struct preference *wanted, struct arrangement *a)
{
    const int slices = wanted->slices > 1 ? wanted->slices : 1;
    *a = (struct arrangement){
        .problem = problem, .gpu = gpu, .max_blocks = max_blocks_for(gpu, wanted->max_sms)};
    a->spec = *spec;
    a->geometry = spec_geometry(&a->spec);
    const char *refusal = why_wrong_for_problem(a, slices);
    if (refusal || (refusal = spec_why_unfit_for_gpu(&a->spec, gpu)))
        return refusal;

    const bool groups_rows = spec->grouping == GEMMD_GROUP_ROWS;
    a->k = problem->k * a->geometry.expansion;
    a->x = input_of(a, spec->swapped ? OPERAND_B : OPERAND_A, spec->x_k_major, 1);
    a->y = input_of(a, spec->swapped ? OPERAND_A : OPERAND_B, spec->y_k_major, a->geometry.expansion);
    const int64_t tiles_m = divide_up(a->x.rows, (int64_t)spec->tile_m * spec->cluster_m);
    const int64_t tiles_n = divide_up(a->y.rows, (int64_t)spec->tile_n * spec->cluster_n);
    const int64_t tiles = (spec->triangle ? tiles_m * (tiles_m + 1) / 2 : tiles_m * tiles_n) *
                          (groups_rows ? 1 : problem->batch) * slices,
                  steps = divide_up(a->k, a->geometry.tile_k);
    if (larger(larger(a->k, larger(a->x.rows, a->y.rows)),
               larger(tiles, problem->batch * a->geometry.parts)) > PROBLEM_EXTENT_MAX)
        return "it would count more than 2^31 tiles, rows or batches";
    if (slices > steps)
        return "k has fewer steps than slices";
    a->schedule = (struct schedule){.tiles = (unsigned)tiles,
                                    .steps = (unsigned)steps,
                                    .slices = (unsigned)slices,
                                    .units = (unsigned)smaller(tiles, a->max_blocks)};
    order_tiles(a, wanted, tiles_m, tiles_n);
    if (groups_rows && (refusal = order_slots(a, spec->swapped ? tiles_m : tiles_n)))
        return refusal;
    if (arrangement_capacity(a) == 0)
        return "its cluster needs more SMs than are allowed";
    return spec->family->arrange ? spec->family->arrange(a) : NULL;
}
