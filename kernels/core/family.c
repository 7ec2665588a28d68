#include "kernels/core/family.h"

#include "kernels/common/groups.h"
#include "kernels/core/arithmetic.h"

enum {
    SHARED_BYTES_MAX = 232448, /* a block's, on the largest GPUs */
    SHARED_RESERVED = 1024     /* by the driver, for each block */
};

struct kernel_spec spec_make(const struct family *family, gemmd_type input)
{
    return (struct kernel_spec){.family = family,
                                .input = input,
                                .x_k_major = true,
                                .y_k_major = true,
                                .stages = 1,
                                .cluster_m = 1,
                                .cluster_n = 1,
                                .split = 1,
                                .blocks_per_sm = 1,
                                .output = dtype_default_output(input)};
}

struct kernel_spec spec_for_problem(const struct family *family, const struct problem *problem, bool swapped)
{
    const struct operand *operands = problem->operands;
    struct kernel_spec spec = spec_make(family, operands[OPERAND_A].type);
    spec.tf32 = spec.input == GEMMD_F32 && problem->precision == GEMMD_PRECISION_TF32 &&
                family->options & OPTION_TF32;
    spec.weights = dtype_is_packed(operands[OPERAND_B].type) ? operands[OPERAND_B].type : GEMMD_TYPE_DEFAULT;
    spec.swapped = swapped;
    spec.output = operands[OPERAND_D].type;
    spec.c_type = problem_uses(problem, OPERAND_C) ? operands[OPERAND_C].type : GEMMD_TYPE_DEFAULT;
    spec.bias_type = problem_uses(problem, OPERAND_BIAS) ? operands[OPERAND_BIAS].type : GEMMD_TYPE_DEFAULT;
    spec.scaled = problem_uses(problem, OPERAND_SCALE_A) || problem_uses(problem, OPERAND_SCALE_B);
    spec.activation = problem->activation;
    spec.gate = problem->gate;
    spec.grouping = problem->grouping;
    return spec;
}

bool spec_multiplies(const struct kernel_spec *spec)
{
    return spec->family->add_launch != NULL;
}

gemmd_type spec_value_type(const struct kernel_spec *spec)
{
    const gemmd_type sum = dtype_accumulator(spec->input);
    return sum == GEMMD_S32 && dtype_accumulator(spec->output) != GEMMD_S32 ? GEMMD_F32 : sum;
}

size_t spec_parameter_bytes(const struct kernel_spec *spec)
{
    const size_t bytes = spec->family->parameter_bytes;
    return spec->grouping && bytes == sizeof(struct gemm_params) ? sizeof(struct grouped_params) : bytes;
}

struct geometry spec_geometry(const struct kernel_spec *spec)
{
    struct geometry g = {.form = spec->form,
                         .stored = spec->input,
                         .parts = 1,
                         .expansion = 1,
                         .threads = 256,
                         .cluster = spec->cluster_m * spec->cluster_n * spec->split,
                         .warps_m = 1,
                         .warps_n = 1,
                         .warps_k = 1,
                         .threads_k = 1,
                         .slice_steps = 4,
                         .register_blocks = spec->blocks_per_sm};
    const bool is_f32 = (spec->input == GEMMD_F32 && !spec->tf32) || spec->input == GEMMD_CF32;
    if (is_f32 && spec->family->options & OPTION_SPLIT_F32) {
        g.form = FORM_SPLIT;
        g.stored = spec->via ? GEMMD_F16 : GEMMD_BF16;
        g.parts = spec->via ? 2 : SPLIT_PARTS;
        g.expansion = spec->input == GEMMD_CF32 ? 2 : 1;
        g.promotes = true;
    }
    g.sum_bytes = (int)larger(4, dtype_bytes(g.stored));
    if (spec->family->geometry)
        spec->family->geometry(spec, &g);
    if (spec->via) /* for the s8 products before it, or the launch that mends it */
        g.needs |= spec->via == GEMMD_S8 ? FEATURE_MMA_F16 : FEATURE_MMA;
    return g;
}

static bool can_accompany(const struct kernel_spec *spec, gemmd_type type)
{
    /* A reduction of s32 sums finishes products of s8 too. */
    const gemmd_type input = !spec_multiplies(spec) && spec->input == GEMMD_S32 ? GEMMD_S8 : spec->input;
    return !type || (dtype_can_output(input, type) && (type == GEMMD_S32) == (spec->output == GEMMD_S32));
}

static const char *why_unbuildable_residues(const struct kernel_spec *spec)
{
    if (spec->input != GEMMD_S8 || !spec->family->tensor_cores || !(spec->family->options & OPTION_VIA_S8))
        return "an s8 output holds residues, which only tiled s8 products on tensor cores give";
    const bool fused = spec->c_type || spec->bias_type || spec->scaled || spec->activation;
    return fused || spec->split > 1 || spec->stream_k ? "residues take no epilogue, split-K or stream-K"
                                                      : NULL;
}

static const char *why_unbuildable_via(const struct kernel_spec *spec)
{
    const unsigned option = spec->via == GEMMD_S8 ? OPTION_VIA_S8 : OPTION_SPLIT_F32;
    if (spec->via != spec_narrow_type(spec->input) || spec->tf32 || !(spec->family->options & option))
        return "it cannot go by way of that type";
    if (spec->via == GEMMD_S8)
        return spec->stream_k || spec->triangle ? "the guard judges whole tiles of the whole square" : NULL;
    return spec->scaled ? "its epilogue's scales are taken by the f16 parts" : NULL;
}

static const char *why_unbuildable_epilogue(const struct kernel_spec *spec)
{
    if (spec->output == GEMMD_S8)
        return why_unbuildable_residues(spec);
    if (!can_accompany(spec, spec->output) || !can_accompany(spec, spec->c_type) ||
        !can_accompany(spec, spec->bias_type))
        return "its input type does not go with its output, C or bias";
    if (dtype_is_complex(spec->input) && spec->activation)
        return "complex products have no activation";
    if (spec->output == GEMMD_S32 && (spec->scaled || spec_activation_is_smooth(spec)))
        return "an s32 output takes no scales, and no activation but relu";
    return NULL;
}

/* Complex numbers that are stored as pairs of reals take two rows of Y each. */
static bool has_square_tiles(const struct kernel_spec *spec)
{
    return spec->tile_m * spec->cluster_m * spec_geometry(spec).expansion == spec->tile_n * spec->cluster_n;
}

static const char *why_unbuildable_layer(const struct kernel_spec *spec)
{
    const bool fixed_layouts = spec->family->options & OPTION_LAYOUTS;
    if (spec->c_type || spec->scaled || spec->activation || spec->triangle || spec->via)
        return "grouped and gated kernels have no C, scales, activation, triangle or via";
    if (spec->input > (fixed_layouts ? GEMMD_BF16 : GEMMD_F64) || spec->output > GEMMD_F64)
        return "this family has no grouped or gated kernels of these types";
    if ((spec->split > 1 && !spec->weights) || (spec->grouping && spec->stream_k))
        return "grouped and gated kernels have split-K only for packed weights, and grouped ones no stream-K";
    if (spec->gathers && spec->grouping != GEMMD_GROUP_ROWS)
        return "only groups of rows are gathered";
    if (spec->gathers && (spec->swapped ? spec->cluster_m * spec->cluster_n : spec->cluster_n) > 1)
        return "gathered rows are not multicast, and a swapped kernel that gathers has no cluster";
    /* A group starts at any index, but a line must start on 16 bytes. */
    if (spec->grouping == GEMMD_GROUP_ROWS && !(spec->swapped ? spec->y_k_major : spec->x_k_major))
        return "groups of rows need A by rows";
    if (spec->grouping == GEMMD_GROUP_K &&
        (spec->gate || (fixed_layouts && (spec->x_k_major || spec->y_k_major))))
        return "groups of k need A by columns and B by rows, as cr, and no gate";
    return NULL;
}

const char *spec_why_unbuildable(const struct kernel_spec *spec)
{
    const struct family *family = spec->family;
    const unsigned options = spec->tf32 * OPTION_TF32 | (spec->blocks_per_sm > 1) * OPTION_BLOCKS_PER_SM |
                             (spec->split > 1) * OPTION_SPLIT_K | spec->stream_k * OPTION_STREAM_K |
                             spec->pingpong * OPTION_PINGPONG | spec->direct * OPTION_DIRECT |
                             spec->widens * OPTION_WIDEN | (spec->grouping != 0) * OPTION_GROUPED |
                             (spec->gate != 0) * OPTION_GATE | spec->gathers * OPTION_GATHER |
                             spec->raw * OPTION_RAW;
    if (options & ~family->options)
        return "this family has no such option";
    if (spec->triangle && !(spec_multiplies(spec) && has_square_tiles(spec)))
        return "a triangle needs tiles, or clusters of them, that are square in D";
    const char *reason = family->options & OPTION_EPILOGUE ? why_unbuildable_epilogue(spec) : NULL;
    if (!reason && spec->via)
        reason = why_unbuildable_via(spec);
    if (!reason && (spec->grouping || spec->gate || spec->gathers))
        reason = why_unbuildable_layer(spec);
    if (reason || !family->why_unbuildable)
        return reason;
    const struct geometry g = spec_geometry(spec);
    return family->why_unbuildable(spec, &g);
}

const char *why_unbuildable_ring(const struct kernel_spec *spec, const struct geometry *g,
                                 int spare_registers)
{
    if (spec->input == GEMMD_S32)
        return "tensor cores do not multiply s32";
    const int size = dtype_bytes(g->stored);
    const bool transposes = g->form == FORM_COPY && (size == 2 || size >= 8);
    if (!transposes && !((spec->x_k_major || spec->raw) && spec->y_k_major))
        return "it reads this type only with k contiguous, as rc";
    if (spec->stages < 2 || spec->stages > SPEC_STAGES_MAX || spec->blocks_per_sm > 4)
        return "there are 2 to 16 stages, and at most 4 blocks on an SM";
    if (spare_registers < 0)
        return "the tile needs more registers than a thread has";
    return g->shared_bytes > SHARED_BYTES_MAX ? "it needs more shared memory than any GPU has" : NULL;
}

const char *spec_why_unfit_for_gpu(const struct kernel_spec *spec, const struct gpu *gpu)
{
    const struct geometry g = spec_geometry(spec);
    if (g.needs & ~gpu->features)
        return g.needs & FEATURE_WGMMA ? "it needs the sm_90a target: a Hopper GPU, and NVRTC 12.0 or later"
                                       : "this target has no tensor cores for its type";
    if (g.shared_bytes > gpu->shared_per_block)
        return "it needs more shared memory than this GPU has";
    if (g.cluster > 1 && gpu->active_clusters[g.cluster] == 0)
        return "no cluster of its size fits on the SMs of this context";
    return spec->family->why_unfit_for_gpu ? spec->family->why_unfit_for_gpu(&g, gpu) : NULL;
}

int spec_most_stages(const struct kernel_spec *spec, const struct gpu *gpu)
{
    if (!spec->family->useful_stages)
        return 1;
    struct kernel_spec deepest = *spec; /* in which memory that reuses the stages costs nothing */
    deepest.stages = SPEC_STAGES_MAX;
    const struct geometry g = spec_geometry(&deepest);
    const int per_stage = g.stage_bytes + g.barrier_bytes,
              fixed = g.shared_bytes - deepest.stages * per_stage;
    const int64_t room =
        smaller(gpu->shared_per_block, gpu->shared_per_sm / spec->blocks_per_sm - SHARED_RESERVED);
    /* Without cp.async or TMA, only the stage that is in registers is in flight. */
    const int useful = gpu->features & (FEATURE_MMA | FEATURE_WGMMA) ? spec->family->useful_stages : 2;
    return (int)smaller(useful, (room - fixed) / larger(1, per_stage));
}

/* An SM's registers are in four banks of 512 a lane, and warps are dealt to them in turn. */
int geometry_registers(const struct geometry *g)
{
    if (g->moves_registers)
        return g->threads == 384 ? 232 : 160;
    return (int)smaller(255, 512 / divide_up((int64_t)g->threads / 32 * g->register_blocks, 4) / 8 * 8);
}

int geometry_resident_blocks(const struct geometry *g, const struct gpu *gpu)
{
    return (int)smaller(g->register_blocks, gpu->shared_per_sm / (g->shared_bytes + SHARED_RESERVED));
}

int geometry_spare_shared_bytes(const struct geometry *g, const struct gpu *gpu)
{
    return gpu->shared_per_sm - geometry_resident_blocks(g, gpu) * (g->shared_bytes + SHARED_RESERVED);
}
