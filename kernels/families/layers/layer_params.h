/* The arguments of the helpers around grouped and gated products. Compiles as C and as CUDA. */
#ifndef GEMMD_LAYER_PARAMS_H
#define GEMMD_LAYER_PARAMS_H

#include "kernels/common/groups.h"

/* Rows of bytes, at even addresses. */
struct byte_rows {
    unsigned long long address;
    long long pitch;
};

/* Writes the table for a caller's offsets. Where groups cut rows, it also clears those of D after the last
 * group. A block has a thread for each group. */
struct groups_params {
    unsigned long long offsets;
    int groups, extent;
    struct group_table table;
    struct byte_rows d;
    long long row_bytes;
};

/* Sorts the `tokens * top_k` choices by their experts. It notes each choice's place, or -1 for no expert,
 * and writes a table for each of the two products. If the first product gathers, it lists each place's token,
 * and else it copies the token's row of x to that place in `sorted`. A block has a thread for each expert.
 * The order within an expert is not fixed, and no result depends on it. */
enum { ROUTE_TABLES = 2 };

struct route_params {
    struct byte_rows index, x, sorted;
    long long row_bytes;
    unsigned long long places; /* int [tokens, top_k] */
    unsigned long long list;   /* of tokens, as in groups.h; or 0 */
    int tokens, top_k, experts, index_is_wide;
    struct group_table tables[ROUTE_TABLES];
};

/* Out[t] = sum over j, in that order, of weight[t, j] * sorted[places[t, j]]. The rows of `sorted` are whole
 * 16-byte chunks. A place outside them adds nothing, and weights with no address count as 1.
 * Names: combine_TYPE_WEIGHTTYPE. */
struct combine_params {
    struct view sorted, weight, out;
    unsigned long long places;
    int tokens, top_k, columns, rows;
};

/* Out [batches, rows, columns] from sums that have twice the columns. */
struct gate_params {
    struct view sums, out;
    int batches, rows, columns;
};

/* For gate_rows, Out [rows, columns] is weight[row] times the gate of `values`, which has twice the columns.
 * For gate_gradient, `gradient` is that of such an Out. Out then has the gradient of `values`, and in one
 * more column that of the weight. A weight with no address counts as 1, and has no gradient. Rows are whole
 * 16-byte chunks. */
struct gate_rows_params {
    struct view values, gradient, weight, out;
    int rows, columns;
};

enum { GATE_ROWS_THREADS = 128, LAYER_THREADS = 256, GATE_BLOCK_COLUMNS = 4 * LAYER_THREADS };

#endif
