/* Each kernel has one name. Stored tunings hold them, so a release's names must keep their meaning. */
#include "tests/unit/planner_support.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/core/name.h"
#include "kernels/families/table.h"
#include "kernels/plan/planner.h"

/* Stored beside each name, so this text never changes. */
static unsigned digest_of(const struct kernel_spec *s)
{
    char text[256];
    snprintf(text, sizeof text, "%s %d %d %d %d%d %dx%d %d %dx%d %d %d %d%d%d %d %d %d %d %d %d",
             s->family->name, s->input, s->tf32, s->swapped, s->x_k_major, s->y_k_major, s->tile_m, s->tile_n,
             s->stages, s->cluster_m, s->cluster_n, s->split, s->blocks_per_sm, s->stream_k, s->pingpong,
             s->direct, s->output, s->c_type, s->bias_type, s->scaled, s->activation, s->form);
    return XXH32(text, strlen(text), 0) & 0xffff;
}

/* The file is the whole catalogue, over every architecture. */
static void every_name_of_0_1_0_keeps_its_meaning(void **state)
{
    (void)state;
    FILE *file = fopen("tests/data/kernel-names-0.1.0.txt", "r");
    assert_non_null(file);
    char name[KERNEL_NAME_MAX], stored[5], digest[5];
    int count = 0;
    for (; fscanf(file, "%127s %4s", name, stored) == 2; count++) {
        struct kernel_spec spec;
        if (spec_parse(name, &spec) != GEMMD_OK)
            fail_msg("%s", error_message());
        snprintf(digest, sizeof digest, "%04x", digest_of(&spec));
        if (strcmp(digest, stored) != 0)
            fail_msg("%s now means another kernel", name);
    }
    fclose(file);
    assert_int_equal(count, 1799);
}

static void require_round_trip(const char *name)
{
    struct kernel_spec spec;
    struct kernel_recipe recipe;
    char again[KERNEL_NAME_MAX];
    require_ok(spec_parse(name, &spec));
    require_ok(kernel_recipe(name, &recipe));
    spec_name(&spec, again);
    require(strcmp(name, again) == 0 && recipe.define_count <= RECIPE_DEFINES_MAX);
}

/* An edit may happen to spell another kernel, but never a second name for one. */
static void check_name_and_its_typos(const char *name, void *gpu)
{
    static const char letters[] = "0123456789_xrcsf -;";
    snprintf(subject, sizeof subject, "%s", name);
    require_round_trip(name);
    require_ok(kernel_fits(name, gpu));
    for (int round = 0; round < 8; round++) {
        const int at = (int)below((int64_t)strlen(name)), added = (int)below(2), dropped = (int)below(2);
        snprintf(subject, sizeof subject, "%.*s%.*s%s", at, name, added, letters + below(sizeof letters - 1),
                 name + at + dropped);
        if (kernel_describe(subject, &(struct kernel_info){0}) == GEMMD_OK)
            require_round_trip(subject);
    }
}

static void each_kernel_has_exactly_one_name(void **state)
{
    (void)state;
    struct gpu gpus[] = {gpu_nominal(90, HOPPER_FEATURES), gpu_nominal(86, FEATURE_MMA_F16 | FEATURE_MMA),
                         gpu_nominal(75, FEATURE_MMA_F16), gpu_nominal(61, 0)};
    for (size_t i = 0; i < COUNT(gpus); i++)
        for (enum catalogue_part part = CATALOGUE_COMMON; part <= CATALOGUE_ALL; part++)
            catalogue_list(&gpus[i], part, check_name_and_its_typos, &gpus[i]);
}

static void text_that_names_no_kernel_is_refused(void **state)
{
    (void)state;
    char endless[4 * KERNEL_NAME_MAX] = "sm90_";
    memset(endless + 5, '1', sizeof endless - 6);
    const char *const names[] = {
        "",
        "sm90",
        endless,
        "SM90_bf16_rc_bf16_128x128x64_1x1_s4",
        "sm90_bf16_rc_bf16_0128x128x64_1x1_s4",
        "sm90_bf16_rc_bf16_128x128x32_1x1_s4",
        "sm90_bf16_rc_bf16_0x0x64_0x0_s0",
        "sm90_bf16_rc_bf16_128x128x64_3x1_s4",
        "sm90_bf16_rc_bf16_128x128x64_1x1_s16",
        "sm90_bf16_rc_bf16_128x128x64_1x1_s4_by0",
        "sm90_bf16_rc_bf16_4294967424x128x64_1x1_s4",
        "sm90_bf16_rc_bf16_128x128x64_1x1_s4_relu_swap",
        "sm90_bf16_rc_bf16_128x128x64_1x1_s4 -DX=1",
        "sm80_s32_rc_s32_64x64x32_s3",
        "sm80_cf64_cc_cf64_256x16x8_s2",
        "portable_cf32_cf32_16x16x16_relu",
        "repack_copy_3",
    };
    struct kernel_recipe recipe;
    for (size_t i = 0; i < COUNT(names); i++)
        if (kernel_recipe(names[i], &recipe) == GEMMD_OK)
            fail_msg("'%s' was taken", names[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_name_of_0_1_0_keeps_its_meaning),
        cmocka_unit_test(each_kernel_has_exactly_one_name),
        cmocka_unit_test(text_that_names_no_kernel_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
