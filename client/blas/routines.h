/* The lists of the routines that this library stands in for. exports.c and lapack_exports.c make every
 * spelling of each, and nothing else is exported. */
#pragma once

/* Each gives X(name, NAME, kind, type) for two or four types: dgemm is REAL(X, gemm, GEMM, ...). */
#define REAL(X, name, NAME, kind) X(s##name, S##NAME, kind, GEMMD_F32) X(d##name, D##NAME, kind, GEMMD_F64)
#define COMPLEX(X, name, NAME, kind) \
    X(c##name, C##NAME, kind, GEMMD_CF32) X(z##name, Z##NAME, kind, GEMMD_CF64)
#define EVERY(X, name, NAME, kind) REAL(X, name, NAME, kind) COMPLEX(X, name, NAME, kind)

/* The kind is that of the argument list. */
#define BLAS_ROUTINES(X)                                    \
    EVERY(X, gemm, GEMM, GEMM)                              \
    EVERY(X, gemm_batch_strided, GEMM_BATCH_STRIDED, BATCH) \
    EVERY(X, symm, SYMM, SYMM)                              \
    COMPLEX(X, hemm, HEMM, HEMM)                            \
    EVERY(X, syrk, SYRK, SYRK)                              \
    COMPLEX(X, herk, HERK, HERK)                            \
    EVERY(X, syr2k, SYR2K, SYR2K)                           \
    COMPLEX(X, her2k, HER2K, HER2K)                         \
    EVERY(X, trmm, TRMM, TRMM)                              \
    EVERY(X, trsm, TRSM, TRSM)

/* The kind is the daemon's routine. Its syevd serves syevr too. */
enum { LAPACK_SYEVR = -1 };
#define LAPACK_ROUTINES(X)                 \
    EVERY(X, gesv, GESV, GEMMD_GESV)       \
    EVERY(X, getrf, GETRF, GEMMD_GETRF)    \
    EVERY(X, getrs, GETRS, GEMMD_GETRS)    \
    EVERY(X, getri, GETRI, GEMMD_GETRI)    \
    EVERY(X, posv, POSV, GEMMD_POSV)       \
    EVERY(X, potrf, POTRF, GEMMD_POTRF)    \
    EVERY(X, potrs, POTRS, GEMMD_POTRS)    \
    EVERY(X, potri, POTRI, GEMMD_POTRI)    \
    EVERY(X, trtrs, TRTRS, GEMMD_TRTRS)    \
    EVERY(X, geqrf, GEQRF, GEMMD_GEQRF)    \
    REAL(X, orgqr, ORGQR, GEMMD_ORGQR)     \
    COMPLEX(X, ungqr, UNGQR, GEMMD_ORGQR)  \
    REAL(X, ormqr, ORMQR, GEMMD_ORMQR)     \
    COMPLEX(X, unmqr, UNMQR, GEMMD_ORMQR)  \
    REAL(X, syevd, SYEVD, GEMMD_SYEVD)     \
    COMPLEX(X, heevd, HEEVD, GEMMD_SYEVD)  \
    REAL(X, syevr, SYEVR, LAPACK_SYEVR)    \
    COMPLEX(X, heevr, HEEVR, LAPACK_SYEVR) \
    REAL(X, sygvd, SYGVD, GEMMD_SYGVD)     \
    COMPLEX(X, hegvd, HEGVD, GEMMD_SYGVD)  \
    EVERY(X, gesdd, GESDD, GEMMD_GESDD)    \
    EVERY(X, gelsd, GELSD, GEMMD_GELSD)    \
    EVERY(X, geev, GEEV, GEMMD_GEEV)

#define ROUTINE_ENUMERATOR(name, NAME, kind, type) ROUTINE_##NAME,
enum routine { BLAS_ROUTINES(ROUTINE_ENUMERATOR) LAPACK_ROUTINES(ROUTINE_ENUMERATOR) ROUTINE_COUNT };
#undef ROUTINE_ENUMERATOR

static inline const char *routine_name(enum routine routine)
{
#define ROUTINE_NAME(name, NAME, kind, type) #name,
    static const char *const names[] = {BLAS_ROUTINES(ROUTINE_NAME) LAPACK_ROUTINES(ROUTINE_NAME)};
#undef ROUTINE_NAME
    return names[routine];
}

/* X(interface, symbol, integers, ...). Integers are 32, 64, OWN for whatever the caller's library has, or
 * BARE for that under a name which may not be the library's at all. */
#define FORTRAN_SPELLINGS(X, name, NAME, ...)                                 \
    X(FORTRAN, name##_, OWN, __VA_ARGS__)                                     \
    X(FORTRAN, name##_64_, 64, __VA_ARGS__)         /* OpenBLAS's ILP64 */    \
    X(FORTRAN, scipy_##name##_, 32, __VA_ARGS__)    /* SciPy's wheels */      \
    X(FORTRAN, scipy_##name##_64_, 64, __VA_ARGS__) /* NumPy 2's */           \
    X(FORTRAN, name, BARE, __VA_ARGS__)             /* MKL's, from here on */ \
    X(FORTRAN, NAME, BARE, __VA_ARGS__)                                       \
    X(FORTRAN, name##_64, 64, __VA_ARGS__)                                    \
    X(FORTRAN, NAME##_64, 64, __VA_ARGS__)
#define CBLAS_SPELLINGS(X, name, ...)                  \
    X(CBLAS, cblas_##name, OWN, __VA_ARGS__)           \
    X(CBLAS, cblas_##name##64_, 64, __VA_ARGS__)       \
    X(CBLAS, scipy_cblas_##name, 32, __VA_ARGS__)      \
    X(CBLAS, scipy_cblas_##name##64_, 64, __VA_ARGS__) \
    X(CBLAS, cblas_##name##_64, 64, __VA_ARGS__)
