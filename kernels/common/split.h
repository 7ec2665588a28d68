/* What the kernels of a split f32 product agree on. Compiles as C and as CUDA.
 *
 * A value is multiplied by 2^23, and cut into three bf16 parts that add up to it exactly. The scale keeps
 * the parts of even a subnormal value normal, and each step's sum loses it again as it is added in f32. Inf,
 * NaN and values so large that a step's sum could overflow are unfit. Their parts are NaN, which spoils only
 * the results that depend on them, and a later launch mends those by fused multiply-adds.
 *
 * That launch leaves at once unless one of the SPLIT_FLAGS bytes is raised. Otherwise it looks at each row's
 * witness: the k of an unfit value, if the row has one in that slice. Other witnesses hold whatever was in
 * the workspace, which is harmless, since a witness counts only if the value that it names is unfit. */
#ifndef GEMMD_SPLIT_H
#define GEMMD_SPLIT_H

#include "kernels/common/schedule.h"

/* Batches 3 b, 3 b + 1 and 3 b + 2 hold the high, middle and low parts of batch b. A split cf32 operand is
 * real, with twice the k; Y has twice the rows too. */
enum { SPLIT_PARTS = 3, SPLIT_FLAGS = 1024 };

/* Under this k, the parts that a split product drops would take up too much of SGEMM's error bound. */
enum { SPLIT_K_MIN = 32 };

#define SPLIT_SCALE 0x1p23F
#define SPLIT_LIMIT 0x1p37F /* under which the sum of a step's 64 scaled products stays under 2^127 */

/* Whether the f32 with these bits is within SPLIT_LIMIT. */
SCHEDULE_FUNCTION bool split_holds(unsigned bits)
{
    return (bits & 0x7fffffff) < (127U + 37) << 23;
}

SCHEDULE_FUNCTION long long split_witness(unsigned batch, unsigned slices, unsigned slice, int rows, int row)
{
    return ((long long)batch * slices + slice) * rows + row;
}

#endif
