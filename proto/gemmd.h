/* libgemmd: D = activation(alpha * scale_a * scale_b * A B + beta * C + bias), computed by the gemmd daemon.
 *
 * Numbers given to enumerators never change. Structs that begin with `size` grow only at their end. */
#ifndef GEMMD_H
#define GEMMD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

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
    X(GEMMD_ERROR_TIMEOUT, 14, "timeout")           /* not finished yet */                              \
    X(GEMMD_ERROR_SYSTEM, 15, "system")             /* a system call or a file failed */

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

#define GEMMD_ENUMERATOR(enumerator, number, ...) enumerator = (number),
typedef enum gemmd_status { GEMMD_STATUSES(GEMMD_ENUMERATOR) } gemmd_status;
typedef enum gemmd_type { GEMMD_TYPE_DEFAULT = 0, GEMMD_TYPES(GEMMD_ENUMERATOR) } gemmd_type;
#undef GEMMD_ENUMERATOR

typedef enum gemmd_layout { GEMMD_ROW_MAJOR = 0, GEMMD_COLUMN_MAJOR = 1 } gemmd_layout;

typedef enum gemmd_activation {
    GEMMD_IDENTITY = 0,
    GEMMD_RELU = 1,
    GEMMD_SILU = 2,
    GEMMD_GELU = 3,
    GEMMD_GELU_TANH = 4
} gemmd_activation;

/* How f32 and cf32 are multiplied. Other types ignore it. */
typedef enum gemmd_precision {
    GEMMD_PRECISION_DEFAULT = 0, /* within SGEMM's error bound, by the quickest means */
    GEMMD_PRECISION_TF32 = 1,    /* operands may be rounded to 11 bits */
    GEMMD_PRECISION_STRICT = 2   /* fused multiply-adds alone */
} gemmd_precision;

#ifdef __cplusplus
}
#endif
#endif
