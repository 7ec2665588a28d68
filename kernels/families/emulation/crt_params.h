/* The steps of an f64 product by s8 products that are not products themselves: their arithmetic and their
 * kernels' arguments. Compiles as C and as CUDA. kernels/common/residues.h introduces the method. */
#ifndef GEMMD_CRT_PARAMS_H
#define GEMMD_CRT_PARAMS_H

#include "kernels/common/residues.h"
#include "kernels/families/emulation/row_params.h"

/* ---- Scaling ---- */

/* What follows from the count of moduli and from k. A coarse size is an integer's magnitude over 2^32. */
struct scaling {
    double inverse_limit; /* of a scaled row's sum of squares */
    float levels;         /* of the guard's magnitudes, in one coarse unit */
    float threshold;      /* for each coarse unit of a row's 1-norm */
};

/* The greatest power of two that keeps the row within the limit. It is 0 for a row that is left to native
 * f64: one with Inf or NaN, or so large or small that DGEMM might overflow or underflow on it. */
SCHEDULE_FUNCTION double row_scale(const struct scaling *scaling, double squares)
{
    int exponent = 0;
    if (!(squares >= 0x1p-880 && squares <= 0x1p880))
        return 0;
    frexp(squares * scaling->inverse_limit, &exponent);
    return ldexp(1.0, -exponent >> 1);
}

/* At most 2 under the true coarse size, and over it only by an f32's roundings. */
SCHEDULE_FUNCTION float coarse_size(long long real, long long imaginary, bool is_complex)
{
    const float re = (float)(int)(real >> 32 ^ real >> 63),
                im = (float)(int)(imaginary >> 32 ^ imaginary >> 63);
    return is_complex ? sqrtf(re * re + im * im) : re;
}

/* ---- The guard ----
 * Rounding to integers moves a sum by at most half the 1-norms of its two rows. The guard's own s8 product,
 * of magnitudes that were rounded down, shows that |X||Y| is large enough to make that negligible. */

enum { LEVEL_MAX = 127 };

SCHEDULE_FUNCTION unsigned guard_level(const struct scaling *scaling, float size)
{
    return (unsigned)fminf(size * scaling->levels, (float)LEVEL_MAX);
}

/* A row of zeros needs no proof, unless it meets a row that has no scale. */
SCHEDULE_FUNCTION float guard_threshold(const struct scaling *scaling, bool is_zero, double scale,
                                        float sizes, int k)
{
    return is_zero ? -0x1p100F : scale == 0 ? 0x1p101F : (sizes + 2 * (float)k) * scaling->threshold;
}

/* A sum that one term alone could give never passes, so products with a permutation or a diagonal matrix are
 * native, and exact or rounded once. */
SCHEDULE_FUNCTION bool guard_passes(float levels, float x_threshold, float y_threshold)
{
    const float threshold = x_threshold + y_threshold;
    return threshold < 0 || (levels > threshold && levels > (LEVEL_MAX + 1) * (LEVEL_MAX + 1));
}

/* ---- The scout ----
 * A tile with a failing element is rejected, so the share of samples that fail estimates a lower bound on the
 * share of rejected tiles. */

enum { SCOUT_SAMPLES = 64 };

/* The count of rejected tiles once the scout has given up. The guard's own counting never reaches it. */
#define SCOUT_GAVE_UP 0xffffffffU

struct sample {
    unsigned batch;
    int row, column;
};

/* SplitMix64's output of that number, brought below `bound`. */
SCHEDULE_FUNCTION unsigned scout_draw(unsigned number, unsigned bound)
{
    unsigned long long bits = (number + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    return (unsigned)((bits >> 32) * bound >> 32);
}

/* Scattered, so that no diagonal, band or period of the operands holds most of them. */
SCHEDULE_FUNCTION struct sample scout_sample(unsigned index, unsigned batches, int rows, int columns)
{
    const struct sample sample = {scout_draw(3 * index, batches),
                                  (int)scout_draw(3 * index + 1, (unsigned)rows),
                                  (int)scout_draw(3 * index + 2, (unsigned)columns)};
    return sample;
}

/* ---- Recombining ---- */

enum { CRT_LIMBS = 8 /* of 16 bits */, CRT_WORDS = MODULI_MAX / 4 };

/* A modulus's weight is 1 by that modulus, and 0 by the others. Absent moduli weigh nothing. */
struct crt_basis {
    unsigned weights[2 * CRT_LIMBS]
                    [CRT_WORDS]; /* [b][w] holds byte b of the weights of moduli 4 w to 4 w + 3 */
    int product[CRT_LIMBS];      /* P */
    float inverse;               /* 2^80 / P */
};

/* Limbs carry nothing to each other, so these can be added and subtracted limb by limb. */
struct crt_sum {
    int limbs[CRT_LIMBS];
};

/* Byte j of `residues` belongs to modulus j. */
SCHEDULE_FUNCTION struct crt_sum crt_weigh(const struct crt_basis *basis, const unsigned residues[CRT_WORDS])
{
    struct crt_sum sum;
    for (int limb = 0; limb < CRT_LIMBS; limb++) {
        unsigned value = 0;
        for (int half = 1; half >= 0; half--) {
            value <<= 8;
            for (int word = 0; word < CRT_WORDS; word++)
                value = dot_bytes(residues[word], basis->weights[2 * limb + half][word], value);
        }
        sum.limbs[limb] = (int)value;
    }
    return sum;
}

SCHEDULE_FUNCTION struct crt_sum crt_subtract(struct crt_sum a, struct crt_sum b)
{
    for (int limb = 0; limb < CRT_LIMBS; limb++)
        a.limbs[limb] -= b.limbs[limb];
    return a;
}

/* The integer nearest to zero that has those residues: exactly if an f64 holds it, else within one unit in
 * the last place. The scaling leaves a margin under P / 2, so an f32 can find the multiple of P. */
SCHEDULE_FUNCTION double crt_value(const struct crt_basis *basis, struct crt_sum sum)
{
    const long long limb = 1 << 16, mask = (1LL << 48) - 1;
    int *v = sum.limbs;
    const int multiple =
        (int)rintf((((float)v[7] * 0x1p16F + (float)v[6]) * 0x1p16F + (float)v[5]) * basis->inverse);
    for (int i = 0; i < CRT_LIMBS; i++)
        v[i] -= multiple * basis->product[i];
    const long long low = (v[2] * limb + v[1]) * limb + v[0],
                    middle = (v[5] * limb + v[4]) * limb + v[3] + (low >> 48),
                    high = v[7] * limb + v[6] + (middle >> 48);
    return ((double)(int)high * 0x1p48 + (double)(middle & mask)) * 0x1p48 + (double)(low & mask);
}

/* ---- Arguments ----
 * A real operand has one plane of residues for each modulus. A complex one has three sets of them: of its
 * real parts, its imaginary parts, and their sums. Planes, and all that is indexed by row, have rows of zeros
 * up to a multiple of BLOCK_ROWS. */

enum { COMPLEX_SETS = 3 };

/* Of its jobs it uses only the sources and their sizes. */
struct scout_params {
    struct row_job jobs[2];
    struct scaling scaling;
    unsigned batches;
    unsigned long long failures; /* a byte for each sample: 1 if it failed */
};

/* `to` is [batch, set, modulus, row, k], with k in an order that X and Y share. `units` are f64. */
struct residue_job {
    struct row_job rows;
    unsigned long long levels, thresholds; /* s8 [batch, row, k]; f32 [batch, row] */
};

struct residue_params {
    struct residue_job jobs[2];
    struct scaling scaling;
    int moduli;
    int failures_max;            /* past this many, nothing is rewritten */
    unsigned long long failures; /* the scout's, or 0 in a plan without it */
    unsigned long long rejected; /* the list, whose count this sets to 0 or SCOUT_GAVE_UP */
};

/* The tiles are the native kernel's. */
struct verdicts {
    struct schedule schedule;
    unsigned long long flags; /* a byte for each [batch, row of tiles, column of tiles]: 1 if rejected */
    int tile_m, tile_n;
    int rows, columns; /* padded */
};

SCHEDULE_FUNCTION long long verdict_index(const struct verdicts *v, unsigned batch, unsigned row,
                                          unsigned column)
{
    const struct schedule *s = &v->schedule;
    const unsigned rows = s->along_m ? s->tiles_along : s->tiles_across,
                   columns = s->along_m ? s->tiles_across : s->tiles_along;
    return ((long long)batch * rows + row) * columns + column;
}

/* Sets every flag, and lists the rejected tiles. */
struct guard_params {
    struct verdicts verdicts;
    unsigned long long levels; /* bf16 [batch, row, column]: the guard's product */
    unsigned long long x_thresholds, y_thresholds;
};

/* Stores the results of the tiles that passed. */
struct crt_params {
    struct verdicts verdicts;
    unsigned long long residues; /* u8 [batch, set, modulus, row, column] */
    unsigned long long x_units, y_units;
    int moduli;
    unsigned pieces; /* of CRT_ROWS by CRT_COLUMNS, over all batches */
    struct crt_basis basis;
    struct epilogue_params epilogue;
};

enum { GUARD_THREADS = 256, CRT_THREADS = 256, CRT_ROWS = 32, CRT_COLUMNS = 128 };

#endif
