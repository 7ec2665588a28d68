/* The CPU device's LAPACK is OpenBLAS's. The argument list is built from the routine's signature. A routine
 * with workspaces is called twice: first with lengths of -1, to ask for their sizes.
 *
 * OpenBLAS 0.3.21's complex kernels read one stride past the end of a vector, which for a row is a whole
 * column past its matrix. So the routine works on copies in the workspace, which ends with a spare column. */
#include "daemon/worker/device/solver.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/worker/device/cpu/blas.h"
#include "daemon/worker/device/device.h"

#define THREAD_FLOPS 40e9

enum { ARGUMENTS_MAX = 20 };
enum { WORK, RWORK, IWORK, WORKSPACES };

struct workspaces {
    void *memory[WORKSPACES];
    int lengths[WORKSPACES];
};

static bool is_single(gemmd_type type)
{
    return type == GEMMD_F32 || type == GEMMD_CF32;
}

static gemmd_status open_lapack(void)
{
    return blas_symbol("dgetrf_") ? GEMMD_OK
                                  : FAIL(GEMMD_ERROR_UNSUPPORTED,
                                         "the CPU device's LAPACK needs OpenBLAS (Debian: libopenblas0), and "
                                         "no limit on memory (ulimit -v or -d)");
}

static double seconds(const gemmd_lapack_call *call)
{
    return lapack_host_seconds(call, THREAD_FLOPS * MAX(blas_threads(call->type), 1));
}

static int call_fortran(void *function, gemmd_lapack_call call, struct workspaces *workspaces)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an int64_t is passed for an int");
    float single_alpha[] = {(float)call.alpha, (float)call.alpha_imag};
    double alpha[] = {call.alpha, call.alpha_imag};
    void *a[ARGUMENTS_MAX], **next = a;
    int info = 0, one = 1;
    for (const char *at = lapack_signature(call.routine, call.type); *at; at++) {
        const char *workspace = strchr("wWrRzZ", *at);
        const int which = !workspace ? 0 : (*at | ' ') == 'w' ? WORK : (*at | ' ') == 'r' ? RWORK : IWORK;
        if (which == RWORK && !dtype_is_complex(call.type))
            continue;
        *next++ = workspace && *at >= 'a'     ? workspaces->memory[which]
                  : workspace                 ? (void *)&workspaces->lengths[which]
                  : lapack_letter(&call, *at) ? (void *)lapack_letter(&call, *at)
                  : lapack_extent(&call, *at) ? (void *)lapack_extent(&call, *at)
                  : *at == 'l'                ? (void *)&call.arrays[at[-1] - '0'].ld
                  : *at == 'Y'                ? (void *)&call.itype
                  : *at == 'i'                ? (void *)&info
                  : *at == 'X'                ? (void *)"N"
                  : *at == 'x' || *at == 'y'  ? (void *)&one
                  : *at != 'a' && *at != 'c'  ? call.arrays[*at - '0'].data
                  : is_single(call.type)      ? (void *)single_alpha
                                              : (void *)alpha;
    }
    while (next < a + ARGUMENTS_MAX) /* Fortran passes the length of each letter last */
        *next++ = (void *)1;
    typedef void *p;
    ((void (*)(p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p))function)(
        a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14], a[15],
        a[16], a[17], a[18], a[19]);
    return info;
}

static void ask_lengths(void *function, const gemmd_lapack_call *call, int64_t lengths[WORKSPACES])
{
    union {
        float single[2];
        double real[2];
        int integer;
    } answers[WORKSPACES] = {{.real = {0}}};
    call_fortran(function, *call, &(struct workspaces){{answers, answers + 1, answers + 2}, {-1, -1, -1}});
    for (int which = WORK; which < IWORK; which++) /* a float may have been rounded down */
        lengths[which] = (int64_t)(is_single(call->type) ? answers[which].single[0] * (1 + 0x1p-22)
                                                         : answers[which].real[0]);
    lengths[IWORK] = answers[IWORK].integer;
    if (call->routine == GEMMD_GEEV)
        lengths[RWORK] = 2 * call->n;
    if (call->routine == GEMMD_GESDD) { /* which does not report these two */
        const int64_t least = MIN(call->m, call->n), most = MAX(call->m, call->n);
        lengths[IWORK] = 8 * least;
        if (dtype_is_complex(call->type))
            lengths[RWORK] = least * (call->jobz == 'N' ? 7 : MAX(5 * least + 7, 2 * (most + least) + 1));
    }
}

static void copy_arrays(const gemmd_lapack_call *to, const gemmd_lapack_call *from, bool inputs)
{
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(to, index);
        const int64_t element = dtype_bytes(array.type), pitch = to->arrays[index].ld * element;
        if (inputs ? array.read : array.written)
            copy_lines(to->arrays[index].data, pitch, from->arrays[index].data, pitch, array.rows * element,
                       array.columns);
    }
}

static gemmd_status run(struct solver_task *task)
{
    const gemmd_lapack_call *call = &task->call;
    char name[16];
    snprintf(name, sizeof name, "%c%s_", "sdcz"[call->type - GEMMD_F32], lapack_name(call));
    void *function = blas_symbol(name);
    if (!function)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "this OpenBLAS has no %s", name);
    int64_t lengths[WORKSPACES] = {0}, used = 0;
    if (strchr(lapack_signature(call->routine, call->type), 'W'))
        ask_lengths(function, call, lengths);
    const int bytes[] = {dtype_bytes(call->type), is_single(call->type) ? 4 : 8, sizeof(int)};
    gemmd_lapack_call copy = *call;
    int64_t longest = MAX(call->m, call->n);
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(call, index);
        copy.arrays[index].data =
            solver_take(task, &used, copy.arrays[index].ld * array.columns * dtype_bytes(array.type));
        longest = MAX(longest, copy.arrays[index].ld);
    }
    struct workspaces workspaces;
    for (int which = 0; which < WORKSPACES; which++) {
        if (lengths[which] < 0 || lengths[which] > INT32_MAX)
            return FAIL(GEMMD_ERROR_LIMIT, "the workspace of %s is past 2^31 elements", name);
        workspaces.lengths[which] = (int)lengths[which];
        workspaces.memory[which] = solver_take(task, &used, (lengths[which] + 1) * bytes[which]);
    }
    task->workspace_bytes = used + longest * bytes[WORK];
    if (!task->workspace)
        return GEMMD_OK;
    if (solver_pivots(call))
        TRY(solver_check_pivots(solver_pivots(call), call->n));
    copy_arrays(&copy, call, true);
    task->info = call_fortran(function, copy, &workspaces);
    copy_arrays(call, &copy, false);
    return GEMMD_OK;
}

const struct solver cpu_solver = {open_lapack, seconds, run};
