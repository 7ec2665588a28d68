/* What the files of the families for packed weights share. */
#pragma once

#include "kernels/core/builder.h"
#include "proto/ops/packed.h"

static inline bool uses_wgmma(const struct geometry *g)
{
    return g->needs & FEATURE_WGMMA;
}

static inline bool quantizes_a(const struct geometry *g)
{
    return g->stored == GEMMD_E4M3;
}

/* As decode.cuh decides. */
static inline bool scales_in_pairs(const struct kernel_spec *spec)
{
    const struct packed_form form = dtype_packed_form(spec->weights);
    if (form.shift == PACKED_OFFSETS || form.scale == PACKED_F32 || form.scale == PACKED_TWO_LEVEL)
        return false;
    return spec->input == GEMMD_F16 ? form.scale == PACKED_F16 && form.code != PACKED_E2M1
                                    : packed_code_bits(form) == 4;
}

/* Whether one tile spans all rows of A, so that each weight is read once. */
static inline bool spans_activations(const struct arrangement *a)
{
    return a->problem->m <= (a->spec.swapped ? a->spec.tile_n : a->spec.tile_m * a->spec.cluster_m);
}

const char *quantized_arrange(struct arrangement *a);
void quantized_add_launch(struct builder *builder, const struct arrangement *a);
double quantized_microseconds(const struct arrangement *a);
/* Adds the launch that quantises A, and says where it leaves its blocks. */
struct location quantize_add_launch(struct builder *builder, const struct arrangement *a,
                                    struct view *packed);
