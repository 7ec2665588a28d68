#include "tests/gpu/harness/packed_weights.h"

#include <math.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/launch/random.h"
#include "proto/convert.h"
#include "proto/packing.h"
#include "tests/gpu/harness/session.h"

enum { POOL_BLOCKS = 13, BLOCK_WEIGHTS = PACKED_ROWS * PACKED_K };

static int draw_whole(uint64_t *random, int least, int most)
{
    return least + (int)(random_next(random) % (uint64_t)(most - least + 1));
}

/* Of either sign, within a factor of two of `size`, with a full mantissa. */
static float draw_fraction(uint64_t *random, double size)
{
    return (float)(size * draw_whole(random, 1 << 22, 1 << 24) *
                   (draw_whole(random, 0, 1) ? 0x1p-23 : -0x1p-23));
}

static uint8_t draw_code(uint64_t *random, struct packed_form form, bool whole)
{
    uint8_t code = (uint8_t)draw_whole(random, 0, (1 << packed_code_bits(form)) - 1);
    if (form.code == PACKED_E4M3 && (whole || (code & 0x7f) == 0x7f))
        convert_from_doubles(&code, GEMMD_E4M3, &(double){draw_whole(random, -8, 8)}, 1);
    return code;
}

static struct packed_run draw_run(uint64_t *random, struct packed_form form, const struct contents *contents)
{
    static const double typical_numbers[] = {
        [PACKED_INT4] = 8, [PACKED_INT8] = 128, [PACKED_E4M3] = 128, [PACKED_E2M1] = 4};
    const bool whole = contents->inputs == INPUTS_WHOLE, two_level = form.scale == PACKED_TWO_LEVEL;
    const double size = contents->b.scale, scale = size / typical_numbers[form.code];
    struct packed_run run = {.factors = {whole ? 1 : draw_fraction(random, scale / 64),
                                         whole ? -2 : draw_fraction(random, size / 64)}};
    for (int i = 0; i < PACKED_K; i++)
        run.codes[i] = draw_code(random, form, whole);
    for (int i = 0; i < PACKED_K / form.group; i++) {
        run.scales[i] = whole       ? (float)draw_whole(random, 1, 2)
                        : two_level ? (float)draw_whole(random, -128, 127)
                                    : draw_fraction(random, scale);
        /* A scale of 2 or more changes how its warp decodes the whole step, so whole numbers have a few. */
        if (form.scale == PACKED_E8M0)
            run.scales[i] =
                ldexpf(1, whole && !draw_whole(random, 0, 99) ? 2 : ilogbf(run.scales[i]) - whole);
        run.shifts[i] = form.shift == PACKED_ZEROS
                            ? (float)draw_whole(random, 0, form.code == PACKED_INT4 ? 16 : 255)
                        : whole || two_level ? (float)draw_whole(random, -128, 127)
                                             : draw_fraction(random, size);
        /* The bound of a widening kernel counts a code and an offset apart. Beside a huge activation, that is
         * the oracle's bound only if they do not cancel. */
        if (form.shift == PACKED_OFFSETS && !two_level && isfinite(contents->a.rare) &&
            contents->a.rare > 0x1p24)
            run.shifts[i] = copysignf(run.shifts[i], run.scales[i]);
    }
    return run;
}

/* From malloc. */
static unsigned char *draw_pool(const struct operands *operands)
{
    const gemmd_type type = operands->problem.operands[OPERAND_B].type;
    const struct packed_form form = dtype_packed_form(type);
    const size_t bytes = (size_t)dtype_bytes(type);
    unsigned char *pool = memset(reallocate(NULL, POOL_BLOCKS, bytes), 0, POOL_BLOCKS * bytes);
    uint64_t random = operands->contents.seed;
    float block_scale = 0;
    for (int row = 0; row < POOL_BLOCKS * PACKED_ROWS; row++) {
        struct packed_run run = draw_run(&random, form, &operands->contents);
        block_scale = row % PACKED_ROWS ? block_scale : run.scales[0];
        if (type == DTYPE_FP8_BLOCK)
            run.scales[0] = block_scale;
        pack_run(form, pool + row / PACKED_ROWS * bytes, row % PACKED_ROWS, &run);
    }
    return pool;
}

/* A block of B, and which of the pool it is. */
struct block {
    int64_t batch, panel, step;
    size_t choice;
};

static int64_t count_blocks(const struct problem *problem)
{
    const struct operand *b = &problem->operands[OPERAND_B];
    return (b->batch_stride ? problem->batch : 1) * operand_lines(b) * operand_line_length(b);
}

static struct block find_block(const struct problem *problem, int64_t index)
{
    const struct operand *b = &problem->operands[OPERAND_B];
    const int64_t steps = operand_line_length(b), panels = operand_lines(b);
    return (struct block){index / steps / panels, index / steps % panels, index % steps,
                          random_mix((uint64_t)index + 1) % POOL_BLOCKS};
}

/* Frees `bytes`. */
static gemmd_status upload(CUdeviceptr to, void *bytes, size_t count)
{
    gemmd_status status = CUDA(cuMemcpyHtoDAsync, to, bytes, count, session.stream);
    status = status == GEMMD_OK ? session_wait() : status;
    free(bytes);
    return status;
}

gemmd_status packed_weights_fill(const struct operands *operands)
{
    const struct problem *problem = &operands->problem;
    const struct operand *b = &problem->operands[OPERAND_B];
    const struct buffer *buffer = &operands->buffers[OPERAND_B];
    const size_t block_bytes = (size_t)dtype_bytes(b->type),
                 bytes = (size_t)problem_operand_bytes(problem, OPERAND_B);
    unsigned char *pool = draw_pool(operands), *weights = memset(reallocate(NULL, bytes, 1), POISON, bytes);
    for (int64_t i = 0; i < count_blocks(problem); i++) {
        const struct block block = find_block(problem, i);
        memcpy(weights + (block.batch * b->batch_stride + block.panel * b->ld + block.step) * block_bytes,
               pool + block.choice * block_bytes, block_bytes);
    }
    free(pool);
    TRY(upload(buffer_address(buffer, 0), weights, bytes));
    for (int set = 1; set < operands->sets; set++)
        TRY(CUDA(cuMemcpyDtoDAsync, buffer_address(buffer, set), buffer_address(buffer, 0), bytes,
                 session.stream));
    return GEMMD_OK;
}

gemmd_status packed_weights_twin(const struct operands *operands, gemmd_type type, struct problem *problem,
                                 struct buffer *dense)
{
    static float values[POOL_BLOCKS * BLOCK_WEIGHTS];
    static unsigned char rounded[sizeof values];
    const int64_t size = dtype_bytes(type);
    struct operand *b = &problem->operands[OPERAND_B];
    unsigned char *pool = draw_pool(operands);
    unpack_part(&(struct packed_weight){pool, b->type, 1}, 0, (int64_t)POOL_BLOCKS * PACKED_ROWS, 0, PACKED_K,
                type, values);
    free(pool);
    convert(rounded, type, values, GEMMD_F32, (size_t)POOL_BLOCKS * BLOCK_WEIGHTS);

    const int64_t blocks = count_blocks(problem), pitch = round_up(problem->k, PACKED_K);
    const int64_t batch_stride = round_up(problem->n, PACKED_ROWS) * pitch,
                  bytes = blocks * BLOCK_WEIGHTS * size;
    TRY(buffer_create(bytes, 256, 1, dense));
    unsigned char *twin = reallocate(NULL, (size_t)bytes, 1);
    for (int64_t i = 0; i < blocks; i++) {
        const struct block block = find_block(problem, i);
        for (int64_t row = 0; row < PACKED_ROWS; row++)
            memcpy(twin + (block.batch * batch_stride + (block.panel * PACKED_ROWS + row) * pitch +
                           block.step * PACKED_K) *
                              size,
                   rounded + (block.choice * BLOCK_WEIGHTS + row * PACKED_K) * size,
                   (size_t)(PACKED_K * size));
    }
    b->type = type;
    b->ld = pitch;
    b->batch_stride = b->batch_stride ? batch_stride : 0;
    return upload(buffer_address(dense, 0), twin, (size_t)bytes);
}
