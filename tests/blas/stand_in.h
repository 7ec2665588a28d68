#ifndef GEMMD_TESTS_BLAS_STAND_IN_H
#define GEMMD_TESTS_BLAS_STAND_IN_H

#include <stdint.h>

#if INTEGER_BITS == 64
typedef int64_t integer;
#else
typedef int32_t integer;
#endif

void dgemm_(const char *trans_a, const char *trans_b, const integer *m, const integer *n, const integer *k,
            const double *alpha, const double *a, const integer *lda, const double *b, const integer *ldb,
            const double *beta, double *c, const integer *ldc);
void dpotrf_(const char *triangle, const integer *n, const double *a, const integer *lda, integer *info);
/* Not the BLAS's routine: count times x. */
double sgemm(int count, double x);

#endif
