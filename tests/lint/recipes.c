/* Prints clang-tidy's arguments for one kernel of each family and input type, a line each. */
#include <stdio.h>

#include "kernels/plan/catalogue.h"
#include "kernels/plan/spec.h"

static void print_recipe(const char *name, void *context)
{
    bool(*seen)[GEMMD_S32 + 1] = context;
    struct kernel_spec spec;
    struct kernel_recipe recipe;
    if (spec_parse(name, &spec) != GEMMD_OK || kernel_recipe(name, &recipe) != GEMMD_OK ||
        seen[spec.family][spec.input])
        return;
    seen[spec.family][spec.input] = true;
    printf("kernels/device/%s --", recipe.source);
    for (int i = 0; i < recipe.define_count; i++)
        printf(" %s", recipe.defines[i]);
    putchar('\n');
}

int main(void)
{
    static bool seen[FAMILY_COUNT][GEMMD_S32 + 1];
    const struct gpu gpu = gpu_nominal(90, FEATURE_MMA_F16 | FEATURE_MMA | FEATURE_WGMMA);
    catalogue_list(&gpu, CATALOGUE_SAMPLE, print_recipe, seen);
    return 0;
}
