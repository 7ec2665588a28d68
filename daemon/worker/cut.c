#include "daemon/worker/cut.h"

#include <inttypes.h>
#include <sys/param.h>

#include "proto/dtype.h"
#include "proto/error.h"

enum {
    PANEL = 256,       /* a multiple of every kernel's tile, so that only the last panel has ragged tiles */
    SIZE_MIN = 16,     /* keeps every part of a resident operand aligned to 16 bytes */
    HELD_MIN = 2048,   /* narrower than this, a panel no longer fills a GPU */
    PANELS_WANTED = 16 /* the last panel's product and download overlap nothing, so they should be short */
};
static const double PANEL_BYTES_MIN = 2 << 20, PANEL_BYTES_MAX = 32 << 20;
/* About a millisecond of a Hopper GPU, in f16 operations: the longest that another client waits. */
static const double STEP_WORK_MAX = 0x1p39;

/* The axes along an operand's rows and columns; AXIS_COUNT where it has just one. */
static enum axis row_axis(enum operand_id id)
{
    if (id == OPERAND_B)
        return AXIS_K;
    return id <= OPERAND_D ? AXIS_M : AXIS_COUNT;
}

static enum axis column_axis(const struct problem *problem, enum operand_id id)
{
    if (id == OPERAND_A)
        return AXIS_K;
    if (id >= OPERAND_SCALE_A && problem->operands[id].columns == 1)
        return AXIS_COUNT;
    return id == OPERAND_SCALE_A ? AXIS_M : AXIS_N;
}

struct shape operand_shape(const struct operand *operand, int64_t batch)
{
    const int64_t element = dtype_bytes(operand->type);
    return (struct shape){.width = operand_line_length(operand) * element,
                          .lines = operand_lines(operand),
                          .pitch = operand->ld * element,
                          .planes = operand->batch_stride ? batch : 1,
                          .plane_pitch = operand->batch_stride * element};
}

/* Tensor maps need multiples of 16. Long lines that must be padded anyway start on a cache line, and tiny
 * ones stay packed, because the copy engines are slow at scattering them. */
static int64_t compact_pitch(int64_t width)
{
    if (width < 16 || width % 16 == 0)
        return width;
    return width < 1024 ? roundup(width, 16) : roundup(width, 128);
}

int64_t operand_compact(struct operand *operand, int64_t batch)
{
    const struct shape shape = operand_shape(operand, batch);
    const int64_t pitch = compact_pitch(shape.width);
    operand->ld = MAX(pitch / dtype_bytes(operand->type), 1);
    operand->batch_stride = shape.planes > 1 ? operand->ld * shape.lines : 0;
    operand->alignment = CUT_ALIGNMENT;
    return roundup(pitch * shape.lines * shape.planes, CUT_ALIGNMENT);
}

/* The step's part, with the strides of the whole. */
static struct operand step_operand(const struct step *step, const struct problem *problem, enum operand_id id)
{
    struct operand part = problem->operands[id];
    const enum axis rows = row_axis(id), columns = column_axis(problem, id);
    part.rows = rows == AXIS_COUNT ? 1 : step->size[rows];
    part.columns = columns == AXIS_COUNT ? 1 : step->size[columns];
    return part;
}

struct shape step_shape(const struct step *step, const struct problem *problem, enum operand_id id)
{
    const struct operand part = step_operand(step, problem, id);
    const enum axis rows = row_axis(id), columns = column_axis(problem, id);
    const int64_t row = rows == AXIS_COUNT ? 0 : step->start[rows];
    const int64_t column = columns == AXIS_COUNT ? 0 : step->start[columns];
    const int64_t within = part.layout == GEMMD_ROW_MAJOR ? row * part.ld + column : column * part.ld + row;
    struct shape shape = operand_shape(&part, step->size[AXIS_BATCH]);
    shape.offset = (step->start[AXIS_BATCH] * part.batch_stride + within) * dtype_bytes(part.type);
    return shape;
}

static struct operand step_sums(const struct step *step, const struct problem *problem)
{
    struct operand sums = step_operand(step, problem, OPERAND_D);
    const gemmd_type accumulator = dtype_accumulator(problem->operands[OPERAND_A].type);
    sums.type = accumulator == GEMMD_S32 && sums.type != GEMMD_S32 ? GEMMD_F32 : accumulator;
    return sums;
}

struct problem step_problem(const struct step *step, const struct problem *problem)
{
    struct problem part = *problem;
    part.batch = step->size[AXIS_BATCH];
    part.m = step->size[AXIS_M];
    part.n = step->size[AXIS_N];
    part.k = step->size[AXIS_K];
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const bool needed = problem_uses(problem, id) || id <= OPERAND_B;
        part.operands[id] = needed ? step_operand(step, problem, id) : (struct operand){0};
    }
    if (!step->opens) {
        part.operands[OPERAND_C] = step_sums(step, problem);
        part.beta[0] = 1;
        part.beta[1] = 0;
    }
    if (!step->closes) {
        part.operands[OPERAND_D] = step_sums(step, problem);
        part.operands[OPERAND_BIAS] = (struct operand){0};
        part.activation = GEMMD_IDENTITY;
    }
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (part.operands[id].type)
            operand_compact(&part.operands[id], part.batch);
    return part;
}

struct step cut_step(const struct cut *cut, int64_t index)
{
    struct step step;
    for (int level = AXIS_COUNT - 1; level >= 0; level--) {
        const enum axis axis = cut->order[level];
        step.start[axis] = index % cut->count[axis] * cut->size[axis];
        step.size[axis] = MIN(cut->size[axis], cut->extent[axis] - step.start[axis]);
        index /= cut->count[axis];
    }
    step.opens = step.start[AXIS_K] == 0;
    step.closes = step.start[AXIS_K] + step.size[AXIS_K] == cut->extent[AXIS_K];
    return step;
}

int64_t cut_period(const struct cut *cut, const struct problem *problem, enum operand_id id)
{
    int64_t period = 1;
    for (int level = AXIS_COUNT - 1; level >= 0; level--) {
        const enum axis axis = cut->order[level];
        const bool follows = axis == AXIS_BATCH ? problem->operands[id].batch_stride != 0
                                                : axis == row_axis(id) || axis == column_axis(problem, id);
        if (follows && cut->count[axis] > 1)
            break;
        period *= cut->count[axis];
    }
    return period;
}

int cut_buffers(const struct cut *cut, const struct problem *problem, enum operand_id id)
{
    if (!problem_uses(problem, id))
        return 0;
    const int64_t period = cut_period(cut, problem, id);
    return (int)MIN(cut->steps / period, period == 1 ? CUT_BUFFERS_MAX : 2);
}

int64_t cut_buffer_bytes(const struct cut *cut, const struct problem *problem, enum operand_id id)
{
    if (!problem_uses(problem, id))
        return 0;
    /* The last part is narrower, but its padding can make it the larger. */
    const struct step first = cut_step(cut, 0), last = cut_step(cut, cut->steps - 1);
    struct operand part = step_operand(&first, problem, id), edge = step_operand(&last, problem, id);
    if (part.layout == GEMMD_ROW_MAJOR)
        edge.rows = part.rows;
    else
        edge.columns = part.columns;
    const int64_t bytes = operand_compact(&part, first.size[AXIS_BATCH]);
    const int64_t edge_bytes = operand_compact(&edge, first.size[AXIS_BATCH]);
    return MAX(bytes, edge_bytes);
}

int64_t cut_sums_bytes(const struct cut *cut, const struct problem *problem)
{
    if (cut->count[AXIS_K] == 1)
        return 0;
    struct problem widened = *problem;
    const struct step first = cut_step(cut, 0);
    widened.operands[OPERAND_D].type = step_sums(&first, problem).type;
    return cut_buffer_bytes(cut, &widened, OPERAND_D);
}

static int64_t footprint(const struct cut *cut, const struct problem *problem)
{
    int64_t bytes = cut_sums_bytes(cut, problem);
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        bytes += cut_buffers(cut, problem, id) * cut_buffer_bytes(cut, problem, id);
    return bytes;
}

/* Counts saturate, for cuts that are only tried. */
static void resize(struct cut *cut, enum axis axis, int64_t size)
{
    cut->size[axis] = MIN(size, cut->extent[axis]);
    cut->count[axis] = cut->extent[axis] ? howmany(cut->extent[axis], cut->size[axis]) : 1;
    cut->steps = 1;
    for (enum axis each = 0; each < AXIS_COUNT; each++)
        if (__builtin_mul_overflow(cut->steps, cut->count[each], &cut->steps))
            cut->steps = INT64_MAX;
}

static void halve(struct cut *cut, enum axis axis)
{
    const int64_t half = howmany(cut->size[axis], 2);
    const int64_t unit = axis == AXIS_BATCH ? 1 : cut->size[axis] > PANEL ? PANEL : SIZE_MIN;
    resize(cut, axis, roundup(half, unit));
}

/* One of A and B is held on the device while panels of the other stream past it. Panels follow D's lines, so
 * that they are contiguous, unless the other side is much the longer. */
struct cut cut_whole(const struct problem *problem)
{
    const bool along_m = problem->operands[OPERAND_D].layout == GEMMD_ROW_MAJOR ? 2 * problem->m >= problem->n
                                                                                : problem->m > 2 * problem->n;
    const int64_t k = problem_uses(problem, OPERAND_A) ? problem->k : 0;
    return (struct cut){.extent = {problem->batch, problem->m, problem->n, k},
                        .size = {problem->batch, problem->m, problem->n, k},
                        .count = {1, 1, 1, 1},
                        .order = {AXIS_BATCH, along_m ? AXIS_N : AXIS_M, along_m ? AXIS_M : AXIS_N, AXIS_K},
                        .steps = 1};
}

double cut_step_work(const struct cut *cut, const struct problem *problem)
{
    /* Tensor cores slow down about as the square of the element's size. */
    const double width = MAX(dtype_bytes(problem->operands[OPERAND_A].type) / 2, 1);
    double work = 2 * width * width;
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++)
        work *= (double)cut->size[axis];
    return work;
}

static void cut_for_overlap(struct cut *cut, const struct problem *problem)
{
    const enum axis held = cut->order[1], streamed = cut->order[2];
    const double output = (double)cut_buffer_bytes(cut, problem, OPERAND_D);
    const double for_bus = MAX(MIN(output / PANEL_BYTES_MIN, PANELS_WANTED), output / PANEL_BYTES_MAX);
    const int64_t wanted = (int64_t)MAX(for_bus, cut_step_work(cut, problem) / STEP_WORK_MAX);
    if (wanted < 2)
        return;
    resize(cut, AXIS_BATCH, howmany(problem->batch, wanted));
    if (problem->batch < wanted) {
        const int64_t size = howmany(cut->extent[streamed], wanted / problem->batch);
        resize(cut, streamed, roundup(size, PANEL));
    }
    while (cut_step_work(cut, problem) > 2 * STEP_WORK_MAX && cut->size[held] > HELD_MIN)
        halve(cut, held);
}

/* Halves whichever of m, n and k saves the most. */
static bool halve_best(struct cut *cut, const struct problem *problem)
{
    struct cut best = *cut;
    int64_t least = INT64_MAX;
    for (enum axis axis = AXIS_M; axis <= AXIS_K; axis++) {
        if (cut->size[axis] <= SIZE_MIN)
            continue;
        /* A first halving only adds buffers, so the saving is judged at one buffer each. */
        struct cut tried = *cut;
        halve(&tried, axis);
        int64_t bytes = 0;
        for (enum operand_id id = OPERAND_A; id <= OPERAND_D; id++)
            bytes += cut_buffer_bytes(&tried, problem, id);
        if (bytes < least) {
            least = bytes;
            best = tried;
        }
    }
    *cut = best;
    return least != INT64_MAX;
}

/* Spares small products the sums below. Padding at most doubles a line, and no type is wider than four of
 * A's. */
static bool is_plainly_whole(const struct cut *cut, const struct problem *problem, int64_t budget)
{
    const double m = (double)problem->m, n = (double)problem->n, k = (double)problem->k;
    const double padded = 2.0 * dtype_bytes(problem->operands[OPERAND_A].type) * (double)problem->batch;
    const double output = 4 * padded * m * n, inputs = padded * (m + n) * k;
    return output < 2 * PANEL_BYTES_MIN && cut_step_work(cut, problem) < STEP_WORK_MAX &&
           inputs + 5 * output + OPERAND_COUNT * CUT_ALIGNMENT <= (double)budget;
}

gemmd_status cut_choose(const struct problem *problem, int64_t budget, bool pipelined, struct cut *cut)
{
    *cut = cut_whole(problem);
    if (is_plainly_whole(cut, problem, budget))
        return GEMMD_OK;
    if (pipelined)
        cut_for_overlap(cut, problem);
    /* Each cut of the held side sends the other up once more, and one of k sends sums through memory. */
    const enum axis held = cut->order[1], streamed = cut->order[2];
    while (footprint(cut, problem) > budget) {
        if (cut->size[AXIS_BATCH] > 1)
            halve(cut, AXIS_BATCH);
        else if (cut->size[streamed] > PANEL)
            halve(cut, streamed);
        else if (cut->size[held] > PANEL)
            halve(cut, held);
        else if (!halve_best(cut, problem))
            return FAIL(GEMMD_ERROR_LIMIT,
                        "the smallest tile of this product needs %" PRId64 " bytes of device memory, and the "
                        "limit device_bytes leaves %" PRId64 " to one product",
                        footprint(cut, problem), budget);
    }
    return GEMMD_OK;
}
