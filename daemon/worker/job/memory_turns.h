/* Device memory that is short is given out by turns.
 *
 * A job that does not fit waits, if running products will give back what is missing. As memory comes free it
 * goes to the user whose last turn is the longest ago, and nobody overtakes that user's job. A job that waits
 * only for its own user's limit holds nobody else up. */
#pragma once

#include "daemon/worker/job/job.h"

struct memory_turn {
    struct job *job;
    int64_t bytes;           /* that `take` will charge to the user */
    int64_t workspace_bytes; /* charged too, but a user's only product may pass the limit by them */
    gemmd_status (*take)(struct job *job);

    TAILQ_ENTRY(memory_turn) link;
    bool waiting, taken;
};

/* Whether `take` has succeeded. If not, the job has failed, or will be resumed once it has succeeded or
 * failed. */
bool memory_turn_take(struct memory_turn *turn);
/* Before the turn is freed. */
void memory_turn_leave(struct memory_turn *turn);

/* Charges memory that a running product will give back; a negative amount gives it back. */
void working_memory_charge(struct user *user, int64_t bytes);
/* Says that a product that holds some has made progress. */
void working_memory_moves(void);
/* Whether any is held, by products that have not all stalled, or by the pool until a factorisation ends. */
bool working_memory_will_return(void);

bool memory_turns_waiting(void);
/* Whether another job waits for memory that this one could take. */
bool memory_turn_has_rivals(const struct memory_turn *turn);
/* For the loop, when jobs are woken. */
void memory_turns_grant(void);
