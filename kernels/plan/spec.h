/* A kernel spec is what gets compiled. Its name spells it out:
 *
 *   sm90_bf16_rc_bf16_128x256x64_2x1_s4[_swap][_direct][_pingpong][_by2][_split_k4|_stream_k]EPILOGUE
 *   sm80_f64_rr_f64_128x64x16_s3[_swap]EPILOGUE        family, input, layouts of A and B, output, tile,
 * stages skinny_bf16_rc_bf16_16x8x64[_swap]EPILOGUE portable_s32_s32_64x64x16[_swap]EPILOGUE
 *   reduce_f32_bf16[_swap]EPILOGUE                     repack_copy_2, repack_widen_e4m3, repack_split_f32
 *   EPILOGUE = [_c_TYPE][_bias_TYPE][_scaled][_ACTIVATION]
 */
#ifndef GEMMD_KERNELS_PLAN_SPEC_H
#define GEMMD_KERNELS_PLAN_SPEC_H

#include "kernels/plan/gpu.h"
#include "proto/plan.h"

enum family {
    FAMILY_SM90,
    FAMILY_SM80,
    FAMILY_SKINNY,
    FAMILY_PORTABLE,
    FAMILY_REDUCE,
    FAMILY_REPACK,
    FAMILY_SHUTTLE,
    FAMILY_OCCUPANCY,
    FAMILY_COUNT
};

/* What a repack makes of an operand, and so what a tensor-core kernel reads. */
enum form { FORM_COPY, FORM_WIDEN, FORM_SPLIT };

enum { SPEC_STAGES_MAX = 16 };

struct kernel_spec {
    enum family family;
    gemmd_type input; /* for a reduction, the type of the partial sums */
    bool tf32;
    bool swapped;              /* see params.h */
    bool x_k_major, y_k_major; /* as the kernel reads them; an operand in another layout is repacked */
    int tile_m, tile_n;        /* rows of X and of Y */
    int stages;

    int cluster_m, cluster_n; /* blocks that share their tiles of Y, and of X, by multicast */
    int split;                /* blocks of a cluster that divide one tile's k */
    int blocks_per_sm;
    bool stream_k;
    bool pingpong; /* two warpgroups take tiles in turn, so that one's epilogue hides behind the other's sums
                    */
    bool direct;   /* results go from registers to any strides, not through shared memory to rows */

    gemmd_type output, c_type, bias_type; /* the last two may be absent */
    bool scaled;
    gemmd_activation activation;

    enum form form; /* of a repack */
};

/* A spec of one block, with the plain epilogue and the default output. */
struct kernel_spec spec_make(enum family family, gemmd_type input);

struct kernel_spec spec_repack(enum form form, gemmd_type input);

const char *family_name(enum family family);
const char *form_name(enum form form);
bool spec_multiplies(const struct kernel_spec *spec);       /* false for the helpers */
gemmd_type spec_value_type(const struct kernel_spec *spec); /* that its epilogue computes in */

void spec_name(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX]);
/* Takes only the exact name of a kernel that can be built. */
gemmd_status spec_parse(const char *name, struct kernel_spec *spec);

/* NULL, or why no such kernel can be built. */
const char *spec_flaw(const struct kernel_spec *spec);
/* NULL, or why this GPU or its compiler cannot take it. */
const char *spec_misfit(const struct kernel_spec *spec, const struct gpu *gpu);
unsigned spec_needs(const struct kernel_spec *spec);

/* What follows from a spec. The device sources are given these figures, and do not work them out again. */
struct geometry {
    enum form form;
    gemmd_type stored; /* the type that the kernel reads */
    int parts;         /* stored matrices per operand */
    int expansion;     /* 2 where complex numbers are stored as pairs of reals */
    int tile_k;        /* stored elements */
    int sum_bytes;     /* of one result in the tensor cores' registers */
    int threads, cluster;
    int warps_m, warps_n; /* that share a tile */
    int register_blocks;  /* blocks that an SM must have registers for */
    int accumulators;     /* 32-bit registers a thread, those for promotion included */
    int chunk_n;          /* sm90: columns of one wgmma */
    int chunk_k;          /* sm90, f64 and cf64: the k of one mma */
    bool promotes;        /* sums move from the tensor cores to f32 adds after every step */
    bool moves_registers; /* sm90: the producer is a warpgroup that gives its registers away */
    int staging_bytes;    /* sm90: a warp's, for results */
    int strip_bytes;      /* sm90: the width of a TMA store; 0 if the tile allows none */
    int held_columns;     /* sm90: of a tile, that are stored during the next tile's multiplies */
    int stage_bytes, shared_bytes;
};

struct geometry spec_geometry(const struct kernel_spec *spec);

/* Blocks that an SM holds at once. */
int spec_resident_blocks(const struct geometry *geometry, const struct gpu *gpu);

/* Of an SM's shared memory, what those leave for another kernel's blocks. */
int spec_spare_shared_bytes(const struct geometry *geometry, const struct gpu *gpu);

/* The most stages that the GPU has room for and that are of use. */
int spec_most_stages(const struct kernel_spec *spec, const struct gpu *gpu);

#endif
