#include "tests/gpu/harness/operands.h"

#include <string.h>

#include "proto/dtype.h"
#include "tests/gpu/harness/packed_weights.h"
#include "tests/gpu/harness/session.h"

enum { ALIGNED_ENOUGH = 256, COPY_ALIGNMENT = 1024 };

gemmd_status buffer_create(int64_t bytes, int alignment, int copies, struct buffer *buffer)
{
    *buffer = (struct buffer){0};
    if (bytes == 0)
        return GEMMD_OK;
    buffer->lead = session.options.guard_bytes + alignment % ALIGNED_ENOUGH;
    buffer->bytes = buffer->lead + bytes + session.options.guard_bytes;
    buffer->pitch = (buffer->bytes + COPY_ALIGNMENT - 1) / COPY_ALIGNMENT * COPY_ALIGNMENT;
    const size_t total = (size_t)(buffer->pitch * (copies - 1) + buffer->bytes);
    TRY(CUDA(cuMemAlloc, &buffer->base, total));
    return CUDA(cuMemsetD8Async, buffer->base, POISON, total, session.stream);
}

CUdeviceptr buffer_address(const struct buffer *buffer, int copy)
{
    return buffer->base + (CUdeviceptr)(buffer->lead + copy * buffer->pitch);
}

void buffer_destroy(struct buffer *buffer)
{
    if (buffer->base) {
        (void)CUDA_RAW(cuStreamSynchronize, session.stream);
        (void)CUDA_RAW(cuMemFree, buffer->base);
    }
    *buffer = (struct buffer){0};
}

static struct pattern random_pattern(gemmd_type type)
{
    if (type == GEMMD_S8 || type == GEMMD_S32)
        return (struct pattern){PATTERN_WHOLE, .scale = type == GEMMD_S8 ? 0x1p7 : 0x1p31};
    return (struct pattern){PATTERN_NORMAL, .scale = 1};
}

struct contents contents_random(gemmd_type type)
{
    return (struct contents){random_pattern(type), random_pattern(type), INPUTS_SIGNED, 0};
}

struct contents contents_whole(void)
{
    const struct pattern whole = {PATTERN_WHOLE, .scale = 2};
    return (struct contents){whole, whole, INPUTS_WHOLE, 0};
}

gemmd_status operands_create(const struct problem *problem, const struct contents *contents, int sets,
                             struct operands *operands)
{
    *operands = (struct operands){*problem, .tolerance = tolerance_for(problem, contents->inputs),
                                  .contents = *contents, .sets = sets};
    for (enum operand_id id = 0; id < GEMM_OPERAND_COUNT; id++) {
        const struct operand *operand = &problem->operands[id];
        struct buffer *buffer = &operands->buffers[id];
        const struct pattern pattern = id == OPERAND_A   ? contents->a
                                       : id == OPERAND_B ? contents->b
                                                         : random_pattern(operand->type);
        TRY(buffer_create(problem_operand_bytes(problem, id), operand->alignment, sets, buffer));
        if (dtype_is_packed(operand->type) && buffer->base)
            TRY(packed_weights_fill(operands));
        for (int set = 0; set < sets && id != OPERAND_D && !dtype_is_packed(operand->type); set++)
            TRY(oracle_fill(oracle_view(problem, id, buffer_address(buffer, set)), pattern,
                            contents->seed << 16 | (uint64_t)set << 4 | id));
    }
    return GEMMD_OK;
}

void operands_destroy(struct operands *operands)
{
    for (enum operand_id id = 0; id < GEMM_OPERAND_COUNT; id++)
        buffer_destroy(&operands->buffers[id]);
}

static struct launch_arguments addresses_of(const struct operands *operands, int set)
{
    const struct problem *problem = &operands->problem;
    struct launch_arguments arguments = {
        .scalars = {problem->alpha[0], problem->alpha[1], problem->beta[0], problem->beta[1]}};
    for (enum operand_id id = 0; id < GEMM_OPERAND_COUNT; id++)
        arguments.operands[id] = buffer_address(&operands->buffers[id], set);
    return arguments;
}

struct launch_arguments operands_arguments(const struct operands *operands, int set)
{
    struct launch_arguments arguments = addresses_of(operands, set);
    if (operands->in_place)
        arguments.operands[OPERAND_C] = arguments.operands[OPERAND_D];
    return arguments;
}

gemmd_status operands_reset_output(const struct operands *operands)
{
    const struct buffer *c = &operands->buffers[OPERAND_C], *d = &operands->buffers[OPERAND_D];
    if (!d->base)
        return GEMMD_OK;
    if (operands->in_place)
        return CUDA(cuMemcpyDtoDAsync, d->base, c->base, (size_t)d->bytes, session.stream);
    return CUDA(cuMemsetD8Async, d->base, POISON, (size_t)d->bytes, session.stream);
}

static struct view output_view(const struct operands *operands)
{
    return oracle_view(&operands->problem, OPERAND_D, buffer_address(&operands->buffers[OPERAND_D], 0));
}

gemmd_status operands_judge(const struct operands *operands, const char *kernel, bool measure,
                            struct verdict *verdict)
{
    const struct buffer *d = &operands->buffers[OPERAND_D];
    struct launch_arguments arguments = addresses_of(operands, 0);
    struct problem problem = operands->problem;
    struct buffer twin = {0};
    gemmd_status status = GEMMD_OK;
    *verdict = (struct verdict){0};
    if (dtype_is_packed(problem.operands[OPERAND_B].type) && problem_uses(&problem, OPERAND_B)) {
        const gemmd_type rounding = strstr(kernel, "_widen") ? GEMMD_F32 : problem.operands[OPERAND_A].type;
        status = packed_weights_twin(operands, rounding, &problem, &twin);
        arguments.operands[OPERAND_B] = buffer_address(&twin, 0);
    }
    if (status == GEMMD_OK)
        status = oracle_check(&problem, arguments.operands, operands->tolerance, measure, verdict);
    buffer_destroy(&twin);
    TRY(status);
    return oracle_check_guards(output_view(operands), d->base, d->bytes, verdict);
}

gemmd_status operands_digest(const struct operands *operands, uint64_t *digest)
{
    return oracle_digest(output_view(operands), digest);
}
