/* Products of host memory and tensors. */
#include "client/lib/api/gemm.h"

#include <string.h>

#include "client/lib/api/tensor.h"
#include "client/lib/base/arguments.h"
#include "client/lib/requests/wait.h"

enum {
    OPERAND_FLAGS = GEMMD_CONJUGATE | GEMMD_TRANSPOSE | GEMMD_VECTOR | GEMMD_CONSTANT | GEMMD_IN_ORDER,
    GEMM_FLAGS = GEMMD_CHECK_FINITE | GEMMD_IGNORE_TUNING | GEMMD_KEEP_D | GEMMD_COMPILE_LATER |
                 GEMMD_ALLOW_STAND_IN | GEMMD_NO_COPIES | B_IS_A_FLAGS
};

const gemmd_operand *gemm_operand(const gemmd_gemm *gemm, enum operand_id id)
{
    const gemmd_operand *const operands[OPERAND_COUNT] = {
        &gemm->a,       &gemm->b,       &gemm->c,     &gemm->d,      &gemm->bias, &gemm->scale_a,
        &gemm->scale_b, &gemm->offsets, &gemm->index, &gemm->weight, &gemm->down, &gemm->down_bias};
    return operands[id];
}

static gemmd_status take_tensor(struct problem *problem, enum operand_id id, const gemmd_operand *given)
{
    const gemmd_tensor_info *info = &given->tensor->info;
    struct tensor_shape shape = {.batch = info->batch};
    TRY(host_describe(info, 0, 0, false, &shape.matrix));
    return problem_take_tensor(problem, id, &shape, given->flags & GEMMD_TRANSPOSE,
                               given->layout != GEMMD_ROW_MAJOR);
}

static gemmd_status translate_operand(struct problem *problem, enum operand_id id, const gemmd_operand *given)
{
    if ((given->flags & ~(uint32_t)OPERAND_FLAGS) || given->reserved[0] || given->reserved[1])
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "%s has unknown flags, or uses reserved members",
                    operand_name(id));
    if (given->data && given->tensor)
        return FAIL(GEMMD_ERROR_INVALID, "%s has both data and a tensor", operand_name(id));
    if (!given->tensor && (given->flags & GEMMD_TRANSPOSE))
        return FAIL(GEMMD_ERROR_INVALID, "%s is not a tensor; transpose it by changing its layout",
                    operand_name(id));
    const bool sorted = given->tensor && (given->tensor->info.flags & GEMMD_SORTED);
    if (sorted != ((given->flags & GEMMD_IN_ORDER) != 0))
        return FAIL(GEMMD_ERROR_INVALID,
                    sorted ? "%s's inputs were sorted: put A's columns in its order, and give GEMMD_IN_ORDER"
                           : "%s has GEMMD_IN_ORDER, but is not a tensor with GEMMD_SORTED",
                    operand_name(id));
    problem->operands[id] = (struct operand){.type = given->type,
                                             .layout = given->layout,
                                             .columns = given->flags & GEMMD_VECTOR ? OPERAND_VECTOR : 1,
                                             .ld = given->ld,
                                             .batch_stride = given->batch_stride,
                                             .conjugate = given->flags & GEMMD_CONJUGATE,
                                             .constant = given->flags & GEMMD_CONSTANT};
    TRY(problem_take_operand(problem, id));
    return given->tensor ? take_tensor(problem, id, given) : GEMMD_OK;
}

static gemmd_status translate_preference(const gemmd_gemm *gemm, struct preference *preference)
{
    const char *kernel = gemm->kernel ? gemm->kernel : "";
    if (gemm->flags & ~(uint64_t)GEMM_FLAGS)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "unknown flags 0x%llx in the gemmd_gemm",
                    (unsigned long long)gemm->flags);
    if (strlen(kernel) >= sizeof preference->kernel)
        return FAIL(GEMMD_ERROR_NOT_FOUND, "no kernel is named '%.64s...'", kernel);
    if (gemm->kernel_wait_ms < 0 || gemm->kernel_wait_ms > INT32_MAX)
        return FAIL(GEMMD_ERROR_INVALID, "kernel_wait_ms is %lld, but must be from 0 to %d",
                    (long long)gemm->kernel_wait_ms, INT32_MAX);
    TRY(names_check(&raster_names, (int)gemm->raster));
    if (gemm->timeout_ms < 0 || gemm->timeout_ms > INT32_MAX)
        return FAIL(GEMMD_ERROR_INVALID, "timeout_ms is %lld, but must be from 0 to %d",
                    (long long)gemm->timeout_ms, INT32_MAX);
    *preference = (struct preference){.slices = gemm->slices,
                                      .swizzle = gemm->swizzle,
                                      .max_sms = gemm->max_sms,
                                      .kernel_wait_ms = (int)gemm->kernel_wait_ms,
                                      .raster = gemm->raster,
                                      .no_copies = gemm->flags & GEMMD_NO_COPIES,
                                      .compile_later = gemm->flags & GEMMD_COMPILE_LATER,
                                      .ignore_tuning = gemm->flags & GEMMD_IGNORE_TUNING};
    memcpy(preference->kernel, kernel, strlen(kernel) + 1);
    return GEMMD_OK;
}

static enum op_id op_for(const gemmd_gemm *gemm)
{
    static const enum op_id passes[] = {[GEMMD_PASS_GATE] = OP_GATE_PASS,
                                        [GEMMD_PASS_GATE_GRADIENT] = OP_GATE_GRADIENT,
                                        [GEMMD_PASS_COMBINE] = OP_COMBINE};
    if (gemm->row_pass)
        return passes[gemm->row_pass];
    if (gemm->top_k || gemm->index_type)
        return OP_EXPERTS;
    return gemm->grouping ? OP_GROUPED : gemm->gate ? OP_GATED : OP_GEMM;
}

gemmd_status gemm_translate(const gemmd_gemm *given, gemmd_gemm *gemm, struct problem *problem,
                            struct preference *preference)
{
    TRY(struct_take(gemm, sizeof *gemm, given, SIZE_THROUGH(gemmd_gemm, kernel_wait_ms), "gemmd_gemm"));
    TRY(translate_preference(gemm, preference));
    if ((gemm->flags & GEMMD_LOWER) && (gemm->flags & GEMMD_UPPER))
        return FAIL(GEMMD_ERROR_INVALID, "give only one of GEMMD_LOWER and GEMMD_UPPER");
    if ((unsigned)gemm->row_pass > GEMMD_PASS_COMBINE || gemm->reserved)
        return FAIL(GEMMD_ERROR_UNSUPPORTED,
                    "the gemmd_gemm has the unknown pass %d, or uses a reserved member", (int)gemm->row_pass);
    *problem = (struct problem){.op = op_for(gemm),
                                .m = gemm->m,
                                .n = gemm->n,
                                .k = gemm->k,
                                .batch = gemm->batch != 0 ? gemm->batch : 1,
                                .alpha = {gemm->alpha, gemm->alpha_imag},
                                .beta = {gemm->beta, gemm->beta_imag},
                                .symmetry = gemm->flags & GEMMD_LOWER   ? SYMMETRY_LOWER
                                            : gemm->flags & GEMMD_UPPER ? SYMMETRY_UPPER
                                                                        : SYMMETRY_NONE,
                                .activation = gemm->activation,
                                .precision = gemm->precision,
                                .top_k = gemm->top_k,
                                .gate = gemm->gate,
                                .grouping = gemm->grouping,
                                .index_type = gemm->index_type};
    bool present[OPERAND_COUNT];
    for (int id = 0; id < OPERAND_COUNT; id++) {
        const gemmd_operand *operand = gemm_operand(gemm, id);
        present[id] = operand->data || operand->tensor || operand->type != GEMMD_TYPE_DEFAULT;
        TRY(translate_operand(problem, id, operand));
    }
    problem_fill_types(problem, present);
    return problem_validate(problem);
}

gemmd_status gemm_check_b_is_a(const struct problem *problem, bool same_factors, bool same_scales)
{
    if (!same_factors)
        return FAIL(GEMMD_ERROR_INVALID, "the flags say that B is A, but they start at different addresses");
    if (!same_scales && problem->operands[OPERAND_SCALE_A].columns > 1)
        return FAIL(GEMMD_ERROR_INVALID, "the flags say that B is A, but their scales are different vectors");
    return GEMMD_OK;
}

static void write_gemm(const gemmd_request *request, struct writer *writer, const struct problem *sent)
{
    problem_write(writer, sent, request->places);
    preference_write(writer, &request->preference);
    if (request->queue->connection->options.on_compile)
        put_bool(writer, "progress", true);
}

static gemmd_status read_gemm(gemmd_request *request, const msgpack_object *reply)
{
    return result_read(reply, &request->result);
}

static const struct request_kind kinds[OP_COUNT] = {[OP_GEMM] = {"gemm", write_gemm, read_gemm},
                                                    [OP_GATED] = {"gated_gemm", write_gemm, read_gemm},
                                                    [OP_GROUPED] = {"grouped_gemm", write_gemm, read_gemm},
                                                    [OP_EXPERTS] = {"experts", write_gemm, read_gemm}};

/* A product into its own C counts: a failure half way through would leave neither the old C nor the new. */
static bool d_overlaps_an_input(const gemmd_gemm *gemm, const struct problem *problem)
{
    if (gemm->d.data && gemm->d.data == gemm->c.data && problem_uses(problem, OPERAND_C))
        return true;
    for (int id = 0; id < OPERAND_COUNT && gemm->d.data; id++) {
        const void *input = gemm_operand(gemm, id)->data;
        if (input && problem_overlaps(problem, id, (int64_t)((uintptr_t)gemm->d.data - (uintptr_t)input)))
            return true;
    }
    return false;
}

static gemmd_status place_operand(gemmd_request *request, enum operand_id id, const gemmd_operand *given)
{
    /* One gemmd_gemm may serve a plan too, so what it promises for plans must be true, but is not passed on.
     */
    request->problem.operands[id].constant = false;
    if (given->alignment && ((given->alignment | (uintptr_t)given->data) & (given->alignment - 1)))
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s has an alignment of %u, which is not a power of two that divides %p",
                    operand_name(id), given->alignment, given->data);
    if (given->tensor) {
        request->places[id] = (struct place){.kind = PLACE_TENSOR,
                                             .handle = given->tensor->handle,
                                             .transpose = given->flags & GEMMD_TRANSPOSE};
        return tensor_use(request, given->tensor);
    }
    const int64_t bytes = problem_operand_bytes(&request->problem, id);
    if (bytes > 0 && !given->data)
        return FAIL(GEMMD_ERROR_INVALID, "%s has no data and no tensor", operand_name(id));
    if (bytes > 0)
        TRY(routing_check(&request->problem, id, given->data));
    return bytes > 0 ? request_set_host(request, id, given->data, bytes) : GEMMD_OK;
}

static bool start_together(const gemmd_operand *first, const gemmd_operand *second)
{
    return first->data == second->data && first->tensor == second->tensor;
}

static gemmd_status find_symmetry(gemmd_request *request, const gemmd_gemm *gemm)
{
    /* An older daemon would leave imaginary parts on a Hermitian diagonal, so a triangle has its own name. */
    static const struct request_kind triangle = {"gemm_triangle", write_gemm, read_gemm};
    struct problem *problem = &request->problem;
    const bool same_factors = start_together(&gemm->a, &gemm->b),
               same_scales = start_together(&gemm->scale_a, &gemm->scale_b);
    if (gemm->flags & B_IS_A_FLAGS)
        TRY(gemm_check_b_is_a(problem, same_factors, same_scales));
    if (same_factors && !request->preference.kernel[0]) /* a named kernel must store D itself */
        symmetry_detect(problem, same_scales);
    if (!symmetry_is_triangle(problem))
        return GEMMD_OK;
    request->kind = &triangle;
    if (problem->batch > 1 || gemm->d.tensor || request->host[OPERAND_D].region)
        return FAIL(GEMMD_ERROR_INVALID,
                    "GEMMD_LOWER and GEMMD_UPPER need a D of one matrix in ordinary memory");
    return GEMMD_OK;
}

static gemmd_status describe(gemmd_request *request, const gemmd_gemm *given)
{
    gemmd_gemm gemm;
    TRY(gemm_translate(given, &gemm, &request->problem, &request->preference));
    if (gemm.row_pass)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "a pass runs only as a plan, on the caller's GPU memory");
    request->kind = &kinds[request->problem.op];
    request->timeout_ms = (int)gemm.timeout_ms;
    request->keep_d = (gemm.flags & GEMMD_KEEP_D) || d_overlaps_an_input(&gemm, &request->problem);
    for (int id = 0; id < OPERAND_COUNT; id++)
        TRY(place_operand(request, id, gemm_operand(&gemm, id)));
    TRY(find_symmetry(request, &gemm));
    request->checks_d = gemm.flags & GEMMD_CHECK_FINITE;
    const gemmd_type type = request->problem.operands[OPERAND_D].type;
    if (request->checks_d &&
        (gemm.d.tensor || request->host[OPERAND_D].region || type < GEMMD_F32 || type > GEMMD_CF64))
        return FAIL(GEMMD_ERROR_INVALID,
                    "GEMMD_CHECK_FINITE needs a D of f32, f64, cf32 or cf64 in ordinary memory");
    return GEMMD_OK;
}

static gemmd_status new_product(gemmd_client *client, const gemmd_gemm *gemm, gemmd_request **request)
{
    gemmd_request *fresh;
    TRY(request_new(&client->queue, &kinds[OP_GEMM], &fresh));
    const gemmd_status status = describe(fresh, gemm);
    if (status == GEMMD_OK)
        *request = fresh;
    else
        request_free(fresh);
    return status;
}

gemmd_status gemmd_multiply(gemmd_client *client, const gemmd_gemm *gemm, gemmd_result *result)
{
    REQUIRE(client);
    TRY(result_check(result));
    gemmd_request *request;
    client_lock(client);
    gemmd_status status = new_product(client, gemm, &request);
    if (status == GEMMD_OK)
        status = request_run(request, result);
    client_unlock(client);
    return status;
}

gemmd_status gemmd_submit(gemmd_client *client, const gemmd_gemm *gemm, gemmd_request **request)
{
    REQUIRE(client);
    REQUIRE(request);
    *request = NULL;
    client_lock(client);
    gemmd_status status = new_product(client, gemm, request);
    if (status == GEMMD_OK && (*request)->timeout_ms > 0) {
        request_free(*request);
        *request = NULL;
        status =
            FAIL(GEMMD_ERROR_INVALID, "timeout_ms is not for gemmd_submit; give the timeout to gemmd_wait");
    }
    if (status == GEMMD_OK) {
        request_enqueue(*request);
        client_advance(client);
    }
    client_unlock(client);
    return status;
}

gemmd_status gemmd_wait(gemmd_request *request, int timeout_ms, gemmd_result *result)
{
    REQUIRE(request);
    const gemmd_status usable = result_check(result);
    gemmd_client *client = client_of(request);
    client_lock(client);
    const gemmd_status status = request_await(request, deadline_after(timeout_ms))
                                    ? request_collect(request, usable == GEMMD_OK ? result : NULL)
                                    : FAIL(GEMMD_ERROR_TIMEOUT, "the request has not finished yet");
    client_unlock(client);
    return status == GEMMD_OK ? result_check(result) : status;
}

void gemmd_cancel(gemmd_request *request)
{
    if (!request)
        return;
    gemmd_client *client = client_of(request);
    client_lock(client);
    request_cancel(request);
    client_unlock(client);
}
