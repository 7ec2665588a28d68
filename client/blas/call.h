/* A GEMM or SYRK call, whichever interface it came through. */
#ifndef GEMMD_CLIENT_BLAS_CALL_H
#define GEMMD_CLIENT_BLAS_CALL_H

#include <gemmd.h>
#include <stdbool.h>

/* The letters are Fortran's, in either case; any other makes the call invalid. */
struct call {
    gemmd_type type;
    char order;    /* R or C */
    char triangle; /* U or L for SYRK, else 0 */
    char trans_a, trans_b;
    int64_t m, n, k;
    const void *a, *b;
    void *c;
    int64_t lda, ldb, ldc;
    const void *alpha, *beta; /* of `type` */
};

/* C = alpha A A' + beta C on one triangle. `call` has no m and no B. */
struct call call_of_syrk(struct call call, char triangle);

/* By the rules of the reference BLAS. */
bool call_is_valid(const struct call *call);

/* Of real arithmetic, as the program's own BLAS would do it. */
double call_flops(const struct call *call);
/* That cross to the daemon and back. */
double call_bytes(const struct call *call);

/* After a failure, the call can still be made some other way. */
gemmd_status call_offload(const struct call *call, gemmd_client *client, int kernel_wait_ms,
                          gemmd_result *result);

#endif
