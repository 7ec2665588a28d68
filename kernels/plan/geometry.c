/* What follows from a spec: threads, registers and shared memory. */
#include "kernels/device/params.h"
#include "kernels/plan/arithmetic.h"
#include "kernels/plan/spec.h"
#include "proto/dtype.h"

enum { LINE_BYTES = 128, SHARED_RESERVED = 1024 /* by the driver, for each block */ };

static void choose_form(const struct kernel_spec *spec, struct geometry *g)
{
    if (spec->family > FAMILY_SM80)
        return;
    if ((spec->input == GEMMD_F32 && !spec->tf32) || spec->input == GEMMD_CF32) {
        g->form = FORM_SPLIT;
        g->stored = GEMMD_BF16;
        g->parts = SPLIT_PARTS;
        g->expansion = spec->input == GEMMD_CF32 ? 2 : 1;
    } else if (spec->family == FAMILY_SM80 && dtype_is_fp8(spec->input)) {
        g->form = FORM_WIDEN;
        g->stored = GEMMD_F16;
    }
    g->promotes = g->form == FORM_SPLIT || dtype_is_fp8(g->stored);
}

static int sm90_epilogue_bytes(const struct kernel_spec *spec, struct geometry *g)
{
    const int math_warps = g->warps_m * (spec->pingpong ? 2 : 1);
    if (spec->split > 1) {
        const int fragments = (int)divide_up((int64_t)spec->tile_m * spec->tile_n, 128L * g->warps_m);
        return (int)round_up(fragments, spec->split) * 16 * 32 * g->warps_m;
    }
    if (spec->direct)
        return 0;
    const int row_bytes = spec->tile_n * dtype_bytes(spec->output) / g->expansion;
    g->staging_bytes = math_warps > 8 || row_bytes <= 128 ? 2048 : 4096;
    const int widest = row_bytes <= 128 ? 128 : g->staging_bytes / 32;
    for (int bytes = 32; bytes <= widest && row_bytes % bytes == 0; bytes *= 2)
        g->strip_bytes = bytes;
    return math_warps * (g->staging_bytes + 128);
}

/* Other tiles hide their epilogue in other ways, or have no registers to spare. */
static int held_columns(const struct kernel_spec *spec, const struct geometry *g)
{
    const bool has_room = g->moves_registers && g->warps_m == 8 && !g->promotes && g->accumulators <= 128;
    const int size = dtype_bytes(spec->output);
    const bool needs_erfc = size == 4 && spec->activation == GEMMD_GELU;
    if (!has_room || !g->strip_bytes || size < 2 || needs_erfc)
        return 0;
    return (int)smaller(spec->tile_n, 128) / HELD_PIECE_COLUMNS * HELD_PIECE_COLUMNS;
}

static void sm90_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    /* Three parts of each operand leave room for enough stages only with half lines. */
    const int line_bytes = g->parts > 1 ? LINE_BYTES / 2 : LINE_BYTES;
    g->tile_k = line_bytes / dtype_bytes(g->stored);
    g->warps_m = spec->pingpong || spec->tile_m <= 64 ? 4 : spec->tile_m == 192 ? 12 : 8;
    const int words = g->sum_bytes / 4; /* registers for one result */
    if (words > 1) {
        g->warps_n = 2;
        g->warps_m = spec->tile_m < 64 ? 2 : 4;
    }
    const int math_warps = g->warps_m * g->warps_n * (spec->pingpong ? 2 : 1);
    const int sums = spec->tile_m * spec->tile_n * words / (32 * g->warps_m * g->warps_n);
    g->chunk_n = g->promotes && sums + spec->tile_n / 2 > 192 ? spec->tile_n / 2 : spec->tile_n;
    /* Blocks that share an SM have no registers for a whole step of complex operands. */
    g->chunk_k = words == 4 && spec->blocks_per_sm > 1 ? g->tile_k / 2 : g->tile_k;
    g->accumulators = sums + (g->promotes ? g->chunk_n / 2 : 0);
    g->moves_registers = math_warps > 4 && spec->blocks_per_sm == 1 && g->accumulators * words > 64;
    g->threads = 32 * math_warps + (g->moves_registers ? 128 : 32);
    g->stage_bytes = g->parts * (spec->tile_m + spec->tile_n) * line_bytes;
    g->shared_bytes = spec->stages * (g->stage_bytes + 16) + sm90_epilogue_bytes(spec, g);
    g->held_columns = held_columns(spec, g);
}

static int padded_tile_bytes(bool k_major, int rows, int tile_k, int size)
{
    return k_major ? rows * (tile_k + 4) * size : tile_k * (rows * size + 32);
}

static void sm80_geometry(const struct kernel_spec *spec, struct geometry *g)
{
    const int size = dtype_bytes(g->stored);
    const int words = g->sum_bytes / 4 * (g->promotes ? 2 : 1); /* registers for one result */
    const int all = spec->tile_m * spec->tile_n * words;
    const int warps = all > 128 * 128 ? 8 : 4;
    g->tile_k = LINE_BYTES / size;
    g->warps_n = spec->tile_n < 32 ? 1 : warps == 8 && spec->tile_n >= spec->tile_m ? 4 : 2;
    g->warps_m = warps / g->warps_n;
    g->threads = 32 * warps;
    g->accumulators = all / g->threads;
    g->stage_bytes = size < 8 ? (spec->tile_m + spec->tile_n) * LINE_BYTES
                              : padded_tile_bytes(spec->x_k_major, spec->tile_m, g->tile_k, size) +
                                    padded_tile_bytes(spec->y_k_major, spec->tile_n, g->tile_k, size);
    g->shared_bytes = spec->stages * g->stage_bytes;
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
                         .register_blocks = spec->blocks_per_sm};
    choose_form(spec, &g);
    g.sum_bytes = (int)larger(4, dtype_bytes(g.stored));
    if (spec->family == FAMILY_SM90) {
        sm90_geometry(spec, &g);
    } else if (spec->family == FAMILY_SM80) {
        sm80_geometry(spec, &g);
    } else if (spec->family == FAMILY_SKINNY) {
        g.tile_k = LINE_BYTES / dtype_bytes(g.stored);
        g.threads = spec->tile_n <= 8 ? 512 : 256;
        g.register_blocks = spec->tile_n <= 16 ? 2 : 1;
    } else if (spec->family == FAMILY_PORTABLE) {
        g.tile_k = 16;
        g.register_blocks = dtype_bytes(g.stored) <= 8 ? 2 : 1;
    }
    return g;
}

int spec_resident_blocks(const struct geometry *geometry, const struct gpu *gpu)
{
    return (int)smaller(geometry->register_blocks,
                        gpu->shared_per_sm / (geometry->shared_bytes + SHARED_RESERVED));
}

int spec_spare_shared_bytes(const struct geometry *geometry, const struct gpu *gpu)
{
    return gpu->shared_per_sm -
           spec_resident_blocks(geometry, gpu) * (geometry->shared_bytes + SHARED_RESERVED);
}

int spec_most_stages(const struct kernel_spec *spec, const struct gpu *gpu)
{
    if (spec->family > FAMILY_SM80)
        return 1;
    const struct geometry g = spec_geometry(spec);
    const int per_stage = g.stage_bytes + (spec->family == FAMILY_SM90 ? 16 : 0);
    const int fixed = g.shared_bytes - spec->stages * per_stage;
    const int64_t room =
        smaller(gpu->shared_per_block, gpu->shared_per_sm / spec->blocks_per_sm - SHARED_RESERVED);
    /* Without cp.async, no copy is in flight while another stage is multiplied. */
    const int useful = spec->family == FAMILY_SM90 ? SPEC_STAGES_MAX : gpu->features & FEATURE_MMA ? 5 : 2;
    return (int)smaller(useful, (room - fixed) / per_stage);
}
