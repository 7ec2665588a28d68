/* Deals tiles to persistent blocks, and decides what a launch loads while the launch before it is ending.
 *
 * With programmatic dependent launch (PDL), a launch may start once every block of the previous one has
 * triggered it, and then waits before it touches anything that the previous one may write. Until then it may
 * load a constant operand into its stages, and prefetch any operand to L2. */
#include <limits.h>

#include "kernels/families/sm90/parts.h"

/* Stream-K cuts a tile into another part only if that saves more steps than adding the part takes. */
enum { STEPS_TO_ADD_A_PART = 3, PARTS_MAX = 16 };
/* If another stream holds some SMs, the last units start only as others end, and nobody can take over their
 * shares. So they get none in a product that is too long to miss them. */
enum { LONG_WAVES = 8, UNITS_PER_SPARED = 16 };
/* Loads that keep memory busy between two launches, in lines for each block. The longer blocks run, the
 * further apart they end, and so the more they prefetch. Much more than this delays their first loads. */
enum { PREFETCHED_LINES_MIN = 192, PREFETCHED_LINES_MAX = 512, LINES_PER_PREFETCHED = 14, EARLY_LINES = 128 };
/* A short launch that leaves room for the next triggers it this many lines before its end. */
enum { TRIGGER_LINES = 384, TRIGGERING_LINES_MAX = 3072 };
enum { WARMED_STEPS = 4 };

/* A store by tensor map moves whole 16-byte pieces. */
static bool can_map_out(const struct arrangement *a)
{
    const struct operand *d = &a->problem->operands[OPERAND_D];
    const int size = dtype_bytes(a->spec.output);
    if (a->geometry.strip_bytes == 0 || a->y.side.rows / (a->spec.gate ? 2 : 1) * size % 16)
        return false;
    return a->schedule.slices > 1 || (d->alignment >= 16 && d->ld * size % 16 == 0 &&
                                      (a->problem->batch == 1 || d->batch_stride * size % 16 == 0));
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
    const int64_t spared = s->tiles >= LONG_WAVES * capacity ? capacity / UNITS_PER_SPARED : 0,
                  sharers = larger(shared, capacity - spared);
    const bool even = shared > 0 && sharers / shared >= 2;
    s->shared_tiles = (unsigned)shared;
    s->sharing_units = (unsigned)smaller(shared * parts, even ? sharers / shared * shared : sharers);
    s->units = s->tiles > shared ? (unsigned)smaller(capacity, s->tiles) : s->sharing_units;
}

const char *sm90_split_tiles(struct arrangement *a)
{
    struct schedule *s = &a->schedule;
    if (s->steps / s->slices < (unsigned)a->spec.split)
        return "k has fewer steps than the blocks that would divide it";
    if ((int64_t)s->tiles * a->spec.split > a->max_blocks)
        return "split-K needs a cluster for each tile, which is more SMs than are allowed";
    s->units = s->tiles;
    return NULL;
}

static const char *assign_units(struct arrangement *a)
{
    struct schedule *s = &a->schedule;
    const int64_t capacity = arrangement_capacity(a);
    if (a->spec.split > 1)
        return sm90_split_tiles(a);
    if (a->spec.stream_k) {
        share_tiles(s, capacity);
    } else if (s->tiles_along == 1 || s->tiles_across == 1 || a->spec.grouping) {
        /* An operand that is read once arrives fastest through every SM. Groups have unknown waves. */
        s->units = (unsigned)smaller(s->tiles, capacity);
    } else {
        /* No more units than make the same number of waves: the rest would only draw power. */
        s->units = (unsigned)divide_up(s->tiles, divide_up(s->tiles, capacity));
    }
    return NULL;
}

static bool is_constant(const struct arrangement *a, const struct input *input)
{
    return !input->repacked && a->problem->operands[input->side.id].constant;
}

static enum early_operand early_operand(const struct arrangement *a)
{
    if (is_constant(a, &a->x) && (a->x.rows >= a->y.rows || !is_constant(a, &a->y)))
        return EARLY_X;
    return is_constant(a, &a->y) ? EARLY_Y : EARLY_NONE;
}

/* Evicting an operand first helps only if that keeps all else in L2; otherwise it costs up to 6%. */
static bool is_streamed(const struct arrangement *a, const struct input *input, const struct input *other,
                        int64_t other_span)
{
    const int64_t results = a->problem->batch * a->problem->m * a->problem->n;
    const int64_t rest = other->side.batches * other->rows * other->k * dtype_bytes(other->stored) +
                         results * dtype_bytes(a->spec.output);
    return other->rows <= other_span && input->side.batches == a->problem->batch &&
           rest <= a->gpu->l2_bytes / 4;
}

/* The rows of a tile that no other cluster reads, and those that others read too. */
struct rows {
    int streamed, shared;
};

static void add_rows(struct rows *rows, const struct input *input, int tile_rows)
{
    if (input->read_once)
        rows->streamed += tile_rows;
    else
        rows->shared += (int)smaller(tile_rows, input->rows);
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

static int trigger_steps(const struct arrangement *a, struct rows rows, int64_t steps)
{
    const bool brief =
        a->schedule.tiles == a->schedule.units && steps * rows.streamed <= TRIGGERING_LINES_MAX;
    const bool mostly_streamed = rows.streamed > 0 && rows.streamed > 2 * rows.shared;
    if (!brief || !mostly_streamed || steps <= a->spec.stages || arrangement_fills_gpu(a))
        return 0;
    return (int)smaller(steps - a->spec.stages, 1 + TRIGGER_LINES / rows.streamed);
}

/* A launch that started long before the previous one ended would wait with a full ring, and leave memory idle
 * until the ring began to drain. So stages are loaded early only if the ring holds all of k, or if the launch
 * fills the GPU and so cannot start until the previous one ends. A launch that is triggered late only
 * prefetches. */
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
    a->trigger_steps = trigger_steps(a, rows, steps);
    const bool starts_late = a->trigger_steps || arrangement_fills_gpu(a);
    if (arrangement_fills_gpu(a) || steps <= spec->stages)
        a->early = early_operand(a);
    if (starts_late && rows.streamed) {
        a->prefetched_lines = (int)smaller(prefetched_lines(a, rows, steps), steps * rows.streamed);
        a->prefetched_steps = (int)divide_up(a->prefetched_lines, rows.streamed);
    }
    if (!rows.streamed && a->problem->batch == 1)
        a->warmed_steps = steps <= 2 * WARMED_STEPS ? (int)steps : WARMED_STEPS;
}

/* Nothing is loaded early unless a layer's plan says so, since the launch before may write the table. */
static void stream_weights(struct arrangement *a)
{
    const struct problem *problem = a->problem;
    const int64_t rest = problem->m * (problem->k + problem->n) * dtype_bytes(a->geometry.stored);
    (a->spec.swapped ? &a->x : &a->y)->read_once =
        a->spec.grouping == GEMMD_GROUP_ROWS && 2 * problem->m <= problem->batch * spec_slot_rows(&a->spec) &&
        rest <= a->gpu->l2_bytes / 4;
}

static const char *why_wrong_for_layer(const struct arrangement *a)
{
    const struct input *weights = a->spec.swapped ? &a->x : &a->y;
    if (a->spec.grouping == GEMMD_GROUP_K && a->k < 2 * (int64_t)a->geometry.tile_k)
        return "its groups of k need two whole steps in all";
    if (a->spec.gate && !a->spec.direct && !a->out_mapped)
        return "with a gate, it stores only rows that start and end on 16 bytes";
    if (spec_is_halved(&a->spec) && !weights->k_major && weights->rows % 16)
        return "the up columns do not start on 16 bytes";
    return NULL;
}

const char *sm90_arrange(struct arrangement *a)
{
    if (a->schedule.slices == 1 && !a->spec.direct && a->spec.swapped != is_by_columns(a->problem))
        return a->spec.swapped ? "it stores D by columns" : "it stores D by rows";
    /* A tensor map counts cf64 as pairs of f64. */
    if (a->spec.input == GEMMD_CF64 && 2 * larger(a->k, larger(a->x.rows, a->y.rows)) > PROBLEM_EXTENT_MAX)
        return "it would count more than 2^31 tiles, rows or batches";
    a->out_mapped = can_map_out(a);
    const char *refusal = why_wrong_for_layer(a);
    if (refusal || (refusal = assign_units(a)))
        return refusal;
    if (a->spec.grouping)
        stream_weights(a);
    else
        time_loads(a);
    return NULL;
}
