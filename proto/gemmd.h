/* libgemmd: D = activation(alpha * scale_a * scale_b * A B + beta * C + bias), computed by the gemmd daemon.
 *
 * Numbers given to enumerators never change. Structs that begin with `size` grow only at their end: start
 * each from its INIT macro. Every function is safe with threads. None exits, prints, handles a signal or is a
 * cancellation point, and each leaves errno and the floating-point environment as they were. */
#ifndef GEMMD_H
#define GEMMD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GEMMD_VERSION "0.1.0"
#define GEMMD_API __attribute__((visibility("default")))

/* X(enumerator, number, name on the wire) */
#define GEMMD_STATUSES(X)                                                                               \
    X(GEMMD_OK, 0, "ok")                                                                                \
    X(GEMMD_ERROR_INVALID, 1, "invalid")            /* the request is wrong on any device */            \
    X(GEMMD_ERROR_UNSUPPORTED, 2, "unsupported")    /* this device, kernel or version cannot do it */   \
    X(GEMMD_ERROR_NO_DAEMON, 3, "no_daemon")        /* nothing answers on the socket */                 \
    X(GEMMD_ERROR_PROTOCOL, 4, "protocol")          /* a malformed frame or message */                  \
    X(GEMMD_ERROR_LIMIT, 5, "limit")                /* past a stated limit */                           \
    X(GEMMD_ERROR_NO_MEMORY, 6, "no_memory")        /* host or device memory ran out */                 \
    X(GEMMD_ERROR_NOT_FOUND, 7, "not_found")        /* no such handle, name or kernel */                \
    X(GEMMD_ERROR_EXISTS, 8, "exists")              /* the name is taken */                             \
    X(GEMMD_ERROR_DENIED, 9, "denied")              /* not for this user */                             \
    X(GEMMD_ERROR_COMPILE, 10, "compile")           /* a kernel could not be built */                   \
    X(GEMMD_ERROR_DEVICE, 11, "device")             /* the GPU or its driver failed */                  \
    X(GEMMD_ERROR_DISCONNECTED, 12, "disconnected") /* the daemon went away; D is untouched */          \
    X(GEMMD_ERROR_UNDEFINED, 13, "undefined")       /* the daemon went away; D may be partly written */ \
    X(GEMMD_ERROR_TIMEOUT, 14, "timeout")           /* not finished in time */                          \
    X(GEMMD_ERROR_SYSTEM, 15, "system")             /* a system call or a file failed */                \
    X(GEMMD_ERROR_NOT_READY, 16, "not_ready")       /* kernel_wait_ms ran out; D is untouched */        \
    X(GEMMD_ERROR_CANCELLED, 17, "cancelled")       /* the request was given up; D is undefined */      \
    X(GEMMD_ERROR_INPUT_FAILED, 18, "input_failed") /* a failed request was to write an input */        \
    X(GEMMD_ERROR_NOT_FINITE, 19, "not_finite")     /* see GEMMD_CHECK_FINITE */

/* X(enumerator, number, name, bytes) */
#define GEMMD_TYPES(X)           \
    X(GEMMD_F16, 1, "f16", 2)    \
    X(GEMMD_BF16, 2, "bf16", 2)  \
    X(GEMMD_F32, 3, "f32", 4)    \
    X(GEMMD_F64, 4, "f64", 8)    \
    X(GEMMD_CF32, 5, "cf32", 8)  \
    X(GEMMD_CF64, 6, "cf64", 16) \
    X(GEMMD_E4M3, 7, "e4m3", 1)  \
    X(GEMMD_E5M2, 8, "e5m2", 1)  \
    X(GEMMD_S8, 9, "s8", 1)      \
    X(GEMMD_S32, 10, "s32", 4)

/* X(enumerator, number, name) */
#define GEMMD_ACTIVATIONS(X)     \
    X(GEMMD_IDENTITY, 0, "none") \
    X(GEMMD_RELU, 1, "relu")     \
    X(GEMMD_SILU, 2, "silu")     \
    X(GEMMD_GELU, 3, "gelu")     \
    X(GEMMD_GELU_TANH, 4, "gelu_tanh")

#define GEMMD_ENUMERATOR(enumerator, number, ...) enumerator = (number),
typedef enum gemmd_status { GEMMD_STATUSES(GEMMD_ENUMERATOR) } gemmd_status;
typedef enum gemmd_type {
    GEMMD_TYPE_DEFAULT = 0,
    GEMMD_TYPES(GEMMD_ENUMERATOR)
    /* The types of quantised weights lie in this range. Their element is a block of 64 x 128 weights. */
    GEMMD_PACKED_FIRST = 0x400,
    GEMMD_PACKED_LAST = 0x7ff
} gemmd_type;
typedef enum gemmd_activation { GEMMD_ACTIVATIONS(GEMMD_ENUMERATOR) } gemmd_activation;
#undef GEMMD_ENUMERATOR

/* Gated activations. Each result comes from two of the n columns, g and u, so D has n / 2. */
typedef enum gemmd_gate {
    GEMMD_GATE_NONE = 0,
    GEMMD_SWIGLU = 1,     /* silu(g) u. The first half of the columns is g, here and in the next two. */
    GEMMD_GEGLU = 2,      /* gelu(g) u */
    GEMMD_GEGLU_TANH = 3, /* gelu_tanh(g) u */
    /* gpt-oss's: g sigmoid(1.702 g) (u + 1), with g at most 7 and u within 7 of 0. Even columns are g. */
    GEMMD_CLAMPED_SWIGLU = 4
} gemmd_gate;

typedef enum gemmd_layout { GEMMD_ROW_MAJOR = 0, GEMMD_COLUMN_MAJOR = 1 } gemmd_layout;

/* How f32, f64 and their complex forms are multiplied. Each other type has one method, and f16, bf16 and fp8
 * refuse STRICT. But with a quantised B, STRICT rounds each weight to A's type, and leaves A as it is. */
typedef enum gemmd_precision {
    GEMMD_PRECISION_DEFAULT = 0, /* within SGEMM's or DGEMM's error bound, by the quickest means */
    GEMMD_PRECISION_TF32 = 1,    /* f32 operands may be rounded to 11 bits */
    GEMMD_PRECISION_STRICT = 2,  /* f32 by fused multiply-adds alone, and f64 by the f64 units alone */
    GEMMD_PRECISION_FAST = 3     /* f32 operands may be cut to two f16 parts, scaled by rows and columns */
} gemmd_precision;

typedef struct gemmd_client gemmd_client;
typedef struct gemmd_request gemmd_request;
typedef struct gemmd_tensor gemmd_tensor;
typedef struct gemmd_plan gemmd_plan;

enum { GEMMD_NAME_BYTES = 128, GEMMD_TENSOR_NAME_BYTES = 256 }; /* with the terminator */

#ifdef __cplusplus
#define GEMMD_INIT_(type) gemmd_init_<type>()
#define GEMMD_SCALED_INIT_(type) gemmd_scaled_init_<type>()
extern "C++" {
template <class T> inline T gemmd_init_()
{
    T value = T();
    value.size = sizeof value;
    return value;
}
template <class T> inline T gemmd_scaled_init_()
{
    T value = gemmd_init_<T>();
    value.alpha = 1;
    return value;
}
}
#else
#define GEMMD_INIT_(type) ((type){.size = sizeof(type)})
#define GEMMD_SCALED_INIT_(type) ((type){.size = sizeof(type), .alpha = 1})
#endif

/* ---- Errors and types ---- */

GEMMD_API const char *gemmd_version(void);
/* The message of this thread's last failure. */
GEMMD_API const char *gemmd_last_error(void);
GEMMD_API const char *gemmd_status_name(gemmd_status status);
/* These give "unknown" for a number that is not in use. */
GEMMD_API const char *gemmd_type_name(gemmd_type type);
GEMMD_API const char *gemmd_activation_name(gemmd_activation activation);
GEMMD_API const char *gemmd_gate_name(gemmd_gate gate);
GEMMD_API const char *gemmd_precision_name(gemmd_precision precision);
GEMMD_API size_t gemmd_type_bytes(gemmd_type type); /* 0 for an unknown type */
/* Converts `count` packed elements, on the host. The types are both real or both complex. A float is rounded
 * to the nearest float of the new type, ties to even. Any other change of value is refused, with its index,
 * and `to` is then untouched: so round to integers, and clamp, beforehand. */
GEMMD_API gemmd_status gemmd_convert(void *to, gemmd_type to_type, const void *from, gemmd_type from_type,
                                     size_t count);

/* ---- Connections ---- */

enum gemmd_connect_flag {
    /* Start a daemon if the socket is the user's own, nothing answers, and GEMMD_AUTOSTART is not 0. */
    GEMMD_AUTOSTART = 1 << 0,
    GEMMD_CONNECT_LATER = 1 << 1 /* return at once; the first request connects, and reports any failure */
};

typedef struct gemmd_options {
    size_t size;
    const char *socket; /* NULL: GEMMD_SOCKET, else the system's if it exists, else the user's own */
    const char *device; /* an index, a UUID, "gpu" or "cpu". NULL: GEMMD_DEVICE, else CUDA_VISIBLE_DEVICES */
    const char *tensor; /* prefer the device that holds the tensor of this name */
    const char *daemon; /* the program that GEMMD_AUTOSTART runs. NULL: gemmd, from PATH */
    const char *const *daemon_arguments; /* more arguments for it, ending with NULL */
    uint32_t flags;                      /* enum gemmd_connect_flag */
    int32_t timeout_ms;                  /* for the daemon's greeting. 0: 60 seconds. Negative: no limit */
    /* If not NULL, called by a thread whose request or plan has waited a second for a kernel to be compiled.
     */
    void (*on_compile)(const char *kernel, void *context);
    void *context;
} gemmd_options;
#define GEMMD_OPTIONS_INIT GEMMD_INIT_(gemmd_options)

typedef struct gemmd_connection_info {
    size_t size;
    char socket[GEMMD_NAME_BYTES];
    char device[GEMMD_NAME_BYTES]; /* "gpu0", "cpu" */
    char name[GEMMD_NAME_BYTES];   /* its model */
    char uuid[GEMMD_NAME_BYTES];   /* empty for the CPU device */
    int32_t is_gpu;
    int32_t started_daemon; /* whether connecting started one */
} gemmd_connection_info;
#define GEMMD_CONNECTION_INFO_INIT GEMMD_INIT_(gemmd_connection_info)

/* `options` may be NULL. A client reconnects by itself after the daemon restarts, and in a forked child. */
GEMMD_API gemmd_status gemmd_connect(const gemmd_options *options, gemmd_client **client);
/* Frees the client's requests, regions and tensor handles too. Its plans stay valid. NULL is ignored. */
GEMMD_API void gemmd_close(gemmd_client *client);
GEMMD_API gemmd_status gemmd_describe(gemmd_client *client, gemmd_connection_info *info);

/* ---- Products ---- */

enum gemmd_operand_flag {
    GEMMD_CONJUGATE = 1 << 0, /* A and B */
    GEMMD_TRANSPOSE = 1 << 1, /* a tensor is used transposed; for memory, change `layout` instead */
    GEMMD_VECTOR = 1 << 2,    /* scale_a has one value for each row of A, scale_b for each column of B */
    GEMMD_CONSTANT = 1 << 3,  /* A and B of a plan: nothing queued or running on the GPU writes it */
    GEMMD_IN_ORDER = 1 << 4   /* B is a tensor with GEMMD_SORTED, and A's columns are in its order */
};

/* Give `data` or `tensor`. A tensor knows its own type, layout and strides: leave those zero, since others
 * are refused. */
typedef struct gemmd_operand {
    const void *data; /* any host memory; memory from gemmd_alloc is not copied. D's is written. */
    gemmd_tensor *tensor;
    gemmd_type type; /* default: B has A's, D has A's (bf16 for fp8, s32 for s8), C and bias have D's */
    gemmd_layout layout;
    int64_t ld;           /* elements from one row (column, if column-major) to the next. 0: packed */
    int64_t batch_stride; /* elements from one matrix to the next. 0 repeats one matrix. */
    uint32_t flags;       /* enum gemmd_operand_flag */
    uint32_t alignment;   /* plans only: bytes that its addresses will be multiples of. 0: as `data` is */
    uint64_t reserved[2];
} gemmd_operand;

enum gemmd_gemm_flag {
    GEMMD_IGNORE_TUNING = 1 << 0, /* choose by the cost model alone */
    GEMMD_KEEP_D = 1 << 1,        /* write a D in host memory only once all is known, as when D is C */
    /* Compile the best kernel, if it is missing, only after 5 s or for a product without this flag: a
     * compiler takes a core from a caller that also computes on the host. Until then a portable kernel
     * serves, whose last bits may differ. */
    GEMMD_COMPILE_LATER = 1 << 2,
    GEMMD_ALLOW_STAND_IN = 1 << 3, /* a plan may be a stand-in: see gemmd_plan_improve */
    /* Give GEMMD_ERROR_NOT_FINITE if the result holds Inf or NaN. A kept D is then untouched, and any other
     * is complete. For a D of f32, f64, cf32 or cf64 in ordinary memory, which is checked as it is copied. */
    GEMMD_CHECK_FINITE = 1 << 4,
    /* A and B start at one address, as do the scales if they are vectors. A matrix times its own transpose is
     * then exactly symmetric or Hermitian. Only a plan needs telling. */
    GEMMD_B_IS_A = 1 << 5,
    /* For such a product: only this triangle of C is read. A plan fills the rest of D with the mirror image.
     * Otherwise D must be one matrix in ordinary memory, and only this triangle of it is written. */
    GEMMD_LOWER = 1 << 6,
    GEMMD_UPPER = 1 << 7,
    /* Take a kernel that reads A and B where they lie, even if a copy in the workspace would be quicker. Not
       for groups or gates. */
    GEMMD_NO_COPIES = 1 << 8
};

typedef enum gemmd_raster {
    GEMMD_RASTER_AUTO = 0,
    GEMMD_RASTER_ALONG_M = 1,
    GEMMD_RASTER_ALONG_N = 2
} gemmd_raster;

/* What a grouped product's offsets cut. */
typedef enum gemmd_grouping {
    GEMMD_GROUP_NONE = 0,
    GEMMD_GROUP_ROWS = 1, /* of A and D. Each group has a B and a bias. Rows in no group become zeros. */
    GEMMD_GROUP_K = 2     /* each group has a D, which is zeros if the group is empty */
} gemmd_grouping;

/* 64-bit indices are described as pairs of s32, so their ld counts two for each. */
typedef enum gemmd_index_type { GEMMD_INDEX_32 = 0, GEMMD_INDEX_64 = 1 } gemmd_index_type;

/* Passes over rows, for training a layer. Only plans take them. Operands are row-major and of A's type, and
 * rows start and end on 16 bytes. `weight` may be absent, and then counts as 1. */
typedef enum gemmd_pass {
    GEMMD_PASS_NONE = 0,
    GEMMD_PASS_GATE = 1, /* D [m, n / 2] = weight [m, 1] gate(A [m, n]) */
    /* B [m, n / 2] is the gradient of that D. Of D [m, k], the first n columns get A's gradient, and the next
     * gets the weight's. Any others are left alone. */
    GEMMD_PASS_GATE_GRADIENT = 2,
    /* D[t] = sum over j of weight[t, j] A[index[t, j]], for A [k, n], D [m, n], and a packed `index` of s32
     * [m, top_k]. An index that names no row adds nothing. */
    GEMMD_PASS_COMBINE = 3
} gemmd_pass;

enum { GEMMD_GROUPS_MAX = 1024 }; /* and experts */

/* A is m x k, B is k x n, C and D are m x n, and bias has n elements. Scales are f32 unless their `type`
 * says f64, which a product of f64 or cf64 allows. */
typedef struct gemmd_gemm {
    size_t size;
    int64_t m, n, k;
    int64_t batch; /* 0 counts as 1 */
    gemmd_operand a, b, c, d, bias, scale_a, scale_b;
    double alpha, beta, alpha_imag, beta_imag;
    gemmd_activation activation;
    gemmd_precision precision;
    /* Zero leaves each of these to the daemon. The CPU device refuses all but `max_sms`, since it uses none.
     */
    const char *kernel; /* a name from `kctl kernels` */
    int32_t slices;     /* parts of k that go to separate blocks */
    gemmd_raster raster;
    int32_t swizzle;
    int32_t max_sms;
    uint64_t flags; /* enum gemmd_gemm_flag */
    /* The longest wait for kernels to be compiled or loaded, which then goes on. 0: no limit. */
    int64_t kernel_wait_ms;
    /* The longest that gemmd_multiply or gemmd_plan_create may take. It then ends as by gemmd_cancel, with
     * GEMMD_ERROR_TIMEOUT. 0: no limit. */
    int64_t timeout_ms;

    /* The rest is for gated products, grouped products and layers of experts. They take f16, bf16, f32 and
     * f64, and no C, scales, alpha or activation. D is row-major, unless groups cut k. */
    gemmd_gate gate;
    /* With a grouping, `batch` counts the groups, and `offsets` holds the end of each, as s32. Offsets that
     * decrease or pass the end are refused in host memory. Elsewhere each is clamped between the one before
     * and the end. */
    gemmd_grouping grouping;
    /* With a top_k, `batch` counts experts. A and D are row-major m x k, and
     *   D[t] = sum over j of weight[t, j] (gate(A[t] B[e] + bias[e]) down[e] + down_bias[e]), e = index[t, j]
     * where `index` and `weight` are row-major m x top_k, and `down` is n / 2 x k. An index that names no
     * expert adds nothing, but a negative one is refused in host memory. */
    int32_t top_k;
    gemmd_index_type index_type;
    gemmd_operand offsets, index, weight, down, down_bias;
    gemmd_pass row_pass; /* instead of a product */
    uint32_t reserved;   /* 0 */
} gemmd_gemm;
#define GEMMD_GEMM_INIT GEMMD_SCALED_INIT_(gemmd_gemm) /* alpha is 1 */

typedef enum gemmd_cache { GEMMD_CACHE_NONE = 0, GEMMD_CACHE_HIT = 1, GEMMD_CACHE_MISS = 2 } gemmd_cache;

typedef struct gemmd_result {
    size_t size;
    char device[GEMMD_NAME_BYTES];
    char kernel[GEMMD_NAME_BYTES];
    gemmd_cache cache;
    int32_t merged; /* requests that shared the launch, this one included */
    /* Microseconds. Stages overlap, so they may add up to more than the total. */
    double staging_us; /* the library's copies from and to ordinary memory */
    double queue_us, compile_us, upload_us, compute_us, download_us;
    double total_us;
} gemmd_result;
#define GEMMD_RESULT_INIT GEMMD_INIT_(gemmd_result)

/* `result` may be NULL, here and below. */
GEMMD_API gemmd_status gemmd_multiply(gemmd_client *client, const gemmd_gemm *gemm, gemmd_result *result);

/* A client's requests run in the order of submission. Leave the operands' memory alone until the request
 * ends; `gemm` itself is copied. */
GEMMD_API gemmd_status gemmd_submit(gemmd_client *client, const gemmd_gemm *gemm, gemmd_request **request);
/* Moves all of the client's requests along, for at most about `timeout_ms` (negative: no limit). Any status
 * but GEMMD_ERROR_TIMEOUT is the request's own, and frees it. */
GEMMD_API gemmd_status gemmd_wait(gemmd_request *request, int timeout_ms, gemmd_result *result);
/* Stops a request and frees it. D is undefined, unless it is kept (GEMMD_KEEP_D), and submitted requests that
 * read it fail. Nothing writes the caller's memory afterwards, so if D is written directly, in a region, this
 * waits for the worker. It may also wait if a region is read into a tensor, and later requests are in flight.
 */
GEMMD_API void gemmd_cancel(gemmd_request *request);
/* A descriptor, owned by the client, that is readable when gemmd_wait has something to do. */
GEMMD_API gemmd_status gemmd_descriptor(gemmd_client *client, int *descriptor);

/* ---- Factorisations and triangular solves ---- */

/* X(enumerator, number, LAPACK's name for real types, and for complex ones) */
#define GEMMD_ROUTINES(X)                \
    X(GEMMD_GESV, 1, "gesv", "gesv")     \
    X(GEMMD_GETRF, 2, "getrf", "getrf")  \
    X(GEMMD_GETRS, 3, "getrs", "getrs")  \
    X(GEMMD_GETRI, 4, "getri", "getri")  \
    X(GEMMD_POSV, 5, "posv", "posv")     \
    X(GEMMD_POTRF, 6, "potrf", "potrf")  \
    X(GEMMD_POTRS, 7, "potrs", "potrs")  \
    X(GEMMD_POTRI, 8, "potri", "potri")  \
    X(GEMMD_TRTRS, 9, "trtrs", "trtrs")  \
    X(GEMMD_TRSM, 10, "trsm", "trsm")    \
    X(GEMMD_GEQRF, 11, "geqrf", "geqrf") \
    X(GEMMD_ORGQR, 12, "orgqr", "ungqr") \
    X(GEMMD_ORMQR, 13, "ormqr", "unmqr") \
    X(GEMMD_SYEVD, 14, "syevd", "heevd") \
    X(GEMMD_SYGVD, 15, "sygvd", "hegvd") \
    X(GEMMD_GESDD, 16, "gesdd", "gesdd") \
    X(GEMMD_GELSD, 17, "gelsd", "gelsd") \
    X(GEMMD_GEEV, 18, "geev", "geev")

#define GEMMD_ENUMERATOR(enumerator, number, ...) enumerator = (number),
typedef enum gemmd_routine { GEMMD_ROUTINES(GEMMD_ENUMERATOR) } gemmd_routine;
#undef GEMMD_ENUMERATOR

enum { GEMMD_LAPACK_ARRAYS = 4, GEMMD_INFO_RANGE = -1 };

/* LAPACK's arguments, without workspaces. Leave zero those that the routine does not have. */
typedef struct gemmd_lapack_call {
    size_t size;
    gemmd_routine routine;
    gemmd_type type;                    /* f32, f64, cf32 or cf64 */
    char side, uplo, trans, diag, jobz; /* capitals. gesdd's jobz cannot be O; geev's is its jobvr. */
    int32_t itype;
    int64_t m, n, k;          /* at least 1. k is also nrhs. */
    double alpha, alpha_imag; /* alpha is also gelsd's rcond */
    /* In LAPACK's order: column-major, in host memory, and apart. An ld of 0 is packed. Pivots and gelsd's
     * rank are int32_t. geev has A, W, WI (only in real types) and VR. */
    struct {
        void *data;
        int64_t ld;
    } arrays[GEMMD_LAPACK_ARRAYS];
    int64_t kernel_wait_ms, timeout_ms; /* as in gemmd_gemm. The first is for loading cuSOLVER. */
    int64_t estimate_max_ms; /* GEMMD_ERROR_LIMIT at once if the device expects to need longer. 0: none */
} gemmd_lapack_call;
#define GEMMD_LAPACK_CALL_INIT GEMMD_INIT_(gemmd_lapack_call)

/* The arrays are as they were unless the status is GEMMD_OK and `*info` is 0. A positive `*info` is LAPACK's.
 * GEMMD_INFO_RANGE says that an input or a result holds Inf or NaN, or that an input needs scaling. */
GEMMD_API gemmd_status gemmd_lapack(gemmd_client *client, const gemmd_lapack_call *call, int32_t *info);

/* ---- Quantised weights ---- */

/* A weight of n outputs by k inputs, packed in host memory. It is the B of any product whose A is f16 or
 * bf16: give `data` and `type`, with GEMMD_COLUMN_MAJOR. For a plan, copy its bytes to the GPU. As a tensor
 * it is n x k and row-major, and is used with GEMMD_TRANSPOSE. */
typedef struct gemmd_weight {
    size_t size;
    gemmd_type type;
    int32_t rank; /* 2, or 3 for a stack of `batch` weights, one after another */
    int64_t batch, n, k;
    void *data;
    size_t bytes;
    /* NULL, unless a checkpoint's g_idx made packing sort the inputs. Column j of A must then be input
     * order[j]. */
    int32_t *order;
} gemmd_weight;
#define GEMMD_WEIGHT_INIT GEMMD_INIT_(gemmd_weight)

enum { GEMMD_ARRAY_RANK_MAX = 4 };

/* A row-major array without gaps, in host memory. */
typedef struct gemmd_array {
    const char *name; /* in its checkpoint, without the layer's prefix: "qweight", "scales" */
    const char *type; /* as safetensors spells it: "F16", "BF16", "I32", "U8", "F8_E4M3" */
    const void *data;
    int64_t rank, shape[GEMMD_ARRAY_RANK_MAX];
} gemmd_array;

/* Rounds floats of n x k to "int4", "int8", "fp8", "mxfp4" or "fp8_block". `group` inputs share a scale: 0
 * for the method's usual number, or -1 for a whole row. None of these calls needs a daemon. */
GEMMD_API gemmd_status gemmd_quantize(const gemmd_array *array, const char *method, int64_t group,
                                      gemmd_weight *weight);
/* Reorders one layer of "gptq", "gptq_v2", "awq", "pack_quantized", "mxfp4", "fp8" or "fp8_block", and
 * changes no value. A `group` of -1 is a row. With 0 it follows from the shapes, unless they allow two. */
GEMMD_API gemmd_status gemmd_weight_from_checkpoint(const gemmd_array *arrays, size_t count,
                                                    const char *format, int64_t group, gemmd_weight *weight);
/* The same for "U8" of n x the bytes of a row, in a type of GGUF such as "Q4_K". */
GEMMD_API gemmd_status gemmd_weight_from_gguf(const gemmd_array *blocks, const char *type,
                                              gemmd_weight *weight);
/* Writes its values, row-major and with the inputs in their original order, as f16, bf16, f32 or f64. */
GEMMD_API gemmd_status gemmd_dequantize(const gemmd_weight *weight, void *to, gemmd_type type);
/* Frees the `data` and `order` that one of the calls above made. NULL is ignored. */
GEMMD_API void gemmd_weight_free(gemmd_weight *weight);

/* ---- Shared regions ---- */

/* Zeroed, page-aligned memory that the GPU reaches without a copy. Operands may lie anywhere in it. */
GEMMD_API gemmd_status gemmd_alloc(gemmd_client *client, size_t bytes, void **memory);
GEMMD_API gemmd_status gemmd_free(gemmd_client *client, void *memory);

/* ---- Resident tensors ---- */

enum gemmd_tensor_flag {
    GEMMD_SHARED = 1 << 0, /* every user of the daemon may open it */
    /* It is a gemmd_weight that has an `order`, so a product needs GEMMD_IN_ORDER. Beside a named one, store
     * the order as a vector of s32, under the same name and then GEMMD_ORDER_SUFFIX. */
    GEMMD_SORTED = 1 << 1
};
#define GEMMD_ORDER_SUFFIX "#order"

typedef struct gemmd_tensor_info {
    size_t size;
    int64_t rows, columns;
    int64_t batch; /* 0 counts as 1 */
    gemmd_type type;
    gemmd_layout layout;
    int32_t rank;   /* kept for array libraries: 1 (one row), 2 or 3. 0: 2, or 3 if batched */
    uint32_t flags; /* enum gemmd_tensor_flag */
    char name[GEMMD_TENSOR_NAME_BYTES]; /* empty: anonymous, writable, and gone with its handle */
    uint64_t bytes;                     /* reported: device memory held */
    uint64_t owner;                     /* reported: a uid */
    uint64_t identity; /* reported: of a named tensor, and of no other, even after a restart */
} gemmd_tensor_info;
#define GEMMD_TENSOR_INFO_INIT GEMMD_INIT_(gemmd_tensor_info)

/* Uploads `data`, which has info's type and layout; with NULL the tensor is zeros, to serve as a D. A zero
 * `ld` or `batch_stride` means packed, here and in gemmd_tensor_read. A named tensor is immutable, is seen
 * once wholly uploaded, and lasts until it is removed or its worker ends. `tensor` may be NULL for a named
 * one.
 *
 * A user's name means one tensor on the node, so a second gives GEMMD_ERROR_EXISTS. A user's names that are
 * the same up to their first '/' stay on one GPU. The client moves there if it has no tensors or requests;
 * otherwise it can store the tensor there, but cannot have a handle to it. */
GEMMD_API gemmd_status gemmd_tensor_create(gemmd_client *client, const gemmd_tensor_info *info,
                                           const void *data, int64_t ld, int64_t batch_stride,
                                           gemmd_tensor **tensor);
/* The same, but another thread or a signal handler may set `*give_up` for good, and the call then ends at its
 * next piece with GEMMD_ERROR_CANCELLED. No name is ever given to values that were read after that. */
GEMMD_API gemmd_status gemmd_tensor_create_unless(gemmd_client *client, const gemmd_tensor_info *info,
                                                  const void *data, int64_t ld, int64_t batch_stride,
                                                  const int *give_up, gemmd_tensor **tensor);
/* The user's own tensor of this name, else one that root or the daemon's user shares. */
GEMMD_API gemmd_status gemmd_tensor_open(gemmd_client *client, const char *name, gemmd_tensor **tensor);
/* The tensor of the user `owner`, or with GEMMD_OWNER_DEFAULT as above. Unless `identity` is 0, the name must
 * still mean the tensor that had that identity, or the result is GEMMD_ERROR_NOT_FOUND. */
#define GEMMD_OWNER_DEFAULT UINT64_MAX
GEMMD_API gemmd_status gemmd_tensor_open_from(gemmd_client *client, const char *name, uint64_t owner,
                                              uint64_t identity, gemmd_tensor **tensor);
GEMMD_API gemmd_status gemmd_tensor_describe(const gemmd_tensor *tensor, gemmd_tensor_info *info);
/* Downloads it, in its own type and layout. */
GEMMD_API gemmd_status gemmd_tensor_read(gemmd_tensor *tensor, void *data, int64_t ld, int64_t batch_stride);
/* Overwrites all of an anonymous tensor, or of a view of one. */
GEMMD_API gemmd_status gemmd_tensor_write(gemmd_tensor *tensor, const void *data, int64_t ld,
                                          int64_t batch_stride);
/* Some rows of each matrix, as a tensor that shares their memory and keeps it alive. Release it like any
 * other. */
GEMMD_API gemmd_status gemmd_tensor_view(gemmd_tensor *tensor, int64_t first_row, int64_t rows,
                                         gemmd_tensor **view);
/* Frees the handle. Requests that were already submitted still see the tensor. NULL is ignored. */
GEMMD_API void gemmd_tensor_release(gemmd_tensor *tensor);
/* Names `count` anonymous tensors, each as `prefix`, which ends with '/', and then its name. They take the
 * place of all of the user's tensors under that prefix, at one stroke; open handles keep the old ones. They
 * must have no views. `flags` is 0 or GEMMD_SHARED. Success frees the handles, and after a refusal nothing
 * has changed. Connect with gemmd_options.tensor set to the prefix, to be on the GPU that has it. */
GEMMD_API gemmd_status gemmd_tensor_publish(gemmd_client *client, const char *prefix,
                                            gemmd_tensor *const *tensors, const char *const *names,
                                            size_t count, uint32_t flags);
/* Takes the user's own name away; open handles go on working. */
GEMMD_API gemmd_status gemmd_tensor_remove(gemmd_client *client, const char *name);
/* Another user's is for root and the daemon's own user. */
GEMMD_API gemmd_status gemmd_tensor_remove_from(gemmd_client *client, const char *name, uint64_t owner);
/* Visits the user's named tensors on the client's device, and the shared ones. */
typedef void gemmd_tensor_visitor(const gemmd_tensor_info *info, void *context);
GEMMD_API gemmd_status gemmd_tensor_list(gemmd_client *client, gemmd_tensor_visitor *visit, void *context);
/* Every user's. For root and the daemon's own user. */
GEMMD_API gemmd_status gemmd_tensor_list_all(gemmd_client *client, gemmd_tensor_visitor *visit,
                                             void *context);

/* ---- Plans, for data that is already on the GPU ---- */

typedef struct gemmd_arguments {
    size_t size;
    const void *a, *b, *c; /* device addresses */
    void *d;
    const void *bias, *scale_a, *scale_b;      /* NULL unless the plan has them */
    double alpha, beta, alpha_imag, beta_imag; /* alpha and beta must be zero exactly where the plan's were */
    void *workspace;                           /* aligned to 256; any content; for one launch at a time */
    size_t workspace_bytes;
    void *stream;                                            /* a CUstream or cudaStream_t */
    const void *offsets, *index, *weight, *down, *down_bias; /* NULL unless the plan has them */
} gemmd_arguments;
#define GEMMD_ARGUMENTS_INIT GEMMD_SCALED_INIT_(gemmd_arguments) /* alpha is 1 */

/* A plan for the calling thread's current CUDA context, whichever device the client is on. An optional
 * operand is present if it has a type or `data`. `data` is never read: it only shows the alignment (NULL:
 * 256). */
GEMMD_API gemmd_status gemmd_plan_create(gemmd_client *client, const gemmd_gemm *gemm, gemmd_plan **plan);
GEMMD_API size_t gemmd_plan_workspace_size(const gemmd_plan *plan);
/* The device, the kernel, and whether creating the plan had to compile. */
GEMMD_API gemmd_status gemmd_plan_describe(const gemmd_plan *plan, gemmd_result *result);
/* Never allocates, synchronises or contacts the daemon, and can be captured in a CUDA graph. */
GEMMD_API gemmd_status gemmd_plan_launch(const gemmd_plan *plan, const gemmd_arguments *arguments);
/* A stand-in gives the same bits as the best plan, more slowly, while the best one's kernel is compiled. */
GEMMD_API int gemmd_plan_is_stand_in(const gemmd_plan *plan);
/* Call it before launching a stand-in on `stream`, in its context. Gives a new plan to use instead, or NULL
 * if there is none yet. `plan` stays valid either way. Waits for a compile only if the stream is being
 * captured. */
GEMMD_API gemmd_status gemmd_plan_improve(gemmd_client *client, gemmd_plan *plan, void *stream,
                                          gemmd_plan **better);
/* Its kernels stay loaded, so queued launches and captured graphs remain valid. NULL is ignored. */
GEMMD_API void gemmd_plan_destroy(gemmd_plan *plan);

#ifdef __cplusplus
}
#endif
#endif
