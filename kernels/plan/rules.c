/* Which specs can be built, and which GPUs take them. A spec that passes here must compile. */
#include "kernels/plan/arithmetic.h"
#include "kernels/plan/spec.h"
#include "proto/dtype.h"

enum { SHARED_BYTES_MAX = 232448 }; /* a block's, on the largest GPUs */

static bool can_accompany(const struct kernel_spec *spec, gemmd_type type)
{
    /* A reduction of s32 sums finishes products of s8 too. */
    const gemmd_type input =
        spec->family == FAMILY_REDUCE && spec->input == GEMMD_S32 ? GEMMD_S8 : spec->input;
    return !type || (dtype_can_output(input, type) && (type == GEMMD_S32) == (spec->output == GEMMD_S32));
}

static const char *epilogue_flaw(const struct kernel_spec *spec)
{
    if (!can_accompany(spec, spec->output) || !can_accompany(spec, spec->c_type) ||
        !can_accompany(spec, spec->bias_type))
        return "its input type does not go with its output, C or bias";
    if (dtype_is_complex(spec->input) && spec->activation)
        return "complex products have no activation";
    if (spec->output == GEMMD_S32 && (spec->scaled || spec->activation > GEMMD_RELU))
        return "an s32 output takes no scales, and no activation but relu";
    return NULL;
}

/* An SM's registers are in four banks of 512 a lane, and warps are dealt to them in turn. */
static int registers_per_thread(const struct geometry *g)
{
    if (g->moves_registers)
        return g->threads == 384 ? 232 : 160;
    return (int)smaller(255, 512 / divide_up((int64_t)g->threads / 32 * g->register_blocks, 4) / 8 * 8);
}

static int spare_registers(const struct kernel_spec *spec, const struct geometry *g)
{
    const bool wgmma = spec->family == FAMILY_SM90 && dtype_bytes(g->stored) <= 4;
    const bool deep_fragments = spec->family == FAMILY_SM90 && g->stored == GEMMD_F64;
    const int working = wgmma ? 40 : (int)smaller(100, (deep_fragments ? 56 : 48) + g->accumulators / 2);
    return registers_per_thread(g) - g->accumulators - working;
}

static const char *sm90_schedule_flaw(const struct kernel_spec *spec)
{
    if (!is_power_of_two(spec->cluster_m, 1, 4) || !is_power_of_two(spec->cluster_n, 1, 4))
        return "a cluster's sides are 1, 2 or 4";
    if (spec->split > 8)
        return "k is split among at most 8 blocks";
    if (spec->split > 1 &&
        (spec->cluster_m * spec->cluster_n > 1 || spec->stream_k || spec->pingpong || !spec->direct))
        return "split-K needs direct stores and a 1x1 cluster, with no stream-K or ping-pong";
    return NULL;
}

static const char *sm90_double_flaw(const struct kernel_spec *spec, const struct geometry *g)
{
    if (!spec->direct || spec->pingpong || spec->split > 1)
        return "f64 has direct stores, and no ping-pong or split-K";
    if (!is_power_of_two(spec->tile_m, 32, 256) || spec->tile_n % 32 || spec->tile_n > 256)
        return "an f64 tile has 32, 64, 128 or 256 rows, and up to 256 columns in steps of 32";
    if (g->cluster > 1)
        return "f64 is too slow to need multicast";
    return NULL;
}

static const char *sm90_flaw(const struct kernel_spec *spec, const struct geometry *g)
{
    if (dtype_bytes(g->stored) > 4)
        return sm90_double_flaw(spec, g);
    if (spec->tile_m % 64 || spec->tile_m > 256 || spec->tile_n > 256 || g->chunk_n % 8)
        return "a tile has 64 to 256 rows in steps of 64, and up to 256 columns in steps of 8";
    const bool fused = spec->c_type || spec->bias_type || spec->scaled || spec->activation;
    if (g->accumulators > 144 && !g->promotes && (fused || spec->stream_k || spec->direct))
        return "the tile leaves too few registers for anything but plain, staged stores";
    if (g->warps_m == 12 && g->chunk_n > 192)
        return "three warpgroups start with too few registers for a wgmma wider than 192";
    if (g->stored == GEMMD_S8 && spec->tile_n > 32 && spec->tile_n % 16)
        return "s8 tiles wider than 32 go in steps of 16";
    if (spec->y_k_major ? spec->tile_n % (8 * spec->cluster_m) : spec->tile_n % 64)
        return "the tile's columns cannot be cut into the boxes that TMA loads";
    return sm90_schedule_flaw(spec);
}

static const char *sm80_flaw(const struct kernel_spec *spec, const struct geometry *g)
{
    const int size = dtype_bytes(g->stored);
    if (!is_power_of_two(spec->tile_m, 32, 256) || !is_power_of_two(spec->tile_n, 16, 256) ||
        spec->tile_m < 16 * g->warps_m)
        return "a tile's sides are powers of two, from 16 a warp to 256";
    if ((!spec->x_k_major && spec->tile_m * size < 128) || (!spec->y_k_major && spec->tile_n * size < 128))
        return "the tile is too narrow for an operand that is not k-major";
    if (larger(spec->x_k_major ? 0 : spec->tile_m, spec->y_k_major ? 0 : spec->tile_n) * size >
        16L * g->threads)
        return "the tile is too wide for an operand that is not k-major";
    return NULL;
}

static const char *tensor_core_flaw(const struct kernel_spec *spec, const struct geometry *g)
{
    if (spec->input == GEMMD_S32)
        return "tensor cores do not multiply s32";
    const int size = dtype_bytes(g->stored);
    const bool transposes = g->form == FORM_COPY && (size == 2 || size >= 8) && spec->family != FAMILY_SKINNY;
    if (!transposes && !(spec->x_k_major && spec->y_k_major))
        return "it reads this type only with k contiguous, as rc";
    if (spec->family == FAMILY_SKINNY) {
        if (size != 2 && g->stored != GEMMD_S8 && !spec->tf32)
            return "the skinny family takes f16, bf16, s8 and tf32";
        return spec->tile_m == 16 && is_power_of_two(spec->tile_n, 8, 32) ? NULL
                                                                          : "a tile is 16 by 8, 16 or 32";
    }
    if (spec->stages < 2 || spec->stages > SPEC_STAGES_MAX || spec->blocks_per_sm > 4)
        return "there are 2 to 16 stages, and at most 4 blocks on an SM";
    if (spare_registers(spec, g) < 0)
        return "the tile needs more registers than a thread has";
    if (g->shared_bytes > SHARED_BYTES_MAX)
        return "it needs more shared memory than any GPU has";
    return spec->family == FAMILY_SM90 ? sm90_flaw(spec, g) : sm80_flaw(spec, g);
}

static const char *repack_flaw(const struct kernel_spec *spec)
{
    if (spec->form == FORM_WIDEN && !dtype_is_fp8(spec->input))
        return "only fp8 is widened";
    if (spec->form == FORM_SPLIT && spec->input != GEMMD_F32 && spec->input != GEMMD_CF32)
        return "only f32 and cf32 are split";
    return NULL;
}

const char *spec_flaw(const struct kernel_spec *spec)
{
    if (spec->family >= FAMILY_REPACK)
        return repack_flaw(spec);
    if (spec->family != FAMILY_SM90 && (spec->direct || spec->pingpong || spec->stream_k || spec->split > 1))
        return "only the sm90 family has that option";
    if (spec->family > FAMILY_SM80 &&
        (spec->blocks_per_sm > 1 || (spec->tf32 && spec->family != FAMILY_SKINNY)))
        return "this family has no such option";
    const char *flaw = epilogue_flaw(spec);
    if (flaw)
        return flaw;
    if (spec->family == FAMILY_REDUCE)
        return spec->input == dtype_accumulator(spec->input) ? NULL
                                                             : "partial sums have an accumulator's type";
    if (spec->family == FAMILY_PORTABLE) {
        const int widest = dtype_bytes(spec->input) <= 4 ? 128 : 64;
        return spec->tile_m == spec->tile_n && is_power_of_two(spec->tile_m, 16, widest)
                   ? NULL
                   : "a tile is square: 16, 32, 64 or, up to 32-bit types, 128";
    }
    const struct geometry g = spec_geometry(spec);
    return tensor_core_flaw(spec, &g);
}

unsigned spec_needs(const struct kernel_spec *spec)
{
    if (spec->family >= FAMILY_PORTABLE)
        return 0;
    if (spec->family == FAMILY_SM90)
        return FEATURE_WGMMA;
    return spec_geometry(spec).stored == GEMMD_F16 ? FEATURE_MMA_F16 : FEATURE_MMA;
}

const char *spec_misfit(const struct kernel_spec *spec, const struct gpu *gpu)
{
    if (spec_needs(spec) & ~gpu->features)
        return spec->family == FAMILY_SM90
                   ? "it needs the sm_90a target: a Hopper GPU, and NVRTC 12.0 or later"
                   : "this target has no tensor cores for its type";
    const struct geometry g = spec_geometry(spec);
    if (g.shared_bytes > gpu->shared_per_block)
        return "it needs more shared memory than this GPU has";
    if (spec->family == FAMILY_SM80 && !(gpu->features & FEATURE_MMA) &&
        spare_registers(spec, &g) < g.stage_bytes / g.threads / 4)
        return "without cp.async a stage passes through registers, and this tile leaves too few";
    if (g.cluster > 1 && gpu->active_clusters[g.cluster] == 0)
        return "no cluster of its size fits on the SMs of this context";
    return NULL;
}
