/* Problems, plans and verdicts in words, with enough detail to find a fault from one run's log. */
#ifndef GEMMD_TESTS_GPU_HARNESS_REPORT_H
#define GEMMD_TESTS_GPU_HARNESS_REPORT_H

#include <stdio.h>

#include "tests/gpu/harness/operands.h"

void report_problem(FILE *to, const struct problem *problem);
void report_plan(FILE *to, const struct plan *plan);

/* GEMMD_OK for a clean verdict, else a failure that says in a line what is wrong. */
gemmd_status verdict_status(const struct verdict *verdict, const struct operands *operands);
/* Where the wrong elements are, and some of them. */
void report_verdict(FILE *to, const struct verdict *verdict, const struct problem *problem);

double verdict_number(unsigned long long bits); /* of the `worst` fields */

#endif
