/* A call of a LAPACK routine, read from its Fortran arguments by the routine's signature. */
#pragma once

#include "client/blas/own_blas.h"
#include "proto/ops/lapack/lapack.h"

/* Enough for heevr's 23 addresses, and the lengths of its three letters. */
enum { LAPACK_WORDS = 26 };

struct lapack_arguments {
    void *words[LAPACK_WORDS];
    double floats[8]; /* see OWN_FLOATS */
};

struct lapack_call {
    int kind; /* as in LAPACK_ROUTINES */
    gemmd_type type;
    bool wide;
    void *function; /* the program's own; may be NULL */
    const struct lapack_arguments *arguments;
    gemmd_lapack_call request; /* set by lapack_call_read. Its pivots are still the caller's. */
};

/* The argument for a character of the signature, or NULL. syevr has these too:
 *   G range     < > vl, vu     ( ) il, iu     t abstol     M m     V z     L ldz     s isuppz */
void *lapack_argument(const struct lapack_call *call, char character);
int64_t lapack_integer(const struct lapack_call *call, char character);
void lapack_set_integer(const struct lapack_call *call, void *array, int64_t index, int64_t value);

/* Whether it needs fewer multiply-adds than `terms`. It reads only the extents, and uses no floats. */
bool lapack_call_is_small(const struct lapack_call *call, uint64_t terms);
/* Whether an integer argument cannot have 64 bits. */
bool lapack_call_is_narrow(const struct lapack_call *call);
/* False for a call that is invalid or empty, a workspace query, gesdd with jobz O, or geev with left vectors.
 */
bool lapack_call_read(struct lapack_call *call);

/* What LAPACK leaves in the first element of each workspace. */
struct lapack_lengths {
    double _Complex answers[3];
};
/* Asks the program's own library. False if that would refuse the caller's workspaces. */
bool lapack_call_has_room(const struct lapack_call *call, struct lapack_lengths *lengths);
/* Sets info to 0, and the workspaces' first elements. */
void lapack_call_succeed(const struct lapack_call *call, const struct lapack_lengths *lengths);

struct returned lapack_invoke(void *function, const struct lapack_arguments *arguments);
