/* A call of a level-3 routine, whichever interface it came through. */
#pragma once

#include <gemmd.h>
#include <stdbool.h>

#include "client/blas/cost.h"

/* With P = alpha op(A) op(B): */
enum form {
    FORM_GEMM,    /* C = P + beta C, `batch` times */
    FORM_RANK_K,  /* the same on one triangle of C, where B is A */
    FORM_RANK_2K, /* C = P + P' + beta C, on one triangle */
    FORM_SYMM,    /* C = P + beta C, where one triangle stands for the factor on `side` */
    FORM_TRMM,    /* C = P, where the factor on `side` is triangular and the other is C itself */
    FORM_TRSM     /* the same with the inverse of the triangular factor */
};

/* A is always the left factor, whatever the routine's manual calls it. The letters are Fortran's, in either
 * case; any other makes the call invalid. */
struct call {
    enum routine routine;
    gemmd_type type;
    enum form form;
    bool hermitian; /* transposes conjugate, and the diagonal is real */
    char order;     /* R or C */
    char side, uplo, diag;
    char trans_a, trans_b;
    int64_t m, n, k;
    const void *a, *b;
    void *c;
    int64_t lda, ldb, ldc;
    const void *alpha, *beta; /* of `type`, but for HERK's two and HER2K's beta, which are real */
    int64_t batch, stride_a, stride_b, stride_c;
};

/* Completes a call that has only its routine's own arguments, and trans in trans_a. */
struct call call_complete(struct call call);
/* The same call in column-major order. */
struct call call_by_columns(struct call call);
/* One product of the batch. */
struct call call_at(struct call call, int64_t index);

/* By the rules of the reference BLAS. */
bool call_is_valid(const struct call *call);
/* Whether the batch's strides are negative, or let two Cs overlap. */
bool call_has_odd_strides(const struct call *call);

bool letter_is(char letter, char capital);
char letter_capital(char letter);
bool type_is_complex(gemmd_type type);
gemmd_type type_real(gemmd_type type);
double _Complex element_at(const void *data, gemmd_type type, int64_t index);
void element_set(void *data, gemmd_type type, int64_t index, double _Complex value);
double _Complex call_alpha(const struct call *call);
double _Complex call_beta(const struct call *call);
/* Whether A and B are not to be read. */
bool call_only_scales(const struct call *call);
bool call_writes_triangle(const struct call *call);
/* Whether one factor, on `side`, is given by a triangle. */
bool call_reads_triangle(const struct call *call);
/* An element of op(A), or else of op(B), in a column-major call. */
double _Complex call_factor_at(const struct call *call, bool left, int64_t row, int64_t column);

/* Whether the daemon's product writes C itself, with beta applied. */
static inline bool call_is_direct(const struct call *call)
{
    return call->form == FORM_GEMM || call->form == FORM_RANK_K;
}

/* The part of a row or column of C, whichever is contiguous, that the call may read and write. */
struct span {
    int64_t first, end;
};
struct span call_span(const struct call *call, int64_t line);

/* Its operations are counted as the program's own BLAS would do them. */
struct work call_work(const struct call *call);

gemmd_layout call_layout(const struct call *call, char trans);
