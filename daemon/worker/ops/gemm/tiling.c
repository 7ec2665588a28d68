#include "daemon/worker/ops/gemm/tiling.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "proto/error.h"

enum {
    PANEL_UNIT = 256, /* a multiple of every kernel's tile, so that only the last panel has ragged tiles */
    SIZE_MIN = 16,    /* keeps every part of a resident operand aligned to 16 bytes */
    DEPTH_MIN = 4096, /* k is cut to shorten a turn only while it is longer than this */
    SQUARE_DEPTH_BYTES = 4096, /* a shallower panel spends its time on passing the sums through memory */
    PANELS_WANTED = 16 /* the last panel's product and download overlap nothing, so they should be short */
};
static const double PANEL_BYTES_MIN = 2 << 20, PANEL_BYTES_MAX = 32 << 20;

struct strided_bytes panel_strided(const struct panel *panel, const struct problem *problem,
                                   enum operand_id id)
{
    const struct operand part = operand_part(problem, id, panel->size);
    struct strided_bytes bytes = operand_strided(&part, panel->size[AXIS_BATCH]);
    bytes.offset = operand_part_offset(problem, id, panel->start);
    return bytes;
}

static struct operand panel_sums(const struct panel *panel, const struct problem *problem)
{
    struct operand sums = operand_part(problem, OPERAND_D, panel->size);
    const gemmd_type accumulator = dtype_accumulator(problem->operands[OPERAND_A].type);
    sums.type = accumulator == GEMMD_S32 && sums.type != GEMMD_S32 ? GEMMD_F32 : accumulator;
    return sums;
}

static enum symmetry panel_symmetry(const struct panel *panel, const struct problem *problem)
{
    if (!symmetry_is_square(problem))
        return problem->symmetry;
    const int64_t below = panel->start[AXIS_M] - panel->start[AXIS_N];
    if (symmetry_is_triangle(problem))
        return below ? SYMMETRY_NONE : problem->symmetry;
    if (below)
        return below > 0 ? SYMMETRY_BELOW : SYMMETRY_ABOVE;
    /* With nothing else added, the sums that a later panel takes as its C are symmetric. */
    return symmetry_needs_buffer(problem) ? SYMMETRY_WHOLE : SYMMETRY_LOWER;
}

struct problem panel_problem(const struct panel *panel, const struct problem *problem)
{
    struct problem part = problem_part(problem, panel->size);
    part.symmetry = panel_symmetry(panel, problem);
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (!problem_uses(problem, id) && operand_info(problem, id)->role != ROLE_FACTOR)
            part.operands[id] = (struct operand){0};
    if (!panel->opens) {
        part.operands[OPERAND_C] = panel_sums(panel, problem);
        part.beta[0] = 1;
        part.beta[1] = 0;
    }
    if (!panel->closes) {
        part.operands[OPERAND_D] = panel_sums(panel, problem);
        part.operands[OPERAND_BIAS] = (struct operand){0};
        part.activation = GEMMD_IDENTITY;
    }
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (part.operands[id].type)
            operand_compact(&part.operands[id], part.batch);
    return part;
}

static bool is_triangular(const struct tiling *tiling)
{
    return tiling->symmetry == SYMMETRY_LOWER || tiling->symmetry == SYMMETRY_UPPER;
}

static int64_t triangle_blocks(int64_t side)
{
    return side * (side + 1) / 2;
}

/* From a number among a triangle's panels to that panel's number among the whole square's. */
static int64_t index_in_square(const struct tiling *tiling, int64_t index)
{
    const int64_t side = tiling->count[AXIS_M], depth = tiling->count[AXIS_K];
    const int64_t batch = index / depth / triangle_blocks(side),
                  block = index / depth % triangle_blocks(side);
    const int64_t far = (int64_t)((sqrt(8 * (double)block + 1) - 1) / 2), near = block - triangle_blocks(far);
    const bool far_is_outer = (tiling->symmetry == SYMMETRY_LOWER) == (tiling->order[1] == AXIS_M);
    return ((batch * side + (far_is_outer ? far : near)) * side + (far_is_outer ? near : far)) * depth +
           index % depth;
}

static struct panel panel_at(const struct tiling *tiling, const int64_t steps[AXIS_COUNT])
{
    struct panel panel;
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        panel.start[axis] = steps[axis] * tiling->size[axis];
        panel.size[axis] = MIN(tiling->size[axis], tiling->extent[axis] - panel.start[axis]);
    }
    panel.opens = panel.start[AXIS_K] == 0;
    panel.closes = panel.start[AXIS_K] + panel.size[AXIS_K] == tiling->extent[AXIS_K];
    return panel;
}

struct panel tiling_panel(const struct tiling *tiling, int64_t index)
{
    int64_t steps[AXIS_COUNT] = {0};
    index = is_triangular(tiling) ? index_in_square(tiling, index) : index;
    for (int level = AXIS_COUNT - 1; level >= 0; level--) {
        const enum axis axis = tiling->order[level];
        steps[axis] = index % tiling->count[axis];
        index /= tiling->count[axis];
    }
    return panel_at(tiling, steps);
}

/* Visits the first, second and last steps of each loop. The second is the first to lie in the middle of k, or
 * off the diagonal. Returns false after the last visit. */
static bool step_to_next_sample(const struct tiling *tiling, int64_t steps[AXIS_COUNT])
{
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        const int64_t last = tiling->count[axis] - 1;
        if (steps[axis] < last) {
            steps[axis] = steps[axis] ? last : 1;
            return true;
        }
        steps[axis] = 0;
    }
    return false;
}

int tiling_samples(const struct tiling *tiling, struct panel samples[TILING_SAMPLES_MAX])
{
    int64_t steps[AXIS_COUNT] = {0};
    int count = 0;
    do {
        const int64_t below = steps[AXIS_M] - steps[AXIS_N];
        if (!below || tiling->symmetry != (below > 0 ? SYMMETRY_UPPER : SYMMETRY_LOWER))
            samples[count++] = panel_at(tiling, steps);
    } while (step_to_next_sample(tiling, steps));
    return count;
}

bool tiling_steps_through(const struct tiling *tiling, const struct problem *problem, enum operand_id id,
                          enum axis axis)
{
    return tiling->count[axis] > 1 &&
           (axis == AXIS_BATCH ? problem->operands[id].batch_stride != 0 : operand_spans(problem, id, axis));
}

int64_t tiling_period(const struct tiling *tiling, const struct problem *problem, enum operand_id id)
{
    int64_t period = 1;
    for (int level = AXIS_COUNT - 1; level >= 0; level--) {
        const enum axis axis = tiling->order[level];
        if (tiling_steps_through(tiling, problem, id, axis) ||
            (is_triangular(tiling) && level == 2 && tiling->count[axis] > 1))
            break;
        period *= tiling->count[axis];
    }
    return period;
}

int tiling_buffers(const struct tiling *tiling, const struct problem *problem, enum operand_id id)
{
    const bool reads_a = id == OPERAND_B && symmetry_is_square(problem) && tiling->count[AXIS_M] == 1;
    if (!problem_uses(problem, id) || reads_a)
        return 0;
    const int64_t period = tiling_period(tiling, problem, id);
    return (int)MIN(tiling->panels / period, period == 1 ? TILING_BUFFERS_MAX : 2);
}

int64_t tiling_buffer_bytes(const struct tiling *tiling, const struct problem *problem, enum operand_id id)
{
    if (!problem_uses(problem, id))
        return 0;
    /* The last part is narrower, but its padding can make it the larger. */
    const struct panel first = tiling_panel(tiling, 0), last = tiling_panel(tiling, tiling->panels - 1);
    struct operand part = operand_part(problem, id, first.size), edge = operand_part(problem, id, last.size);
    if (part.layout == GEMMD_ROW_MAJOR)
        edge.rows = part.rows;
    else
        edge.columns = part.columns;
    const int64_t bytes = operand_compact(&part, first.size[AXIS_BATCH]);
    const int64_t edge_bytes = operand_compact(&edge, first.size[AXIS_BATCH]);
    return MAX(bytes, edge_bytes);
}

static int64_t widened_d_bytes(const struct tiling *tiling, const struct problem *problem)
{
    struct problem widened = *problem;
    const struct panel first = tiling_panel(tiling, 0);
    widened.operands[OPERAND_D].type = panel_sums(&first, problem).type;
    return tiling_buffer_bytes(tiling, &widened, OPERAND_D);
}

int64_t tiling_sums_bytes(const struct tiling *tiling, const struct problem *problem)
{
    return tiling->count[AXIS_K] > 1 ? widened_d_bytes(tiling, problem) : 0;
}

static int64_t footprint(const struct tiling *tiling, const struct problem *problem)
{
    int64_t bytes = tiling_sums_bytes(tiling, problem);
    if (symmetry_needs_buffer(problem) || (problem->symmetry == SYMMETRY_WHOLE && tiling->count[AXIS_M] > 1))
        bytes += widened_d_bytes(tiling, problem); /* in the workspace */
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        bytes += tiling_buffers(tiling, problem, id) * tiling_buffer_bytes(tiling, problem, id);
    return bytes;
}

/* Counts saturate, for tilings that are only tried. */
void tiling_resize(struct tiling *tiling, enum axis axis, int64_t size)
{
    tiling->size[axis] = MIN(size, tiling->extent[axis]);
    tiling->count[axis] = tiling->extent[axis] ? howmany(tiling->extent[axis], tiling->size[axis]) : 1;
    const int64_t *count = tiling->count;
    tiling->panels = is_triangular(tiling) ? triangle_blocks(count[AXIS_M]) : count[AXIS_M] * count[AXIS_N];
    if (__builtin_mul_overflow(tiling->panels, count[AXIS_BATCH], &tiling->panels) ||
        __builtin_mul_overflow(tiling->panels, count[AXIS_K], &tiling->panels))
        tiling->panels = INT64_MAX;
}

static void halve(struct tiling *tiling, const struct problem *problem, enum axis axis)
{
    const int64_t half = howmany(tiling->size[axis], 2);
    const int64_t unit = axis == AXIS_BATCH ? 1 : tiling->size[axis] > PANEL_UNIT ? PANEL_UNIT : SIZE_MIN;
    tiling_resize(tiling, axis, roundup(half, MAX(unit, problem_block(problem, axis))));
    if (symmetry_is_square(problem) && (axis == AXIS_M || axis == AXIS_N))
        tiling_resize(tiling, axis == AXIS_M ? AXIS_N : AXIS_M, tiling->size[axis]);
}

/* One of A and B stays on the device while panels of the other stream past it. Panels follow D's lines, so
 * that they are contiguous, unless the other side is much the longer. */
struct tiling tiling_whole(const struct problem *problem)
{
    const bool along_m = problem->operands[OPERAND_D].layout == GEMMD_ROW_MAJOR ? 2 * problem->m >= problem->n
                                                                                : problem->m > 2 * problem->n;
    const int64_t k = problem_uses(problem, OPERAND_A) ? problem->k : 0;
    return (struct tiling){
        .extent = {problem->batch, problem->m, problem->n, k},
        .size = {problem->batch, problem->m, problem->n, k},
        .count = {1, 1, 1, 1},
        .order = {AXIS_BATCH, along_m ? AXIS_N : AXIS_M, along_m ? AXIS_M : AXIS_N, AXIS_K},
        .panels = 1,
        .symmetry = problem->symmetry};
}

double tiling_panel_work(const struct tiling *tiling, const struct problem *problem)
{
    /* Tensor cores slow down about as the square of the element's size. */
    const double width = MAX(dtype_bytes(problem->operands[OPERAND_A].type) / 2, 1);
    const bool one_triangle = symmetry_is_square(problem) && tiling->count[AXIS_M] == 1;
    double work =
        (one_triangle ? 1 : 2) * width * width * problem_products(problem, tiling->size[AXIS_BATCH]);
    for (enum axis axis = AXIS_M; axis < AXIS_COUNT; axis++)
        work *= (double)tiling->size[axis];
    return work;
}

static void tile_square(struct tiling *tiling, const struct problem *problem, const struct pace *pace)
{
    const int64_t depth_min = SQUARE_DEPTH_BYTES / dtype_bytes(problem->operands[OPERAND_A].type);
    while (tiling_panel_work(tiling, problem) > 4 * pace->panel_work) {
        if (tiling->size[AXIS_K] > depth_min)
            halve(tiling, problem, AXIS_K);
        else if (tiling->size[AXIS_M] > pace->stationary_min)
            halve(tiling, problem, AXIS_M);
        else
            break;
    }
}

static void tile_for_overlap(struct tiling *tiling, const struct problem *problem, const struct pace *pace)
{
    const enum axis stationary = tiling->order[1], streamed = tiling->order[2];
    const double output = (double)tiling_buffer_bytes(tiling, problem, OPERAND_D);
    const double for_bus = MAX(MIN(output / PANEL_BYTES_MIN, PANELS_WANTED), output / PANEL_BYTES_MAX);
    const int64_t wanted = (int64_t)MAX(for_bus, tiling_panel_work(tiling, problem) / pace->panel_work);
    if (wanted < 2)
        return;
    tiling_resize(tiling, AXIS_BATCH, howmany(problem->batch, wanted));
    if (symmetry_is_square(problem)) {
        tile_square(tiling, problem, pace);
        return;
    }
    if (problem->batch < wanted) {
        const int64_t size = howmany(tiling->extent[streamed], wanted / problem->batch);
        tiling_resize(tiling, streamed,
                      roundup(size, size > PANEL_UNIT
                                        ? PANEL_UNIT
                                        : MAX(pace->streamed_min, problem_block(problem, streamed))));
    }
    while (tiling_panel_work(tiling, problem) > 2 * pace->panel_work &&
           tiling->size[stationary] > MAX(pace->stationary_min, problem_block(problem, stationary)))
        halve(tiling, problem, stationary);
    while (tiling_panel_work(tiling, problem) > 4 * pace->panel_work && tiling->size[AXIS_K] > DEPTH_MIN)
        halve(tiling, problem, AXIS_K);
}

/* Halves whichever of m, n and k saves the most. */
static bool halve_best(struct tiling *tiling, const struct problem *problem)
{
    struct tiling best = *tiling;
    int64_t least = INT64_MAX;
    for (enum axis axis = AXIS_M; axis <= AXIS_K; axis++) {
        if (tiling->size[axis] <= MAX(SIZE_MIN, problem_block(problem, axis)))
            continue;
        /* A first halving only adds buffers, so the saving is judged at one buffer each. */
        struct tiling tried = *tiling;
        halve(&tried, problem, axis);
        int64_t bytes = 0;
        for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
            bytes += operand_is_vector(problem, id) ? 0 : tiling_buffer_bytes(&tried, problem, id);
        if (bytes < least) {
            least = bytes;
            best = tried;
        }
    }
    *tiling = best;
    return least != INT64_MAX;
}

/* Saves a small product from working out its footprint. Padding at most doubles a line, and no type is wider
 * than four of A's. */
static bool is_plainly_whole(const struct problem *problem, int64_t budget)
{
    const double m = (double)problem->m, n = (double)problem->n, k = (double)problem->k;
    const double padded = 2.0 * dtype_bytes(problem->operands[OPERAND_A].type) * (double)problem->batch;
    const double output = 4 * padded * m * n, inputs = padded * (m + n) * k;
    const bool packed =
        dtype_is_packed(problem->operands[OPERAND_B].type); /* its padding has no such bound */
    const double weight = packed ? (double)problem_operand_bytes(problem, OPERAND_B) : 0;
    return output < 2 * PANEL_BYTES_MIN &&
           inputs + weight + 5 * output + OPERAND_COUNT * BUFFER_ALIGNMENT <= (double)budget;
}

gemmd_status tiling_choose(const struct problem *problem, int64_t budget, const struct pace *pace,
                           struct tiling *tiling)
{
    *tiling = tiling_whole(problem);
    if (is_plainly_whole(problem, budget) && (!pace || tiling_panel_work(tiling, problem) < pace->panel_work))
        return GEMMD_OK;
    if (pace)
        tile_for_overlap(tiling, problem, pace);
    /* Each cut of the stationary operand sends the other up once more, and each cut of k sends sums through
     * memory. */
    const enum axis stationary = tiling->order[1], streamed = tiling->order[2];
    while (footprint(tiling, problem) > budget) {
        if (tiling->size[AXIS_BATCH] > 1)
            halve(tiling, problem, AXIS_BATCH);
        else if (symmetry_is_square(problem) &&
                 tiling->size[AXIS_K] > MAX(tiling->size[AXIS_M] / 4, PANEL_UNIT))
            halve(tiling, problem, AXIS_K);
        else if (tiling->size[streamed] > PANEL_UNIT)
            halve(tiling, problem, streamed);
        else if (tiling->size[stationary] > PANEL_UNIT)
            halve(tiling, problem, stationary);
        else if (!halve_best(tiling, problem))
            return FAIL(GEMMD_ERROR_LIMIT,
                        "the smallest tile of this product needs %" PRId64 " bytes of device memory, and the "
                        "limit device_bytes leaves %" PRId64 " to one product",
                        footprint(tiling, problem), budget);
    }
    return GEMMD_OK;
}
