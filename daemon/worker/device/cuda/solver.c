/* LAPACK's routines on a GPU, most of them as one or two calls of cuSOLVER or cuBLAS. */
#include "daemon/worker/device/solver.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/worker/device/cuda/kernels.h"
#include "daemon/worker/device/cuda/solver_spectra.h"

/* 128 lanes at 1.5 GHz, for each SM. */
#define SM_F32_FLOPS 384e9

static int f32_per_f64 = 1;

/* Sets `bytes` of each of the n diagonal elements, from `offset` on, to the first bytes of `value`. */
static gemmd_status set_diagonal(const struct pass *p, void *matrix, int ld, size_t offset, size_t bytes,
                                 union element value)
{
    if (!p->task->workspace)
        return GEMMD_OK;
    char *values = malloc((size_t)p->n * bytes);
    if (!values)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a diagonal");
    for (size_t i = 0; i < (size_t)p->n; i++)
        memcpy(values + i * bytes, &value, bytes);
    const CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                .srcHost = values,
                                .srcPitch = bytes,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = (uintptr_t)matrix + offset,
                                .dstPitch = ((size_t)ld + 1) * (size_t)dtype_bytes(p->type),
                                .WidthInBytes = bytes,
                                .Height = (size_t)p->n};
    const gemmd_status status = CUDA(cuMemcpy2DAsync, &copy, cusolver.stream);
    (void)CUDA_RAW(cuStreamSynchronize, cusolver.stream);
    free(values);
    return status;
}

/* LAPACK ignores the imaginary parts of a Hermitian matrix's diagonal. cuSOLVER does not say that it does. */
static gemmd_status make_diagonal_real(const struct pass *p, int index)
{
    const size_t half = (size_t)dtype_bytes(p->type) / 2;
    return dtype_is_complex(p->type) ? set_diagonal(p, MATRIX(index), half, half, pass_element(p, 0, 0))
                                     : GEMMD_OK;
}

static gemmd_status getrf(struct pass *p)
{
    MEASURE(getrf, p->m, p->n, MATRIX(0));
    void *work = pass_take(p, p->lwork);
    return RUN(getrf, p->m, p->n, MATRIX(0), work, p->array[1], p->info);
}

static gemmd_status getrs(struct pass *p)
{
    return RUN(getrs, p->trans, p->n, p->k, MATRIX(0), p->array[1], MATRIX(2), p->info + 1);
}

static gemmd_status gesv(struct pass *p)
{
    p->m = p->n;
    TRY(getrf(p));
    return getrs(p);
}

/* cuSOLVER has no getri. Solving A' X' = I makes X A - I small, which is the residual that getri bounds. */
static gemmd_status getri(struct pass *p)
{
    void *identity = pass_take(p, (int64_t)p->n * p->n);
    TRY(set_diagonal(p, identity, p->n, 0, (size_t)dtype_bytes(p->type), pass_element(p, 1, 0)));
    TRY(RUN(getrs, OP_T, p->n, p->n, MATRIX(0), p->array[1], identity, p->n, p->info));
    return pass_copy(p, OP_T, p->n, p->n, identity, p->n, MATRIX(0));
}

static gemmd_status potrf(struct pass *p)
{
    MEASURE(potrf, p->uplo, p->n, MATRIX(0));
    void *work = pass_take(p, p->lwork);
    TRY(make_diagonal_real(p, 0));
    return RUN(potrf, p->uplo, p->n, MATRIX(0), work, p->lwork, p->info);
}

static gemmd_status potrs(struct pass *p)
{
    return RUN(potrs, p->uplo, p->n, p->k, MATRIX(0), MATRIX(1), p->info + 1);
}

static gemmd_status posv(struct pass *p)
{
    TRY(potrf(p));
    return potrs(p);
}

static gemmd_status potri(struct pass *p)
{
    MEASURE(potri, p->uplo, p->n, MATRIX(0));
    void *work = pass_take(p, p->lwork);
    TRY(RUN(potri, p->uplo, p->n, MATRIX(0), work, p->lwork, p->info));
    return make_diagonal_real(p, 0);
}

static gemmd_status trsm(struct pass *p)
{
    union element alpha = pass_element(p, p->task->call.alpha, p->task->call.alpha_imag);
    return RUN_WITH(blas, trsm, p->side, p->uplo, p->trans, p->diag, p->m, p->n, &alpha, MATRIX(0),
                    MATRIX(1));
}

static gemmd_status trtrs(struct pass *p)
{
    union element one = pass_element(p, 1, 0);
    return RUN_WITH(blas, trsm, p->side, p->uplo, p->trans, p->diag, p->n, p->k, &one, MATRIX(0), MATRIX(1));
}

static gemmd_status geqrf(struct pass *p)
{
    MEASURE(geqrf, p->m, p->n, MATRIX(0));
    void *work = pass_take(p, p->lwork);
    return RUN(geqrf, p->m, p->n, MATRIX(0), p->array[1], work, p->lwork, p->info);
}

static gemmd_status orgqr(struct pass *p)
{
    MEASURE(orgqr, p->m, p->n, p->k, MATRIX(0), p->array[1]);
    void *work = pass_take(p, p->lwork);
    return RUN(orgqr, p->m, p->n, p->k, MATRIX(0), p->array[1], work, p->lwork, p->info);
}

static gemmd_status ormqr(struct pass *p)
{
    MEASURE(ormqr, p->side, p->trans, p->m, p->n, p->k, MATRIX(0), p->array[1], MATRIX(2));
    void *work = pass_take(p, p->lwork);
    return RUN(ormqr, p->side, p->trans, p->m, p->n, p->k, MATRIX(0), p->array[1], MATRIX(2), work, p->lwork,
               p->info);
}

static gemmd_status syevd(struct pass *p)
{
    MEASURE(syevd, p->jobz, p->uplo, p->n, MATRIX(0), p->array[1]);
    void *work = pass_take(p, p->lwork);
    TRY(make_diagonal_real(p, 0));
    return RUN(syevd, p->jobz, p->uplo, p->n, MATRIX(0), p->array[1], work, p->lwork, p->info);
}

static gemmd_status sygvd(struct pass *p)
{
    const int itype = p->task->call.itype;
    MEASURE(sygvd, itype, p->jobz, p->uplo, p->n, MATRIX(0), MATRIX(1), p->array[2]);
    void *work = pass_take(p, p->lwork);
    TRY(make_diagonal_real(p, 0));
    TRY(make_diagonal_real(p, 1));
    return RUN(sygvd, itype, p->jobz, p->uplo, p->n, MATRIX(0), MATRIX(1), p->array[2], work, p->lwork,
               p->info);
}

/* f32 counts as no quicker than a data-centre GPU's f64, since factorisations are bound by more than FMAs. */
static double seconds(const gemmd_lapack_call *call)
{
    const int slowness = call->type == GEMMD_F64 || call->type == GEMMD_CF64 ? MAX(f32_per_f64, 2) : 2;
    return lapack_gpu_seconds(call, SM_F32_FLOPS * worker.setup.gpu.sm_count / slowness);
}

static gemmd_status (*const routines[])(struct pass *) = {
    [GEMMD_GESV] = gesv,           [GEMMD_GETRF] = getrf,         [GEMMD_GETRS] = getrs,
    [GEMMD_GETRI] = getri,         [GEMMD_POSV] = posv,           [GEMMD_POTRF] = potrf,
    [GEMMD_POTRS] = potrs,         [GEMMD_POTRI] = potri,         [GEMMD_TRTRS] = trtrs,
    [GEMMD_TRSM] = trsm,           [GEMMD_GEQRF] = geqrf,         [GEMMD_ORGQR] = orgqr,
    [GEMMD_ORMQR] = ormqr,         [GEMMD_SYEVD] = syevd,         [GEMMD_SYGVD] = sygvd,
    [GEMMD_GESDD] = spectra_gesdd, [GEMMD_GELSD] = spectra_gelsd, [GEMMD_GEEV] = spectra_geev};

/* ---- Around a routine ---- */

static struct pass pass_of(struct solver_task *task)
{
    const gemmd_lapack_call *call = &task->call;
    const int transposed = call->trans == 'C' && dtype_is_complex(call->type) ? OP_C : OP_T;
    struct pass pass = {.task = task,
                        .functions = &cusolver.functions[call->type],
                        .type = call->type,
                        .m = (int)call->m,
                        .n = (int)call->n,
                        .k = (int)call->k,
                        .side = call->side == 'R',
                        .uplo = call->uplo == 'U',
                        .trans = call->trans == 'T' || call->trans == 'C' ? transposed : OP_N,
                        .diag = call->diag == 'U',
                        .jobz = call->jobz == 'V',
                        .seconds = seconds(call)};
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        pass.array[index] = call->arrays[index].data;
        pass.ld[index] = (int)call->arrays[index].ld;
    }
    pass.info = solver_take(task, &pass.used, 2 * sizeof(int));
    return pass;
}

static gemmd_status check_pivots(const gemmd_lapack_call *call)
{
    const size_t bytes = (size_t)call->n * sizeof(int32_t);
    int32_t *pivots = malloc(bytes);
    gemmd_status status = pivots ? pass_download(pivots, solver_pivots(call), bytes)
                                 : FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for the pivots");
    if (status == GEMMD_OK)
        status = solver_check_pivots(pivots, call->n);
    free(pivots);
    return status;
}

/* The workspace and the new outputs hold what their last user left. */
static gemmd_status clear_memory(const struct solver_task *task)
{
    const gemmd_lapack_call *call = &task->call;
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(call, index);
        const int64_t elements = (array.columns - 1) * call->arrays[index].ld + array.rows;
        if (array.written && !array.read)
            TRY(CUDA(cuMemsetD8Async, (uintptr_t)call->arrays[index].data, 0,
                     (size_t)(elements * dtype_bytes(array.type)), cusolver.stream));
    }
    return CUDA(cuMemsetD8Async, (uintptr_t)task->workspace, 0, (size_t)task->workspace_bytes,
                cusolver.stream);
}

static gemmd_status run(struct solver_task *task)
{
    TRY(cuda_enter());
    struct pass pass = pass_of(task);
    if (!task->workspace) {
        TRY(routines[task->call.routine](&pass));
        task->workspace_bytes = pass.used;
        return GEMMD_OK;
    }
    if (solver_pivots(&task->call))
        TRY(check_pivots(&task->call));
    gemmd_status status = clear_memory(task);
    if (status == GEMMD_OK)
        status = routines[task->call.routine](&pass);
    int info[2] = {0};
    TRY(pass_download(info, pass.info, sizeof info)); /* even after a failure, for the work that was queued */
    task->info = info[0] ? info[0] : info[1];
    return status;
}

static gemmd_status open_solver(void)
{
    CUdevice gpu;
    TRY(cuda_enter());
    TRY(cusolver_open());
    TRY(CUDA(cuCtxGetDevice, &gpu));
    return CUDA(cuDeviceGetAttribute, &f32_per_f64, CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
                gpu);
}

const struct solver cuda_solver = {open_solver, seconds, run};
