/* GEMM, SYRK and HERK go to the daemon as they are, and TRSM as one of LAPACK's routines. Each of the others
 * becomes a plain product into a buffer, from which the host then makes C: a triangle that stands for a
 * factor is written out in full beforehand. SYR2K's one whole product has the terms of its two triangles. */
#include "client/blas/submit.h"

#include <complex.h>
#include <fenv.h>
#include <stdlib.h>

#include "client/blas/exceptions.h"
#include "client/blas/lapack_submit.h"
#include "client/blas/passes.h"
#include "client/lib/base/buffer.h"
#include "proto/error.h"

static gemmd_status decline_not_finite(struct outcome *outcome)
{
    outcome->why_not = "Inf or NaN in the operands or the result";
    return GEMMD_OK;
}

static gemmd_operand operand_of(const struct call *call, const void *data, char trans, int64_t ld,
                                int64_t stride)
{
    return (gemmd_operand){.data = data,
                           .type = call->type,
                           .layout = call_layout(call, trans),
                           .ld = ld,
                           .batch_stride = call->batch > 1 ? stride : 0,
                           .flags =
                               letter_is(trans, 'C') && type_is_complex(call->type) ? GEMMD_CONJUGATE : 0};
}

/* As GEMM or SYRK. With beta 0 a second attempt does not read C, so a half-written C does no harm. With any
 * other, a result that is not finite leaves C as it was. */
static gemmd_status multiply(const struct call *call, gemmd_client *client, struct patience patience,
                             struct outcome *outcome, bool *finite)
{
    gemmd_gemm gemm = {.size = sizeof(gemmd_gemm),
                       .m = call->m,
                       .n = call->n,
                       .k = call->k,
                       .batch = call->batch,
                       .a = operand_of(call, call->a, call->trans_a, call->lda, call->stride_a),
                       .b = operand_of(call, call->b, call->trans_b, call->ldb, call->stride_b),
                       .d = operand_of(call, call->c, 'N', call->ldc, call->stride_c),
                       .alpha = creal(call_alpha(call)),
                       .alpha_imag = cimag(call_alpha(call)),
                       .flags = GEMMD_CHECK_FINITE | (patience.compile_later ? GEMMD_COMPILE_LATER : 0),
                       .kernel_wait_ms = patience.kernel_ms,
                       .timeout_ms = patience.answer_ms};
    if (call->form == FORM_RANK_K)
        gemm.flags |= letter_is(call->uplo, 'U') ? GEMMD_UPPER : GEMMD_LOWER;
    if (call_beta(call) != 0) {
        gemm.c = gemm.d;
        gemm.beta = creal(call_beta(call));
        gemm.beta_imag = cimag(call_beta(call));
        gemm.flags |= GEMMD_KEEP_D;
    }
    gemmd_result result = GEMMD_RESULT_INIT;
    gemmd_status status = gemmd_multiply(client, &gemm, &result);
    /* By way of s8 a product needs gigabytes more, and native f64 on a crowded GPU still beats the host. */
    if ((status == GEMMD_ERROR_NO_MEMORY || status == GEMMD_ERROR_LIMIT) &&
        (call->type == GEMMD_F64 || call->type == GEMMD_CF64)) {
        gemm.precision = GEMMD_PRECISION_STRICT;
        status = gemmd_multiply(client, &gemm, &result);
    }
    *finite = status != GEMMD_ERROR_NOT_FINITE;
    outcome->compile_seconds = result.compile_us * 1e-6;
    return *finite ? status : GEMMD_OK;
}

static void *allocate(const struct call *call, int64_t rows, int64_t columns)
{
    const double bytes =
        (double)call->batch * (double)rows * (double)columns * (double)gemmd_type_bytes(call->type);
    return bytes < 0x1p53 ? buffer_allocate((size_t)bytes) : NULL;
}

/* Inf times a zero that was written out would be a false NaN, so these take no Inf or NaN. */
static gemmd_status submit_with_buffers(const struct call *call, void *factor, void *result,
                                        gemmd_client *client, struct patience patience,
                                        struct outcome *outcome)
{
    double complex alpha = 0;
    element_set(&alpha, call->type, 0, call_alpha(call));
    struct call product = *call;
    product.form = FORM_GEMM;
    product.alpha = &alpha;
    product.beta = &(double complex){0};
    product.c = result;
    product.ldc = call->m;
    product.stride_c = call->m * call->n;
    if (factor) {
        pass_expand(call, factor);
        *(letter_is(call->side, 'L') ? &product.a : &product.b) = factor;
        *(letter_is(call->side, 'L') ? &product.lda : &product.ldb) = call->k;
    }
    bool finite;
    TRY(multiply(&product, client, patience, outcome, &finite));
    if (!finite)
        return decline_not_finite(outcome);
    pass_add(call, result);
    if (call_beta(call) != 0 || call->form == FORM_RANK_2K)
        outcome->exceptions = exceptions_c_is_finite(call) ? 0 : FE_OVERFLOW;
    return GEMMD_OK;
}

static gemmd_status submit_buffered(const struct call *call, gemmd_client *client, struct patience patience,
                                    struct outcome *outcome)
{
    if (call_beta(call) != 0 && !exceptions_c_is_finite(call))
        return decline_not_finite(outcome);
    const bool expands = call_reads_triangle(call) && !call_only_scales(call);
    void *factor = expands ? allocate(call, call->k, call->k) : NULL,
         *result = allocate(call, call->m, call->n);
    const gemmd_status status = result && (factor || !expands)
                                    ? submit_with_buffers(call, factor, result, client, patience, outcome)
                                    : FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a product's buffers");
    free(factor);
    free(result);
    return status;
}

static gemmd_lapack_call solve_of(const struct call *call)
{
    const bool left = letter_is(call->side, 'L');
    return (gemmd_lapack_call){
        .size = sizeof(gemmd_lapack_call),
        .routine = GEMMD_TRSM,
        .type = call->type,
        .side = letter_capital(call->side),
        .uplo = letter_capital(call->uplo),
        .trans = letter_capital((char)(left ? call->trans_a : call->trans_b)),
        .diag = letter_capital(call->diag),
        .m = call->m,
        .n = call->n,
        .alpha = creal(call_alpha(call)),
        .alpha_imag = cimag(call_alpha(call)),
        .arrays = {{(void *)(left ? call->a : call->b), left ? call->lda : call->ldb}, {call->c, call->ldc}}};
}

static gemmd_status submit(const void *given, gemmd_client *client, struct patience patience,
                           struct outcome *outcome)
{
    const struct call call = call_by_columns(*(const struct call *)given);
    /* The reference BLAS leaves C alone here, down to the sign of a zero. libgemmd takes a batch of 0 for 1.
     */
    if ((call_only_scales(&call) && call_beta(&call) == 1) || !call.batch || !call.m || !call.n)
        return GEMMD_OK;
    if (call.form == FORM_TRSM && !call_only_scales(&call))
        return lapack_submit(solve_of(&call), client, patience, outcome);
    if (!exceptions_scalars_are_finite(&call))
        return decline_not_finite(outcome);
    if (!call_is_direct(&call))
        return submit_buffered(&call, client, patience, outcome);
    bool finite;
    TRY(multiply(&call, client, patience, outcome, &finite));
    if (!finite && call_beta(&call) != 0)
        return decline_not_finite(outcome);
    outcome->exceptions = finite ? 0 : exceptions_deduce(&call);
    return GEMMD_OK;
}

static struct work measure(const void *given)
{
    return call_work(given);
}

static const char *obstacle(const void *given)
{
    return call_has_odd_strides(given) ? "the batch's strides are negative or overlap" : NULL;
}

/* An invalid call goes on untouched, to the program's own checks and xerbla, which may never return. */
bool offer_call(const struct call *call, void *own, struct offer *offer)
{
    static const struct offer_kind kind = {measure, obstacle, submit};
    *offer = (struct offer){&kind,   call,    call->routine,        call->m,
                            call->n, call->k, .batch = call->batch, .own = own};
    return call_is_valid(call) && offload_try(offer);
}
