/* A kernel's name spells out its spec. Stored tunings hold names, so a spelling never changes its meaning.
 *
 *   NAME     = FAMILY_INPUT[_WEIGHTS][_LAYOUTS]_OUTPUT SHAPE OPTIONS EPILOGUE
 *   SHAPE    = [_TILE][_CLUSTER][_tTHREAD_TILE][_sSTAGES]
 *   OPTIONS  = [_swap][_widen][_direct][_pingpong][_byBLOCKS][_split_kBLOCKS][_stream_k]
 *              [_grouped[_k | _gather]]
 *   EPILOGUE = [_c_TYPE][_bias_TYPE][_scaled][_ACTIVATION | _GATE]
 *
 * A family's options say which parts it has:
 *
 *   sm90_bf16_rc_bf16_128x256x64_2x1_s4
 *   sm80_f64_rr_f64_128x64x16_s3
 *   skinny_bf16_rc_bf16_16x8x64_swap
 *   simt_f32_rc_f32_32x8x128_t4x8_s4_by2
 *   quant80_f16_int4g128f16z_rc_f16_128x16x128_t2x4_s4_swap_by2
 *   portable_s32_s32_64x64x16
 *   reduce_f32_bf16_bias_f32_relu */
#pragma once

#include "kernels/core/family.h"
#include "proto/error.h"

void spec_name(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX]);
/* True if `name` is exactly the name of a spec of this family, which perhaps cannot be built. */
bool spec_read_name(const struct family *family, const char *name, struct kernel_spec *spec);

/* For a family's own format and parse. A take moves past what it finds, and else leaves `text` alone. */
#define name_append(name, ...) text_append(name, KERNEL_NAME_MAX, __VA_ARGS__)
bool name_take(const char **text, const char *word);
int name_take_number(const char **text, const char *prefix); /* 1 if there is none */
gemmd_type name_take_type(const char **text, const char *prefix);
