#include "proto/wire/request.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/param.h>

#include "proto/error.h"

/* ---- Operands ---- */

static void put_nonzero(struct writer *writer, const char *key, int64_t value)
{
    if (value != 0)
        put_int(writer, key, value);
}

static void put_if_true(struct writer *writer, const char *key, bool value)
{
    if (value)
        put_bool(writer, key, true);
}

static void place_write(struct writer *writer, const struct place *place)
{
    if (place->kind == PLACE_INLINE)
        put_bytes(writer, "data", place->data, place->size);
    if (place->kind == PLACE_REGION) {
        put_uint(writer, "region", place->handle);
        put_nonzero(writer, "offset", place->offset);
    }
    if (place->kind == PLACE_TENSOR) {
        put_uint(writer, "tensor", place->handle);
        put_if_true(writer, "transpose", place->transpose);
    }
    put_if_true(writer, "stream", place->kind == PLACE_STREAM);
}

static gemmd_status place_read(const msgpack_object *map, struct place *place)
{
    *place = (struct place){0};
    bool stream = false;
    TRY(field_bool(map, "stream", &stream));
    const bool given[] = {[PLACE_INLINE] = field(map, "data") != NULL,
                          [PLACE_REGION] = field(map, "region") != NULL,
                          [PLACE_TENSOR] = field(map, "tensor") != NULL,
                          [PLACE_STREAM] = stream};
    for (int kind = PLACE_INLINE; kind <= PLACE_STREAM; kind++) {
        if (given[kind] && place->kind != PLACE_NONE)
            return FAIL(GEMMD_ERROR_INVALID, "give only one of 'data', 'region', 'tensor' and 'stream'");
        if (given[kind])
            place->kind = kind;
    }
    TRY(field_bool(map, "transpose", &place->transpose));
    TRY(field_int(map, "offset", 0, INT64_MAX / 2, &place->offset));
    if (place->transpose && place->kind != PLACE_TENSOR)
        return FAIL(GEMMD_ERROR_INVALID, "'transpose' is for a tensor; for memory, change 'layout'");
    if (place->offset != 0 && place->kind != PLACE_REGION)
        return FAIL(GEMMD_ERROR_INVALID, "'offset' is for a region");
    if (place->kind == PLACE_INLINE)
        return field_bytes(map, "data", &place->data, &place->size);
    return field_uint(map, place->kind == PLACE_TENSOR ? "tensor" : "region", &place->handle);
}

static void operand_write(struct writer *writer, const struct operand *operand, bool may_be_single)
{
    put_text(writer, "type", dtype_name(operand->type));
    if (operand->layout != GEMMD_ROW_MAJOR)
        put_text(writer, "layout", layout_name(operand->layout));
    put_nonzero(writer, "ld", operand->ld);
    put_nonzero(writer, "batch_stride", operand->batch_stride);
    put_if_true(writer, "conjugate", operand->conjugate);
    put_if_true(writer, "constant", operand->constant);
    put_if_true(writer, "vector", may_be_single && operand->columns != 1);
    if (operand->alignment != address_alignment(0))
        put_nonzero(writer, "alignment", operand->alignment);
}

static gemmd_status operand_read(const msgpack_object *map, struct operand *operand, struct place *place)
{
    bool vector = false;
    TRY(field_type(map, "type", &operand->type));
    TRY(field_name(map, "layout", &layout_names, &operand->layout));
    TRY(field_int(map, "ld", 0, INT64_MAX, &operand->ld));
    TRY(field_int(map, "batch_stride", 0, INT64_MAX, &operand->batch_stride));
    TRY(field_bool(map, "conjugate", &operand->conjugate));
    TRY(field_bool(map, "constant", &operand->constant));
    TRY(field_bool(map, "vector", &vector));
    TRY(field_int32(map, "alignment", 0, INT_MAX, &operand->alignment));
    operand->columns = vector ? OPERAND_VECTOR : 1;
    return place_read(map, place);
}

static gemmd_status check_place(const char *name, const struct place *place, int64_t bytes, bool written)
{
    if (written && place->kind == PLACE_INLINE)
        return FAIL(GEMMD_ERROR_INVALID, "%s takes no 'data'; with no place it comes back in the reply",
                    name);
    if (written && place->kind == PLACE_NONE && bytes > INLINE_BYTES_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "%s is %" PRId64 " bytes, too large for a reply; put it in a region",
                    name, bytes);
    if (place->kind == PLACE_INLINE && place->size < (uint64_t)bytes)
        return FAIL(GEMMD_ERROR_INVALID, "%s needs %" PRId64 " bytes, but its data has %zu", name, bytes,
                    place->size);
    return GEMMD_OK;
}

/* ---- Problems ---- */

static void scalar_write(struct writer *writer, const char *key, const double scalar[2], double usual)
{
    if (scalar[1] != 0) {
        put_array(writer, key);
        put_double(writer, NULL, scalar[0]);
        put_double(writer, NULL, scalar[1]);
        put_end(writer);
    } else if (scalar[0] != usual) {
        put_double(writer, key, scalar[0]);
    }
}

static gemmd_status scalar_read(const msgpack_object *map, const struct field_info *info, double scalar[2])
{
    const char *key = info->key;
    const msgpack_object *value = field(map, key);
    scalar[0] = info->usual;
    if (!value || value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size != 2)
        return field_double(map, key, &scalar[0]);
    TRY(value_double(&value->via.array.ptr[0], key, &scalar[0]));
    return value_double(&value->via.array.ptr[1], key, &scalar[1]);
}

enum op_id request_op(const msgpack_object *message)
{
    const msgpack_object *name = field(message, "op");
    for (enum op_id op = 0; name && op < OP_COUNT; op++)
        if (value_is(name, op_of(op)->name) || value_is(name, op_of(op)->plan_name))
            return op;
    return OP_GEMM;
}

void problem_write(struct writer *writer, const struct problem *problem, const struct place *places)
{
    put_int(writer, "m", problem->m);
    put_int(writer, "n", problem->n);
    put_int(writer, "k", problem->k);
    if (problem->batch != 1)
        put_int(writer, "batch", problem->batch);
    put_nonzero(writer, "top_k", problem->top_k);
    for (const struct field_info *info = problem_op(problem)->fields; info->key; info++) {
        const void *value = problem_field(problem, info);
        if (!info->names)
            scalar_write(writer, info->key, value, info->usual);
        else if (*(const int *)value != 0)
            put_text(writer, info->key, names_get(info->names, *(const int *)value));
    }
    for (int id = 0; id < OPERAND_COUNT; id++) {
        if (problem->operands[id].type == GEMMD_TYPE_DEFAULT)
            continue;
        put_map(writer, operand_key(id));
        operand_write(writer, &problem->operands[id], operand_may_be_single(problem, id));
        if (places)
            place_write(writer, &places[id]);
        put_end(writer);
    }
}

gemmd_status problem_take_operand(struct problem *problem, enum operand_id id)
{
    const char *name = operand_name(id);
    const struct operand *given = &problem->operands[id];
    const bool vector = operand_is_vector(problem, id);
    if ((given->conjugate || given->constant) && operand_info(problem, id)->role != ROLE_FACTOR)
        return FAIL(GEMMD_ERROR_INVALID, "%s cannot be %s; only A and B can", name,
                    given->conjugate ? "conjugated" : "constant");
    if (given->columns == OPERAND_VECTOR && !vector)
        return FAIL(GEMMD_ERROR_INVALID, "%s is a matrix, and cannot be marked as a vector", name);
    TRY(error_about(name, names_check(&layout_names, (int)given->layout)));
    problem_shape_operand(problem, id);
    /* A short ld can only be meant as BLAS's increment. */
    if (vector && given->ld != 0 && given->ld != 1 && given->ld < given->columns)
        return FAIL(GEMMD_ERROR_INVALID, "%s's ld is %" PRId64 ", but it must be one packed vector", name,
                    given->ld);
    return GEMMD_OK;
}

/* Leaves alone the types that were not named, and says which operands are present. */
static gemmd_status read_fields(const msgpack_object *map, enum op_id op, struct problem *problem,
                                struct place *places, bool *present)
{
    *problem = (struct problem){.op = op, .batch = 1};
    const char *const keys[] = {"m", "n", "k"};
    int64_t *const extents[] = {&problem->m, &problem->n, &problem->k};
    for (int i = 0; i < 3; i++) {
        TRY(field_require(map, keys[i]));
        TRY(field_int(map, keys[i], INT64_MIN, INT64_MAX, extents[i]));
        TRY(extent_validate(keys[i], *extents[i]));
    }
    TRY(field_int(map, "batch", 0, INT64_MAX, &problem->batch));
    if (op != OP_GEMM)
        TRY(field_int(map, "top_k", 0, INT_MAX, &problem->top_k));
    for (const struct field_info *info = problem_op(problem)->fields; info->key; info++) {
        void *value = (char *)problem + info->offset;
        TRY(info->names ? field_name(map, info->key, info->names, value) : scalar_read(map, info, value));
    }
    if (problem->symmetry > SYMMETRY_UPPER)
        return FAIL(GEMMD_ERROR_INVALID, "a request's 'symmetry' is none, whole, lower or upper");
    for (int id = 0; id < OPERAND_COUNT; id++) {
        const msgpack_object *operand = NULL;
        if (op != OP_GEMM || id < GEMM_OPERAND_COUNT) /* to a product, the later keys are unknown fields */
            TRY(field_map(map, operand_key(id), &operand));
        present[id] = operand != NULL;
        places[id] = (struct place){0};
        if (operand)
            TRY(error_about(operand_name(id), operand_read(operand, &problem->operands[id], &places[id])));
        TRY(problem_take_operand(problem, id));
    }
    return GEMMD_OK;
}

void problem_fill_types(struct problem *problem, const bool present[OPERAND_COUNT])
{
    for (int id = 0; id < OPERAND_COUNT; id++)
        if ((present[id] || operand_info(problem, id)->role == ROLE_FACTOR) && !problem_has(problem, id))
            problem->operands[id].type = problem_default_type(problem, id);
}

gemmd_status problem_read(const msgpack_object *map, enum op_id op, struct problem *problem)
{
    struct place places[OPERAND_COUNT];
    bool present[OPERAND_COUNT];
    TRY(read_fields(map, op, problem, places, present));
    for (int id = 0; id < OPERAND_COUNT; id++)
        if (places[id].kind != PLACE_NONE)
            return FAIL(GEMMD_ERROR_INVALID, "%s takes no data, region, tensor or stream here",
                        operand_name(id));
    problem_fill_types(problem, present);
    return GEMMD_OK;
}

/* A request may repeat what is true of a tensor, whose strides it knows only as packed. */
static gemmd_status check_tensor_strides(const struct problem *problem, enum operand_id id,
                                         const struct operand *matrix, int64_t batch)
{
    const struct operand *given = &problem->operands[id];
    const int64_t length = operand_is_vector(problem, id) ? matrix->columns : operand_line_length(matrix);
    if (given->ld != 0 && given->ld != MAX(length, 1))
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s is given an ld of %" PRId64 ", but its tensor has its own strides", operand_name(id),
                    given->ld);
    if (problem->batch > 1 && given->batch_stride != 0 &&
        (batch == 1 || given->batch_stride != operand_lines(matrix) * operand_line_length(matrix)))
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s is given a batch_stride of %" PRId64 ", but its tensor has its own strides",
                    operand_name(id), given->batch_stride);
    return GEMMD_OK;
}

gemmd_status problem_take_tensor(struct problem *problem, enum operand_id id,
                                 const struct tensor_shape *tensor, bool transpose, bool layout_given)
{
    struct operand *operand = &problem->operands[id];
    if (operand_is_vector(problem, id)) { /* whichever way it lies */
        transpose = tensor->matrix.rows != 1;
        if (tensor->matrix.rows * tensor->matrix.columns != 1)
            operand->columns = OPERAND_VECTOR;
    } else if (layout_given && !transpose && operand->layout != tensor->matrix.layout) {
        /* A transposed tensor has one layout as it is stored and the other as it is used, so both are true.
         */
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s is given the layout %s, but its tensor's is %s; transpose it instead",
                    operand_name(id), layout_name(operand->layout), layout_name(tensor->matrix.layout));
    }
    const struct operand matrix = transpose ? operand_transposed(tensor->matrix) : tensor->matrix;
    problem_shape_operand(problem, id);
    if (matrix.rows != operand->rows || matrix.columns != operand->columns)
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s must be %" PRId64 " x %" PRId64 ", but its tensor is %" PRId64 " x %" PRId64 "%s",
                    operand_name(id), operand->rows, operand->columns, matrix.rows, matrix.columns,
                    transpose ? " once transposed" : "");
    const int64_t batches = problem_op(problem)->batching ? operand_batches(problem, id) : problem->batch;
    if (tensor->batch != batches && (tensor->batch != 1 || operand_info(problem, id)->written))
        return FAIL(GEMMD_ERROR_INVALID, "the product has %" PRId64 " batches, but %s's tensor has %" PRId64,
                    batches, operand_name(id), tensor->batch);
    if (operand->type != GEMMD_TYPE_DEFAULT && operand->type != matrix.type)
        return FAIL(GEMMD_ERROR_INVALID, "%s is given as %s, but its tensor is %s", operand_name(id),
                    dtype_name(operand->type), dtype_name(matrix.type));
    TRY(check_tensor_strides(problem, id, &matrix, tensor->batch));
    operand->type = matrix.type;
    operand->layout = matrix.layout;
    operand->ld = matrix.ld;
    operand->batch_stride = tensor->batch > 1 ? matrix.batch_stride : 0;
    operand->alignment = matrix.alignment;
    return GEMMD_OK;
}

gemmd_status gemm_read(const msgpack_object *message, tensor_finder *find, void *context,
                       struct problem *problem, struct place places[OPERAND_COUNT])
{
    bool present[OPERAND_COUNT];
    TRY(read_fields(message, request_op(message), problem, places, present));
    for (int id = 0; id < OPERAND_COUNT; id++) {
        struct tensor_shape tensor;
        if (places[id].kind != PLACE_TENSOR)
            continue;
        TRY(error_about(operand_name(id), find(places[id].handle, &tensor, context)));
        const bool layout_given = field(field(message, operand_key(id)), "layout") != NULL;
        TRY(problem_take_tensor(problem, id, &tensor, places[id].transpose, layout_given));
    }
    problem_fill_types(problem, present);
    struct operand *d = &problem->operands[OPERAND_D];
    if (places[OPERAND_D].kind == PLACE_NONE) { /* packed; extents are checked later, so this may wrap */
        d->ld = 0;
        d->batch_stride =
            operand_batches(problem, OPERAND_D) > 1 ? (int64_t)((uint64_t)d->rows * (uint64_t)d->columns) : 0;
    }
    TRY(problem_validate(problem));
    for (int id = 0; id < OPERAND_COUNT; id++) {
        const bool written = operand_info(problem, id)->written;
        if (!written && places[id].kind == PLACE_NONE && problem_uses(problem, id))
            return FAIL(GEMMD_ERROR_INVALID, "%s has no data, region, tensor or stream", operand_name(id));
        TRY(check_place(operand_name(id), &places[id], problem_operand_bytes(problem, id), written));
    }
    return GEMMD_OK;
}

void preference_write(struct writer *writer, const struct preference *preference)
{
    if (preference->kernel[0])
        put_text(writer, "kernel", preference->kernel);
    if (preference->raster != GEMMD_RASTER_AUTO)
        put_text(writer, "raster", raster_name(preference->raster));
    put_nonzero(writer, "slices", preference->slices);
    put_nonzero(writer, "swizzle", preference->swizzle);
    put_nonzero(writer, "max_sms", preference->max_sms);
    put_nonzero(writer, "kernel_wait_ms", preference->kernel_wait_ms);
    put_if_true(writer, "no_copies", preference->no_copies);
    put_if_true(writer, "compile_later", preference->compile_later);
    put_if_true(writer, "ignore_tuning", preference->ignore_tuning);
}

gemmd_status preference_read(const msgpack_object *map, struct preference *preference)
{
    *preference = (struct preference){0};
    TRY(field_text(map, "kernel", preference->kernel, sizeof preference->kernel));
    TRY(field_name(map, "raster", &raster_names, &preference->raster));
    TRY(field_int32(map, "slices", 0, INT_MAX, &preference->slices));
    TRY(field_int32(map, "swizzle", 0, INT_MAX, &preference->swizzle));
    TRY(field_int32(map, "max_sms", 0, INT_MAX, &preference->max_sms));
    TRY(field_int32(map, "kernel_wait_ms", 0, INT_MAX, &preference->kernel_wait_ms));
    TRY(field_bool(map, "no_copies", &preference->no_copies));
    TRY(field_bool(map, "compile_later", &preference->compile_later));
    return field_bool(map, "ignore_tuning", &preference->ignore_tuning);
}

#define RESULT_TIMES(X) X(queue_us) X(compile_us) X(upload_us) X(compute_us) X(download_us) X(total_us)

void result_write(struct writer *writer, const gemmd_result *result)
{
    put_text(writer, "device", result->device);
    put_text(writer, "kernel", result->kernel);
    put_text(writer, "cache", cache_outcome_name(result->cache));
    put_int(writer, "merged", result->merged);
#define WRITE_TIME(name) put_double(writer, #name, result->name);
    RESULT_TIMES(WRITE_TIME)
}

gemmd_status result_read(const msgpack_object *reply, gemmd_result *result)
{
    TRY(field_text(reply, "device", result->device, sizeof result->device));
    TRY(field_text(reply, "kernel", result->kernel, sizeof result->kernel));
    /* A later daemon may know more outcomes, which must not fail a finished product. */
    result->cache = GEMMD_CACHE_NONE;
    for (gemmd_cache known = GEMMD_CACHE_HIT; known <= GEMMD_CACHE_MISS; known++)
        if (value_is(field(reply, "cache"), cache_outcome_name(known)))
            result->cache = known;
#define READ_TIME(name) TRY(field_double(reply, #name, &result->name));
    RESULT_TIMES(READ_TIME)
    return field_int32(reply, "merged", 0, INT_MAX, &result->merged);
}

/* ---- A tensor's host memory ---- */

gemmd_status host_describe(const gemmd_tensor_info *tensor, int64_t ld, int64_t batch_stride, bool written,
                           struct operand *host)
{
    *host = (struct operand){.type = tensor->type,
                             .layout = tensor->layout,
                             .rows = tensor->rows,
                             .columns = tensor->columns,
                             .ld = ld};
    TRY(operand_validate(host, "the tensor", 1, written));
    host->batch_stride =
        batch_stride != 0 || operand_bytes(host, 1) == 0 ? batch_stride : host->ld * operand_lines(host);
    return operand_validate(host, "the tensor", tensor->batch, written);
}

void host_write(struct writer *writer, const struct operand *host, const struct place *place)
{
    put_map(writer, "host");
    put_nonzero(writer, "ld", host->ld);
    put_nonzero(writer, "batch_stride", host->batch_stride);
    place_write(writer, place);
    put_end(writer);
}

gemmd_status host_read(const msgpack_object *message, const gemmd_tensor_info *tensor, bool written,
                       struct operand *host, struct place *place)
{
    const msgpack_object *map = NULL;
    struct operand given = {.type = tensor->type, .layout = tensor->layout};
    TRY(field_map(message, "host", &map));
    TRY(error_about("host", operand_read(map, &given, place)));
    if (place->kind == PLACE_TENSOR)
        return FAIL(GEMMD_ERROR_INVALID, "'host' cannot be a tensor");
    if (given.type != tensor->type || given.layout != tensor->layout || given.conjugate)
        return FAIL(GEMMD_ERROR_INVALID,
                    "'host' has the tensor's own type and layout, and is not conjugated");
    if (place->kind == PLACE_NONE)
        given.ld = given.batch_stride = 0;
    TRY(host_describe(tensor, given.ld, given.batch_stride, written, host));
    return check_place("the tensor", place, operand_bytes(host, tensor->batch), written);
}
