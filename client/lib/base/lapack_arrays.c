#include "client/lib/base/lapack_arrays.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/lib/base/copy_threads.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux's number, which glibc has named only since 2.35 */
#endif

/* Binary exponents. Squares of the elements, and of their rounding errors, stay normal numbers. */
enum { F32_RANGE = 39, F64_RANGE = 450 };

struct pass {
    const gemmd_lapack_call *call;
    struct lapack_array array;
    enum lapack_part part;
    const char *from;
    char *to; /* NULL: the pass checks `from` */
    int64_t from_ld, to_ld;
    atomic_bool *passed;
};

static bool is_single(gemmd_type type)
{
    return type == GEMMD_F32 || type == GEMMD_CF32;
}

static bool is_zero(const char *data, int64_t bytes, gemmd_type type)
{
    for (int64_t at = 0; at < bytes; at += is_single(type) ? 4 : 8)
        if (is_single(type) ? *(const float *)(data + at) != 0 : *(const double *)(data + at) != 0)
            return false;
    return true;
}

/* Works on the 32-bit words that hold exponents. Their order as integers is that of the magnitudes. */
static bool column_passes(const char *data, int64_t bytes, gemmd_type type)
{
    typedef int32_t words __attribute__((vector_size(16)));
    const bool single = is_single(type);
    const int bias = single ? 127 : 1023, shift = single ? 23 : 20, range = single ? F32_RANGE : F64_RANGE;
    const words magnitude = {single ? INT32_MAX : 0, INT32_MAX, single ? INT32_MAX : 0, INT32_MAX};
    const int32_t most = ((bias + range) << shift) - 1;
    const int32_t least = (bias - range) << shift;
    words block, above = {0}, reached = {0};
    int64_t at = 0;
#pragma GCC unroll 4
    for (; at + (int64_t)sizeof block <= bytes; at += sizeof block) {
        memcpy(&block, data + at, sizeof block);
        above |= (block & magnitude) > most;
        reached |= (block & magnitude) > least;
    }
    block = (words){0};
    memcpy(&block, data + at, (size_t)(bytes - at));
    above |= (block & magnitude) > most;
    reached |= (block & magnitude) > least;
    return !(above[0] | above[1] | above[2] | above[3]) &&
           ((reached[0] | reached[1] | reached[2] | reached[3]) || is_zero(data, bytes, type));
}

/* Takes the columns that start between these bytes of the packed array. */
static void pass_range(const void *context, int64_t from, int64_t to)
{
    const struct pass *pass = context;
    const int64_t element = dtype_bytes(pass->array.type), column_bytes = pass->array.rows * element;
    for (int64_t column = howmany(from, column_bytes); column * column_bytes < to; column++) {
        int64_t first, end;
        lapack_part_rows(pass->call, pass->part, pass->array.rows, column, &first, &end);
        const char *source = pass->from + (column * pass->from_ld + first) * element;
        const int64_t bytes = (end - first) * element;
        if (pass->to)
            memcpy(pass->to + (column * pass->to_ld + first) * element, source, (size_t)bytes);
        else if (!column_passes(source, bytes, pass->array.type))
            *pass->passed = false;
    }
}

static bool run_pass(struct pass pass)
{
    atomic_bool passed = true;
    pass.passed = &passed;
    if (pass.part != PART_NONE && (pass.to || pass.array.type != GEMMD_S32))
        copy_threads_run(pass_range, &pass,
                         pass.array.rows * pass.array.columns * dtype_bytes(pass.array.type));
    return passed;
}

bool lapack_input_is_in_range(const gemmd_lapack_call *call, int index)
{
    const struct lapack_array array = lapack_array(call, index);
    return run_pass(
        (struct pass){call, array, array.read, call->arrays[index].data, .from_ld = call->arrays[index].ld});
}

static void populate(const void *array, int64_t from, int64_t to)
{
    const uintptr_t start = (uintptr_t)array + (uintptr_t)from, skew = start % (uintptr_t)getpagesize();
    madvise((void *)(start - skew), (size_t)(to - from) + skew, MADV_POPULATE_WRITE);
}

void lapack_output_save(const gemmd_lapack_call *call, int index, void *saved)
{
    const struct lapack_array array = lapack_array(call, index);
    /* A pure output is often fresh memory, where a read and then a write would fault twice on each page. */
    if (array.written && !array.read && call->arrays[index].ld == array.rows && array.columns > 1)
        copy_threads_run(populate, call->arrays[index].data,
                         array.rows * array.columns * dtype_bytes(array.type));
    run_pass((struct pass){call, array, array.written, call->arrays[index].data, saved,
                           call->arrays[index].ld, .to_ld = array.rows});
}

void lapack_output_restore(const gemmd_lapack_call *call, int index, const void *saved)
{
    const struct lapack_array array = lapack_array(call, index);
    run_pass((struct pass){call, array, array.written, saved, call->arrays[index].data, array.rows,
                           .to_ld = call->arrays[index].ld});
}

int32_t lapack_zero_diagonal(const gemmd_lapack_call *call)
{
    const bool checks = call->routine == GEMMD_GETRI || call->routine == GEMMD_POTRI ||
                        (call->routine == GEMMD_TRTRS && call->diag == 'N');
    const int64_t element = dtype_bytes(call->type);
    for (int32_t i = 0; checks && i < call->n; i++)
        if (is_zero((char *)call->arrays[0].data + i * (call->arrays[0].ld + 1) * element, element,
                    call->type))
            return i + 1;
    return 0;
}
