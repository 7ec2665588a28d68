/* Whole files in and out. "-" is standard input or output. */
#ifndef GEMMD_KCTL_FILE_H
#define GEMMD_KCTL_FILE_H

#include <stdbool.h>
#include <stdio.h>

#include "proto/gemmd.h"

struct file_bytes {
    const unsigned char *data;
    size_t size;
    bool mapped;
};

/* Regular files are mapped, so that one tensor of a large model costs only its own pages. Pipes are read, up
 * to `limit` bytes like any file. Failures are the user's input: GEMMD_ERROR_INVALID or GEMMD_ERROR_LIMIT. */
gemmd_status file_load(const char *path, size_t limit, struct file_bytes *file);
void file_release(struct file_bytes *file);

/* A file that takes its name only once it is whole, and leaves nothing if a signal ends the process first.
 * A device or pipe is written in place. Have one open at a time. */
struct file_output {
    FILE *stream;
    char *path, *temporary;
};

gemmd_status file_create(const char *path, struct file_output *output);
/* Releases `output`, even when it fails. */
gemmd_status file_commit(struct file_output *output);

/* Says early, before long work, that file_create would fail. */
gemmd_status file_check_creatable(const char *path);

#endif
