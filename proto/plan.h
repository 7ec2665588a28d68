/* A plan is plain data: launches whose parameters are opaque bytes with marked places to fill in.
 * Whoever runs it needs to know nothing about the kernels, so old clients run new ones. */
#pragma once

#include "proto/problem.h"

enum {
    PLAN_FORMAT = 1,
    KERNEL_NAME_MAX = 128, /* with the terminator */
    PLAN_LAUNCHES_MAX = 8,
    PLAN_PATCHES_MAX = 24,
    PLAN_PARAMETER_BYTES_MAX = 2048,
    PLAN_WORKSPACE_ALIGNMENT = 256,
    PLAN_PANEL_UNIT = 256, /* m and n are cut at multiples of this, which keeps every operand's alignment */
    PLAN_WORKSPACE = 15,   /* a patch source, beside enum operand_id */
    TENSOR_MAP_RANK_MAX = 5
};

/* How a product is to be computed: what a client asks, a tuning stores and the planner completes. Zero leaves
 * a member to the planner. */
struct preference {
    char kernel[KERNEL_NAME_MAX];
    int slices;          /* parts of k that go to separate blocks, and that a second launch adds */
    gemmd_raster raster; /* the direction in which tiles are taken */
    int swizzle;         /* tiles across that direction that are taken together */
    int max_sms;
    bool no_copies; /* of A or B, in the workspace */
    /* These three are the worker's, and the planner only passes them on. */
    int kernel_wait_ms; /* 0: no limit */
    bool ignore_tuning, compile_later;
    /* The rest never cross the wire. `summation` allows only choices that add each element's terms in that
     * order, so that merged requests keep their bits. `kernels` allows only those for the arithmetic; helpers
     * are free. */
    uint64_t summation;
    const char *const *kernels;
    int kernel_count;
    bool static_schedule; /* blocks claim no tiles, and so need no counter in the workspace */
    bool retraced;        /* the plan has the chosen kernel's bits, by a kernel of the family `retrace` */
};

enum patch_kind {
    PATCH_POINTER,    /* 8 bytes: the source's address plus `offset` */
    PATCH_TENSOR_MAP, /* 128 bytes, at a multiple of 128: `map` encoded over that address */
    PATCH_F32,        /* the scalar named by `source`, converted */
    PATCH_F64,
    PATCH_S32,
    /* 8 bytes that nobody can predict, new for each run of the plan. Kernels tag their counters with it, so
     * that a workspace needs no clearing. */
    PATCH_NONCE
};

enum scalar_id {
    SCALAR_ALPHA_REAL,
    SCALAR_ALPHA_IMAGINARY,
    SCALAR_BETA_REAL,
    SCALAR_BETA_IMAGINARY,
    SCALAR_COUNT
};

/* The arguments of cuTensorMapEncodeTiled, with the driver's own numbers for its enums. Element strides are
 * 1, there is no interleave, and elements out of bounds read as zero. */
struct tensor_map {
    uint32_t data_type, rank, swizzle, l2_promotion;
    uint64_t extents[TENSOR_MAP_RANK_MAX];
    uint64_t strides[TENSOR_MAP_RANK_MAX - 1]; /* bytes, from the second dimension on */
    uint32_t box[TENSOR_MAP_RANK_MAX];
};

struct plan_patch {
    enum patch_kind kind;
    uint32_t at;     /* where in the parameter bytes */
    uint32_t source; /* an operand_id or PLAN_WORKSPACE for an address, else a scalar_id */
    uint64_t offset; /* bytes */
    struct tensor_map map;
};

struct plan_launch {
    char kernel[KERNEL_NAME_MAX]; /* names the cubin, and its entry point */
    uint32_t grid[3], block[3];
    uint32_t cluster; /* blocks along x; 1 for no cluster */
    uint32_t shared_bytes;
    bool dependent; /* may start before the stream's previous kernel ends: it waits by itself */
    uint32_t parameter_bytes, patch_count;
    unsigned char parameters[PLAN_PARAMETER_BYTES_MAX]; /* the kernel's one argument */
    struct plan_patch patches[PLAN_PATCHES_MAX];
};

/* Serves any alpha and beta that are zero where the planned problem's were. An empty D has no launches. */
struct plan {
    uint32_t format;
    char kernel[KERNEL_NAME_MAX];      /* the one that does the arithmetic, for reports */
    uint32_t alignment[OPERAND_COUNT]; /* bytes that each address must be a multiple of; 0 where unused */
    uint64_t workspace_bytes;          /* any content; one run at a time */
    uint32_t launch_count;
    struct plan_launch launches[PLAN_LAUNCHES_MAX];
};
