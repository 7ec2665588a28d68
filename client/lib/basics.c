#include <string.h>
#include <sys/param.h>

#include "client/lib/client.h"
#include "proto/convert.h"
#include "proto/dtype.h"

enum { STRUCT_BYTES_MAX = 1 << 16 }; /* a larger size was never set */

const char *gemmd_version(void)
{
    return GEMMD_VERSION;
}

const char *gemmd_last_error(void)
{
    return error_message();
}

const char *gemmd_status_name(gemmd_status status)
{
    return status_name(status);
}

const char *gemmd_type_name(gemmd_type type)
{
    return dtype_name(type);
}

size_t gemmd_type_bytes(gemmd_type type)
{
    return (size_t)dtype_bytes(type);
}

gemmd_status gemmd_convert(void *to, gemmd_type to_type, const void *from, gemmd_type from_type, size_t count)
{
    if (dtype_bytes(to_type) == 0 || dtype_bytes(from_type) == 0)
        return FAIL(GEMMD_ERROR_INVALID, "unknown type %d",
                    (int)(dtype_bytes(to_type) ? from_type : to_type));
    if (dtype_is_complex(to_type) != dtype_is_complex(from_type))
        return FAIL(GEMMD_ERROR_INVALID, "cannot convert %s to %s", dtype_name(from_type),
                    dtype_name(to_type));
    if (count == 0)
        return GEMMD_OK;
    REQUIRE(to);
    REQUIRE(from);
    convert(to, to_type, from, from_type, count);
    return GEMMD_OK;
}

gemmd_status struct_check(const void *theirs, size_t least, const char *name)
{
    if (!theirs)
        return FAIL(GEMMD_ERROR_INVALID, "the %s is NULL", name);
    const size_t size = *(const size_t *)theirs;
    if (size < least || size > STRUCT_BYTES_MAX)
        return FAIL(GEMMD_ERROR_INVALID, "the %s's size is %zu; start it from its INIT macro", name, size);
    return GEMMD_OK;
}

gemmd_status struct_take(void *ours, size_t size, const void *theirs, size_t least, const char *name)
{
    TRY(struct_check(theirs, least, name));
    const size_t given = *(const size_t *)theirs;
    for (size_t at = size; at < given; at++)
        if (((const char *)theirs)[at] != 0)
            return FAIL(GEMMD_ERROR_UNSUPPORTED, "the %s sets a member that libgemmd " GEMMD_VERSION " lacks",
                        name);
    memset(ours, 0, size);
    memcpy(ours, theirs, MIN(given, size));
    *(size_t *)ours = size;
    return GEMMD_OK;
}

void struct_give(void *theirs, const void *ours, size_t size)
{
    const size_t room = *(size_t *)theirs;
    memcpy(theirs, ours, MIN(room, size));
    *(size_t *)theirs = room;
}

gemmd_status result_check(const gemmd_result *result)
{
    return result ? struct_check(result, SIZE_THROUGH(gemmd_result, total_us), "gemmd_result") : GEMMD_OK;
}
