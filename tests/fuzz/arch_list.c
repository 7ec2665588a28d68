#include "kernels/jit/target.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    struct arch_list list;
    struct target again;
    if (arch_list_parse(text, &list) == GEMMD_OK) {
        for (int i = 0; i < list.count; i++) {
            const struct target_text name = target_name(list.targets[i]);
            assert(target_parse(name.text, &again) == GEMMD_OK && target_equal(again, list.targets[i]));
        }
    }
    free(text);
    return 0;
}
