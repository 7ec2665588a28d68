#include "client/blas/call.h"

#include <complex.h>

char letter_capital(char letter)
{
    return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
}

bool letter_is(char letter, char capital)
{
    return letter_capital(letter) == capital;
}

gemmd_type type_real(gemmd_type type)
{
    return type == GEMMD_F32 || type == GEMMD_CF32 ? GEMMD_F32 : GEMMD_F64;
}

bool type_is_complex(gemmd_type type)
{
    return type == GEMMD_CF32 || type == GEMMD_CF64;
}

double complex element_at(const void *data, gemmd_type type, int64_t index)
{
    if (type_is_complex(type))
        return type == GEMMD_CF32 ? ((const float complex *)data)[index]
                                  : ((const double complex *)data)[index];
    return type == GEMMD_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

void element_set(void *data, gemmd_type type, int64_t index, double complex value)
{
    if (type == GEMMD_F32)
        ((float *)data)[index] = (float)creal(value);
    else if (type == GEMMD_F64)
        ((double *)data)[index] = creal(value);
    else if (type == GEMMD_CF32)
        ((float complex *)data)[index] = (float complex)value;
    else
        ((double complex *)data)[index] = value;
}

bool call_writes_triangle(const struct call *call)
{
    return call->form == FORM_RANK_K || call->form == FORM_RANK_2K;
}

bool call_reads_triangle(const struct call *call)
{
    return call->form >= FORM_SYMM;
}

double complex call_alpha(const struct call *call)
{
    const bool real = call->hermitian && call->form == FORM_RANK_K;
    return element_at(call->alpha, real ? type_real(call->type) : call->type, 0);
}

double complex call_beta(const struct call *call)
{
    const bool real = call->hermitian && call_writes_triangle(call);
    return call->form >= FORM_TRMM ? 0 : element_at(call->beta, real ? type_real(call->type) : call->type, 0);
}

#define SWAP(left, right) (turned.left = call.right, turned.right = call.left)

static struct call swap_factors(struct call call)
{
    struct call turned = call;
    SWAP(a, b);
    SWAP(trans_a, trans_b);
    SWAP(lda, ldb);
    SWAP(stride_a, stride_b);
    return turned;
}

struct call call_complete(struct call call)
{
    call.batch = 1;
    if (call_writes_triangle(&call)) {
        call.m = call.n;
        call.b = call.form == FORM_RANK_K ? call.a : call.b;
        call.ldb = call.form == FORM_RANK_K ? call.lda : call.ldb;
        call.trans_b = (char)(!letter_is(call.trans_a, 'N') ? 'N' : call.hermitian ? 'C' : 'T');
        return call;
    }
    call.trans_b = 'N';
    call.k = letter_is(call.side, 'L') ? call.m : call.n;
    return letter_is(call.side, 'L') ? call : swap_factors(call);
}

/* A row-major C is a column-major C', and C' = op(B)' op(A)'. */
struct call call_by_columns(struct call call)
{
    if (call.order == 'C')
        return call;
    struct call turned = swap_factors(call);
    turned.order = 'C';
    turned.uplo = letter_is(call.uplo, 'U') ? 'L' : 'U';
    turned.side = letter_is(call.side, 'L') ? 'R' : 'L';
    SWAP(m, n);
    return turned;
}

struct call call_at(struct call call, int64_t index)
{
    const int64_t element = (int64_t)gemmd_type_bytes(call.type);
    if (index > 0) {
        call.a = (const char *)call.a + index * call.stride_a * element;
        call.b = (const char *)call.b + index * call.stride_b * element;
        call.c = (char *)call.c + index * call.stride_c * element;
    }
    call.batch = 1;
    return call;
}

gemmd_layout call_layout(const struct call *call, char trans)
{
    return (call->order == 'R') == letter_is(trans, 'N') ? GEMMD_ROW_MAJOR : GEMMD_COLUMN_MAJOR;
}

static bool matrix_is_valid(const struct call *call, char trans, int64_t rows, int64_t columns, int64_t ld)
{
    return (letter_is(trans, 'N') || letter_is(trans, 'T') || letter_is(trans, 'C')) && rows >= 0 &&
           columns >= 0 && ld >= 1 && ld >= (call_layout(call, trans) == GEMMD_ROW_MAJOR ? columns : rows);
}

static bool is_either(char letter, const char capitals[2])
{
    return letter_is(letter, capitals[0]) || letter_is(letter, capitals[1]);
}

static bool letters_are_valid(const struct call *call)
{
    if (call_writes_triangle(call) && type_is_complex(call->type) &&
        !is_either(call->trans_a, call->hermitian ? "NC" : "NT"))
        return false;
    return (call->form == FORM_GEMM || is_either(call->uplo, "UL")) &&
           (!call_reads_triangle(call) || is_either(call->side, "LR")) &&
           (call->form < FORM_TRMM || is_either(call->diag, "NU"));
}

bool call_is_valid(const struct call *call)
{
    return (call->order == 'R' || call->order == 'C') && call->batch >= 0 && letters_are_valid(call) &&
           matrix_is_valid(call, call->trans_a, call->m, call->k, call->lda) &&
           matrix_is_valid(call, call->trans_b, call->k, call->n, call->ldb) &&
           matrix_is_valid(call, 'N', call->m, call->n, call->ldc);
}

bool call_has_odd_strides(const struct call *call)
{
    return call->batch > 1 && (call->stride_a < 0 || call->stride_b < 0 ||
                               call->stride_c / call->ldc < (call->order == 'R' ? call->m : call->n));
}

bool call_only_scales(const struct call *call)
{
    return call->k == 0 || call_alpha(call) == 0;
}

double complex call_factor_at(const struct call *call, bool left, int64_t row, int64_t column)
{
    const char trans = (char)(left ? call->trans_a : call->trans_b);
    int64_t i = letter_is(trans, 'N') ? row : column, j = row + column - i;
    bool conjugate = letter_is(trans, 'C'), real = false;
    if (call_reads_triangle(call) && left == letter_is(call->side, 'L')) {
        const bool is_stored = i == j || (i < j) == letter_is(call->uplo, 'U');
        if (call->form != FORM_SYMM && (!is_stored || (i == j && letter_is(call->diag, 'U'))))
            return i == j;
        real = call->hermitian && i == j;
        if (!is_stored) {
            i = j;
            j = row + column - i;
            conjugate = call->hermitian;
        }
    }
    const double complex value =
        element_at(left ? call->a : call->b, call->type, j * (left ? call->lda : call->ldb) + i);
    return real ? creal(value) : conjugate ? conj(value) : value;
}

struct span call_span(const struct call *call, int64_t line)
{
    if (!call_writes_triangle(call))
        return (struct span){0, call->order == 'R' ? call->n : call->m};
    const bool ends_at_diagonal = letter_is(call->uplo, 'U') == (call->order == 'C');
    return ends_at_diagonal ? (struct span){0, line + 1} : (struct span){line, call->n};
}

static double call_flops(const struct call *call)
{
    const double terms = (double)call->batch * (double)call->m * (double)call->n * (double)call->k;
    return call_only_scales(call) ? 0
                                  : terms * (call->form == FORM_RANK_K || call->form >= FORM_TRMM ? 1 : 2) *
                                        (type_is_complex(call->type) ? 4 : 1);
}

static double operand_bytes(const struct call *call)
{
    const double m = (double)call->m, n = (double)call->n, k = (double)call->k;
    const double results = call_is_direct(call) && call_beta(call) != 0 ? 2 : 1;
    return (double)call->batch * (m * k + k * n + results * m * n) * (double)gemmd_type_bytes(call->type);
}

static double call_bytes(const struct call *call)
{
    const double m = (double)call->m, n = (double)call->n, k = (double)call->k;
    const double passes_over_c = !call_is_direct(call) || call_beta(call) != 0 ? 3 : 1;
    return (call->form == FORM_RANK_K ? 0.5 : 1) * (double)call->batch *
           (m * k + k * n + passes_over_c * m * n + (call_reads_triangle(call) ? k * k : 0)) *
           (double)gemmd_type_bytes(call->type);
}

struct work call_work(const struct call *call)
{
    const double flops = call_flops(call), lanes = type_real(call->type) == GEMMD_F32 ? 2 : 1;
    return (struct work){.routine = call->routine,
                         .flops = flops,
                         .bytes = call_bytes(call),
                         .operand_bytes = operand_bytes(call),
                         .core_seconds = flops / (COST_CORE_F64_FLOPS * lanes),
                         .gpu_seconds = flops / COST_GPU_FLOPS,
                         .needs_solver = call->form == FORM_TRSM};
}
