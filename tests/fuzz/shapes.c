#include "client/kctl/formats/shapes.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct shape_list list;
    if (shapes_parse(data, size, NULL, &list) != GEMMD_OK)
        return 0;
    assert(list.count > 0 && list.count <= SHAPES_MAX);
    for (int i = 0; i < list.count; i++)
        assert(problem_validate(&list.shapes[i].problem) == GEMMD_OK);
    shapes_free(&list);
    return 0;
}
