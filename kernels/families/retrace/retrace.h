/* The kernel that gives the bits of any sm90 kernel of f16 or bf16, more slowly, and compiles in a fraction
 * of the time. The planner never chooses it; it is a stand-in. */
#pragma once

#include "kernels/core/arrangement.h"

extern const struct family retrace_family;

/* Hands the arrangement's launch to this family, and names the kernel. Its repacks, slices and schedule stay.
 * Returns NULL, or why that would change the bits. */
const char *retrace_adopt(struct arrangement *a, char name[KERNEL_NAME_MAX]);
