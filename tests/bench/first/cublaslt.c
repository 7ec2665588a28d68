#include <stdio.h>

#include "tests/bench/first/first.h"
#include "tests/bench/rival/cublaslt.h"

static gemmd_status multiply(int side, const uint16_t *a, const uint16_t *b, uint16_t *d)
{
    const size_t bytes = (size_t)side * (size_t)side * sizeof *a;
    struct problem problem = problem_make(GEMMD_F16, side, side, side);
    struct rival rival;
    CUdeviceptr operands[OPERAND_COUNT] = {0};
    TRY(problem_validate(&problem));
    TRY(rival_open_gpu());
    TRY(CUDA(cuMemAlloc, &operands[OPERAND_A], 3 * bytes));
    operands[OPERAND_B] = operands[OPERAND_A] + bytes;
    operands[OPERAND_D] = operands[OPERAND_B] + bytes;
    TRY(CUDA(cuMemcpyHtoD, operands[OPERAND_A], a, bytes));
    TRY(CUDA(cuMemcpyHtoD, operands[OPERAND_B], b, bytes));
    TRY(rival_create(&problem, &rival));
    TRY(rival_launch(&rival, 0, operands, NULL));
    return CUDA(cuMemcpyDtoH, d, operands[OPERAND_D], bytes);
}

const char *first_multiply(int side, const uint16_t *a, const uint16_t *b, uint16_t *d,
                           char figures[FIGURES_BYTES])
{
    snprintf(figures, FIGURES_BYTES, "\"cublaslt\": %zu,", cublasLtGetVersion());
    return multiply(side, a, b, d) == GEMMD_OK ? NULL : error_message();
}
