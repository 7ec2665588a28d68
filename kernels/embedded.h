/* Source files that the build copies into the program: all of kernels/device, and what `emit` writes out. */
#ifndef GEMMD_KERNELS_EMBEDDED_H
#define GEMMD_KERNELS_EMBEDDED_H

#include <stddef.h>

struct embedded_file {
    const char *path; /* from the repository's root: "kernels/device/sm90.cu" */
    const char *text; /* terminated */
    size_t size;      /* without the terminator */
};

/* Sorted by path; ends with a NULL path. */
extern const struct embedded_file embedded_files[];

#endif
