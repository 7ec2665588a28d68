/* What a compiler is given for one kernel, beside the target, C++17 and the other device sources. */
#pragma once

#include "proto/plan.h"

enum { RECIPE_DEFINES_MAX = 48, RECIPE_DEFINE_BYTES = KERNEL_NAME_MAX + 32 };

struct kernel_recipe {
    const char *source; /* "kernels/families/sm90/sm90.cu" */
    int define_count;
    char defines[RECIPE_DEFINES_MAX][RECIPE_DEFINE_BYTES]; /* "-DTILE_M=128" */
};

struct geometry;
struct kernel_spec;

void recipe_make(const struct kernel_spec *spec, struct kernel_recipe *recipe);

/* For a family's `define`. */
void define_word(struct kernel_recipe *recipe, const char *name, const char *word);
void define_number(struct kernel_recipe *recipe, const char *name, int number);
void define_ring(struct kernel_recipe *recipe, const struct kernel_spec *spec, const struct geometry *g);
