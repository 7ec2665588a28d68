#pragma once

#include "kernels/core/family.h"

extern const struct family simt_family; /* which also mends split products */
extern const struct family portable_family;
/* Ends with NULL. Of two candidates with equal estimates the earlier wins; the order means nothing else. */
extern const struct family *const families[];

/* Takes only the exact name of a kernel that can be built. */
gemmd_status spec_parse(const char *name, struct kernel_spec *spec);
