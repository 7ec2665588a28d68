/* Cuts a product into panels that overlap on the bus, take short turns on the device and fit its memory.
 *
 * A product is a box with the axes batch, m, n and k, and a panel is a smaller box: one launch. Panels are
 * numbered like the turns of four nested loops, with k innermost. An operand that does not span the inner
 * loops' axes keeps its part for several panels in a row, its period, and is uploaded that much less often.
 *
 * A matrix times its own transpose stays square for as long as it can, and is cut along k. Each panel then
 * computes one triangle from one part of A. Only a very large one is cut into square blocks as well.
 *
 * All of this is pure. The tiling depends on the problem and the settings alone, never on load or on where
 * operands live, so neither do the result's bits. */
#pragma once

#include "daemon/worker/device/device.h"
#include "daemon/worker/memory/strided.h"

enum { TILING_BUFFERS_MAX = 3, TILING_SAMPLES_MAX = 3 * 3 * 3 * 3 };

struct tiling {
    int64_t extent[AXIS_COUNT], size[AXIS_COUNT], count[AXIS_COUNT];
    enum axis order[AXIS_COUNT]; /* slowest first; k is always last */
    int64_t panels;
    enum symmetry symmetry; /* for a triangle, the loops over m and n leave out the blocks beyond it */
    bool is_long;           /* see long_panels.h */
};

struct panel {
    int64_t start[AXIS_COUNT], size[AXIS_COUNT];
    bool opens, closes; /* is the first, or the last, along k */
};

/* For a problem with a non-empty D. `pace` is NULL to cut only as far as memory demands. */
gemmd_status tiling_choose(const struct problem *problem, int64_t budget, const struct pace *pace,
                           struct tiling *tiling);
struct tiling tiling_whole(const struct problem *problem);
void tiling_resize(struct tiling *tiling, enum axis axis, int64_t size);
struct panel tiling_panel(const struct tiling *tiling, int64_t index);
/* A few panels that between them pose every panel's problem. Returns how many. */
int tiling_samples(const struct tiling *tiling, struct panel samples[TILING_SAMPLES_MAX]);
/* The time that one panel takes, in f16 operations. */
double tiling_panel_work(const struct tiling *tiling, const struct problem *problem);

/* Whether the loop along this axis moves from one part of the operand to another. */
bool tiling_steps_through(const struct tiling *tiling, const struct problem *problem, enum operand_id id,
                          enum axis axis);
/* How many panels in a row use the same part of the operand. */
int64_t tiling_period(const struct tiling *tiling, const struct problem *problem, enum operand_id id);
/* How many parts of it are on the device at once, and the room that each needs. */
int tiling_buffers(const struct tiling *tiling, const struct problem *problem, enum operand_id id);
int64_t tiling_buffer_bytes(const struct tiling *tiling, const struct problem *problem, enum operand_id id);
/* Room for the sums that pass from one panel along k to the next; 0 where k is whole. */
int64_t tiling_sums_bytes(const struct tiling *tiling, const struct problem *problem);

/* Where the panel's part lies within the operand. */
struct strided_bytes panel_strided(const struct panel *panel, const struct problem *problem,
                                   enum operand_id id);

/* The panel as a problem of its own, with every operand as it lies in a buffer. A panel that does not open
 * reads the sums as its C, and one that does not close writes them as its D. */
struct problem panel_problem(const struct panel *panel, const struct problem *problem);
