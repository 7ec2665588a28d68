/* Passes over the part of an array that a LAPACK routine reads or writes. The copy threads share them. */
#pragma once

#include "proto/ops/lapack/lapack.h"

/* Whether what the call reads of the array is finite, and each column's largest element can be squared and
 * summed without scaling. LAPACK scales such matrices, and cuSOLVER does not promise to. */
bool lapack_input_is_in_range(const gemmd_lapack_call *call, int index);
/* Copy the part that the call writes to a packed buffer of the whole array's size, and back. */
void lapack_output_save(const gemmd_lapack_call *call, int index, void *saved);
void lapack_output_restore(const gemmd_lapack_call *call, int index, const void *saved);
/* For routines that check a triangular factor: the number of its first zero diagonal element, from 1, or 0.
 */
int32_t lapack_zero_diagonal(const gemmd_lapack_call *call);
