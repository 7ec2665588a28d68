#include "kernels/core/recipe.h"

#include <stdio.h>

#include "kernels/core/name.h"

void define_word(struct kernel_recipe *recipe, const char *name, const char *word)
{
    snprintf(recipe->defines[recipe->define_count++], RECIPE_DEFINE_BYTES, "-D%s=%s", name, word);
}

void define_number(struct kernel_recipe *recipe, const char *name, int number)
{
    snprintf(recipe->defines[recipe->define_count++], RECIPE_DEFINE_BYTES, "-D%s=%d", name, number);
}

static void define_epilogue(struct kernel_recipe *recipe, const struct kernel_spec *spec)
{
    define_word(recipe, "SUM", dtype_name(dtype_accumulator(spec->input)));
    define_word(recipe, "VALUE", dtype_name(spec_value_type(spec)));
    define_word(recipe, "OUTPUT", dtype_name(spec->output));
    define_word(recipe, "ACTIVATION", activation_name(spec->activation));
    define_number(recipe, "SWAPPED", spec->swapped);
    define_number(recipe, "SCALED", spec->scaled || spec->via == GEMMD_F16);
    if (spec->c_type)
        define_word(recipe, "C_TYPE", dtype_name(spec->c_type));
    if (spec->gate)
        define_word(recipe, "GATE", names_get(&gate_names, spec->gate));
    if (spec->grouping)
        define_number(recipe, "GROUPED", spec->grouping);
    if (spec->gathers)
        define_number(recipe, "GATHERS", 1);
    if (spec->bias_type)
        define_word(recipe, "BIAS_TYPE", dtype_name(spec->bias_type));
}

static void define_tile(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                        const struct geometry *g)
{
    define_word(recipe, "STORED", dtype_name(g->stored));
    const gemmd_type multiplied = spec->widens && !spec->weights ? GEMMD_F16 : g->stored;
    define_word(recipe, "MMA_TYPE", spec->tf32 ? "tf32" : dtype_name(multiplied));
    define_number(recipe, "TILE_M", spec->tile_m);
    define_number(recipe, "TILE_N", spec->tile_n);
    define_number(recipe, "TILE_K", g->tile_k);
    if (spec->triangle)
        define_number(recipe, "TRIANGLE", 1);
    define_number(recipe, "THREADS", g->threads);
    define_number(recipe, "BLOCKS_PER_SM", g->register_blocks);
    if (spec->via == GEMMD_S8)
        define_number(recipe, "VIA_S8", 1);
}

void define_ring(struct kernel_recipe *recipe, const struct kernel_spec *spec, const struct geometry *g)
{
    define_number(recipe, "X_K_MAJOR", spec->x_k_major);
    define_number(recipe, "Y_K_MAJOR", spec->y_k_major);
    define_number(recipe, "STAGES", spec->stages);
    define_number(recipe, "SHARED_BYTES", g->shared_bytes);
    define_number(recipe, "PARTS", g->parts);
    define_number(recipe, "PROMOTES", g->promotes);
    define_number(recipe, "WARPS_M", g->warps_m);
    define_number(recipe, "WARPS_N", g->warps_n);
    define_number(recipe, "DOUBLE", dtype_bytes(g->stored) >= 8);
}

void recipe_make(const struct kernel_spec *spec, struct kernel_recipe *recipe)
{
    const struct geometry g = spec_geometry(spec);
    char name[KERNEL_NAME_MAX];
    spec_name(spec, name);
    recipe->source = spec->family->source;
    recipe->define_count = 0;
    define_word(recipe, "KERNEL", name);
    if (spec->family->options & OPTION_EPILOGUE)
        define_epilogue(recipe, spec);
    if (spec_multiplies(spec))
        define_tile(recipe, spec, &g);
    if (spec->family->define)
        spec->family->define(recipe, spec, &g);
}
