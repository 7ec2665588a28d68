/* Lets fit_cost.py estimate many surveyed candidates with constants of its own. */
#include <stdlib.h>
#include <string.h>

#include "kernels/families/table.h"
#include "kernels/plan/arrange.h"
#include "proto/dtype.h"

enum { ENTRIES_MAX = 1 << 17 };

static struct entry {
    struct problem problem;
    struct gpu gpu;
    struct arrangement arrangement;
} entries[ENTRIES_MAX];
static int entry_count;

/* Of a whole survey. */
struct conditions {
    int memory_gbs;
    bool wgmma, constant_b;
};

/* A survey has the epilogue only in the kernel's name. A sliced kernel's has none. */
static void take_epilogue(struct problem *problem, const char *kernel)
{
    struct kernel_spec spec;
    if (spec_parse(kernel, &spec) != GEMMD_OK)
        return;
    problem->operands[OPERAND_C] = (struct operand){.type = spec.c_type, .alignment = 256};
    problem->operands[OPERAND_C].batch_stride = problem->m * problem->n;
    problem->operands[OPERAND_BIAS] = (struct operand){.type = spec.bias_type, .alignment = 256};
    problem->beta[0] = spec.c_type != 0;
    problem->activation = spec.activation;
}

/* `extents` are m, n, k and batch; `layouts` is like "rc"; `settings` are slices, raster and swizzle. False
 * if the planner no longer takes the candidate. */
bool estimates_add(const char *type, const char *layouts, const int64_t *extents, const char *kernel,
                   const int *settings, const struct conditions *conditions)
{
    if (entry_count == ENTRIES_MAX)
        return false;
    struct entry *entry = &entries[entry_count];
    struct problem *problem = &entry->problem;
    const bool tf32 = strcmp(type, "tf32") == 0;
    gemmd_type input = GEMMD_F32;
    if (!tf32 && dtype_parse(type, &input) != GEMMD_OK)
        return false;
    const bool packed = dtype_is_packed(input); /* then A is bf16 */
    *problem = problem_make(packed ? GEMMD_BF16 : input, extents[0], extents[1], extents[2]);
    problem->operands[OPERAND_B].type = input;
    problem->batch = extents[3];
    problem->precision = tf32 ? GEMMD_PRECISION_TF32 : GEMMD_PRECISION_DEFAULT;
    problem->operands[OPERAND_A].layout = layouts[0] == 'c' ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR;
    problem->operands[OPERAND_B].layout = layouts[1] == 'c' ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR;
    problem->operands[OPERAND_A].batch_stride = problem->m * problem->k;
    problem->operands[OPERAND_B].batch_stride = packed ? 0 : problem->k * problem->n;
    problem->operands[OPERAND_D].batch_stride = problem->m * problem->n;
    problem->operands[OPERAND_B].constant = conditions->constant_b;
    take_epilogue(problem, kernel);
    struct preference choice = {.slices = settings[0], .raster = settings[1], .swizzle = settings[2]};
    strncpy(choice.kernel, kernel, KERNEL_NAME_MAX - 1);
    entry->gpu = gpu_nominal(90, FEATURE_MMA_F16 | FEATURE_MMA | (conditions->wgmma ? FEATURE_WGMMA : 0));
    entry->gpu.memory_gbs = conditions->memory_gbs;
    const bool taken = problem_validate(problem) == GEMMD_OK &&
                       choose_arrangement(problem, &entry->gpu, &choice, &entry->arrangement) == GEMMD_OK;
    entry_count += taken;
    return taken;
}

void estimates_compute(double *microseconds)
{
    for (int i = 0; i < entry_count; i++)
        microseconds[i] = choose_estimate(&entries[i].arrangement);
}
