/* cuSOLVER and the cuBLAS that it needs, opened at run time. The build does not need their headers, so the
 * prototypes are here, with `void *` for a pointer to any element type and `int` for an enumeration. */
#pragma once

#include "kernels/launch/driver.h"

/* X(member, symbol for real types, for complex ones, parameters after the handle). %c is S, D, C or Z. */
#define CUSOLVER_SAME(X, name, ...) X(name, "cusolverDn%c" #name, "cusolverDn%c" #name, __VA_ARGS__)
#define CUSOLVER_PAIR(X, name, other, ...) X(name, "cusolverDn%c" #name, "cusolverDn%c" #other, __VA_ARGS__)
#define CUSOLVER_FUNCTIONS(X)                                                                                \
    CUSOLVER_SAME(X, getrf_bufferSize, int, int, void *, int, int *)                                         \
    CUSOLVER_SAME(X, getrf, int, int, void *, int, void *, int *, int *)                                     \
    CUSOLVER_SAME(X, getrs, int, int, int, void *, int, int *, void *, int, int *)                           \
    CUSOLVER_SAME(X, potrf_bufferSize, int, int, void *, int, int *)                                         \
    CUSOLVER_SAME(X, potrf, int, int, void *, int, void *, int, int *)                                       \
    CUSOLVER_SAME(X, potrs, int, int, int, void *, int, void *, int, int *)                                  \
    CUSOLVER_SAME(X, potri_bufferSize, int, int, void *, int, int *)                                         \
    CUSOLVER_SAME(X, potri, int, int, void *, int, void *, int, int *)                                       \
    CUSOLVER_SAME(X, geqrf_bufferSize, int, int, void *, int, int *)                                         \
    CUSOLVER_SAME(X, geqrf, int, int, void *, int, void *, void *, int, int *)                               \
    CUSOLVER_PAIR(X, orgqr_bufferSize, ungqr_bufferSize, int, int, int, void *, int, void *, int *)          \
    CUSOLVER_PAIR(X, orgqr, ungqr, int, int, int, void *, int, void *, void *, int, int *)                   \
    CUSOLVER_PAIR(X, ormqr_bufferSize, unmqr_bufferSize, int, int, int, int, int, void *, int, void *,       \
                  void *, int, int *)                                                                        \
    CUSOLVER_PAIR(X, ormqr, unmqr, int, int, int, int, int, void *, int, void *, void *, int, void *, int,   \
                  int *)                                                                                     \
    CUSOLVER_PAIR(X, syevd_bufferSize, heevd_bufferSize, int, int, int, void *, int, void *, int *)          \
    CUSOLVER_PAIR(X, syevd, heevd, int, int, int, void *, int, void *, void *, int, int *)                   \
    CUSOLVER_PAIR(X, sygvd_bufferSize, hegvd_bufferSize, int, int, int, int, void *, int, void *, int,       \
                  void *, int *)                                                                             \
    CUSOLVER_PAIR(X, sygvd, hegvd, int, int, int, int, void *, int, void *, int, void *, void *, int, int *) \
    CUSOLVER_SAME(X, gesvd_bufferSize, int, int, int *)                                                      \
    CUSOLVER_SAME(X, gesvd, signed char, signed char, int, int, void *, int, void *, void *, int, void *,    \
                  int, void *, int, void *, int *)                                                           \
    X(trsm, "cublas%ctrsm_v2", "cublas%ctrsm_v2", int, int, int, int, int, int, void *, void *, int, void *, \
      int)                                                                                                   \
    X(gemm, "cublas%cgemm_v2", "cublas%cgemm_v2", int, int, int, int, int, void *, void *, int, void *, int, \
      void *, void *, int)                                                                                   \
    X(dgmm, "cublas%cdgmm", "cublas%cdgmm", int, int, int, void *, int, void *, int, void *, int)            \
    X(trttp, "cublas%ctrttp", "cublas%ctrttp", int, int, void *, int, void *)                                \
    X(tpttr, "cublas%ctpttr", "cublas%ctpttr", int, int, void *, void *, int)                                \
    X(geam, "cublas%cgeam", "cublas%cgeam", int, int, int, int, void *, void *, int, void *, void *, int,    \
      void *, int)

/* Each returns 0 for success. */
struct cusolver_functions {
#define CUSOLVER_MEMBER(name, real, complex, ...) int (*(name))(void *, __VA_ARGS__);
    CUSOLVER_FUNCTIONS(CUSOLVER_MEMBER)
#undef CUSOLVER_MEMBER
};

#define CUSOLVER_GESVDP                                                                                      \
    void *handle, void *options, int jobz, int thin, int64_t m, int64_t n, int a_type, void *a, int64_t lda, \
        int s_type, void *s, int u_type, void *u, int64_t ldu, int v_type, void *v, int64_t ldv, int type
#define CUSOLVER_GEEV                                                                                  \
    void *handle, void *options, int jobvl, int jobvr, int64_t n, int a_type, void *a, int64_t lda,    \
        int w_type, void *w, int vl_type, void *vl, int64_t ldvl, int vr_type, void *vr, int64_t ldvr, \
        int type

extern struct cusolver {
    void *solver, *blas; /* the two handles */
    CUstream stream;     /* that both work on */
    struct cusolver_functions functions[GEMMD_CF64 + 1];
    /* gesvdp and geev have only the generic interface, which takes options and the type of each array. */
    void *options;
    int (*gesvdp_bufferSize)(CUSOLVER_GESVDP, size_t *device_bytes, size_t *host_bytes);
    int (*gesvdp)(CUSOLVER_GESVDP, void *device, size_t device_bytes, void *host, size_t host_bytes,
                  int *info, double *perturbation);
    int (*geev_bufferSize)(CUSOLVER_GEEV, size_t *device_bytes,
                           size_t *host_bytes); /* NULL in older releases */
    int (*geev)(CUSOLVER_GEEV, void *device, size_t device_bytes, void *host, size_t host_bytes, int *info);
} cusolver;

/* The worker's context must be current. */
gemmd_status cusolver_open(void);
