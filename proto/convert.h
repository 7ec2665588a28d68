/* Packed elements of any type, to and from wide numbers. A complex element is two numbers, real first.
 * Narrowing rounds once, to nearest even; fp8 and integers saturate. Element pointers need no alignment. */
#ifndef GEMMD_PROTO_CONVERT_H
#define GEMMD_PROTO_CONVERT_H

#include "proto/gemmd.h"

void convert_to_doubles(double *to, const void *from, gemmd_type type, size_t count);
void convert_from_doubles(void *to, gemmd_type type, const double *from, size_t count);

/* Between two real types or two complex ones. */
void convert(void *to, gemmd_type to_type, const void *from, gemmd_type from_type, size_t count);

/* Whole numbers wrap, as s32 arithmetic does; a plain cast would be undefined out of range. */
static inline uint32_t wrapped(double whole)
{
    return whole > -0x1p63 && whole < 0x1p63 ? (uint32_t)(int64_t)whole : 0;
}

#endif
