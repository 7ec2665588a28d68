/* The entrants in one shape's race, on common operands. Nothing is timed before its result has been checked.
 */
#ifndef GEMMD_TESTS_BENCH_RACE_FIELD_H
#define GEMMD_TESTS_BENCH_RACE_FIELD_H

#include "tests/bench/race/bench.h"
#include "tests/bench/rival/cublaslt.h"

struct field;

struct entrant {
    struct field *field;
    struct operands operands; /* the field's buffers, with this entrant's problem */
    int algorithm;            /* of cuBLASLt, or -1 for ours */
    struct candidate candidate;
    struct runnable runnable;
    struct verdict verdict;
    double microseconds; /* NaN until timed */
    bool out;            /* of further races */
};

struct field {
    const struct shape *shape;
    struct operands operands;
    struct rival rival;
    struct buffer workspace; /* the largest that any entrant needs */
    struct entrant **entrants;
    int count;
    bool measure;
    uint64_t right_digest; /* of a result that has been checked */
};

/* `widest` has every operand that any entrant uses. Calls `race`, and releases everything. */
gemmd_status field_run(const struct shape *shape, const struct problem *widest, struct contents contents,
                       gemmd_status (*race)(struct field *));

/* `problem` is the shape's, or a variant of it. A wrong entrant is reported and left out, and gives NULL. */
gemmd_status field_enter(struct field *field, const struct problem *problem,
                         const struct candidate *candidate, struct entrant **entered);

/* cuBLASLt's first choice and, with `heat`, its two quickest in a short race. None where it has none. */
gemmd_status field_enter_rival(struct field *field, bool heat);

/* Times those that are not out. */
gemmd_status field_race(struct field *field, int rounds, double turn_microseconds);

/* The quickest of ours, or of cuBLASLt's, that is not out; NULL if none is left. */
struct entrant *field_quickest(const struct field *field, bool rival);
/* Puts out all of that side but the quickest few and `favourite`. */
void field_keep(struct field *field, bool rival, int quickest, struct entrant *favourite);

double time_of(const struct entrant *entrant); /* NaN for NULL */

#endif
