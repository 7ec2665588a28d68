/* What the routines of the GPU's LAPACK are written with.
 *
 * A routine's function runs twice. The first pass has no workspace: it asks for the sizes and adds them up,
 * and RUN does nothing. The second pass takes parts of the real workspace, which starts as zeros, and queues
 * the work. */
#pragma once

#include "daemon/worker/device/cuda/cusolver.h"
#include "daemon/worker/device/solver.h"

/* cublasOperation_t. NVIDIA's other enumerations give 0 to left, lower, non-unit and no vectors. */
enum { OP_N, OP_T, OP_C };

/* A call, in the libraries' terms. */
struct pass {
    struct solver_task *task;
    const struct cusolver_functions *functions;
    gemmd_type type;
    int m, n, k, side, uplo, trans, diag, jobz;
    void *array[GEMMD_LAPACK_ARRAYS];
    int ld[GEMMD_LAPACK_ARRAYS];
    int64_t used;
    int *info; /* two, on the device: a factorisation's, and that of the solve after it */
    int lwork;
    double seconds; /* the estimate */
};

#define MATRIX(index) p->array[index], p->ld[index]
#define MEASURE(name, ...) \
    TRY(pass_measured(p, p->functions->name##_bufferSize(cusolver.solver, __VA_ARGS__, &p->lwork), #name))
#define RUN_WITH(handle, name, ...) \
    (p->task->workspace ? pass_status(p->functions->name(cusolver.handle, __VA_ARGS__), #name) : GEMMD_OK)
#define RUN(name, ...) RUN_WITH(solver, name, __VA_ARGS__)

union element {
    _Alignas(16) double wide[2];
    float single[2];
};

gemmd_status pass_status(int status, const char *name);
gemmd_status pass_measured(const struct pass *p, int status, const char *name);
/* Room in the workspace for elements of the call's type. */
void *pass_take(struct pass *p, int64_t elements);
union element pass_element(const struct pass *p, double real, double imaginary);
/* OP_C, or OP_T for a real type. */
int pass_adjoint(const struct pass *p);
/* `to` has `rows` and `columns`. */
gemmd_status pass_copy(const struct pass *p, int operation, int rows, int columns, void *from, int from_ld,
                       void *to, int to_ld);
/* These wait for the queued work, and for the copy. */
gemmd_status pass_download(void *to, const void *from, size_t bytes);
gemmd_status pass_upload(void *to, const void *from, size_t bytes);
