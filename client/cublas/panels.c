/* A plan copies an operand to its workspace to split f32 or f64, or to align rows. Cutting the batch costs
 * nothing. Cutting m copies B again for each panel, and cutting n copies A again. Cutting k copies nothing
 * again, but reads and writes D once more for each part. The cut that moves the fewest bytes is chosen. A
 * matrix times its own transpose is cut only along the batch and k, so that each panel is one too. */
#include "client/cublas/panels.h"

#include <string.h>
#include <sys/param.h>

#include "client/cublas/rule.h"

enum {
    GRAIN = 256,        /* cuts fall on multiples of this, which keeps tiles whole and addresses aligned */
    ROW_PADDING = 64,   /* elements, at most */
    PANELS_MAX = 65536, /* 200 MiB each */
};
#define PANEL_OVERHEAD_BYTES 40e6 /* what memory could move while a panel's kernels start and drain */

static int64_t element_bytes(const struct product *p, enum operand_id id)
{
    return (int64_t)gemmd_type_bytes(p->operands[id].type);
}

/* By way of s8, each element of A, B and D takes a byte in each plane: 16 or 48 of residues, and the guard's.
 */
static double plane_bytes(const struct product *p)
{
    const gemmd_type type = p->operands[OPERAND_A].type;
    return p->precision != GEMMD_PRECISION_DEFAULT ? 0 : type == GEMMD_F64 ? 17 : type == GEMMD_CF64 ? 49 : 0;
}

/* Workspace bytes for each element of A or B. */
static double copy_bytes(const struct product *p, enum operand_id id)
{
    const struct matrix *matrix = &p->operands[id];
    const double bytes = (double)element_bytes(p, id);
    if (rule_is_few_rows(p))
        return 0;
    if (p->precision == GEMMD_PRECISION_TF32)
        return bytes;
    if (matrix->type == GEMMD_F32) /* three bf16 parts */
        return 1.5 * bytes;
    if (matrix->type == GEMMD_CF32) /* a plan may also turn each number into a 2 x 2 real block */
        return 3 * bytes;
    return plane_bytes(p) + (rule_pitch_alignment(matrix) < 16 ? bytes : 0);
}

static double bytes_for_each_k(const struct product *p, int64_t m, int64_t n)
{
    const bool shares_copy = p->flags && p->operands[OPERAND_A].type != GEMMD_CF32 && plane_bytes(p) == 0;
    return copy_bytes(p, OPERAND_A) * (double)roundup(m, ROW_PADDING) +
           !shares_copy * copy_bytes(p, OPERAND_B) * (double)roundup(n, ROW_PADDING);
}

static bool has_addend(const struct product *p)
{
    return p->operands[OPERAND_C].type || p->operands[OPERAND_BIAS].type;
}

/* A symmetric product is mirrored in the workspace, before anything unsymmetric is added to it. */
static int64_t mirrored_bytes(const struct product *p)
{
    const double bytes =
        (double)p->m * (double)roundup(p->n, ROW_PADDING) * (double)MAX(4, element_bytes(p, OPERAND_A));
    return p->flags && has_addend(p) ? (int64_t)MIN(bytes, 0x1p62) : 0;
}

static int64_t part_of(int64_t size, int64_t parts)
{
    return MIN(size, roundup(howmany(size, parts), GRAIN));
}

/* Partial sums may pass through D only if it is as wide as they are, and no activation follows. */
static bool may_cut_k(const struct product *p)
{
    return element_bytes(p, OPERAND_D) >= 4 && p->activation == GEMMD_IDENTITY;
}

/* The deepest panel of this m and n that fits, or 0. */
static int64_t fitting_k(const struct product *p, int64_t m, int64_t n, int64_t bytes)
{
    const double left = (double)bytes - plane_bytes(p) * (double)m * (double)n;
    const int64_t most = (int64_t)(MAX(left, 0) / bytes_for_each_k(p, m, n));
    if (most >= roundup(p->k, ROW_PADDING))
        return p->k;
    return may_cut_k(p) && most >= GRAIN ? part_of(p->k, howmany(p->k, most / GRAIN * GRAIN)) : 0;
}

static bool cut_matrices(const struct product *p, int64_t bytes, struct panels *best)
{
    const double a = (double)p->m * (double)p->k * 2 * copy_bytes(p, OPERAND_A),
                 b = (double)p->n * (double)p->k * 2 * copy_bytes(p, OPERAND_B),
                 d = (double)p->m * (double)p->n * 2 * ((double)element_bytes(p, OPERAND_D) + plane_bytes(p));
    double least = 0;
    for (int64_t along_m = 1; along_m <= howmany(p->m, GRAIN); along_m += 1 + along_m / 8)
        for (int64_t along_n = 1; along_n <= howmany(p->n, GRAIN); along_n += 1 + along_n / 8) {
            const int64_t m = part_of(p->m, along_m), n = part_of(p->n, along_n),
                          k = fitting_k(p, m, n, bytes);
            if (k == 0)
                continue;
            const int64_t parts[] = {howmany(p->m, m), howmany(p->n, n), howmany(p->k, k)};
            const double count = (double)parts[0] * (double)parts[1] * (double)parts[2];
            const double cost = a * (double)parts[1] + b * (double)parts[0] + d * (double)parts[2] +
                                PANEL_OVERHEAD_BYTES * count;
            if (count <= PANELS_MAX && (least == 0 || cost < least)) {
                least = cost;
                *best = (struct panels){m, n, k, 1, (int64_t)count * p->batch};
            }
        }
    return least > 0;
}

static bool cut_only_k(const struct product *p, int64_t bytes, struct panels *panels)
{
    const int64_t k = bytes > 0 ? fitting_k(p, p->m, p->n, bytes) : 0;
    if (k == 0 || howmany(p->k, k) > PANELS_MAX)
        return false;
    *panels = (struct panels){p->m, p->n, k, 1, howmany(p->k, k) * p->batch};
    return true;
}

bool panels_choose(const struct product *p, int64_t bytes, struct panels *panels)
{
    const double each = plane_bytes(p) * (double)p->m * (double)p->n +
                        bytes_for_each_k(p, p->m, p->n) * (double)roundup(p->k, ROW_PADDING) +
                        (double)mirrored_bytes(p);
    if (each > (double)bytes)
        return p->flags ? cut_only_k(p, bytes - mirrored_bytes(p), panels) : cut_matrices(p, bytes, panels);
    const int64_t count = each == 0 ? 1 : howmany(p->batch, (int64_t)((double)bytes / each));
    const int64_t batch = howmany(p->batch, count);
    *panels = (struct panels){p->m, p->n, p->k, batch, howmany(p->batch, batch)};
    return true;
}

bool panels_copy_nothing(const struct product *p)
{
    return bytes_for_each_k(p, p->m, p->n) == 0;
}

bool panels_may_be_one(const struct product *p, int64_t bytes)
{
    const double smaller = p->m > p->n ? bytes_for_each_k(p, 0, p->n) : bytes_for_each_k(p, p->m, 0);
    return rule_is_lopsided(p) && !panels_copy_nothing(p) &&
           smaller * (double)roundup(p->k, ROW_PADDING) * (double)p->batch <= (double)bytes;
}

/* Takes the next digit of a panel's index. Gives the panel's start, and makes `*size` the panel's. */
static int64_t take_axis(int64_t *index, int64_t step, int64_t *size)
{
    const int64_t parts = howmany(*size, step), start = *index % parts * step;
    *index /= parts;
    *size = MIN(step, *size - start);
    return start;
}

static int64_t offset_of(const struct product *p, enum operand_id id, int64_t row, int64_t column,
                         int64_t batch)
{
    const struct matrix *matrix = &p->operands[id];
    const int64_t within =
        matrix->layout == GEMMD_ROW_MAJOR ? row * matrix->ld + column : column * matrix->ld + row;
    return (batch * matrix->stride + within) * element_bytes(p, id);
}

static void advance(struct call *panel, enum operand_id id, int64_t row, int64_t column, int64_t batch)
{
    if (panel->addresses[id])
        call_place(panel, id, panel->addresses[id] + offset_of(&panel->product, id, row, column, batch));
}

void panels_get(const struct call *whole, const struct panels *panels, int64_t index, struct call *panel)
{
    *panel = *whole;
    struct product *p = &panel->product;
    const int64_t k = take_axis(&index, panels->k, &p->k), n = take_axis(&index, panels->n, &p->n);
    const int64_t m = take_axis(&index, panels->m, &p->m),
                  batch = take_axis(&index, panels->batch, &p->batch);
    advance(panel, OPERAND_A, m, k, batch);
    advance(panel, OPERAND_B, k, n, batch);
    advance(panel, OPERAND_C, m, n, batch);
    advance(panel, OPERAND_D, m, n, batch);
    advance(panel, OPERAND_BIAS, 0, n, 0);
    if (k == 0)
        return;
    if (p->flags && !has_addend(p)) /* the sums so far are symmetric */
        p->flags = GEMMD_LOWER;
    p->operands[OPERAND_C] = p->operands[OPERAND_D];
    panel->addresses[OPERAND_C] = panel->addresses[OPERAND_D];
    p->operands[OPERAND_BIAS] = (struct matrix){0};
    panel->addresses[OPERAND_BIAS] = NULL;
    panel->beta[0] = 1;
    panel->beta[1] = 0;
}

bool panels_may_overlap(const struct call *whole)
{
    const struct product *p = &whole->product;
    const int64_t rows[OPERAND_COUNT] = {p->m, p->k, p->m, p->m, 1, 1, 1},
                  columns[OPERAND_COUNT] = {p->k, p->n, p->n, p->n, p->n, 1, 1};
    uintptr_t starts[OPERAND_COUNT], ends[OPERAND_COUNT];
    for (int id = 0; id < GEMM_OPERAND_COUNT; id++) {
        starts[id] = (uintptr_t)whole->addresses[id];
        ends[id] = starts[id] + (uintptr_t)(offset_of(p, id, rows[id] - 1, columns[id] - 1, p->batch - 1) +
                                            element_bytes(p, id));
    }
    for (int id = 0; id < GEMM_OPERAND_COUNT; id++) {
        const bool is_d = (id == OPERAND_C || id == OPERAND_D) && starts[id] == starts[OPERAND_D] &&
                          memcmp(&p->operands[id], &p->operands[OPERAND_D], sizeof(struct matrix)) == 0;
        if (!is_d && starts[id] < ends[OPERAND_D] && starts[OPERAND_D] < ends[id])
            return true;
    }
    return false;
}
