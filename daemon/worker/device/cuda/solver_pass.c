#include "daemon/worker/device/cuda/solver_pass.h"

#include <sys/param.h>

gemmd_status pass_status(int status, const char *name)
{
    return status == 0 ? GEMMD_OK
                       : FAIL(GEMMD_ERROR_DEVICE, "NVIDIA's %s failed with status %d", name, status);
}

gemmd_status pass_measured(const struct pass *p, int status, const char *name)
{
    TRY(pass_status(status, name));
    return p->lwork < 0 ? FAIL(GEMMD_ERROR_LIMIT, "the workspace of NVIDIA's %s is past 2^31 elements", name)
                        : GEMMD_OK;
}

void *pass_take(struct pass *p, int64_t elements)
{
    return solver_take(p->task, &p->used, MAX(elements, 1) * dtype_bytes(p->type));
}

/* Waiting first keeps the copy, to pageable memory, from blocking inside the driver. */
gemmd_status pass_download(void *to, const void *from, size_t bytes)
{
    TRY(CUDA(cuStreamSynchronize, cusolver.stream));
    TRY(CUDA(cuMemcpyDtoHAsync, to, (uintptr_t)from, bytes, cusolver.stream));
    return CUDA(cuStreamSynchronize, cusolver.stream);
}

gemmd_status pass_upload(void *to, const void *from, size_t bytes)
{
    TRY(CUDA(cuMemcpyHtoDAsync, (uintptr_t)to, from, bytes, cusolver.stream));
    return CUDA(cuStreamSynchronize, cusolver.stream);
}

union element pass_element(const struct pass *p, double real, double imaginary)
{
    return p->type == GEMMD_F32 || p->type == GEMMD_CF32
               ? (union element){.single = {(float)real, (float)imaginary}}
               : (union element){.wide = {real, imaginary}};
}

int pass_adjoint(const struct pass *p)
{
    return dtype_is_complex(p->type) ? OP_C : OP_T;
}

/* With beta 0, geam does not read its second matrix. */
gemmd_status pass_copy(const struct pass *p, int operation, int rows, int columns, void *from, int from_ld,
                       void *to, int to_ld)
{
    union element one = pass_element(p, 1, 0), zero = pass_element(p, 0, 0);
    return RUN_WITH(blas, geam, operation, OP_N, rows, columns, &one, from, from_ld, &zero, to, to_ld, to,
                    to_ld);
}
