/* Cuts a product into panels, each of whose plans should need no more than a given workspace. */
#pragma once

#include "client/cublas/call.h"

/* The sizes of a panel. The last along each axis may be smaller. */
struct panels {
    int64_t m, n, k, batch;
    int64_t count;
};

/* False if no cut is small enough. `bytes` is for the copies of A and B alone. */
bool panels_choose(const struct product *product, int64_t bytes, struct panels *panels);
/* Whether no room is left for copies, so that the product's plan must make none. A graph takes only such
 * products. */
bool panels_copy_nothing(const struct product *product);
/* Whether the whole product is worth trying first, since its plan may copy only the smaller operand. */
bool panels_may_be_one(const struct product *product, int64_t bytes);
/* Run them in order: a later part of k adds to what the earlier ones left in D. */
void panels_get(const struct call *whole, const struct panels *panels, int64_t index, struct call *panel);
/* Whether D's span meets another operand's, other than a C that is exactly D. */
bool panels_may_overlap(const struct call *whole);
