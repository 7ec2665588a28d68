/* The source and the defines of a kernel. */
#include <stdio.h>

#include "kernels/plan/catalogue.h"
#include "kernels/plan/spec.h"
#include "proto/dtype.h"
#include "proto/error.h"

static void define_word(struct kernel_recipe *recipe, const char *name, const char *word)
{
    snprintf(recipe->defines[recipe->define_count++], RECIPE_DEFINE_BYTES, "-D%s=%s", name, word);
}

static void define(struct kernel_recipe *recipe, const char *name, int number)
{
    snprintf(recipe->defines[recipe->define_count++], RECIPE_DEFINE_BYTES, "-D%s=%d", name, number);
}

static void define_epilogue(struct kernel_recipe *recipe, const struct kernel_spec *spec)
{
    define_word(recipe, "SUM", dtype_name(dtype_accumulator(spec->input)));
    define_word(recipe, "VALUE", dtype_name(spec_value_type(spec)));
    define_word(recipe, "OUTPUT", dtype_name(spec->output));
    define_word(recipe, "ACTIVATION", activation_name(spec->activation));
    define(recipe, "SWAPPED", spec->swapped);
    define(recipe, "SCALED", spec->scaled);
    if (spec->c_type)
        define_word(recipe, "C_TYPE", dtype_name(spec->c_type));
    if (spec->bias_type)
        define_word(recipe, "BIAS_TYPE", dtype_name(spec->bias_type));
}

static void define_tile(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                        const struct geometry *g)
{
    define_word(recipe, "STORED", dtype_name(g->stored));
    define_word(recipe, "MMA_TYPE", spec->tf32 ? "tf32" : dtype_name(g->stored));
    define(recipe, "TILE_M", spec->tile_m);
    define(recipe, "TILE_N", spec->tile_n);
    define(recipe, "TILE_K", g->tile_k);
    define(recipe, "THREADS", g->threads);
    define(recipe, "BLOCKS_PER_SM", g->register_blocks);
}

static void define_pipeline(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                            const struct geometry *g)
{
    define(recipe, "X_K_MAJOR", spec->x_k_major);
    define(recipe, "Y_K_MAJOR", spec->y_k_major);
    define(recipe, "STAGES", spec->stages);
    define(recipe, "SHARED_BYTES", g->shared_bytes);
    define(recipe, "PARTS", g->parts);
    define(recipe, "PROMOTES", g->promotes);
    define(recipe, "WARPS_M", g->warps_m);
    define(recipe, "WARPS_N", g->warps_n);
    define(recipe, "DOUBLE", dtype_bytes(g->stored) >= 8);
    if (spec->family == FAMILY_SM80)
        return;
    define(recipe, "CLUSTER_M", spec->cluster_m);
    define(recipe, "CLUSTER_N", spec->cluster_n);
    define(recipe, "SPLIT", spec->split);
    define(recipe, "STREAM_K", spec->stream_k);
    define(recipe, "PINGPONG", spec->pingpong);
    define(recipe, "DIRECT", spec->direct);
    define(recipe, "CHUNK_N", g->chunk_n);
    define(recipe, "CHUNK_K", g->chunk_k);
    define(recipe, "MOVES_REGISTERS", g->moves_registers);
    define(recipe, "STAGING_BYTES", g->staging_bytes ? g->staging_bytes : 2048);
    define(recipe, "STRIP_BYTES", g->strip_bytes);
    define(recipe, "HELD_COLUMNS", g->held_columns);
}

gemmd_status kernel_recipe(const char *name, struct kernel_recipe *recipe)
{
    static const char *const sources[FAMILY_COUNT] = {"sm90.cu",   "sm80.cu",   "skinny.cu",  "portable.cu",
                                                      "reduce.cu", "repack.cu", "shuttle.cu", "occupancy.cu"};
    struct kernel_spec spec;
    TRY(spec_parse(name, &spec));
    const struct geometry g = spec_geometry(&spec);
    recipe->source = sources[spec.family];
    recipe->define_count = 0;
    define_word(recipe, "KERNEL", name);
    if (spec.family == FAMILY_REPACK) {
        define_word(recipe, "INPUT", dtype_name(spec.input));
        define_word(recipe, "FORM", form_name(spec.form));
    }
    if (spec.family <= FAMILY_REDUCE)
        define_epilogue(recipe, &spec);
    if (spec_multiplies(&spec))
        define_tile(recipe, &spec, &g);
    if (spec.family <= FAMILY_SM80)
        define_pipeline(recipe, &spec, &g);
    return GEMMD_OK;
}
