#include "kernels/plan/arrange.h"

#include <limits.h>

#include "kernels/plan/arithmetic.h"
#include "kernels/plan/shapes.h"
#include "proto/dtype.h"

/* Stream-K cuts a tile into another part only if that saves more steps than adding the part takes. */
enum { STEPS_TO_ADD_A_PART = 3, PARTS_MAX = 16 };
/* Under this k, the parts that a split product drops would take up too much of SGEMM's error bound. */
enum { SPLIT_K_MIN = 32 };
/* Loads that keep memory busy between two launches, in lines for each block. The longer blocks run, the
 * further apart they end, and so the more they prefetch. Much more than this delays their first loads. */
enum { PREFETCHED_LINES_MIN = 192, PREFETCHED_LINES_MAX = 512, LINES_PER_PREFETCHED = 14, EARLY_LINES = 128 };
/* A short launch that leaves room for the next admits it this many lines before its end. */
enum { ADMISSION_LINES = 384, ADMITTING_LINES_MAX = 3072 };
enum { WARMED_STEPS = 4 };

int max_blocks_for(const struct gpu *gpu, int max_sms)
{
    /* The GPU spreads blocks over its SMs before it stacks them, so only their count limits the SMs. */
    return max_sms > 0 && max_sms < gpu->sm_count ? max_sms : INT_MAX;
}

static struct source source_of(const struct arrangement *a, enum operand_id id, bool k_major, int expansion)
{
    const struct side side = side_of(a->problem, id);
    const int size = dtype_bytes(a->geometry.stored);
    const int64_t length = k_major ? a->k : side.rows, lines = k_major ? side.rows : a->k;
    const int64_t step = k_major ? side.k_stride : side.row_stride,
                  pitch = (k_major ? side.row_stride : side.k_stride) * size;
    const bool aligned = a->problem->operands[id].alignment >= 16 && (lines == 1 || pitch % 16 == 0) &&
                         side.batch_stride * size % 16 == 0;
    const bool usable = a->geometry.form == FORM_COPY && (step == 1 || length == 1) &&
                        (aligned || a->spec.family == FAMILY_SKINNY);
    struct source source = {.side = side,
                            .k_major = k_major,
                            .repacked = !usable && a->spec.family != FAMILY_PORTABLE,
                            .rows = side.rows * expansion,
                            .pitch = pitch};
    /* Lines that start on L2's own 128 bytes load faster. */
    if (source.repacked || lines == 1)
        source.pitch = round_up(length * size, length * size >= 512 ? 128 : 32);
    return source;
}

static bool same_function(const struct kernel_spec *a, const struct kernel_spec *b)
{
    return a->output == b->output && a->c_type == b->c_type && a->bias_type == b->bias_type &&
           a->scaled == b->scaled && a->activation == b->activation;
}

static const char *mismatch(const struct arrangement *a, int slices)
{
    const struct problem *problem = a->problem;
    const struct kernel_spec *spec = &a->spec,
                             needed = spec_for_problem(spec->family, problem, spec->swapped);
    if (!spec_multiplies(spec))
        return "it is a helper, and multiplies nothing";
    if (spec->input != needed.input)
        return "it multiplies another type";
    if (spec->tf32 && !needed.tf32)
        return "it rounds to tf32, which was not asked for";
    if (a->geometry.form == FORM_SPLIT && problem->precision == GEMMD_PRECISION_STRICT)
        return "strict precision allows no tensor cores";
    if (a->geometry.form == FORM_SPLIT && problem->k < SPLIT_K_MIN)
        return "split f32 keeps SGEMM's error bound only from k = 32";
    if (slices > 1)
        return spec->stream_k ? "stream-K divides k by itself, and takes no slices" : NULL;
    if (!same_function(spec, &needed))
        return "its output type or its epilogue is not the problem's";
    const struct operand *d = &problem->operands[OPERAND_D];
    if (spec->family == FAMILY_SM90 && !spec->direct && spec->swapped != (d->layout == GEMMD_COLUMN_MAJOR))
        return spec->swapped ? "it stores D by columns" : "it stores D by rows";
    return NULL;
}

/* A store by tensor map moves whole 16-byte pieces. */
static bool can_map_out(const struct arrangement *a)
{
    const struct operand *d = &a->problem->operands[OPERAND_D];
    const int size = dtype_bytes(a->spec.output);
    if (a->geometry.strip_bytes == 0 || a->y.side.rows * size % 16)
        return false;
    return a->schedule.slices > 1 || (d->alignment >= 16 && d->ld * size % 16 == 0 &&
                                      (a->problem->batch == 1 || d->batch_stride * size % 16 == 0));
}

int64_t arrangement_capacity(const struct arrangement *a)
{
    const int cluster = a->geometry.cluster;
    const int64_t one_each = cluster > 1 ? a->gpu->active_clusters[cluster] : a->gpu->sm_count;
    return smaller(one_each * spec_resident_blocks(&a->geometry, a->gpu), a->max_blocks / cluster);
}

bool arrangement_is_crowded(const struct arrangement *a)
{
    return 2 * (int64_t)a->schedule.units > arrangement_capacity(a);
}

/* The tiles that do not fill a last wave are shared. Where the units allow it, each is cut into the same
 * number of parts: the units then pass through k together, and share their inputs in L2. */
static void share_tiles(struct schedule *s, int64_t capacity)
{
    int64_t shared = s->tiles % capacity, parts = 1;
    if (shared * s->steps > INT_MAX)
        shared = 0;
    while (parts * (parts + 1) * STEPS_TO_ADD_A_PART < s->steps && parts < PARTS_MAX)
        parts++;
    const bool even = shared > 0 && capacity / shared >= 2;
    s->shared_tiles = (unsigned)shared;
    s->sharing_units = (unsigned)smaller(shared * parts, even ? capacity / shared * shared : capacity);
    s->units = s->tiles > shared ? (unsigned)smaller(capacity, s->tiles) : s->sharing_units;
}

static const char *assign_units(struct arrangement *a)
{
    struct schedule *s = &a->schedule;
    const int64_t capacity = arrangement_capacity(a);
    if (capacity == 0)
        return "its cluster needs more SMs than are allowed";
    if (a->spec.split > 1) {
        if (s->steps / s->slices < (unsigned)a->spec.split)
            return "k has fewer steps than the blocks that would divide it";
        if ((int64_t)s->tiles * a->spec.split > a->max_blocks)
            return "split-K needs a cluster for each tile, which is more SMs than are allowed";
        s->units = s->tiles;
    } else if (a->spec.stream_k) {
        share_tiles(s, capacity);
    } else if (a->spec.family == FAMILY_SM90 && (s->tiles_along == 1 || s->tiles_across == 1)) {
        /* An operand that is read once arrives fastest through every SM. */
        s->units = (unsigned)smaller(s->tiles, capacity);
    } else if (a->spec.family == FAMILY_SM90) {
        /* No more units than make the same number of waves: the rest would only draw power. */
        s->units = (unsigned)divide_up(s->tiles, divide_up(s->tiles, capacity));
    } else {
        s->units = (unsigned)smaller(s->tiles, a->max_blocks);
    }
    return NULL;
}

/* A wave reads least when it is about as tall as it is wide. */
static void order_tiles(struct arrangement *a, const struct choice *wanted, int64_t tiles_m, int64_t tiles_n)
{
    struct schedule *s = &a->schedule;
    s->along_m = wanted->raster == RASTER_AUTO ? a->x.rows > a->y.rows : wanted->raster == RASTER_ALONG_M;
    s->tiles_along = (unsigned)(s->along_m ? tiles_m : tiles_n);
    s->tiles_across = (unsigned)(s->along_m ? tiles_n : tiles_m);
    const int64_t height = (int64_t)a->spec.tile_m * a->spec.cluster_m,
                  width = (int64_t)a->spec.tile_n * a->spec.cluster_n;
    const int64_t across = s->along_m ? width : height, wave_area = arrangement_capacity(a) * height * width;
    int64_t band = 1;
    while (band < CHOICE_SWIZZLE_MAX && band * across * band * across < wave_area * 7 / 8)
        band++;
    band = divide_up(s->tiles_across, larger(1, (s->tiles_across + band / 2) / band));
    s->band = (unsigned)smaller(wanted->swizzle ? wanted->swizzle : smaller(band, CHOICE_SWIZZLE_MAX),
                                s->tiles_across);
}

static bool is_constant(const struct arrangement *a, const struct source *source)
{
    return !source->repacked && a->problem->operands[source->side.id].constant;
}

static enum early_operand early_operand(const struct arrangement *a)
{
    if (is_constant(a, &a->x) && (a->x.rows >= a->y.rows || !is_constant(a, &a->y)))
        return EARLY_X;
    return is_constant(a, &a->y) ? EARLY_Y : EARLY_NONE;
}

/* Evicting an operand first helps only if that keeps all else in L2; otherwise it costs up to 6%. */
static bool is_streamed(const struct arrangement *a, const struct source *source, const struct source *other,
                        int64_t other_span)
{
    const int64_t results = a->problem->batch * a->problem->m * a->problem->n;
    const int64_t rest = other->side.batches * other->rows * a->k * dtype_bytes(a->geometry.stored) +
                         results * dtype_bytes(a->spec.output);
    return other->rows <= other_span && source->side.batches == a->problem->batch &&
           rest <= a->gpu->l2_bytes / 4;
}

/* The rows of a tile that no other cluster reads, and those that others read too. */
struct rows {
    int streamed, shared;
};

static void add_rows(struct rows *rows, const struct source *source, int tile_rows)
{
    if (source->read_once)
        rows->streamed += tile_rows;
    else
        rows->shared += (int)smaller(tile_rows, source->rows);
}

/* A block that receives much more than its weights cannot catch up with a long prefetch. */
static int prefetched_lines(const struct arrangement *a, struct rows rows, int64_t steps)
{
    if (a->early && (rows.shared > 64 || a->spec.cluster_m * a->spec.cluster_n > 1))
        return 0;
    if (rows.shared > 64)
        return PREFETCHED_LINES_MIN;
    const int64_t lines = smaller(steps * rows.streamed / LINES_PER_PREFETCHED, PREFETCHED_LINES_MAX);
    return (int)larger(PREFETCHED_LINES_MIN, lines + (a->early ? 0 : EARLY_LINES));
}

static int admission_steps(const struct arrangement *a, struct rows rows, int64_t steps)
{
    const bool brief = a->schedule.tiles == a->schedule.units && steps * rows.streamed <= ADMITTING_LINES_MAX;
    const bool mostly_streamed = rows.streamed > 0 && rows.streamed > 2 * rows.shared;
    if (!brief || !mostly_streamed || steps <= a->spec.stages || arrangement_is_crowded(a))
        return 0;
    return (int)smaller(steps - a->spec.stages, 1 + ADMISSION_LINES / rows.streamed);
}

/* A launch that starts long before its turn would wait with a full ring, and then leave memory idle until
 * that had begun to drain. So one that has more to load does it early only if it starts as its predecessor
 * ends, for want of room beside it. One that is only admitted then gains more from prefetching alone. */
static void time_loads(struct arrangement *a)
{
    const struct kernel_spec *spec = &a->spec;
    const struct schedule *s = &a->schedule;
    a->x.read_once = is_streamed(a, &a->x, &a->y, (int64_t)spec->tile_n * spec->cluster_n);
    a->y.read_once = is_streamed(a, &a->y, &a->x, (int64_t)spec->tile_m * spec->cluster_m);
    struct rows rows = {0};
    add_rows(&rows, &a->x, spec->tile_m);
    add_rows(&rows, &a->y, spec->tile_n);
    const int64_t steps = s->steps / s->slices / (unsigned)spec->split * divide_up(s->tiles, s->units);
    a->admission_steps = admission_steps(a, rows, steps);
    const bool starts_late = a->admission_steps || arrangement_is_crowded(a);
    if (arrangement_is_crowded(a) || steps <= spec->stages)
        a->early = early_operand(a);
    if (starts_late && rows.streamed) {
        a->prefetched_lines = (int)smaller(prefetched_lines(a, rows, steps), steps * rows.streamed);
        a->prefetched_steps = (int)divide_up(a->prefetched_lines, rows.streamed);
    }
    if (!rows.streamed && a->problem->batch == 1)
        a->warmed_steps = steps <= 2 * WARMED_STEPS ? (int)steps : WARMED_STEPS;
}

const char *arrange(const struct problem *problem, const struct gpu *gpu, int max_sms,
                    const struct kernel_spec *spec, const struct choice *wanted, struct arrangement *a)
{
    const int slices = wanted->slices > 1 ? wanted->slices : 1;
    *a = (struct arrangement){.problem = problem, .gpu = gpu, .max_blocks = max_blocks_for(gpu, max_sms)};
    a->spec = slices > 1 ? spec_for_slices(spec, gpu) : *spec;
    a->geometry = spec_geometry(&a->spec);
    const char *refusal = mismatch(a, slices);
    if (refusal || (refusal = spec_misfit(&a->spec, gpu)))
        return refusal;

    a->k = problem->k * a->geometry.expansion;
    a->x = source_of(a, spec->swapped ? OPERAND_B : OPERAND_A, spec->x_k_major, 1);
    a->y = source_of(a, spec->swapped ? OPERAND_A : OPERAND_B, spec->y_k_major, a->geometry.expansion);
    const int64_t tiles_m = divide_up(a->x.rows, (int64_t)spec->tile_m * spec->cluster_m);
    const int64_t tiles_n = divide_up(a->y.rows, (int64_t)spec->tile_n * spec->cluster_n);
    const int64_t tiles = tiles_m * tiles_n * problem->batch * slices,
                  steps = divide_up(a->k, a->geometry.tile_k);
    if (larger(larger(a->k, larger(a->x.rows, a->y.rows)) *
                   (spec->input == GEMMD_CF64 && spec->family == FAMILY_SM90 ? 2 : 1),
               larger(tiles, problem->batch * a->geometry.parts)) > PROBLEM_EXTENT_MAX)
        return "it would count more than 2^31 tiles, rows or batches";
    if (slices > steps)
        return "k has fewer steps than slices";
    a->schedule =
        (struct schedule){.tiles = (unsigned)tiles, .steps = (unsigned)steps, .slices = (unsigned)slices};
    a->out_mapped = can_map_out(a);
    order_tiles(a, wanted, tiles_m, tiles_n);
    refusal = assign_units(a);
    if (!refusal && spec->family == FAMILY_SM90)
        time_loads(a);
    return refusal;
}
