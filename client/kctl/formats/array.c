#include "client/kctl/formats/array.h"

#include <string.h>

#include "proto/dtype.h"
#include "proto/error.h"

gemmd_status array_measure(struct array *array)
{
    int64_t bytes = array->integer_bytes ? array->integer_bytes : dtype_bytes(array->type);
    bool empty = false;
    for (int axis = 0; axis < array->rank; axis++) {
        empty = empty || array->extents[axis] == 0;
        if (array->extents[axis] && __builtin_mul_overflow(bytes, array->extents[axis], &bytes))
            return FAIL(GEMMD_ERROR_INVALID, "the size of its shape overflows 64 bits");
    }
    array->bytes = empty ? 0 : (size_t)bytes;
    return GEMMD_OK;
}

static bool begins(const void *bytes, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

static const char *identify(const unsigned char *bytes, size_t size)
{
    if (size == 0)
        return "the file is empty";
    if (begins(bytes, size, "PK\3\4"))
        return "this is a zip archive, such as .npz or a PyTorch checkpoint (a pickle): save the array with "
               "numpy.save or as safetensors";
    if (size >= 2 && bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5)
        return "this is a pickle, which is code and is never loaded: save the array with numpy.save";
    if (begins(bytes, size, "version https://git-lfs"))
        return "this is a Git LFS pointer, not the data: run 'git lfs pull'";
    if (begins(bytes, size, "\x1f\x8b"))
        return "this is compressed with gzip: decompress it first";
    if (size < 10)
        return "the file is truncated: it is too short for a header";
    return "this is neither a .npy nor a .safetensors file";
}

gemmd_status array_parse(const void *bytes, size_t size, const char *name, gemmd_type hint,
                         struct array *array)
{
    const unsigned char *file = bytes;
    if (begins(bytes, size, "\x93NUMPY"))
        return name ? FAIL(GEMMD_ERROR_INVALID, "a .npy file holds one array, so leave out ':%s'", name)
                    : npy_parse(bytes, size, hint, array);
    if (size > 8 && file[8] == '{' && file[7] == 0)
        return safetensors_parse(bytes, size, name, array);
    return FAIL(GEMMD_ERROR_INVALID, "%s", identify(file, size));
}
