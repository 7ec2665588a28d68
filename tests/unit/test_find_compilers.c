/* Finding loads nothing, so empty files stand in for libraries. */
#include "tests/unit/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/jit/compilers.h"

static struct compilers found;

static bool lists(const char *tail)
{
    for (int i = 0; i < found.count; i++) {
        const char *path = found.items[i].path, *at = strstr(path, tail);
        if (path[0] == '/' && at && strlen(at) == strlen(tail) && !found.items[i].problem[0])
            return true;
    }
    return false;
}

static void a_name_may_be_a_library_a_folder_or_a_prefix(void **state)
{
    (void)state;
    static const char *const libraries[] = {
        "plain/mine.so",
        "odd [folder]*/libnvrtc.so.11.2",
        "toolkit/lib64/libnvrtc.so.12",
        "conda/targets/x86_64-linux/lib/libnvrtc.so.12",
        "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
        "wheel/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
    };
    for (size_t i = 0; i < COUNT(libraries); i++)
        scratch_write(libraries[i], "");
    compilers_find("plain/mine.so: odd [folder]* ::toolkit:conda:venv:wheel\r\n", &found);
    assert_int_equal(found.count, COUNT(libraries));
    for (size_t i = 0; i < COUNT(libraries); i++)
        assert_true(lists(libraries[i]));
}

static void links_stubs_and_variants_are_not_further_compilers(void **state)
{
    (void)state;
    scratch_write("cuda/lib64/libnvrtc.so.12.4.127", "");
    scratch_write("cuda/lib64/libnvrtc.alt.so.12", "");
    scratch_write("cuda/lib64/stubs/libnvrtc.so", "");
    assert_int_equal(symlink("libnvrtc.so.12.4.127", "cuda/lib64/libnvrtc.so.12"), 0);
    assert_int_equal(symlink("cuda", "cuda-12.4"), 0);
    compilers_find("cuda:cuda-12.4", &found);
    assert_int_equal(found.count, 1);
    assert_true(lists("cuda/lib64/libnvrtc.so.12"));
}

static void a_wrong_name_is_a_problem_and_starts_no_search(void **state)
{
    (void)state;
    scratch_write("empty/readme", "");
    compilers_find("missing:empty", &found);
    assert_int_equal(found.count, 2);
    assert_mentions(found.items[0].problem, "missing: No such file");
    assert_mentions(found.items[1].problem, "holds no libnvrtc.so");
}

static void the_search_follows_the_environment(void **state)
{
    (void)state;
    static const char *const places[][3] = {
        {"CUDA_HOME", "a", "a/lib64/libnvrtc.so.12"},
        {"CONDA_PREFIX", "b", "b/lib/libnvrtc.so.13"},
        {"VIRTUAL_ENV", "c", "c/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"},
        {"LD_LIBRARY_PATH", "nowhere:d", "d/libnvrtc.so.11.2"},
        {"HOME", "e", "e/.local/lib/python3.11/site-packages/nvidia/cu13/lib/libnvrtc.so.13"},
    };
    for (size_t i = 0; i < COUNT(places); i++) {
        setenv(places[i][0], places[i][1], 1);
        scratch_write(places[i][2], "");
    }
    compilers_find(" ", &found);
    for (size_t i = 0; i < COUNT(places); i++)
        assert_true(lists(places[i][2]));
}

static void the_search_passes_over_a_strangers_library(void **state)
{
    (void)state;
    scratch_write("theirs/libnvrtc.so.12", "");
    if (chown("theirs/libnvrtc.so.12", 54321, 54321) != 0)
        skip();
    setenv("CUDA_HOME", "theirs", 1);
    compilers_find(NULL, &found);
    assert_false(lists("theirs/libnvrtc.so.12"));
    compilers_find("theirs", &found);
    assert_true(lists("theirs/libnvrtc.so.12"));
}

static void the_stamp_follows_the_library_and_its_builtins(void **state)
{
    (void)state;
    scratch_write("cuda/libnvrtc.so.12", "one");
    const uint64_t first = compiler_stamp("cuda/libnvrtc.so.12");
    assert_true(compiler_stamp("cuda/libnvrtc.so.12") == first);
    scratch_write("cuda/libnvrtc-builtins.so.12.8", "");
    const uint64_t second = compiler_stamp("cuda/libnvrtc.so.12");
    scratch_write("new", "two");
    assert_int_equal(rename("new", "cuda/libnvrtc.so.12"), 0);
    assert_true(second != first && compiler_stamp("cuda/libnvrtc.so.12") != second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_name_may_be_a_library_a_folder_or_a_prefix),
        scratch_test(links_stubs_and_variants_are_not_further_compilers),
        scratch_test(a_wrong_name_is_a_problem_and_starts_no_search),
        scratch_test(the_search_follows_the_environment),
        scratch_test(the_search_passes_over_a_strangers_library),
        scratch_test(the_stamp_follows_the_library_and_its_builtins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
