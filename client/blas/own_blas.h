/* The BLAS that the program would have called without this library. */
#ifndef GEMMD_CLIENT_BLAS_OWN_BLAS_H
#define GEMMD_CLIENT_BLAS_OWN_BLAS_H

/* Never NULL: a BLAS routine cannot report a failure, so with no such routine anywhere this aborts. */
void *own_blas_find(const char *name);

#endif
