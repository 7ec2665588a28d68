/* The daemon's answer is used only if the routine succeeded on finite numbers. Every other case goes to the
 * program's own LAPACK with its arrays untouched, so `info`, the partial factors of a singular or indefinite
 * matrix, and the floating-point flags are then exactly the host's. */
#include "client/blas/lapack_submit.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/blas/lapack_call.h"
#include "client/lib/base/buffer.h"
#include "client/lib/base/copy.h"
#include "proto/error.h"

/* The requests that move the arrays and run the routine. */
#define SERIES_SECONDS 500e-6

static const char *cause_of(gemmd_status status, int32_t info)
{
    switch (status) {
    case GEMMD_OK:
        return info == 0  ? NULL
               : info > 0 ? "the matrix is singular or indefinite, or did not converge"
                          : "Inf, NaN or extreme values";
    case GEMMD_ERROR_UNSUPPORTED:
        return "the daemon has no LAPACK; see kctl doctor";
    case GEMMD_ERROR_LIMIT:
    case GEMMD_ERROR_NO_MEMORY:
        return "the daemon is busy, or past its limits on time or memory";
    case GEMMD_ERROR_INVALID:
        return "the daemon refused an argument";
    default:
        return NULL;
    }
}

gemmd_status lapack_submit(gemmd_lapack_call request, gemmd_client *client, struct patience patience,
                           struct outcome *outcome)
{
    int32_t info = 0;
    request.kernel_wait_ms = patience.kernel_ms;
    request.estimate_max_ms = patience.estimate_ms;
    request.timeout_ms = patience.answer_ms;
    const gemmd_status status = gemmd_lapack(client, &request, &info);
    outcome->why_not = cause_of(status, info);
    return status;
}

/* The array of pivots, or gelsd's rank; else -1. */
static int index_of_integers(const gemmd_lapack_call *request)
{
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++)
        if (lapack_array(request, index).type == GEMMD_S32)
            return index;
    return -1;
}

/* The daemon's integers have 32 bits. */
static gemmd_status submit_wide_integers(const struct lapack_call *call, gemmd_client *client,
                                         struct patience patience, struct outcome *outcome)
{
    gemmd_lapack_call request = call->request;
    const int index = index_of_integers(&request);
    const struct lapack_array array = lapack_array(&request, index);
    int64_t *wide = request.arrays[index].data;
    int32_t *narrow = request.arrays[index].data = calloc((size_t)array.rows, sizeof *narrow);
    if (!narrow)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for pivots");
    for (int64_t i = 0; array.read && i < array.rows; i++)
        narrow[i] = wide[i] == (int32_t)wide[i] ? (int32_t)wide[i] : 0;
    const gemmd_status status = lapack_submit(request, client, patience, outcome);
    for (int64_t i = 0; array.written && status == GEMMD_OK && !outcome->why_not && i < array.rows; i++)
        wide[i] = narrow[i];
    free(narrow);
    return status;
}

static gemmd_status submit_plain(const struct lapack_call *call, gemmd_client *client,
                                 struct patience patience, struct outcome *outcome)
{
    return call->wide && index_of_integers(&call->request) >= 0
               ? submit_wide_integers(call, client, patience, outcome)
               : lapack_submit(call->request, client, patience, outcome);
}

/* ---- Small Cholesky factors in single precision ----
 * cuSOLVER's diagonal errs by up to four roundings where LAPACK's errs by one, and at a small order no other
 * error hides that. Such a call's time is all latency, so it is done in double precision. */

enum { WIDENED_ORDER_MAX = 256 };

static bool is_widened(const gemmd_lapack_call *request)
{
    return request->routine == GEMMD_POTRF && type_real(request->type) == GEMMD_F32 &&
           request->n <= WIDENED_ORDER_MAX;
}

static void convert_triangle(const gemmd_lapack_call *to, const gemmd_lapack_call *from)
{
    for (int64_t column = 0, first, end; column < to->n; column++) {
        lapack_part_rows(to, PART_TRIANGLE, to->n, column, &first, &end);
        for (int64_t row = first; row < end; row++)
            element_set(to->arrays[0].data, to->type, column * to->arrays[0].ld + row,
                        element_at(from->arrays[0].data, from->type, column * from->arrays[0].ld + row));
    }
}

static gemmd_status submit_widened(const gemmd_lapack_call *single, gemmd_client *client,
                                   struct patience patience, struct outcome *outcome)
{
    gemmd_lapack_call wide = *single;
    wide.type = type_is_complex(single->type) ? GEMMD_CF64 : GEMMD_F64;
    wide.arrays[0].ld = wide.n;
    wide.arrays[0].data = malloc((size_t)(wide.n * wide.n) * gemmd_type_bytes(wide.type));
    if (!wide.arrays[0].data)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a matrix in double precision");
    convert_triangle(&wide, single);
    const gemmd_status status = lapack_submit(wide, client, patience, outcome);
    if (status == GEMMD_OK && !outcome->why_not)
        convert_triangle(single, &wide);
    free(wide.arrays[0].data);
    return status;
}

/* ---- Small least squares ----
 * A GPU forms the singular vectors and multiplies by them, which takes more roundings than LAPACK's way. At a
 * small order that shows, so the solution is refined once, with residuals in extended precision. */

enum { REFINED_ORDER_MAX = 16 };

static bool is_refined(const gemmd_lapack_call *request)
{
    return request->routine == GEMMD_GELSD &&
           MAX(MAX(request->m, request->n), request->k) <= REFINED_ORDER_MAX;
}

/* `b` holds the right-hand sides, and B the solutions. They stay as they are if the daemon fails now. */
static void refine(gemmd_lapack_call request, void *b, gemmd_client *client, struct patience patience)
{
    const gemmd_type type = request.type;
    void *x = request.arrays[1].data;
    const int64_t ld = request.arrays[1].ld;
    for (int64_t j = 0; j < request.k; j++)
        for (int64_t i = 0; i < request.m; i++) {
            long double complex residual = element_at(b, type, j * REFINED_ORDER_MAX + i);
            for (int64_t l = 0; l < request.n; l++)
                residual -= (long double complex)element_at(request.arrays[0].data, type,
                                                            l * request.arrays[0].ld + i) *
                            element_at(x, type, j * ld + l);
            element_set(b, type, j * REFINED_ORDER_MAX + i, (double complex)residual);
        }
    request.arrays[1].data = b;
    request.arrays[1].ld = REFINED_ORDER_MAX;
    request.arrays[2].data = (double[REFINED_ORDER_MAX]){0};
    request.arrays[3].data = &(int32_t){0};
    struct outcome outcome = {0};
    if (lapack_submit(request, client, patience, &outcome) != GEMMD_OK || outcome.why_not)
        return;
    /* The rows past n give the residuals' lengths, and are replaced. */
    for (int64_t j = 0; j < request.k; j++)
        for (int64_t i = 0; i < MAX(request.m, request.n); i++)
            element_set(x, type, j * ld + i,
                        element_at(b, type, j * REFINED_ORDER_MAX + i) +
                            (i < request.n ? element_at(x, type, j * ld + i) : 0));
}

static gemmd_status submit_refined(const struct lapack_call *call, gemmd_client *client,
                                   struct patience patience, struct outcome *outcome)
{
    const gemmd_lapack_call *request = &call->request;
    double complex b[REFINED_ORDER_MAX * REFINED_ORDER_MAX] = {0};
    for (int64_t j = 0; j < request->k; j++)
        for (int64_t i = 0; i < request->m; i++)
            element_set(b, call->type, j * REFINED_ORDER_MAX + i,
                        element_at(request->arrays[1].data, call->type, j * request->arrays[1].ld + i));
    TRY(submit_plain(call, client, patience, outcome));
    if (!outcome->why_not)
        refine(*request, b, client, patience);
    return GEMMD_OK;
}

/* ---- syevr, as a selection from all that syevd finds ---- */

static void copy_columns(const struct lapack_call *call, enum operand_id way, void *matrix, int64_t ld,
                         char *packed, int64_t columns)
{
    const int64_t element = (int64_t)gemmd_type_bytes(call->type);
    copy_move(&(struct move){way, 0, call->request.n * element, columns, ld * element, .planes = 1}, matrix,
              packed, false, GEMMD_TYPE_DEFAULT);
}

static int64_t count_up_to(const struct lapack_call *call, const void *values, char bound)
{
    const gemmd_type real = type_real(call->type);
    const double limit = creal(element_at(lapack_argument(call, bound), real, 0));
    int64_t count = 0;
    while (count < call->request.n && creal(element_at(values, real, count)) <= limit)
        count++;
    return count;
}

static void deliver_selection(const struct lapack_call *call, const char *values, char *vectors)
{
    const char range = letter_capital(*(const char *)lapack_argument(call, 'G'));
    const int64_t n = call->request.n, value_bytes = (int64_t)gemmd_type_bytes(type_real(call->type));
    const int64_t first = range == 'A'   ? 0
                          : range == 'I' ? lapack_integer(call, '(') - 1
                                         : count_up_to(call, values, '<');
    const int64_t end = range == 'A'   ? n
                        : range == 'I' ? lapack_integer(call, ')')
                                       : count_up_to(call, values, '>');
    lapack_set_integer(call, lapack_argument(call, 'M'), 0, end - first);
    memcpy(lapack_argument(call, '1'), values + first * value_bytes, (size_t)((end - first) * value_bytes));
    if (call->request.jobz != 'V')
        return;
    copy_columns(call, OPERAND_D, lapack_argument(call, 'V'), lapack_integer(call, 'L'),
                 vectors + first * n * (int64_t)gemmd_type_bytes(call->type), end - first);
    /* isuppz is set only if every vector was asked for. Any element of a vector may be nonzero. */
    for (int64_t i = 0; range != 'V' && end - first == n && i < 2 * n; i++)
        lapack_set_integer(call, lapack_argument(call, 's'), i, i % 2 ? n : 1);
}

static gemmd_status submit_selection(const struct lapack_call *call, gemmd_client *client,
                                     struct patience patience, struct outcome *outcome)
{
    gemmd_lapack_call request = call->request;
    const size_t column_bytes = (size_t)request.n * gemmd_type_bytes(call->type);
    const bool has_vectors = request.jobz == 'V';
    char *values = buffer_allocate(column_bytes * (has_vectors ? (size_t)request.n + 1 : 1));
    if (!values)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for eigenvectors");
    request.arrays[1].data = values;
    if (has_vectors) {
        copy_columns(call, OPERAND_A, request.arrays[0].data, request.arrays[0].ld, values + column_bytes,
                     request.n);
        request.arrays[0].data = values + column_bytes;
        request.arrays[0].ld = request.n;
    }
    const gemmd_status status = lapack_submit(request, client, patience, outcome);
    if (status == GEMMD_OK && !outcome->why_not)
        deliver_selection(call, values, values + column_bytes);
    free(values);
    return status;
}

/* ---- The offer ---- */

/* LAPACK destroys A in these, which is how SciPy's tests see that `overwrite_a` saved a copy. */
static bool destroys_a(const struct lapack_call *call)
{
    return call->kind == GEMMD_GESDD || call->kind == GEMMD_GELSD || call->kind == GEMMD_GEEV;
}

static void spoil(void *matrix, gemmd_type type)
{
    const double complex first = element_at(matrix, type, 0);
    element_set(matrix, type, 0, first == 0 ? 1 : -first);
}

static gemmd_status submit(const void *given, gemmd_client *client, struct patience patience,
                           struct outcome *outcome)
{
    const struct lapack_call *call = given;
    struct lapack_lengths lengths;
    if (!lapack_call_has_room(call, &lengths)) {
        outcome->why_not = "its workspace is too small";
        return GEMMD_OK;
    }
    if (call->kind == LAPACK_SYEVR)
        TRY(submit_selection(call, client, patience, outcome));
    else if (is_widened(&call->request))
        TRY(submit_widened(&call->request, client, patience, outcome));
    else if (is_refined(&call->request))
        TRY(submit_refined(call, client, patience, outcome));
    else
        TRY(submit_plain(call, client, patience, outcome));
    if (outcome->why_not)
        return GEMMD_OK;
    lapack_call_succeed(call, &lengths);
    if (destroys_a(call))
        spoil(call->request.arrays[0].data, call->type);
    return GEMMD_OK;
}

static double share_of(enum lapack_part part)
{
    return part == PART_NONE ? 0 : part == PART_TRIANGLE ? 0.5 : 1;
}

static struct work measure(const void *given)
{
    const struct lapack_call *call = given;
    gemmd_lapack_call on_host = call->request;
    if (call->kind == LAPACK_SYEVR && !letter_is(*(const char *)lapack_argument(call, 'G'), 'A'))
        on_host.jobz = 'N'; /* a few vectors cost the host little */
    const double lanes = type_real(call->type) == GEMMD_F32 ? 2 : 1;
    struct work work = {.flops = lapack_flops(&on_host),
                        .core_seconds = lapack_host_seconds(&on_host, COST_CORE_F64_FLOPS * lanes),
                        .gpu_seconds = SERIES_SECONDS + lapack_gpu_seconds(&call->request, COST_GPU_FLOPS),
                        .serial_seconds = lapack_serial_seconds(&on_host),
                        .needs_solver = true};
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(&call->request, index);
        const double bytes = (double)(array.rows * array.columns * dtype_bytes(array.type));
        work.bytes += bytes * (share_of(array.read) + 1.5 * share_of(array.written)); /* which is saved too */
        work.operand_bytes += bytes * ((array.read != PART_NONE) + (array.written != PART_NONE));
    }
    return work;
}

const struct offer_kind lapack_offer_kind = {measure, NULL, submit};
