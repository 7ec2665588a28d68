/* Lists of kernels, for compiling ahead of time and for tests. */
#include <stdio.h>
#include <string.h>

#include "kernels/core/name.h"
#include "kernels/plan/arrange.h"
#include "kernels/plan/planner.h"
#include "kernels/plan/stand_ins.h"
#include "proto/count.h"
#include "proto/error.h"

/* Passes each name on once, as long as its repeats are among the last few hundred. */
struct listing {
    const struct gpu *gpu;
    kernel_visitor *visit;
    void *context;
    size_t count;
    char recent[256][KERNEL_NAME_MAX];
};

static void list_name(struct listing *listing, const char *name)
{
    for (size_t i = 0; i < listing->count && i < COUNT(listing->recent); i++)
        if (strcmp(listing->recent[i], name) == 0)
            return;
    snprintf(listing->recent[listing->count++ % COUNT(listing->recent)], KERNEL_NAME_MAX, "%s", name);
    listing->visit(name, listing->context);
}

static void list_spec(const struct kernel_spec *spec, void *context)
{
    char name[KERNEL_NAME_MAX];
    spec_name(spec, name);
    list_name(context, name);
}

static bool make_problem(gemmd_type type, const int64_t extents[3], int layouts, struct problem *problem)
{
    *problem = problem_make(type, extents[0], extents[1], extents[2]);
    for (int id = OPERAND_A; id <= OPERAND_B; id++) {
        problem->operands[id].layout = layouts >> id & 1 ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR;
        problem->operands[id].ld = 0;
    }
    return problem_validate(problem) == GEMMD_OK;
}

enum { ROW_ROW = 0, ROW_COLUMN = 2, LAYOUT_PAIRS = 4 };

/* What the planner itself picks for the sizes that are met first: squares, and a layer's weights. */
static void list_typical(struct listing *listing)
{
    static const struct {
        int64_t extents[3];
        int layouts;
    } typical[] = {
        {{1024, 1024, 1024}, ROW_ROW}, {{4096, 4096, 4096}, ROW_COLUMN}, {{4096, 4096, 4096}, ROW_ROW},
        {{1, 8192, 8192}, ROW_COLUMN}, {{16, 4096, 4096}, ROW_COLUMN},   {{512, 4096, 4096}, ROW_COLUMN},
        {{256, 256, 256}, ROW_ROW},    {{1024, 1024, 1024}, ROW_COLUMN}, {{64, 4096, 4096}, ROW_COLUMN},
        {{2047, 2047, 2047}, ROW_ROW},
    };
    for (size_t i = 0; i < 2 * COUNT(typical); i++) {
        struct problem problem;
        struct plan plan;
        if (make_problem(i % 2 ? GEMMD_BF16 : GEMMD_F16, typical[i / 2].extents, typical[i / 2].layouts,
                         &problem) &&
            planner_lay_out(&problem, listing->gpu, NULL, &plan) == GEMMD_OK)
            for (uint32_t launch = 0; launch < plan.launch_count; launch++)
                list_name(listing, plan.launches[launch].kernel);
    }
}

/* Covers come first, since they end the waiting of a layer at any size. */
static void list_common(struct listing *listing)
{
    static const gemmd_type types[] = {GEMMD_BF16, GEMMD_F16};
    for (size_t i = 0; i < COUNT(types); i++) {
        struct problem layer;
        struct cover cover = {0};
        if (make_problem(types[i], (int64_t[]){4096, 4096, 4096}, ROW_COLUMN, &layer))
            stand_ins_cover(&layer, listing->gpu, &cover);
        for (int name = 0; name < cover.count; name++)
            list_name(listing, cover.names[name]);
    }
    list_typical(listing);
}

static void list_all_of(struct listing *listing, gemmd_type type, gemmd_precision precision)
{
    for (int layouts = 0; layouts < LAYOUT_PAIRS; layouts++)
        for (int64_t m = 8; m <= 256; m *= 2) {
            struct problem problem;
            if (!make_problem(type, (int64_t[]){m, 4096, 4096}, layouts, &problem))
                continue;
            problem.precision = precision;
            shapes_for_problem(&problem, listing->gpu, list_spec, listing);
        }
}

static const char *const sample[] = {
    "sm90_bf16_rc_bf16_128x256x64_2x1_s4",
    "sm90_f16_rr_f16_128x256x64_1x1_s4_bias_f16_gelu",
    "sm90_bf16_rc_bf16_128x192x64_2x1_s4_stream_k_c_bf16",
    "sm90_bf16_rc_f32_256x128x64_2x1_s2_swap",
    "sm90_bf16_rc_f32_128x64x64_1x1_s8_direct_split_k2_gelu",
    "sm90_bf16_rc_bf16_64x56x64_1x1_s14_direct_split_k2_c_bf16",
    "sm90_f16_cr_f16_128x128x64_4x2_s6_swap_stream_k",
    "sm90_bf16_rr_bf16_128x128x64_2x1_s6_pingpong_bias_bf16_gelu",
    "sm90_bf16_rc_f32_64x16x64_1x1_s8_swap_direct_by2_split_k4_c_f16_bias_f32_silu",
    "sm90_f16_cc_e4m3_192x192x64_1x1_s4_scaled",
    "sm90_e4m3_rc_bf16_128x256x128_2x1_s4",
    "sm90_e5m2_rc_f16_64x8x128_1x1_s8_swap_direct_by3_scaled_gelu_tanh",
    "sm90_s8_rc_s32_256x144x128_1x2_s3_relu",
    "sm90_tf32_rc_f32_128x80x32_1x1_s7_c_f32",
    "sm90_f32_rc_f32_128x128x32_1x1_s4_stream_k",
    "sm90_cf32_rc_cf32_64x64x32_1x1_s4_by2_c_cf32_bias_cf32",
    "sm90_f32_rc_f32_128x160x32_2x1_s4_raw_c_f32",
    "sm90_f32_cc_f32_128x128x32_1x2_s4_raw_stream_k_bias_f32",
    "sm90_f32_rr_f32_64x32x32_1x1_s6_swap_raw_direct_by2_split_k2",
    "sm90_cf32_rc_cf32_192x96x32_1x1_s4_raw",
    "sm90_cf32_cc_cf32_128x64x32_1x1_s6_raw_direct_c_cf32",
    "sm90_tf32_cc_f32_128x256x32_2x1_s4_raw_bias_f32",
    "sm90_f64_cr_f64_128x128x16_1x1_s6_direct_c_f64_relu",
    "sm90_f64_rc_f32_32x32x16_1x1_s8_swap_direct_by3",
    "sm90_f64_rr_f64_64x64x16_1x1_s8_direct_scaled",
    "sm90_cf64_rr_cf64_128x64x8_1x1_s2_direct",
    "sm90_cf64_rc_cf64_64x128x8_1x1_s9_direct_stream_k",
    "sm90_cf64_cc_cf64_64x32x8_1x1_s8_direct_by2_bias_cf64",
    "sm90_bf16_rc_bf16_128x256x64_1x2_s4_grouped_bias_bf16",
    "sm90_f16_cr_f32_128x128x64_1x1_s5_pingpong_grouped_k",
    "sm90_bf16_rr_bf16_128x256x64_1x1_s4_grouped_bias_bf16_clamped_swiglu",
    "sm90_bf16_rc_bf16_128x16x64_1x1_s6_swap_direct_by2_grouped_gather_swiglu",
    "sm90_bf16_rc_bf16_128x256x64_1x1_s4_grouped_gather_swiglu",
    "sm80_bf16_rc_bf16_64x16x64_s2_swap_by4_grouped",
    "sm80_f16_rc_f16_64x64x64_s2_by2_grouped_gather_bias_f16_swiglu",
    "sm80_bf16_rc_bf16_128x128x64_s3",
    "sm80_f16_cr_f16_128x128x64_s2_by2_bias_f16_gelu",
    "sm80_f16_cr_f16_128x64x64_s2_bias_f16_gelu",
    "sm80_e4m3_rc_e5m2_64x16x64_s2_swap_by4_scaled",
    "sm80_e4m3_rc_bf16_64x16x128_s2_swap_widen_by2_scaled",
    "sm80_e4m3_rc_f32_128x64x128_s2_widen",
    "sm80_e5m2_rc_f16_64x64x128_s2_widen_by2",
    "sm80_s8_rc_bf16_64x64x128_s3_by2_c_f32",
    "sm80_s8_rc_s32_128x64x128_s2",
    "sm80_tf32_rc_f32_64x64x32_s3_by2",
    "sm80_cf32_rc_cf32_64x64x64_s3_by2",
    "sm80_f64_rr_f64_64x64x16_s3_by2_c_f64_relu",
    "sm80_f64_rr_f64_128x128x16_s4",
    "sm80_cf64_cc_cf64_64x32x8_s3_by2",
    "retrace_bf16_rc_bf16_64x64x64_s4_by3",
    "retrace_f16_cr_f32_64x64x64_s4_swap_by3_c_f16_bias_f16_gelu",
    "skinny_f16_rc_f16_16x8x64_swap",
    "skinny_s8_rc_s32_16x32x128_bias_s32",
    "simt_f32_rc_f32_8x32x128_t8x4_s4_by2",
    "simt_f32_cr_f32_128x128x16_t8x8_s4_by2_c_f32",
    "simt_bf16_cc_bf16_64x2x64_t2x2_s4_by3_bias_bf16_gelu",
    "simt_cf32_rr_cf32_64x64x16_t8x4_s3_by2",
    "simt_cf32_rr_cf32_4x256x8_t4x1_s3_by4",
    "simt_f64_rc_f32_1x256x8_t1x1_s2_swap_by4_scaled",
    "narrow_bf16_rc_bf16_128x64x32_t4x8_s2_by3_c_bf16",
    "narrow_f16_cr_f16_32x32x128_t2x8_s3_by4_bias_f16_gelu_tanh",
    "narrow_bf16_cr_f32_64x8x64_t2x2_s4_swap_by4_bias_f32",
    "narrow_e4m3_rc_bf16_16x256x64_t2x8_s2_by3_scaled",
    "narrow_e5m2_rc_e4m3_16x8x512_t2x2_s4_by4",
    "narrow_s8_rc_s32_64x64x128_t2x8_s3_by4_c_s32",
    "wide_f32_rc_f32_32x32x128_t4x8_s4",
    "wide_f32_cr_bf16_128x32x32_t4x8_s3_by3_c_f32_bias_f32_gelu",
    "wide_f32_cr_bf16_64x64x32_t4x8_s3_by4_c_f32_bias_f32_gelu",
    "wide_tf32_rr_f32_16x128x32_t2x8_s3_swap_by3_bias_f32_scaled",
    "wide_cf32_cc_cf32_128x16x16_t4x4_s3_by3_c_cf32",
    "wide_f64_cr_f64_64x32x32_t4x8_s3_by2_relu",
    "wide_cf64_rr_cf64_32x32x8_t2x4_s4_by4_bias_cf64",
    "sm90_f32_rc_f32_128x128x32_1x1_s4_c_f32_gelu",
    "portable_f32_f32_128x128x16",
    "portable_e5m2_bf16_32x32x16_swap_c_e4m3_bias_bf16_scaled_silu",
    "portable_f64_f32_16x16x16_gelu",
    "portable_cf64_cf64_64x64x16_c_cf64",
    "portable_s32_s32_64x64x16",
    "quant90_bf16_int4g128bf16_rc_bf16_128x16x128_1x1_t2x4_s8_swap_by2_stream_k",
    "quant90_f16_int4g64f16z_rc_f16_64x8x128_1x1_t2x2_s6_swap_widen_by4_split_k3_bias_f16_silu",
    "quant90_bf16_int4g32ko_rc_bf16_128x8x128_1x1_t4x2_s9_swap_widen_by2",
    "quant90_bf16_int4g32ko_rc_f32_128x256x128_2x1_t2x64_s3_swap_stream_k_c_f32",
    "quant90_bf16_int4g32ko_rc_f32_256x64x128_2x1_t4x16_s4_swap_stream_k_c_f32",
    "quant90_bf16_e2m1g32e8m0_rc_e4m3_192x128x128_1x1_t2x32_s4_swap_scaled_gelu",
    "quantfp8_bf16_fp8_block_rc_bf16_128x256x128_t2x64_s4",
    "quantfp8_f16_fp8_block_rc_f32_128x64x128_t2x16_s6_stream_k_c_f32_bias_f16_relu",
    "quantfp8_bf16_fp8_block_rc_bf16_128x64x128_t2x16_s8_split_k2",
    "quant80_bf16_int4g128f16z_rc_bf16_128x16x128_t2x4_s3_swap_by2_stream_k_bias_bf16",
    "quant80_f16_int8g32f16o_rc_f16_64x16x128_t2x4_s3_swap_widen_by2",
    "quant80_f16_e4m3g128f32_rc_f32_128x8x128_t4x2_s2_swap_c_f16",
    "reduce_f32_bf16_swap_bias_f16_relu",
    "reduce_cf64_cf64_c_cf64",
    "sm90_bf16_rc_bf16_128x256x64_2x1_s4_stream_k_triangle",
    "sm80_f64_rc_f64_64x64x16_s3_by2_triangle",
    "mirror_bf16_bf16",
    "mirror_cf64_cf64",
    "mirror_f32_f16_swap_c_f32_bias_f16_relu",
    "quant90_bf16_e2m1g32e8m0_rc_bf16_128x8x128_1x1_t2x2_s4_swap_by2_grouped_bias_bf16_clamped_swiglu",
    "quant90_f16_int8g128f16_rc_f16_128x8x128_1x1_t2x2_s4_swap_by2_split_k2_grouped_swiglu",
    "groups",
    "route",
    "combine_bf16_f32",
    "gate_f32_bf16_geglu",
    "gate_gradient_bf16_bf16_swiglu",
    "repack_copy_2",
    "repack_copy_16",
    "repack_widen_e4m3",
    "repack_split_f32",
    "repack_split_cf32",
    "quantize_bf16",
    "sm90_f64_rc_f64_64x64x16_1x1_s8_direct_via_s8_c_f64",
    "sm90_cf64_cr_cf64_64x32x8_1x1_s8_swap_direct_by2_via_s8",
    "sm80_f64_rr_f64_64x64x16_s3_by2_via_s8",
    "portable_f64_f32_32x32x16_via_s8_bias_f32_scaled_relu",
    "scout_f64",
    "scout_cf64",
    "residues_f64",
    "residues_cf64",
    "guard",
    "crt_f64_f64_c_f64",
    "crt_cf64_cf64_swap",
    "sm90_f32_rc_f32_128x128x64_1x1_s3_via_f16_c_f32",
    "sm80_cf32_rc_cf32_64x64x64_s3_by2_via_f16",
    "halves_f32",
    "halves_cf32",
    KERNEL_SHUTTLE,
    KERNEL_OCCUPANCY,
};

void catalogue_list(const struct gpu *gpu, enum catalogue_part part, kernel_visitor *visit, void *context)
{
    struct listing listing = {.gpu = gpu, .visit = visit, .context = context};
    if (part == CATALOGUE_COMMON)
        list_common(&listing);
    for (gemmd_type type = GEMMD_F16; part == CATALOGUE_ALL && dtype_bytes(type); type++) {
        list_all_of(&listing, type, GEMMD_PRECISION_DEFAULT);
        if (type == GEMMD_F32)
            list_all_of(&listing, type, GEMMD_PRECISION_TF32);
    }
    for (size_t i = 0; part == CATALOGUE_SAMPLE && i < COUNT(sample); i++)
        if (kernel_fits(sample[i], gpu) != GEMMD_ERROR_UNSUPPORTED)
            visit(sample[i], context);
}
