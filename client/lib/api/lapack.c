/* gemmd_lapack is a series of requests. The first asks whether the device can run the routine, before any
 * data moves. The inputs then go up as tensors, the routine runs, and its outputs come down into the caller's
 * arrays. What they will overwrite is saved while the device works, and put back if any step fails. */
#include <stdlib.h>
#include <sys/param.h>

#include "client/lib/api/tensor.h"
#include "client/lib/base/arguments.h"
#include "client/lib/base/buffer.h"
#include "client/lib/base/guest.h"
#include "client/lib/base/lapack_arrays.h"
#include "client/lib/requests/wait.h"
#include "proto/wire/lapack.h"

struct series {
    gemmd_client *client;
    gemmd_lapack_call call;
    double deadline;
    uint64_t connection;
    uint64_t inputs[GEMMD_LAPACK_ARRAYS], outputs[GEMMD_LAPACK_ARRAYS]; /* handles that may be in use */
    void *saved[GEMMD_LAPACK_ARRAYS];
    int index; /* of the array that is on its way */
    int32_t info;
};

/* ---- Requests; each one's context is the series ---- */

static void write_prepare(const gemmd_request *request, struct writer *writer, const struct problem *sent)
{
    const gemmd_lapack_call *call = &((const struct series *)request->context)->call;
    (void)sent;
    lapack_write(writer, call);
    put_int(writer, "kernel_wait_ms", call->kernel_wait_ms);
    put_int(writer, "estimate_max_ms", call->estimate_max_ms);
}

static gemmd_status read_prepare(gemmd_request *request, const msgpack_object *reply)
{
    (void)reply;
    ((struct series *)request->context)->connection = client_of(request)->connection.number;
    return GEMMD_OK;
}

static void write_put(const gemmd_request *request, struct writer *writer, const struct problem *sent)
{
    const struct series *series = request->context;
    const gemmd_tensor_info info = lapack_tensor_info(lapack_array(&series->call, series->index));
    put_uint(writer, "tensor", series->inputs[series->index]);
    tensor_info_write(writer, &info);
    host_write(writer, &sent->operands[OPERAND_A], &request->places[OPERAND_A]);
}

static void write_handles(struct writer *writer, const char *key, const uint64_t *handles)
{
    put_array(writer, key);
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        put_map(writer, NULL);
        if (handles[index])
            put_uint(writer, "tensor", handles[index]);
        put_end(writer);
    }
    put_end(writer);
}

static void write_run(const gemmd_request *request, struct writer *writer, const struct problem *sent)
{
    const struct series *series = request->context;
    (void)sent;
    lapack_write(writer, &series->call);
    write_handles(writer, "inputs", series->inputs);
    write_handles(writer, "outputs", series->outputs);
}

static gemmd_status read_run(gemmd_request *request, const msgpack_object *reply)
{
    TRY(field_require(reply, "info"));
    return field_int32(reply, "info", 0, INT32_MAX, &((struct series *)request->context)->info);
}

static void write_read(const gemmd_request *request, struct writer *writer, const struct problem *sent)
{
    const struct series *series = request->context;
    put_uint(writer, "tensor", series->outputs[series->index]);
    host_write(writer, &sent->operands[OPERAND_D], &request->places[OPERAND_D]);
}

static const struct request_kind prepare_kind = {"lapack_prepare", write_prepare, read_prepare};
static const struct request_kind put_kind = {"tensor_put", write_put, NULL};
static const struct request_kind run_kind = {"lapack", write_run, read_run};
static const struct request_kind read_kind = {"tensor_read", write_read, NULL};

/* The other triangle of a tensor gets whatever the staging region held, and no routine reads it. */
static gemmd_status set_host(gemmd_request *request, const struct series *series, enum operand_id id)
{
    const struct lapack_array array = lapack_array(&series->call, series->index);
    const gemmd_tensor_info info = lapack_tensor_info(array);
    const bool is_result = id == OPERAND_D;
    struct operand *host = &request->problem.operands[id];
    request->problem.batch = 1;
    request->checks_d = is_result && info.type != GEMMD_S32;
    if ((is_result ? array.written : array.read) == PART_TRIANGLE)
        request->part = series->call.uplo == 'U' ? LINE_TO_DIAGONAL : LINE_FROM_DIAGONAL;
    TRY(host_describe(&info, series->call.arrays[series->index].ld, 0, is_result, host));
    TRY(request_set_host(request, id, series->call.arrays[series->index].data, operand_bytes(host, 1)));
    if (is_result) { /* the worker would write a region whole, unchecked, and perhaps after a timeout */
        request->host[id].region = NULL;
        request->places[id] = (struct place){0};
    }
    return GEMMD_OK;
}

static gemmd_status run_while_saving(gemmd_request *request, const struct series *series)
{
    request_start(request);
    client_unlock(series->client);
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++)
        lapack_output_save(&series->call, index, series->saved[index]);
    client_lock(series->client);
    return request_finish(request, NULL);
}

static gemmd_status ask(struct series *series, const struct request_kind *kind)
{
    gemmd_request *request;
    client_lock(series->client);
    gemmd_status status = request_new(&series->client->queue, kind, &request);
    if (status == GEMMD_OK) {
        request->context = series;
        request->connection = series->connection;
        if (series->call.timeout_ms)
            request->timeout_ms = (int)MAX((series->deadline - clock_us()) / 1e3, 1);
        if (kind == &put_kind || kind == &read_kind)
            status = set_host(request, series, kind == &put_kind ? OPERAND_A : OPERAND_D);
        if (status == GEMMD_OK)
            status = kind == &run_kind ? run_while_saving(request, series) : request_run(request, NULL);
        else
            request_free(request);
    }
    client_unlock(series->client);
    return status;
}

/* ---- The series ---- */

static uint64_t new_handle(gemmd_client *client)
{
    client_lock(client);
    const uint64_t handle = ++client->connection.last_handle;
    client_unlock(client);
    return handle;
}

static gemmd_status upload_and_run(struct series *series)
{
    for (series->index = 0; series->index < GEMMD_LAPACK_ARRAYS; series->index++) {
        if (!lapack_array(&series->call, series->index).read)
            continue;
        series->inputs[series->index] = new_handle(series->client);
        TRY(ask(series, &put_kind));
    }
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++)
        series->outputs[index] = lapack_array(&series->call, index).written ? new_handle(series->client) : 0;
    TRY(ask(series, &run_kind));
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        series->inputs[index] = 0;
        series->outputs[index] = series->info ? 0 : series->outputs[index];
    }
    return GEMMD_OK;
}

static gemmd_status allocate_saved(struct series *series)
{
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(&series->call, index);
        const size_t bytes = (size_t)(array.rows * array.columns * dtype_bytes(array.type));
        if (array.written && !(series->saved[index] = buffer_allocate(bytes)))
            return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a copy of an array, of %zu bytes", bytes);
    }
    return GEMMD_OK;
}

static gemmd_status download(struct series *series)
{
    gemmd_status status = GEMMD_OK;
    for (series->index = 0; series->index < GEMMD_LAPACK_ARRAYS && status == GEMMD_OK; series->index++)
        if (series->outputs[series->index])
            status = ask(series, &read_kind);
    for (int index = 0; index < series->index && status != GEMMD_OK; index++)
        lapack_output_restore(&series->call, index, series->saved[index]);
    series->info = status == GEMMD_ERROR_NOT_FINITE ? GEMMD_INFO_RANGE : 0;
    return series->info ? GEMMD_OK : status;
}

static gemmd_status run_series(struct series *series)
{
    TRY(ask(series, &prepare_kind));
    series->info = lapack_zero_diagonal(&series->call);
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS && !series->info; index++)
        series->info = lapack_input_is_in_range(&series->call, index) ? 0 : GEMMD_INFO_RANGE;
    if (series->info)
        return GEMMD_OK;
    TRY(allocate_saved(series));
    TRY(upload_and_run(series));
    return series->info ? GEMMD_OK : download(series);
}

static void end_series(struct series *series)
{
    gemmd_client *client = series->client;
    client_lock(client);
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        free(series->saved[index]);
        if (series->inputs[index] && series->connection == client->connection.number)
            queue_unawaited(&client->queue, &tensor_release_kind, series->inputs[index]);
        if (series->outputs[index] && series->connection == client->connection.number)
            queue_unawaited(&client->queue, &tensor_release_kind, series->outputs[index]);
    }
    client_advance(client);
    client_unlock(client);
}

static gemmd_status take_call(gemmd_lapack_call *call, const gemmd_lapack_call *given)
{
    TRY(struct_take(call, sizeof *call, given, SIZE_THROUGH(gemmd_lapack_call, timeout_ms),
                    "gemmd_lapack_call"));
    TRY(lapack_validate(call));
    if ((uint64_t)(call->kernel_wait_ms | call->timeout_ms | call->estimate_max_ms) > INT32_MAX)
        return FAIL(GEMMD_ERROR_INVALID,
                    "kernel_wait_ms, timeout_ms and estimate_max_ms must be from 0 to %d", INT32_MAX);
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(call, index);
        if (!array.rows != !call->arrays[index].data)
            return FAIL(GEMMD_ERROR_INVALID, "this %s %s array %d", lapack_name(call),
                        array.rows ? "needs" : "does not use", index);
        const gemmd_tensor_info info = lapack_tensor_info(array);
        struct operand host = {0};
        if (array.rows)
            TRY(host_describe(&info, call->arrays[index].ld, 0, false, &host));
        call->arrays[index].ld = host.ld;
    }
    return GEMMD_OK;
}

gemmd_status gemmd_lapack(gemmd_client *client, const gemmd_lapack_call *call, int32_t *info)
{
    REQUIRE(client);
    REQUIRE(info);
    struct series series = {.client = client};
    guest_enter();
    gemmd_status status = take_call(&series.call, call);
    if (status == GEMMD_OK) {
        series.deadline = clock_us() + (double)series.call.timeout_ms * 1e3;
        status = run_series(&series);
        end_series(&series);
    }
    guest_leave();
    *info = series.info;
    return status;
}
