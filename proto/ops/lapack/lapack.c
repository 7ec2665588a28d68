#include "proto/ops/lapack/lapack.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "proto/count.h"
#include "proto/error.h"

/* LEAST and MOST are min(m, n) and max(m, n), and ORDER is m or n as side is L or R. SINGULAR_M and
 * SINGULAR_N count the singular vectors on each side. N_IF_REAL and N_IF_VECTORS are otherwise 0. */
enum extent { ONE = 1, M, N, K, LEAST, MOST, ORDER, SINGULAR_M, SINGULAR_N, N_IF_REAL, N_IF_VECTORS };
enum element { NUMBERS, REALS, INTEGERS };

#define IN(part) .read = PART_##part
#define OUT .written = PART_ALL
#define IN_OUT(part) IN(part), .written = PART_##part

static const struct routine {
    const char *signature;
    struct {
        enum extent rows, columns;
        enum lapack_part read, written;
        enum element element;
    } arrays[GEMMD_LAPACK_ARRAYS];
} routines[] = {
    [GEMMD_GESV] = {"nk0l12li",
                    {{N, N, IN_OUT(ALL)}, {N, ONE, OUT, .element = INTEGERS}, {N, K, IN_OUT(ALL)}}},
    [GEMMD_GETRF] = {"mn0l1i", {{M, N, IN_OUT(ALL)}, {LEAST, ONE, OUT, .element = INTEGERS}}},
    [GEMMD_GETRS] = {"Tnk0l12li",
                     {{N, N, IN(ALL)}, {N, ONE, IN(ALL), .element = INTEGERS}, {N, K, IN_OUT(ALL)}}},
    [GEMMD_GETRI] = {"n0l1wWi", {{N, N, IN_OUT(ALL)}, {N, ONE, IN(ALL), .element = INTEGERS}}},
    [GEMMD_POSV] = {"Unk0l1li", {{N, N, IN_OUT(TRIANGLE)}, {N, K, IN_OUT(ALL)}}},
    [GEMMD_POTRF] = {"Un0li", {{N, N, IN_OUT(TRIANGLE)}}},
    [GEMMD_POTRS] = {"Unk0l1li", {{N, N, IN(TRIANGLE)}, {N, K, IN_OUT(ALL)}}},
    [GEMMD_POTRI] = {"Un0li", {{N, N, IN_OUT(TRIANGLE)}}},
    [GEMMD_TRTRS] = {"UTDnk0l1li", {{N, N, IN(TRIANGLE)}, {N, K, IN_OUT(ALL)}}},
    [GEMMD_TRSM] = {"SUTDmna0l1l", {{ORDER, ORDER, IN(TRIANGLE)}, {M, N, IN_OUT(ALL)}}},
    [GEMMD_GEQRF] = {"mn0l1wWi", {{M, N, IN_OUT(ALL)}, {LEAST, ONE, OUT}}},
    [GEMMD_ORGQR] = {"mnk0l1wWi", {{M, N, IN(REFLECTORS), OUT}, {K, ONE, IN(ALL)}}},
    [GEMMD_ORMQR] = {"STmnk0l12lwWi", {{ORDER, K, IN(REFLECTORS)}, {K, ONE, IN(ALL)}, {M, N, IN_OUT(ALL)}}},
    [GEMMD_SYEVD] = {"JUn0l1wWrRzZi", {{N, N, IN(TRIANGLE), OUT}, {N, ONE, OUT, .element = REALS}}},
    [GEMMD_SYGVD] = {"YJUn0l1l2wWrRzZi",
                     {{N, N, IN(TRIANGLE), OUT}, {N, N, IN_OUT(TRIANGLE)}, {N, ONE, OUT, .element = REALS}}},
    [GEMMD_GESDD] = {"Jmn0l12l3lwWrzi",
                     {{M, N, IN(ALL)},
                      {LEAST, ONE, OUT, .element = REALS},
                      {M, SINGULAR_M, OUT},
                      {SINGULAR_N, N, OUT}}},
    [GEMMD_GELSD] = {"mnk0l1l2c3wWrzi",
                     {{M, N, IN(ALL)},
                      {MOST, K, IN(M_ROWS), OUT},
                      {LEAST, ONE, OUT, .element = REALS},
                      {ONE, ONE, OUT, .element = INTEGERS}}},
    [GEMMD_GEEV] = {"XJn0l12xy3lwWi",
                    {{N, N, IN(ALL)}, {N, ONE, OUT}, {N_IF_REAL, ONE, OUT}, {N, N_IF_VECTORS, OUT}}}};

#define REAL_NAME(enumerator, number, real, complex) [number] = (real),
#define COMPLEX_NAME(enumerator, number, real, complex) [number] = (complex),
static const char *const real_names[] = {GEMMD_ROUTINES(REAL_NAME)};
static const char *const complex_names[] = {GEMMD_ROUTINES(COMPLEX_NAME)};
const struct names lapack_routine_names = {"routine", real_names, COUNT(real_names)};

const char *lapack_name(const gemmd_lapack_call *call)
{
    return (dtype_is_complex(call->type) ? complex_names : real_names)[call->routine];
}

const char *lapack_signature(gemmd_routine routine, gemmd_type type)
{
    /* Its eigenvalues are one array. Any other complex routine differs only by rwork. */
    if (routine == GEMMD_GEEV && dtype_is_complex(type))
        return "XJn0l1xy3lwWri";
    return routines[routine].signature;
}

char *lapack_letter(const gemmd_lapack_call *call, char argument)
{
    return (char *)(argument == 'S'   ? &call->side
                    : argument == 'U' ? &call->uplo
                    : argument == 'T' ? &call->trans
                    : argument == 'D' ? &call->diag
                    : argument == 'J' ? &call->jobz
                                      : NULL);
}

int64_t *lapack_extent(const gemmd_lapack_call *call, char argument)
{
    return (int64_t *)(argument == 'm'   ? &call->m
                       : argument == 'n' ? &call->n
                       : argument == 'k' ? &call->k
                                         : NULL);
}

static int64_t length_of(const gemmd_lapack_call *call, enum extent extent)
{
    const int64_t least = MIN(call->m, call->n), thin = call->jobz == 'S' ? least : 0;
    const int64_t lengths[] = {[ONE] = 1,
                               [M] = call->m,
                               [N] = call->n,
                               [K] = call->k,
                               [LEAST] = least,
                               [MOST] = MAX(call->m, call->n),
                               [N_IF_REAL] = dtype_is_complex(call->type) ? 0 : call->n,
                               [N_IF_VECTORS] = call->jobz == 'V' ? call->n : 0,
                               [ORDER] = call->side == 'L' ? call->m : call->n,
                               [SINGULAR_M] = call->jobz == 'A' ? call->m : thin,
                               [SINGULAR_N] = call->jobz == 'A' ? call->n : thin};
    return lengths[extent];
}

struct lapack_array lapack_array(const gemmd_lapack_call *call, int index)
{
    const __typeof__(*routines->arrays) *row = &routines[call->routine].arrays[index];
    const gemmd_type real = call->type == GEMMD_F32 || call->type == GEMMD_CF32 ? GEMMD_F32 : GEMMD_F64;
    const gemmd_type types[] = {[NUMBERS] = call->type, [REALS] = real, [INTEGERS] = GEMMD_S32};
    struct lapack_array array = {types[row->element], length_of(call, row->rows),
                                 length_of(call, row->columns), row->read, row->written};
    if (index == 0 && call->jobz == 'N') /* LAPACK promises nothing of what is left there */
        array.written = PART_NONE;
    return array.rows && array.columns ? array : (struct lapack_array){0};
}

void lapack_part_rows(const gemmd_lapack_call *call, enum lapack_part part, int64_t rows, int64_t column,
                      int64_t *first, int64_t *end)
{
    *first = 0;
    *end = rows;
    if (part == PART_M_ROWS)
        *end = call->m;
    else if (part == PART_REFLECTORS)
        *first = column < call->k ? column + 1 : rows;
    else if (part == PART_TRIANGLE && call->uplo == 'L')
        *first = column + (call->diag == 'U');
    else if (part == PART_TRIANGLE)
        *end = column + (call->diag != 'U');
}

/* ---- Validation ---- */

static bool takes(const gemmd_lapack_call *call, char argument)
{
    return strchr(lapack_signature(call->routine, call->type), argument);
}

static gemmd_status check_letter(const gemmd_lapack_call *call, char argument, const char *name,
                                 const char *allowed)
{
    const char letter = *lapack_letter(call, argument);
    if (!takes(call, argument))
        return letter ? FAIL(GEMMD_ERROR_INVALID, "%s has no %s", lapack_name(call), name) : GEMMD_OK;
    if (!letter || !strchr(allowed, letter))
        return FAIL(GEMMD_ERROR_INVALID, "%s's %s must be one of the letters %s", lapack_name(call), name,
                    allowed);
    return GEMMD_OK;
}

static gemmd_status check_number(const gemmd_lapack_call *call, char argument, const char *name,
                                 int64_t value, int64_t most)
{
    if (!takes(call, argument))
        return value ? FAIL(GEMMD_ERROR_INVALID, "%s has no %s", lapack_name(call), name) : GEMMD_OK;
    if (value < 1 || value > most)
        return FAIL(GEMMD_ERROR_INVALID, "%s's %s is %" PRId64 ", but must be from 1 to %" PRId64,
                    lapack_name(call), name, value, most);
    return GEMMD_OK;
}

gemmd_status lapack_validate(const gemmd_lapack_call *call)
{
    TRY(names_check(&lapack_routine_names, (int)call->routine));
    const bool is_complex = dtype_is_complex(call->type), applies_q = call->routine == GEMMD_ORMQR,
               forms_q = call->routine == GEMMD_ORGQR;
    if (call->type != GEMMD_F32 && call->type != GEMMD_F64 && !is_complex)
        return FAIL(GEMMD_ERROR_INVALID, "LAPACK has no routines for %s", dtype_name(call->type));
    TRY(check_letter(call, 'S', "side", "LR"));
    TRY(check_letter(call, 'U', "uplo", "UL"));
    TRY(check_letter(call, 'T', "trans", !applies_q ? "NTC" : is_complex ? "NC" : "NT"));
    TRY(check_letter(call, 'D', "diag", "NU"));
    TRY(check_letter(call, 'J', "jobz", call->routine == GEMMD_GESDD ? "NSA" : "NV"));
    TRY(check_number(call, 'Y', "itype", call->itype, 3));
    TRY(check_number(call, 'm', "m", call->m, INT32_MAX));
    TRY(check_number(call, 'n', "n", call->n, forms_q ? call->m : INT32_MAX));
    TRY(check_number(call, 'k', "k", call->k, forms_q || applies_q ? length_of(call, ORDER) : INT32_MAX));
    if (takes(call, 'c') && !isfinite(call->alpha))
        return FAIL(GEMMD_ERROR_INVALID, "%s's rcond must be finite", lapack_name(call));
    if ((call->alpha != 0 && !takes(call, 'a') && !takes(call, 'c')) ||
        (call->alpha_imag != 0 && !(takes(call, 'a') && is_complex)))
        return FAIL(GEMMD_ERROR_INVALID, "%s of %s has no such alpha", lapack_name(call),
                    dtype_name(call->type));
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(call, index);
        if (array.rows * array.columns > LAPACK_ELEMENTS_MAX)
            return FAIL(GEMMD_ERROR_LIMIT,
                        "an array of %" PRId64 " x %" PRId64 " is past %s's limit of 2^30 elements",
                        array.rows, array.columns, lapack_name(call));
    }
    return GEMMD_OK;
}

/* ---- Estimates ---- */

static double real_flops(const gemmd_lapack_call *call)
{
    const double m = (double)call->m, n = (double)call->n, k = (double)call->k, cube = n * n * n;
    const double least = MIN(m, n), most = MAX(m, n), order = (double)length_of(call, ORDER);
    const double lu = least * least * (most - least / 3), eigen = cube * (call->jobz == 'V' ? 14 : 4) / 3;
    const double vectors = 4 * most * least * (call->jobz == 'A' ? most : least) + 5 * least * least * least;
    const double flops[] = {[GEMMD_GESV] = 2 * cube / 3 + 2 * n * n * k,
                            [GEMMD_GETRF] = lu,
                            [GEMMD_GETRS] = 2 * n * n * k,
                            [GEMMD_GETRI] = 4 * cube / 3,
                            [GEMMD_POSV] = cube / 3 + 2 * n * n * k,
                            [GEMMD_POTRF] = cube / 3,
                            [GEMMD_POTRS] = 2 * n * n * k,
                            [GEMMD_POTRI] = 2 * cube / 3,
                            [GEMMD_TRTRS] = n * n * k,
                            [GEMMD_TRSM] = m * n * order,
                            [GEMMD_GEQRF] = 2 * lu,
                            [GEMMD_ORGQR] = 4 * m * n * k - 2 * (m + n) * k * k + 4 * k * k * k / 3,
                            [GEMMD_ORMQR] = 2 * m * n * k * (2 - k / MAX(order, 1)),
                            [GEMMD_SYEVD] = eigen,
                            [GEMMD_SYGVD] = eigen + cube * (call->jobz == 'V' ? 7 : 4) / 3,
                            [GEMMD_GESDD] = 4 * lu + (call->jobz == 'N' ? 0 : vectors),
                            [GEMMD_GELSD] = 2 * lu + 9 * least * least * least + 4 * most * least * k,
                            [GEMMD_GEEV] = cube * (call->jobz == 'V' ? 26 : 10)};
    return flops[call->routine];
}

double lapack_flops(const gemmd_lapack_call *call)
{
    return real_flops(call) * (dtype_is_complex(call->type) ? 4 : 1);
}

/* The shares of a product's speed that a routine reaches. The host also spends serial nanoseconds on each
 * element of the first array, and a GPU microseconds on each column's launches. */
static const struct pace {
    double host_share, element_ns, gpu_share, column_us;
} paces[] = {
    [GEMMD_GESV] = {.6, 4, .8, 3},      [GEMMD_GETRF] = {.6, 6, .8, 3},
    [GEMMD_GETRS] = {.9, 0, .9, 1},     [GEMMD_GETRI] = {.4, 3, .6, 1},
    [GEMMD_POSV] = {.6, 1, .8, 1},      [GEMMD_POTRF] = {.45, 1, .8, 1},
    [GEMMD_POTRS] = {.9, 0, .9, 1},     [GEMMD_POTRI] = {.5, 1, .2, 3},
    [GEMMD_TRTRS] = {.9, 0, .9, 1},     [GEMMD_TRSM] = {.9, 0, .9, 1},
    [GEMMD_GEQRF] = {.35, 7, .8, 6},    [GEMMD_ORGQR] = {.4, 7, .6, 2},
    [GEMMD_ORMQR] = {.4, 3, .6, 2},     [GEMMD_SYEVD] = {.35, 60, .15, 12},
    [GEMMD_SYGVD] = {.35, 70, .15, 15}, [GEMMD_GESDD] = {.15, 14, .15, 30},
    [GEMMD_GELSD] = {.35, 7, .15, 35},  [GEMMD_GEEV] = {.25, 500, .1, 280},
};

double lapack_host_seconds(const gemmd_lapack_call *call, double flops)
{
    return lapack_flops(call) / (flops * paces[call->routine].host_share);
}

double lapack_serial_seconds(const gemmd_lapack_call *call)
{
    const struct lapack_array matrix = lapack_array(call, 0);
    return (double)(matrix.rows * matrix.columns) * paces[call->routine].element_ns * 1e-9;
}

double lapack_gpu_seconds(const gemmd_lapack_call *call, double flops)
{
    const struct pace *pace = &paces[call->routine];
    const struct lapack_array matrix = lapack_array(call, 0);
    /* Singular values alone come from a reduction to two diagonals, which is bound by memory. */
    const double share = pace->gpu_share / (call->routine == GEMMD_GESDD && call->jobz == 'N' ? 8 : 1);
    return lapack_flops(call) / (flops * share) +
           (double)MIN(matrix.rows, matrix.columns) * pace->column_us * 1e-6;
}
