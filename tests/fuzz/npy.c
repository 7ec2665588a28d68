#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct array array;
    if (npy_parse(data, size, size % 2 ? GEMMD_E4M3 : GEMMD_TYPE_DEFAULT, &array) == GEMMD_OK)
        assert_array_fits(&array, data, size);
    return 0;
}
