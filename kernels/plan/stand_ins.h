/* Stand-ins: kernels that give a product the bits of its best kernel, and serve while that one compiles.
 *
 * A result's bits depend on the order in which k is summed (a candidate's `summation`), and not on the tile,
 * the cluster or the stages. So the best choice fixes the summation, and any kernel that keeps it can stand
 * in. The planner uses some sixty kernels for one set of types, layouts and epilogue, but few summations.
 *
 * Stream-K has none to share, and its kernels are the slowest to compile. For 16-bit products on Hopper the
 * family `retrace` takes the cuts as arguments, and so stands in for those too, and for every other size. */
#pragma once

#include "kernels/plan/planner.h"

/* The best way to compute a problem. */
struct best_plan {
    struct candidate candidate;
    struct plan plan;
};

/* Lays out the quickest plan that has the bits of `best`, launches only the named kernels, needs no more
 * workspace, and either retraces or is not many times slower. False if there is none. It asks for as much
 * workspace as `best`, so that what a product has reserved still serves if the best kernel arrives between
 * its panels. */
bool stand_in_find(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best,
                   const char *const *names, int count, struct plan *plan);

/* The same for the plan that retraces `best`, whichever kernels that takes. */
bool stand_in_retrace(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best,
                      struct plan *plan);

/* Lays out a plan on the portable kernel, which has other bits than `best` and is several times slower. But
 * one such kernel serves every size and layout, and a product of host arrays is bound by the bus anyway. */
bool stand_in_portable(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best,
                       struct plan *plan);
/* Those of DGEMM, without C and with it. */
extern const char *const stand_ins_for_blas[2];

enum { COVER_MAX = 32 };

struct cover {
    int count;
    char names[COVER_MAX][KERNEL_NAME_MAX];
};

/* A few kernels that serve, as the best or as stand-ins, products with this one's types, layouts and
 * epilogue. First come those for its weights at any count of rows, then those for other weights. Takes some
 * tens of milliseconds. */
void stand_ins_cover(const struct problem *problem, const struct gpu *gpu, struct cover *cover);
/* Equal for problems that differ only in their count of rows, and so have the same cover. */
void stand_ins_cover_key(const struct problem *problem, struct problem_key *key);
