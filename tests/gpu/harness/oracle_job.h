/* What the host tells the oracle's kernels, and what they answer. Compiles as C and under NVRTC. */
#ifndef GEMMD_TESTS_GPU_HARNESS_ORACLE_JOB_H
#define GEMMD_TESTS_GPU_HARNESS_ORACLE_JOB_H

/* Every byte that is not an operand's element. It reads as NaN in each floating type. */
enum { POISON = 0xff };

enum number {
    NUMBER_F16,
    NUMBER_BF16,
    NUMBER_F32,
    NUMBER_F64,
    NUMBER_E4M3,
    NUMBER_E5M2,
    NUMBER_S8,
    NUMBER_S32
};

struct view {
    unsigned long long address; /* 0 for an absent operand */
    long long batches, rows, columns;
    long long batch_step, row_step, column_step; /* elements */
    enum number number;
    int parts, part_bytes; /* two parts for complex numbers */
    int column_major, conjugate;
};

enum pattern_kind {
    PATTERN_NORMAL,   /* deviation `scale` */
    PATTERN_POSITIVE, /* uniform, up to `scale` */
    PATTERN_WHOLE,    /* whole numbers within +-`scale` */
    PATTERN_HALVES, /* down the rows, or along the columns: `first`, then `scale`, then from halfway `second`
                     */
    PATTERN_BATCH   /* the batch's number */
};

/* An element's value depends on its coordinates, not on the layout or on the other extents. */
struct pattern {
    enum pattern_kind kind;
    double scale, first, second;
    int along_columns;
    int spread;     /* each element is also scaled by a power of two within +-spread */
    int rare_every; /* about one element in so many is +-`rare` instead */
    double rare;
};

enum { VERDICT_EXAMPLES = 6, VERDICT_MAP_ROWS = 16, VERDICT_MAP_COLUMNS = 64 };

struct example {
    long long batch, row, column;
    double got, want, bound;
};

/* Starts as zero. A `least` is kept as its complement, so that it too can be found as a maximum. */
struct verdict {
    unsigned long long wrong, unwritten, not_finite, zero;
    unsigned long long least[3], most[3];             /* batch, row and column of the wrong elements */
    unsigned long long row_residues, column_residues; /* bit i: some wrong one is at i modulo 64 */
    unsigned long long map[VERDICT_MAP_ROWS];         /* where in D they are, coarsely */
    struct example examples[VERDICT_EXAMPLES];

    unsigned long long trampled, trampled_least, trampled_most; /* guard elements, by place in the buffer */
    unsigned long long digest;

    /* The bits of doubles that are not negative, which order as integers do. */
    unsigned long long worst_share;    /* of its bound that any error takes */
    unsigned long long worst_relative; /* error over |A||B| */
    double error_squares, result_squares;
};

/* An element may be off by `sum` times its |A||B|, plus `underflow`, before the epilogue. */
struct tolerance {
    double sum, underflow;
    double epilogue, activation;       /* times the size of their terms */
    double accumulator_max;            /* where |A||B| passes this, sums may overflow */
    double rounding, tiniest, largest; /* of D's type */
    int saturates;
};

enum oracle_activation { ORACLE_IDENTITY, ORACLE_RELU, ORACLE_SILU, ORACLE_GELU, ORACLE_GELU_TANH };

/* One thread takes one item. All but the check work on `d` alone. */
struct oracle_job {
    long long items;
    struct view a, b, c, d, bias, scale_a, scale_b;
    struct verdict *verdict;

    struct pattern pattern;
    unsigned long long seed;

    long long lead; /* guard elements before `d` */

    long long k;
    double alpha[2], beta[2];
    enum oracle_activation activation;
    struct tolerance tolerance;
    int measure; /* also add up the squares */
};

/* An item of the check is a square of D; the 32 of a warp form a rectangle. */
enum { CHECK_SIDE = 4, CHECK_WARP_ROWS = 16, CHECK_WARP_COLUMNS = 32 };

#endif
