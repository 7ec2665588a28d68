/* `kctl profile --output`: results in cutlass_profiler's columns, written as each problem ends. */
#ifndef GEMMD_KCTL_CSV_H
#define GEMMD_KCTL_CSV_H

#include <stdio.h>

#include "client/kctl/cli/command.h"
#include "client/kctl/cli/report.h"

/* Start from all zeros. Without --output, nothing here does anything. */
struct csv {
    char *path;
    bool append;
    json_t *tags; /* column: value */
    FILE *stream;
};

extern const struct flag csv_flags[];

/* Checks the flags and the file, which is not touched before there are results. */
gemmd_status csv_prepare(const struct call *call, struct csv *csv);
/* `outcome` is one of the report's problems, and `number` counts them from 1. */
gemmd_status csv_write(struct csv *csv, int number, const json_t *outcome);
void csv_close(struct csv *csv);

#endif
