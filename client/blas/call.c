#include "client/blas/call.h"

#include <stdlib.h>

struct scalar {
    double real, imaginary;
};

static bool is(char letter, char capital)
{
    return letter == capital || letter == capital - 'A' + 'a';
}

static bool is_complex(gemmd_type type)
{
    return type == GEMMD_CF32 || type == GEMMD_CF64;
}

static struct scalar scalar_of(const void *value, gemmd_type type)
{
    const float *narrow = value;
    const double *wide = value;
    if (type == GEMMD_F32 || type == GEMMD_CF32)
        return (struct scalar){narrow[0], is_complex(type) ? narrow[1] : 0};
    return (struct scalar){wide[0], is_complex(type) ? wide[1] : 0};
}

static bool equals(struct scalar scalar, double real)
{
    return scalar.real == real && scalar.imaginary == 0;
}

struct call call_of_syrk(struct call call, char triangle)
{
    call.triangle = triangle ? triangle : '?';
    call.m = call.n;
    call.b = call.a;
    call.ldb = call.lda;
    call.trans_b = is(call.trans_a, 'N') ? 'T' : 'N';
    return call;
}

static gemmd_layout layout_of(const struct call *call, char trans)
{
    return (call->order == 'R') == is(trans, 'N') ? GEMMD_ROW_MAJOR : GEMMD_COLUMN_MAJOR;
}

static bool matrix_is_valid(const struct call *call, char trans, int64_t rows, int64_t columns, int64_t ld)
{
    return (is(trans, 'N') || is(trans, 'T') || is(trans, 'C')) && rows >= 0 && columns >= 0 && ld >= 1 &&
           ld >= (layout_of(call, trans) == GEMMD_ROW_MAJOR ? columns : rows);
}

bool call_is_valid(const struct call *call)
{
    return (call->order == 'R' || call->order == 'C') &&
           (!call->triangle || is(call->triangle, 'U') || is(call->triangle, 'L')) &&
           matrix_is_valid(call, call->trans_a, call->m, call->k, call->lda) &&
           matrix_is_valid(call, call->trans_b, call->k, call->n, call->ldb) &&
           matrix_is_valid(call, 'N', call->m, call->n, call->ldc);
}

static bool only_scales(const struct call *call)
{
    return call->k == 0 || equals(scalar_of(call->alpha, call->type), 0);
}

double call_flops(const struct call *call)
{
    const double per_term = call->triangle ? 1 : is_complex(call->type) ? 8 : 2;
    return only_scales(call) ? 0 : per_term * (double)call->m * (double)call->n * (double)call->k;
}

double call_bytes(const struct call *call)
{
    const double m = (double)call->m, n = (double)call->n, k = (double)call->k;
    const double passes_over_c = call->triangle || !equals(scalar_of(call->beta, call->type), 0) ? 3 : 1;
    return (m * k + k * n + passes_over_c * m * n) * (double)gemmd_type_bytes(call->type);
}

static gemmd_operand operand_of(const struct call *call, const void *data, char trans, int64_t ld)
{
    return (gemmd_operand){.data = data,
                           .type = call->type,
                           .layout = layout_of(call, trans),
                           .ld = ld,
                           .flags = is(trans, 'C') && is_complex(call->type) ? GEMMD_CONJUGATE : 0};
}

/* alpha A B, with nowhere to go yet. */
static gemmd_gemm product_of(const struct call *call, int kernel_wait_ms)
{
    const struct scalar alpha = scalar_of(call->alpha, call->type);
    return (gemmd_gemm){.size = sizeof(gemmd_gemm),
                        .m = call->m,
                        .n = call->n,
                        .k = call->k,
                        .a = operand_of(call, call->a, call->trans_a, call->lda),
                        .b = operand_of(call, call->b, call->trans_b, call->ldb),
                        .alpha = alpha.real,
                        .alpha_imag = alpha.imaginary,
                        .kernel_wait_ms = kernel_wait_ms};
}

static gemmd_status offload_gemm(const struct call *call, gemmd_client *client, int kernel_wait_ms,
                                 gemmd_result *result)
{
    const struct scalar beta = scalar_of(call->beta, call->type);
    gemmd_gemm gemm = product_of(call, kernel_wait_ms);
    gemm.d = operand_of(call, call->c, 'N', call->ldc);
    /* With beta 0 a second attempt does not read C, so a half-written one does no harm. */
    if (!equals(beta, 0)) {
        gemm.c = gemm.d;
        gemm.beta = beta.real;
        gemm.beta_imag = beta.imaginary;
        gemm.flags = GEMMD_KEEP_D;
    }
    return gemmd_multiply(client, &gemm, result);
}

#define ADD_LINE(real)                                                                    \
    for (int64_t i = first; i < end; i++) {                                               \
        real *to = (real *)call->c + line * call->ldc + i; /* NOLINT: `real` is a type */ \
        const real term = ((const real *)product)[line * call->n + i];                    \
        *to = beta == 0 ? term : term + (real)beta * *to;                                 \
    }

static void add_triangle(const struct call *call, const void *product)
{
    const double beta = scalar_of(call->beta, call->type).real;
    const bool ends_at_diagonal = is(call->triangle, 'U') == (call->order == 'C');
    for (int64_t line = 0; line < call->n; line++) {
        const int64_t first = ends_at_diagonal ? 0 : line, end = ends_at_diagonal ? line + 1 : call->n;
        if (call->type == GEMMD_F32)
            ADD_LINE(float)
        else
            ADD_LINE(double)
    }
}

/* The other triangle of C is not ours to read or write, so the whole product goes to a buffer. */
static gemmd_status offload_syrk(const struct call *call, gemmd_client *client, int kernel_wait_ms,
                                 gemmd_result *result)
{
    void *product =
        reallocarray(NULL, (size_t)call->n + 1, ((size_t)call->n + 1) * gemmd_type_bytes(call->type));
    if (!product)
        return GEMMD_ERROR_NO_MEMORY;
    gemmd_gemm gemm = product_of(call, kernel_wait_ms);
    gemm.d = operand_of(call, product, 'N', 0);
    const gemmd_status status = gemmd_multiply(client, &gemm, result);
    if (status == GEMMD_OK)
        add_triangle(call, product);
    free(product);
    return status;
}

gemmd_status call_offload(const struct call *call, gemmd_client *client, int kernel_wait_ms,
                          gemmd_result *result)
{
    struct call sent = *call;
    /* The reference leaves C alone here, down to the sign of a zero. */
    if (only_scales(call) && equals(scalar_of(call->beta, call->type), 1))
        sent.m = sent.n = 0;
    return (call->triangle ? offload_syrk : offload_gemm)(&sent, client, kernel_wait_ms, result);
}
