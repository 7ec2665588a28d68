#include "tests/unit/scratch.h"

#include <stdio.h>

#include "kernels/jit/flags.h"
#include "kernels/jit/target.h"
#include "proto/error.h"

static const char *parsed(const char *text)
{
    static char names[1024];
    struct arch_list list;
    if (arch_list_parse(text, &list) != GEMMD_OK)
        fail_msg("'%s' was refused: %s", text, error_message());
    int used = snprintf(names, sizeof names, "%s", list.native ? " native" : "");
    for (int i = 0; i < list.count; i++)
        used += snprintf(names + used, sizeof names - (size_t)used, " %s", target_name(list.targets[i]).text);
    return used ? names + 1 : "";
}

static struct target target(const char *text)
{
    struct target named = {0};
    assert_int_equal(target_parse(text, &named), GEMMD_OK);
    return named;
}

static void every_spelling_of_a_list_means_the_same(void **state)
{
    (void)state;
    static const char *const spellings[] = {"8.9 9.0a",        "8.9;9.0a",           "89,90a",
                                            "sm_89 sm_90a",    "SM_89, Compute_90A", "  8.9 ;; 9.0A ",
                                            "8.9\r\n9.0a\r\n", "8.9\t9.0a,",         "8.9 89 9.0a sm_90a 8.9",
                                            "sm89 sm90a",      "8.9 9.0a+PTX",       "\uFEFF8.9 9.0a"};
    for (size_t i = 0; i < COUNT(spellings); i++)
        assert_string_equal(parsed(spellings[i]), "sm_89 sm_90a");
}

static void ptx_families_and_native_are_understood(void **state)
{
    (void)state;
    assert_string_equal(parsed("9.0+PTX"), "sm_90 compute_90");
    assert_string_equal(parsed("8.0 + ptx 8.6"), "sm_80 compute_80 sm_86");
    assert_string_equal(parsed("compute_75"), "sm_75 compute_75");
    assert_string_equal(parsed("10.0f 100F 12.0 121a"), "sm_100f sm_120 sm_121a");
    assert_string_equal(parsed(" Native "), "native");
    assert_string_equal(parsed("8.0,NATIVE"), "native sm_80");
}

static void a_blank_list_limits_nothing(void **state)
{
    (void)state;
    static const char *const blanks[] = {NULL, "", "  \t\r\n"};
    struct arch_list list;
    for (size_t i = 0; i < COUNT(blanks); i++) {
        assert_int_equal(arch_list_parse(blanks[i], &list), GEMMD_OK);
        assert_true(arch_list_is_empty(&list));
    }
}

static void a_bad_item_is_quoted(void **state)
{
    (void)state;
    static const char *const items[] = {"9",           "9.0x",
                                        "8.9a",        "9.0f",
                                        "12",          "9.",
                                        ".9",          "9.00",
                                        "8.10",        "090",
                                        "9000",        "sm_",
                                        "9.0+",        "+PTXes",
                                        "-9.0",        "9.0aa",
                                        "9a",          "9.0.1",
                                        "hopper",      "natives",
                                        "9.0+ptx+ptx", "99999999999999999999"};
    for (size_t i = 0; i < COUNT(items); i++) {
        char text[64], quoted[64];
        snprintf(text, sizeof text, "8.0,%s;8.6", items[i]);
        snprintf(quoted, sizeof quoted, "'%s'", items[i]);
        struct arch_list list;
        assert_int_equal(arch_list_parse(text, &list), GEMMD_ERROR_INVALID);
        assert_mentions(error_message(), quoted);
    }
}

static void a_list_has_limits(void **state)
{
    (void)state;
    char text[2 * ARCH_LIST_TEXT_MAX] = "";
    struct arch_list list;
    for (int i = 0; i <= ARCH_LIST_MAX; i++)
        snprintf(text + strlen(text), 8, "%d ", 50 + i);
    assert_int_equal(arch_list_parse(text, &list), GEMMD_ERROR_INVALID);
    assert_mentions(error_message(), "at most 32");
    memset(text, ' ', ARCH_LIST_TEXT_MAX);
    assert_int_equal(arch_list_parse(text, &list), GEMMD_ERROR_INVALID);
}

static void one_target_is_one(void **state)
{
    (void)state;
    static const char *const others[] = {"", "native", "8.0 8.6", "8.0+PTX"};
    struct target named;
    for (size_t i = 0; i < COUNT(others); i++)
        assert_int_equal(target_parse(others[i], &named), GEMMD_ERROR_INVALID);
    assert_string_equal(target_name(target(" 9.0A ")).text, "sm_90a");
    assert_string_equal(target_name(target("compute_80")).text, "compute_80");
}

static void a_target_runs_only_where_nvidia_says(void **state)
{
    (void)state;
    static const struct {
        const char *target;
        int cc;
        int runs;
    } cases[] = {{"8.0", 86, 1},    {"8.6", 89, 1},    {"8.9", 86, 0},         {"8.0", 90, 0},
                 {"9.0a", 90, 1},   {"9.0a", 100, 0},  {"10.0a", 103, 0},      {"10.0f", 103, 1},
                 {"10.0f", 101, 0}, {"10.0f", 120, 0}, {"compute_75", 120, 1}, {"compute_90", 89, 0},
                 {"8.7", 89, 0},    {"8.7", 87, 1}};
    for (size_t i = 0; i < COUNT(cases); i++)
        if (target_runs_on(target(cases[i].target), cases[i].cc) != cases[i].runs)
            fail_msg("%s on %d", cases[i].target, cases[i].cc);
}

static bool has_flag(struct flags flags, const char *flag)
{
    for (int i = 0; i < flags.count; i++)
        if (strcmp(flags.items[i], flag) == 0)
            return true;
    return false;
}

static void flags_name_the_target_and_follow_the_version(void **state)
{
    (void)state;
    assert_true(has_flag(flags_for_nvrtc(target("8.6"), 11080), "--gpu-architecture=sm_86"));
    assert_true(has_flag(flags_for_nvcc(target("9.0a")), "-gencode=arch=compute_90a,code=sm_90a"));
    assert_false(has_flag(flags_for_nvrtc(target("9.0a"), cuda_from_text("12.8.93")), "--no-cache"));
    assert_true(has_flag(flags_for_nvrtc(target("9.0a"), cuda_from_text("12.9.41")), "--no-cache"));
    assert_true(has_flag(flags_for_nvrtc(target("9.0a"), cuda_from_text("12.10.1")), "--no-cache"));
    assert_true(has_flag(flags_for_nvrtc(target("9.0a"), cuda_from_text("13.0.88")), "--no-cache"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_list_means_the_same),
        cmocka_unit_test(ptx_families_and_native_are_understood),
        cmocka_unit_test(a_blank_list_limits_nothing),
        cmocka_unit_test(a_bad_item_is_quoted),
        cmocka_unit_test(a_list_has_limits),
        cmocka_unit_test(one_target_is_one),
        cmocka_unit_test(a_target_runs_only_where_nvidia_says),
        cmocka_unit_test(flags_name_the_target_and_follow_the_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
