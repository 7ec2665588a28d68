/* LAPACK's routines, as one table. A row gives a routine's Fortran argument list and the shapes of its
 * arrays. Validation, the wire, libgemmd, the CPU device and the drop-in library all read it.
 *
 * A routine writes several arrays in place, and is never tiled or merged, so it is no `struct problem`. */
#pragma once

#include "proto/dtype.h"

/* cuSOLVER counts elements in 32 bits, and cannot be stopped in mid-call. */
enum { LAPACK_ELEMENTS_MAX = 1 << 30, LAPACK_SECONDS_MAX = 20 };

/* The elements of an array that a routine reads, or writes. */
enum lapack_part {
    PART_NONE,
    PART_ALL,
    PART_TRIANGLE,   /* that uplo names, without the diagonal if diag is U */
    PART_M_ROWS,     /* the first m */
    PART_REFLECTORS, /* below the diagonal, in the first k columns */
};

struct lapack_array {
    gemmd_type type;
    int64_t rows, columns; /* both 0 for an array that the call does not use */
    enum lapack_part read, written;
};

extern const struct names lapack_routine_names;

/* Without the letter of the type. */
const char *lapack_name(const gemmd_lapack_call *call);

/* A character for each Fortran argument:
 *   S U T D J   side, uplo, trans, diag, jobz     0 to 3   an array       w W   work and its length
 *   Y m n k     itype and the extents             l        its ld         r R   rwork, for complex types only
 *   a c         alpha; rcond, which is real       i        info           z Z   iwork
 *   X x y       geev's jobvl, which must be N, and its unused vl and ldvl */
const char *lapack_signature(gemmd_routine routine, gemmd_type type);
/* The member for one of S, U, T, D and J, or for one of m, n and k. NULL for any other character. */
char *lapack_letter(const gemmd_lapack_call *call, char argument);
int64_t *lapack_extent(const gemmd_lapack_call *call, char argument);

/* Checks all but the arrays. The functions below need a call that has passed. */
gemmd_status lapack_validate(const gemmd_lapack_call *call);
struct lapack_array lapack_array(const gemmd_lapack_call *call, int index);
/* The rows of one column that lie in the part. */
void lapack_part_rows(const gemmd_lapack_call *call, enum lapack_part part, int64_t rows, int64_t column,
                      int64_t *first, int64_t *end);

/* Real floating-point operations. */
double lapack_flops(const gemmd_lapack_call *call);
/* Estimates, for a processor that multiplies matrices at `flops` operations a second. */
double lapack_host_seconds(const gemmd_lapack_call *call, double flops);
double lapack_gpu_seconds(const gemmd_lapack_call *call, double flops);
/* The host's further time, in panels and vectors, which its threads do not shorten. */
double lapack_serial_seconds(const gemmd_lapack_call *call);
