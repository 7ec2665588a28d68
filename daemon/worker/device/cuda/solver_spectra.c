#include "daemon/worker/device/cuda/solver_spectra.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* gesvdp is several times as quick as gesvd, except for a few columns. */
enum { POLAR_COLUMNS_MIN = 32, POLAR_GAIN = 8 };

/* cudaDataType */
static const int data_types[] = {[GEMMD_F32] = 0, [GEMMD_F64] = 1, [GEMMD_CF32] = 4, [GEMMD_CF64] = 5};

struct matrix {
    void *data;
    int ld;
};
#define OF(matrix) (matrix).data, (matrix).ld

/* A = U S V', with gesdd's jobz. A is destroyed. */
struct svd {
    char jobz;
    int m, n;
    struct matrix a, u, vt;
    void *s;
};

static bool is_single(const struct pass *p)
{
    return p->type == GEMMD_F32 || p->type == GEMMD_CF32;
}

static struct matrix new_matrix(struct pass *p, int rows, int columns)
{
    return (struct matrix){pass_take(p, (int64_t)rows * columns), MAX(rows, 1)};
}

/* gesvdp works from a polar decomposition. It perturbs a matrix that is nearly singular, and says by how
 * much. Only a result without that is `*solved`. It gets a copy of A, so that gesvd can follow. */
static gemmd_status polar_svd(struct pass *p, struct svd d, bool *solved)
{
    const int type = data_types[p->type], real = data_types[is_single(p) ? GEMMD_F32 : GEMMD_F64];
    const struct matrix copy = new_matrix(p, d.m, d.n), v = new_matrix(p, d.n, d.n);
    size_t device_bytes = 0, host_bytes = 0;
#define GESVDP                                                                                               \
    cusolver.solver, cusolver.options, 1, d.jobz == 'S', d.m, d.n, type, OF(copy), real, d.s, type, OF(d.u), \
        type, OF(v), type
    TRY(pass_status(cusolver.gesvdp_bufferSize(GESVDP, &device_bytes, &host_bytes), "gesvdp"));
    void *work = solver_take(p->task, &p->used, (int64_t)device_bytes);
    if (!p->task->workspace)
        return GEMMD_OK;
    TRY(pass_copy(p, OP_N, d.m, d.n, OF(d.a), OF(copy)));
    void *host = calloc(host_bytes + 1, 1);
    if (!host)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for gesvdp's workspace");
    double perturbation = 0;
    int info = 0;
    const int failure = cusolver.gesvdp(GESVDP, work, device_bytes, host, host_bytes, p->info, &perturbation);
    const gemmd_status status = pass_download(&info, p->info, sizeof info);
    free(host);
    TRY(status);
    *solved = !failure && !info && perturbation == 0;
    return *solved ? pass_copy(p, pass_adjoint(p), d.n, d.n, OF(v), OF(d.vt)) : GEMMD_OK;
}

static gemmd_status tall_svd(struct pass *p, struct svd d)
{
    if (d.jobz != 'N' && d.n >= POLAR_COLUMNS_MIN) {
        bool solved = false;
        TRY(polar_svd(p, d, &solved));
        if (solved)
            return GEMMD_OK;
        if (p->task->workspace && POLAR_GAIN * p->seconds > LAPACK_SECONDS_MAX)
            return FAIL(GEMMD_ERROR_LIMIT, "the matrix is nearly singular, so its %s would take over %d s",
                        lapack_name(&p->task->call), LAPACK_SECONDS_MAX);
    }
    MEASURE(gesvd, d.m, d.n);
    void *work = pass_take(p, p->lwork), *rwork = pass_take(p, 5 * (int64_t)d.n);
    const signed char job = (signed char)d.jobz;
    return RUN(gesvd, job, job, d.m, d.n, OF(d.a), d.s, d.u.data, MAX(d.u.ld, d.m), d.vt.data,
               MAX(d.vt.ld, d.n), work, p->lwork, rwork, p->info);
}

/* cuSOLVER has no gesdd, and its gesvd needs m >= n. A wide A is U S V' where A' is V S U'. */
static gemmd_status svd(struct pass *p, struct svd d)
{
    if (d.m >= d.n)
        return tall_svd(p, d);
    const int adjoint = pass_adjoint(p), vectors = d.jobz == 'N' ? 0 : d.jobz == 'S' ? d.m : d.n;
    struct svd tall = {d.jobz, d.n, d.m, .s = d.s};
    tall.a = new_matrix(p, d.n, d.m);
    tall.u = new_matrix(p, d.n, vectors);
    tall.vt = new_matrix(p, d.m, vectors ? d.m : 0);
    TRY(pass_copy(p, adjoint, d.n, d.m, OF(d.a), OF(tall.a)));
    TRY(tall_svd(p, tall));
    if (!vectors)
        return GEMMD_OK;
    TRY(pass_copy(p, adjoint, d.m, d.m, OF(tall.vt), OF(d.u)));
    return pass_copy(p, adjoint, vectors, d.n, OF(tall.u), OF(d.vt));
}

gemmd_status spectra_gesdd(struct pass *p)
{
    return svd(
        p, (struct svd){p->task->call.jobz, p->m, p->n, {MATRIX(0)}, {MATRIX(2)}, {MATRIX(3)}, p->array[1]});
}

/* ---- Least squares ---- */

/* Leaves Q' B in B, whose rows past n then hold the residuals, and copies R to a matrix of zeros. */
static gemmd_status reduce_to_triangle(struct pass *p, struct matrix r)
{
    enum { LEFT = 0, UPPER = 1 };
    void *tau = pass_take(p, p->n), *packed = pass_take(p, (int64_t)p->n * (p->n + 1) / 2);
    MEASURE(geqrf, p->m, p->n, MATRIX(0));
    void *work = pass_take(p, p->lwork);
    TRY(RUN(geqrf, p->m, p->n, MATRIX(0), tau, work, p->lwork, p->info + 1));
    MEASURE(ormqr, LEFT, pass_adjoint(p), p->m, p->k, p->n, MATRIX(0), tau, MATRIX(1));
    work = pass_take(p, p->lwork);
    TRY(RUN(ormqr, LEFT, pass_adjoint(p), p->m, p->k, p->n, MATRIX(0), tau, MATRIX(1), work, p->lwork,
            p->info + 1));
    TRY(RUN_WITH(blas, trttp, UPPER, p->n, MATRIX(0), packed));
    return RUN_WITH(blas, tpttr, UPPER, p->n, packed, OF(r));
}

/* Sets the rank, and `scales` to the reciprocals of the singular values that count. The rule for rcond is
 * LAPACK's. */
static gemmd_status invert_values(const struct pass *p, int count, void *scales)
{
    const size_t element = (size_t)dtype_bytes(p->type), real = is_single(p) ? sizeof(float) : sizeof(double);
    const double given = p->task->call.alpha, rcond = given > 0 && given < 1 ? given
                                                      : is_single(p)         ? 0x1p-24
                                                                             : 0x1p-53;
    char *inverses = calloc((size_t)count, element + real);
    if (!inverses)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for singular values");
    void *values = inverses + (size_t)count * element;
    gemmd_status status = pass_download(values, p->array[2], (size_t)count * real);
    int32_t rank = 0;
    for (double largest = 0; rank < count; rank++) {
        const double value = is_single(p) ? ((float *)values)[rank] : ((double *)values)[rank];
        largest = MAX(largest, value);
        if (!(value > rcond * largest))
            break;
        const union element inverse = pass_element(p, 1 / value, 0);
        memcpy(inverses + (size_t)rank * element, &inverse, element);
    }
    if (status == GEMMD_OK)
        status = pass_upload(scales, inverses, (size_t)count * element);
    free(inverses);
    TRY(status);
    return pass_upload(p->array[3], &rank, sizeof rank);
}

/* X = V S^+ U' B, from the singular vectors of A, or of its R if it is tall. */
gemmd_status spectra_gelsd(struct pass *p)
{
    enum { LEFT = 0 };
    const int least = MIN(p->m, p->n), adjoint = pass_adjoint(p);
    struct svd d = {'S', least, p->n, {MATRIX(0)}, .s = p->array[2]};
    d.u = new_matrix(p, least, least);
    d.vt = new_matrix(p, least, p->n);
    const struct matrix c = new_matrix(p, least, p->k);
    void *scales = pass_take(p, least);
    if (p->m > p->n) {
        d.a = new_matrix(p, least, least);
        TRY(reduce_to_triangle(p, d.a));
    }
    TRY(svd(p, d));
    if (!p->task->workspace)
        return GEMMD_OK;
    union element one = pass_element(p, 1, 0), zero = pass_element(p, 0, 0);
    TRY(invert_values(p, least, scales));
    TRY(RUN_WITH(blas, gemm, adjoint, OP_N, least, p->k, least, &one, OF(d.u), MATRIX(1), &zero, OF(c)));
    TRY(RUN_WITH(blas, dgmm, LEFT, least, p->k, OF(c), scales, 1, OF(c)));
    return RUN_WITH(blas, gemm, adjoint, OP_N, p->n, p->k, least, &one, OF(d.vt), OF(c), &zero, MATRIX(1));
}

/* ---- Eigenvalues ---- */

/* A real matrix's eigenvalues come as one array: the real parts, and then the imaginary ones. */
gemmd_status spectra_geev(struct pass *p)
{
    if (!cusolver.geev)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "this cuSOLVER is too old to have geev");
    const bool is_real = !dtype_is_complex(p->type);
    const int type = data_types[p->type], n = p->n;
    char *values = is_real ? pass_take(p, 2 * (int64_t)n) : p->array[1];
    size_t device_bytes = 0, host_bytes = 0;
#define GEEV                                                                                              \
    cusolver.solver, cusolver.options, 0, p->jobz, n, type, MATRIX(0), type, values, type, NULL, n, type, \
        p->array[3], MAX(p->ld[3], n), type
    TRY(pass_status(cusolver.geev_bufferSize(GEEV, &device_bytes, &host_bytes), "geev"));
    void *work = solver_take(p->task, &p->used, (int64_t)device_bytes);
    if (!p->task->workspace)
        return GEMMD_OK;
    void *host = calloc(host_bytes + 1, 1);
    if (!host)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for geev's workspace");
    const int failure = cusolver.geev(GEEV, work, device_bytes, host, host_bytes, p->info);
    const gemmd_status status = CUDA(cuStreamSynchronize, cusolver.stream);
    free(host);
    TRY(status);
    TRY(pass_status(failure, "geev"));
    for (int64_t part = 0; is_real && part < 2; part++)
        TRY(pass_copy(p, OP_N, n, 1, values + part * n * dtype_bytes(p->type), n, p->array[1 + part], n));
    return GEMMD_OK;
}
