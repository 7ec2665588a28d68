/* The parts of messages that both ends handle, as docs/protocol.md gives them. Writers add fields to the map
 * that is open. Readers check kinds and ranges, and leave the rest to problem_validate. */
#ifndef GEMMD_PROTO_REQUEST_H
#define GEMMD_PROTO_REQUEST_H

#include "proto/message.h"
#include "proto/plan.h"

enum { HELLO_DEVICES_MAX = 64, DEVICE_ID_MAX = 64 };

struct hello {
    int version; /* the one agreed */
    bool admin;
    /* Each an index, a UUID or its beginning, "gpu" or "cpu". */
    char device[DEVICE_ID_MAX]; /* empty: any */
    int allowed_count;          /* -1: no restriction. It limits GPUs only, and yields to `device`. */
    char allowed[HELLO_DEVICES_MAX][DEVICE_ID_MAX];
    char tensor[GEMMD_TENSOR_NAME_BYTES];
};

void hello_write(struct writer *writer, const struct hello *hello);
/* Refuses any other op, and a client with no version in common. */
gemmd_status hello_read(const msgpack_object *message, struct hello *hello);

/* The reply to a hello for a device. Limits are the user's, and 0 for none. */
struct welcome {
    char device[GEMMD_NAME_BYTES], uuid[DEVICE_ID_MAX];
    int index;
    bool gpu;
    int64_t frame_bytes, requests, pinned_bytes, device_bytes;
};

/* With the versions; `welcome` is NULL for an administrator. */
void welcome_write(struct writer *writer, const struct welcome *welcome);
gemmd_status welcome_read(const msgpack_object *reply, struct welcome *welcome);

enum place_kind { PLACE_NONE, PLACE_INLINE, PLACE_REGION, PLACE_TENSOR };

/* Where an operand is. An output with PLACE_NONE comes back in the reply, packed, as "data". */
struct place {
    enum place_kind kind;
    const void *data; /* inline, in the frame and so not aligned */
    size_t size;
    uint64_t handle; /* of a region or tensor: not 0, chosen by the client, and private to its connection */
    int64_t offset;  /* bytes into the region */
    bool transpose;  /* of the tensor */
    int64_t batch, row, column; /* where the window starts in the tensor, after transposing */
};

/* `places` may be NULL, for a problem alone. Reading leaves a tensor's type and strides to window_open. */
void problem_write(struct writer *writer, const struct problem *problem, const struct place *places);
gemmd_status problem_read(const msgpack_object *map, struct problem *problem, struct place *places);

/* A tensor as its device holds it. */
struct tensor_shape {
    struct operand matrix;
    int64_t batch;
};

/* Gives `operand`, whose rows and columns are set, the tensor's type, layout and strides, having checked that
 * `batch` such windows fit. A tensor of one batch repeats. `offset` is in bytes from the tensor's start. */
gemmd_status window_open(const struct tensor_shape *tensor, const struct place *place, int64_t batch,
                         struct operand *operand, int64_t *offset);

/* Finds a handle's tensor, or fails with GEMMD_ERROR_NOT_FOUND. */
typedef gemmd_status tensor_finder(uint64_t handle, struct tensor_shape *shape, void *context);
/* All of a gemm request's reading: problem_read, window_open for tensors (setting each place's `offset`),
 * problem_validate, and a check that each operand in use has a place and that inline bytes are enough. A D
 * with no place is made packed. Left to the caller: region bounds, overlap, immutable tensors, alignment. */
gemmd_status gemm_read(const msgpack_object *message, tensor_finder *find, void *context,
                       struct problem *problem, struct place places[OPERAND_COUNT]);

/* tensor_write and tensor_read: a window of a tensor, and host memory of the same type and layout. */
struct transfer {
    int64_t batch;
    struct operand host, window;
    struct place host_place, window_place;
};

void transfer_write(struct writer *writer, const struct transfer *transfer);
/* Checks as gemm_read does. */
gemmd_status transfer_read(const msgpack_object *message, bool to_host, tensor_finder *find, void *context,
                           struct transfer *transfer);

/* What a client may say about how a product is computed; zero leaves each to the daemon. */
struct preference {
    char kernel[KERNEL_NAME_MAX];
    int slices, swizzle, max_sms;
    gemmd_raster raster; /* has the numbers of the planner's enum raster */
    bool ignore_tuning;
};

void preference_write(struct writer *writer, const struct preference *preference);
gemmd_status preference_read(const msgpack_object *map, struct preference *preference);

/* The reply to gemm and plan. `staging_us` does not travel. */
void result_write(struct writer *writer, const gemmd_result *result);
gemmd_status result_read(const msgpack_object *reply, gemmd_result *result);

/* Checks a tensor's type, extents, size and name, and fills in a batch or rank of 0. */
gemmd_status tensor_info_validate(gemmd_tensor_info *info);
gemmd_status tensor_name_validate(const char *name);
void tensor_info_write(struct writer *writer, const gemmd_tensor_info *info);
gemmd_status tensor_info_read(const msgpack_object *map, gemmd_tensor_info *info); /* validates */

/* Reading refuses, as GEMMD_ERROR_UNSUPPORTED, a plan that this build cannot hold or run. */
void plan_write(struct writer *writer, const struct plan *plan);
gemmd_status plan_read(const msgpack_object *map, struct plan *plan);
/* Every patch lies within its parameters, and every address and tensor map within its operand. */
gemmd_status plan_validate(const struct plan *plan, const struct problem *problem);

#endif
