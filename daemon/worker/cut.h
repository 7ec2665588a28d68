/* Cuts a product into steps that overlap on the bus, take short turns on the device and fit its memory.
 *
 * Pure. The cut depends on the problem and the memory budget alone, never on load or on where operands live,
 * so neither do the result's bits. */
#ifndef GEMMD_DAEMON_WORKER_CUT_H
#define GEMMD_DAEMON_WORKER_CUT_H

#include "proto/problem.h"

enum axis { AXIS_BATCH, AXIS_M, AXIS_N, AXIS_K, AXIS_COUNT };

enum { CUT_BUFFERS_MAX = 3, CUT_ALIGNMENT = 256 };

struct cut {
    int64_t extent[AXIS_COUNT], size[AXIS_COUNT], count[AXIS_COUNT];
    enum axis order[AXIS_COUNT]; /* slowest first; k is always last */
    int64_t steps;
};

struct step {
    int64_t start[AXIS_COUNT], size[AXIS_COUNT];
    bool opens, closes; /* is the first, or the last, along k */
};

/* Bytes in memory: planes of lines. */
struct shape {
    int64_t offset, width, lines, pitch, planes, plane_pitch;
};

/* For a problem with a non-empty D. `pipelined` is false to cut only as far as memory demands. */
gemmd_status cut_choose(const struct problem *problem, int64_t budget, bool pipelined, struct cut *cut);
struct cut cut_whole(const struct problem *problem);
struct step cut_step(const struct cut *cut, int64_t index);
/* The time that one step takes, in f16 operations. */
double cut_step_work(const struct cut *cut, const struct problem *problem);

/* How many steps in a row use the same part of the operand. */
int64_t cut_period(const struct cut *cut, const struct problem *problem, enum operand_id id);
/* How many parts of it are on the device at once, and the room that each needs. */
int cut_buffers(const struct cut *cut, const struct problem *problem, enum operand_id id);
int64_t cut_buffer_bytes(const struct cut *cut, const struct problem *problem, enum operand_id id);
/* Room for the sums that pass from one step along k to the next; 0 where k is whole. */
int64_t cut_sums_bytes(const struct cut *cut, const struct problem *problem);

/* Where the step's part lies within the operand. */
struct shape step_shape(const struct step *step, const struct problem *problem, enum operand_id id);

/* The step as a problem of its own, with every operand as it lies in a buffer. A step that does not open
 * reads the sums as its C, and one that does not close writes them as its D. */
struct problem step_problem(const struct step *step, const struct problem *problem);

/* The whole of an operand that has `batch` matrices, unless its batch stride is 0. */
struct shape operand_shape(const struct operand *operand, int64_t batch);
/* Gives the operand the pitch and batch stride that kernels like, and returns its size in bytes. */
int64_t operand_compact(struct operand *operand, int64_t batch);

#endif
