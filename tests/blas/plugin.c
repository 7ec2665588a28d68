/* A plug-in that calls the BLAS of stand_in.c. */
#include "tests/blas/stand_in.h"

/* C = A A, of order n. The integers lie side by side, so a library that reads too much of one goes wrong. */
void square(int n, const double *a, int64_t lda, double *c)
{
    const integer sizes[] = {n, (integer)lda, -1};
    dgemm_("N", "N", sizes, sizes, sizes, &(double){1}, a, sizes + 1, a, sizes + 1, &(double){0}, c, sizes);
}

double call_namesake(int count, double x)
{
    return sgemm(count, x) + 1;
}

/* A tail call, which leaves the return address of whoever called this. */
void factor(const char *triangle, const integer *n, double *a, const integer *lda, integer *info)
{
    dpotrf_(triangle, n, a, lda, info);
}

/* Calls `other`, the `factor` of a plug-in that may have other integers than this one. Gives what is in info.
 */
int64_t factor_through(void (*other)(const char *, const void *, double *, const void *, void *),
                       const int64_t *n)
{
    int64_t info = -1;
    other("L", n, &(double){4}, n, &info);
    return info;
}

/* The same, directly. */
int64_t factor_directly(const int64_t *n)
{
    int64_t info = -1;
    dpotrf_("L", (const integer *)n, &(double){4}, (const integer *)n, (integer *)&info);
    return info;
}
