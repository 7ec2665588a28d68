#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct array array;
    if (safetensors_parse(data, size, "w", &array) == GEMMD_OK)
        assert_array_fits(&array, data, size);
    if (array_parse(data, size, NULL, GEMMD_TYPE_DEFAULT, &array) == GEMMD_OK)
        assert_array_fits(&array, data, size);
    return 0;
}
