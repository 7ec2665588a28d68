/* A problem's operands on the GPU. Each lies in poison, at an address that is no better aligned than it says.
 */
#ifndef GEMMD_TESTS_GPU_HARNESS_OPERANDS_H
#define GEMMD_TESTS_GPU_HARNESS_OPERANDS_H

#include "tests/gpu/harness/oracle.h"
#include "tests/gpu/harness/tolerance.h"

/* Some copies of one stretch of memory, each between guards. */
struct buffer {
    CUdeviceptr base;
    int64_t lead, bytes,
        pitch; /* the guard before a copy, its size with both guards, and the way to the next */
};

gemmd_status buffer_create(int64_t bytes, int alignment, int copies, struct buffer *buffer);
CUdeviceptr buffer_address(const struct buffer *buffer, int copy);
void buffer_destroy(struct buffer *buffer);

/* What A and B hold. The other operands get values that suit their types. */
struct contents {
    struct pattern a, b;
    enum inputs inputs;
    uint64_t seed;
};

/* Normal numbers, or whole ones over the range of an integer type. */
struct contents contents_random(gemmd_type type);
struct contents contents_whole(void);

struct operands {
    struct problem problem;
    struct buffer buffers[OPERAND_COUNT];
    struct tolerance tolerance;
    struct contents contents;
    int sets;
    bool in_place; /* D starts as a copy of C, which has its layout, and is given as C */
};

/* To be destroyed after a failure too. */
gemmd_status operands_create(const struct problem *problem, const struct contents *contents, int sets,
                             struct operands *operands);
void operands_destroy(struct operands *operands);

/* Without a workspace. An operand that the problem does not use is null, so that reading it faults. */
struct launch_arguments operands_arguments(const struct operands *operands, int set);

/* These work on the first set. */
gemmd_status operands_reset_output(const struct operands *operands);
gemmd_status operands_judge(const struct operands *operands, const char *kernel, bool measure,
                            struct verdict *verdict);
gemmd_status operands_digest(const struct operands *operands, uint64_t *digest);

#endif
