/* A family is one CUDA source and all that the planner must know to specialise it. Each folder of
 * kernels/families fills in a struct family, and families/table.c lists them. Other code reads a family's
 * members and calls its functions; it never asks which family it has. */
#pragma once

#include "kernels/core/gpu.h"
#include "proto/plan.h"

/* What a repack makes of an operand, and so what a tensor-core kernel reads. */
enum form { FORM_COPY, FORM_WIDEN, FORM_SPLIT };

enum { SPEC_STAGES_MAX = 16, LINE_BYTES = 128 /* of k in one row of a stage: the span of a swizzle */ };

/* All that decides what a kernel does with its sums. C and the bias may be absent. */
#define SPEC_EPILOGUE(X)  \
    X(gemmd_type, output) \
    X(gemmd_type, c_type) \
    X(gemmd_type, bias_type) X(bool, scaled) X(gemmd_activation, activation) X(gemmd_gate, gate)
#define SPEC_MEMBER(type, name) type name;

/* A spec is all that is compiled into one kernel. */
struct kernel_spec {
    const struct family *family;
    gemmd_type input;   /* for a reduction, the type of the partial sums */
    gemmd_type weights; /* B's type, if it is packed */
    bool tf32;
    bool swapped;              /* see params.h */
    bool x_k_major, y_k_major; /* as the kernel reads them; an operand in another layout is repacked */
    int tile_m, tile_n;        /* rows of X and of Y */
    int own_m, own_n;          /* of those, one thread's, where that is a choice */
    int stages;

    int cluster_m, cluster_n; /* blocks that share their tiles of Y, and of X, by multicast */
    int split;                /* blocks of a cluster that divide one tile's k */
    int blocks_per_sm;
    bool stream_k;
    bool triangle; /* its schedule leaves out the tiles beyond the diagonal */
    bool widens;   /* in registers, fp8 becomes f16, or packed codes become A's type with no scaling */
    bool raw;      /* X needs no repack: it goes through registers, where f32 and cf32 are split */
    bool pingpong; /* two warpgroups take tiles in turn: one multiplies while the other stores */
    bool direct;   /* results go from registers to any strides, not through shared memory to rows */
    /* If set, what spec_narrow_type gives. By way of s8, this kernel computes only the tiles that the guard
     * rejects. By way of f16, it multiplies two parts, and its epilogue undoes their rows' scales. */
    gemmd_type via;

    gemmd_grouping grouping; /* see groups.h */
    bool gathers;            /* a layer's first product reads each row from x, and not from a sorted copy */

    SPEC_EPILOGUE(SPEC_MEMBER)

    enum form form; /* of a repack */
};

/* Any activation but these two costs transcendental functions, and means nothing for integers. */
static inline bool spec_activation_is_smooth(const struct kernel_spec *spec)
{
    return spec->activation != GEMMD_IDENTITY && spec->activation != GEMMD_RELU;
}

/* The type by way of which a product of this one can go, if any. */
static inline gemmd_type spec_narrow_type(gemmd_type input)
{
    return input == GEMMD_F64 || input == GEMMD_CF64   ? GEMMD_S8
           : input == GEMMD_F32 || input == GEMMD_CF32 ? GEMMD_F16
                                                       : GEMMD_TYPE_DEFAULT;
}

/* The rows of A that a block, or a cluster, takes. */
static inline int spec_slot_rows(const struct kernel_spec *spec)
{
    return spec->swapped ? spec->tile_n * spec->cluster_n : spec->tile_m * spec->cluster_m;
}

/* Whether half of each tile of B comes from its gate columns, and half from its up columns. */
static inline bool spec_is_halved(const struct kernel_spec *spec)
{
    return spec->gate && !gate_is_interleaved(spec->gate);
}

/* What a family derives from a spec. The device sources are given these as defines, and do not derive them.
 */
struct geometry {
    unsigned needs; /* enum gpu_feature */
    enum form form;
    gemmd_type stored; /* the type that the kernel reads */
    int parts;         /* stored matrices per operand */
    int expansion;     /* 2 where complex numbers are stored as pairs of reals */
    int tile_k;        /* stored elements */
    int sum_bytes;     /* of one result in the tensor cores' registers */
    int threads, cluster;
    int warps_m, warps_n, warps_k;  /* that divide a tile's rows, its columns and its k */
    int threads_k;                  /* groups of threads that take the vectors of a step in turn */
    int slice_steps;                /* the fewest that are worth a slice of their own */
    int register_blocks;            /* blocks that an SM must have registers for */
    int accumulators;               /* 32-bit registers a thread, those for promotion included */
    int chunk_n, chunk_k;           /* the columns and the k of one MMA instruction, where those vary */
    bool promotes;                  /* sums move from the tensor cores to f32 adds after every step */
    bool reads_ahead;               /* a raw kernel has registers for two steps of X */
    bool moves_registers;           /* a producer warpgroup gives its registers away, by setmaxnreg */
    int staging_bytes;              /* of shared memory that each warp's results pass through */
    int strip_bytes;                /* the width of a TMA store; 0 if the tile allows none */
    int deferred_columns;           /* of a tile, that are stored during the next tile's multiplies */
    int stage_bytes, barrier_bytes; /* of each stage */
    int shared_bytes;
};

/* What a family's specs may vary, and so what its names spell. */
enum family_option {
    OPTION_EPILOGUE = 1 << 0, /* types, swap, C, bias, scales and an activation */
    OPTION_LAYOUTS = 1 << 1,  /* without this, its kernels take any strides at run time */
    OPTION_TF32 = 1 << 2,
    OPTION_SPLIT_F32 = 1 << 3, /* f32 and cf32 are read as bf16 parts */
    OPTION_STAGES = 1 << 4,
    OPTION_BLOCKS_PER_SM = 1 << 5,
    OPTION_CLUSTER = 1 << 6,
    OPTION_SPLIT_K = 1 << 7,
    OPTION_STREAM_K = 1 << 8,
    OPTION_PINGPONG = 1 << 9,
    OPTION_DIRECT = 1 << 10,
    OPTION_WIDEN = 1 << 11,
    OPTION_TURNED = 1 << 13, /* of a shape alone: it is offered the other way round than D's layout */
    OPTION_RAW = 1 << 14,
    OPTION_PACKED = 1 << 20, /* it takes only a packed B, which no other family does */
    OPTION_GROUPED = 1 << 24,
    OPTION_GATE = 1 << 25,
    OPTION_GATHER = 1 << 26,
    OPTION_THREAD_TILE = 1 << 12,
    OPTION_VIA_S8 = 1 << 21 /* computes rejected tiles; and, on tensor cores, stores residues as s8 */
};

/* One of the shapes that the planner chooses among. Any other that a family can build can be named. If
 * tile_n is 0, the planner fits it to the problem: it becomes the least with which the tiles make one wave.
 */
struct kernel_shape {
    int tile_m, tile_n, cluster_m, cluster_n, split, blocks_per_sm;
    unsigned options; /* of OPTION_STREAM_K, OPTION_PINGPONG, OPTION_DIRECT, OPTION_WIDEN and OPTION_RAW */
    bool only_double; /* offered for f64 and cf64 alone */
    int own_m, own_n;
};

struct arrangement;
struct block_work;
struct builder;
struct kernel_recipe;

/* A function is NULL where the family has nothing to add. A `why_` gives NULL, or a reason to refuse. */
struct family {
    const char *name, *source;
    size_t parameter_bytes; /* of the kernel's one argument */
    unsigned options;       /* enum family_option */
    /* For names outside the grammar of name.h: what follows the family's name. */
    void (*format)(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX]);
    void (*parse)(const char *text, struct kernel_spec *spec);
    /* Must bear any spec that parses, even one that cannot be built. */
    void (*geometry)(const struct kernel_spec *spec, struct geometry *g);
    /* A spec that passes must compile. */
    const char *(*why_unbuildable)(const struct kernel_spec *spec, const struct geometry *g);
    const char *(*why_unfit_for_gpu)(const struct geometry *g, const struct gpu *gpu);
    /* Beyond the defines of the epilogue and the tile. */
    void (*define)(struct kernel_recipe *recipe, const struct kernel_spec *spec, const struct geometry *g);

    /* The rest is for families that multiply, which must have `add_launch`, and `cost` or `microseconds`. */
    bool tensor_cores;
    int alignment;    /* bytes that each line of an operand must start on, or 0 for any element */
    bool any_strides; /* a layout that its name does not give is only slower, and needs no repack */
    /* Each list ends with zeros. `shapes` follow D's layout. `narrow_shapes` serve a small m or n, which
     * becomes Y; their tile_n is doubled until it spans that side. */
    const struct kernel_shape *shapes, *narrow_shapes;
    bool (*suits)(const struct kernel_spec *spec, const struct problem *problem); /* else not offered */
    unsigned superseded_by; /* features of GPUs on which its shapes are not offered */
    int row_order_k;        /* up to which writing D takes longest, so that tiles go along its rows */
    int least_stages;       /* with which a shape is offered */
    int useful_stages;      /* the most that gain anything; 0 if it has no ring */
    /* Refines an arrangement that has one block for each tile, or says why it cannot run. */
    const char *(*arrange)(struct arrangement *a);
    /* For an arrangement of whole tiles, a count of slices to weigh beside the one that fills the GPU. */
    int (*other_slices)(const struct arrangement *a);
    void (*add_launch)(struct builder *builder, const struct arrangement *a);
    /* Sets work->step, and whatever else differs from the model's defaults. */
    void (*cost)(const struct arrangement *a, struct block_work *work);
    double (*microseconds)(const struct arrangement *a); /* instead, a whole model of its own */
};

/* A spec of one block, with the plain epilogue and the default output. */
struct kernel_spec spec_make(const struct family *family, gemmd_type input);
/* A spec of one block with the problem's types and epilogue. */
struct kernel_spec spec_for_problem(const struct family *family, const struct problem *problem, bool swapped);

bool spec_multiplies(const struct kernel_spec *spec);       /* false for the helpers */
gemmd_type spec_value_type(const struct kernel_spec *spec); /* that its epilogue computes in */
size_t spec_parameter_bytes(const struct kernel_spec *spec);
struct geometry spec_geometry(const struct kernel_spec *spec);
const char *spec_why_unbuildable(const struct kernel_spec *spec);
const char *spec_why_unfit_for_gpu(const struct kernel_spec *spec, const struct gpu *gpu);
/* The most stages that the GPU has room for and that are of use. */
int spec_most_stages(const struct kernel_spec *spec, const struct gpu *gpu);

/* The rules of every family that feeds tensor cores from a ring of stages. */
const char *why_unbuildable_ring(const struct kernel_spec *spec, const struct geometry *g,
                                 int spare_registers);

int geometry_registers(const struct geometry *g); /* that a multiplying thread may use */
int geometry_resident_blocks(const struct geometry *g, const struct gpu *gpu); /* that an SM holds at once */
/* Of an SM's shared memory, what those blocks leave for another kernel's. */
int geometry_spare_shared_bytes(const struct geometry *g, const struct gpu *gpu);
