/* The kernel tests, as data. The list depends only on the options and the GPU, so a case's number names it.
 */
#ifndef GEMMD_TESTS_GPU_KERNELS_CASES_H
#define GEMMD_TESTS_GPU_KERNELS_CASES_H

#include <stdio.h>

#include "tests/gpu/harness/runnable.h"

enum script {
    SCRIPT_ALONE,      /* checked, then replayed from a graph on its used workspace, for the same bits */
    SCRIPT_CHAIN_A,    /* the two steps take turns, and each one's D is the next one's A */
    SCRIPT_CHAIN_B,    /* or its B */
    SCRIPT_CONTENDING, /* on two streams at once, `runs` times each */
    SCRIPT_SAME_ROWS   /* the second step has more rows; those in common have the same bits */
};

struct step {
    struct problem problem;
    struct preference choice;
};

struct test_case {
    const char *suite;
    enum script script;
    struct step step, second;
    struct preference limits;
    struct contents contents;
    double sum_error; /* replaces the usual tolerance, unless 0 */
    int runs;
    bool in_place;
    bool overcommitted; /* planned for twice the SMs that there are */
    char *refusal;      /* why it could not be planned, which is a failure */
};

struct case_list {
    struct test_case *items;
    int count;
    const char *suite; /* that is being added */
    const char *glob;
    uint64_t random;
    int sweep_kernels, sweep_problems;
};

/* Completes the first step's choice. Leaves out a case whose kernel does not match the glob. */
void cases_add(struct case_list *list, struct test_case test);

/* The planner's choice, and the best of each other family and schedule. Returns how many. */
enum { REPRESENTATIVES_MAX = 24 };
int cases_representatives(const struct problem *problem, struct preference choices[REPRESENTATIVES_MAX]);

/* "sm90 stream_k"; "sm80 slices" where k is divided among launches' blocks and added by a second kernel. */
struct kind {
    char text[40];
};
struct kind kind_of(const struct preference *choice);
bool divides_k(const struct preference *choice);

/* Makes session.gpu what the case is planned for; NULL restores it. */
void cases_assume_gpu(const struct test_case *test);

/* These add the case for each of its representatives. */
void cases_add_each_kind(struct case_list *list, struct test_case test, bool only_divided);
void cases_add_chains(struct case_list *list, struct test_case test, enum script script);
void cases_add_merges(struct case_list *list, struct test_case test, struct step merged_step);

typedef void suite_builder(struct case_list *list);
suite_builder suite_sample, suite_common, suite_catalogue, suite_sweep;
suite_builder suite_clusters, suite_edges, suite_sums, suite_overflow, suite_scales, suite_extremes,
    suite_chains, suite_contention, suite_merging, suite_stand_ins, suite_retrace, suite_forms, suite_packed;

/* Runs it. Details of a failure go to `details`. */
gemmd_status script_run(const struct test_case *test, int patience_seconds, FILE *details);

#endif
