/* The kernel library, by name. A name spells out everything that is compiled in, holds no m, n or k, and is a
 * C identifier: the cubin's entry point. */
#ifndef GEMMD_KERNELS_PLAN_CATALOGUE_H
#define GEMMD_KERNELS_PLAN_CATALOGUE_H

#include "kernels/plan/gpu.h"
#include "proto/plan.h"

/* An empty kernel, for asking the driver how many clusters fit. */
#define KERNEL_OCCUPANCY "occupancy"
/* Copies the small operands of many products in one launch. */
#define KERNEL_SHUTTLE "shuttle"

enum { RECIPE_DEFINES_MAX = 40, RECIPE_DEFINE_BYTES = KERNEL_NAME_MAX + 32 };

/* What a compiler is given, beside the target, C++17 and the other files of kernels/device, which are
 * included by bare name. */
struct kernel_recipe {
    const char *source; /* "sm90.cu" */
    int define_count;
    char defines[RECIPE_DEFINES_MAX][RECIPE_DEFINE_BYTES]; /* "-DTILE_M=128" */
};

struct kernel_info {
    const char *family;   /* "sm90", "sm80", "skinny", "portable", or a helper such as "repack" or "reduce" */
    const char *schedule; /* "data_parallel", "split_k" or "stream_k" */
    bool tensor_cores;
    gemmd_type input, output;
    int tile[3], cluster[2], stages, split;
    unsigned needs; /* enum gpu_feature */
};

/* Both refuse a name that is not the exact spelling of a kernel that can be built, so they may be given a
 * client's text. */
gemmd_status kernel_describe(const char *name, struct kernel_info *info);
gemmd_status kernel_recipe(const char *name, struct kernel_recipe *recipe);

/* GEMMD_ERROR_UNSUPPORTED, with the reason, if this GPU or its compiler cannot take the kernel. */
gemmd_status kernel_fits(const char *name, const struct gpu *gpu);

enum catalogue_part {
    CATALOGUE_COMMON, /* what f16 and bf16 products most often need, likeliest first */
    CATALOGUE_SAMPLE, /* a few that between them reach every branch of the device sources */
    CATALOGUE_ALL     /* every type, layout and shape of kernel, with the plain epilogue and default output */
};

typedef void kernel_visitor(const char *name, void *context);
void catalogue_list(const struct gpu *gpu, enum catalogue_part part, kernel_visitor *visit, void *context);

#endif
