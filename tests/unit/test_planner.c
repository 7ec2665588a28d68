/* Any valid problem gets a plan that its GPU can launch and that stays inside its operands and workspace. */
#include "tests/unit/planner_support.h"

#include "kernels/core/name.h"
#include "kernels/families/helpers/helper_params.h"
#include "kernels/families/sm90/sm90_params.h"
#include "kernels/families/table.h"
#include "kernels/plan/planner.h"
#include "proto/wire/request.h"

struct trial {
    struct problem problem;
    struct gpu gpu;
    struct preference limits;
    struct plan plan;
    int laid_out[64]; /* by place in the table of families */
};

static struct trial trial;

static void draw(int side_bits, int k_bits, int batch_bits)
{
    trial.problem = any_problem(side_bits, k_bits, batch_bits);
    trial.gpu = any_gpu();
    if (one_in(2))
        pack_weights(&trial.problem, &trial.gpu);
    trial.limits = (struct preference){.max_sms = any_max_sms(&trial.gpu)};
    set_subject(&trial.problem, &trial.gpu, trial.limits.max_sms, "the planner's choice");
}

/* Workspace areas are laid end to end, so each reaches as far as the next address that the plan uses. */
static uint64_t room_at(const struct plan_patch *patch)
{
    if (patch->source != PLAN_WORKSPACE)
        return (uint64_t)problem_operand_bytes(&trial.problem, patch->source) - patch->offset;
    uint64_t end = trial.plan.workspace_bytes;
    for (uint32_t i = 0; i < trial.plan.launch_count; i++)
        for (uint32_t j = 0; j < trial.plan.launches[i].patch_count; j++) {
            const struct plan_patch *other = &trial.plan.launches[i].patches[j];
            if (other->source == PLAN_WORKSPACE && other->offset > patch->offset && other->offset < end)
                end = other->offset;
        }
    require(patch->offset < end && patch->offset % PLAN_WORKSPACE_ALIGNMENT == 0);
    return end - patch->offset;
}

static uint64_t room_for(const struct plan_launch *launch, size_t field)
{
    for (uint32_t i = 0; i < launch->patch_count; i++)
        if (launch->patches[i].kind == PATCH_POINTER && launch->patches[i].at == field)
            return room_at(&launch->patches[i]);
    return 0;
}

/* The driver's rules for cuTensorMapEncodeTiled, and the last byte that the map reaches. */
static void check_map(const struct plan_patch *patch)
{
    const struct tensor_map *map = &patch->map;
    const uint64_t size = map->data_type == 0 ? 1 : map->data_type == 1 ? 2 : map->data_type == 4 ? 8 : 4;
    uint64_t reach = map->extents[0] * size;
    for (uint32_t i = 0; i < map->rank; i++) {
        require(map->extents[i] >= 1 && map->extents[i] <= INT32_MAX && map->box[i] >= 1 &&
                map->box[i] <= 256);
        require(i == 0 || (map->strides[i - 1] % 16 == 0 && map->strides[i - 1] < UINT64_C(1) << 40));
        reach += i ? (map->extents[i] - 1) * map->strides[i - 1] : 0;
    }
    require(map->box[0] * size % 16 == 0 && (!map->swizzle || map->box[0] * size <= 16U << map->swizzle));
    require(reach <= room_at(patch));
}

static void check_repack(const struct plan_launch *launch, const struct kernel_spec *spec)
{
    struct repack_params params;
    memcpy(&params, launch->parameters, sizeof params);
    for (size_t i = 0; i < COUNT(params.jobs); i++) {
        const struct repack_job *job = &params.jobs[i];
        if (job->tiles == 0)
            continue;
        const uint64_t per_batch = (uint64_t)job->tiles_across * job->tiles_down,
                       batches = job->tiles / per_batch;
        const uint64_t copies = (spec->form == FORM_SPLIT ? SPLIT_PARTS : 1) * (job->embed ? 2 : 1);
        require(job->tiles % per_batch == 0 && (batches == 1 || batches == (uint64_t)trial.problem.batch));
        require(batches * copies * job->lines * job->pitch <=
                room_for(launch, offsetof(struct repack_params, jobs[0].to) + i * sizeof *job));
    }
}

static void check_stream_k(const struct plan_launch *launch, const struct kernel_spec *spec)
{
    struct sm90_params params;
    memcpy(&params, launch->parameters, sizeof params);
    const uint64_t blocks = (uint64_t)params.gemm.schedule.sharing_units * launch->cluster;
    require(launch->grid[0] == params.gemm.schedule.units * launch->cluster);
    const struct geometry g = spec_geometry(spec);
    require(2 * blocks * spec->tile_m * spec->tile_n * dtype_bytes(dtype_accumulator(spec->input)) /
                g.expansion <=
            room_for(launch, offsetof(struct sm90_params, partials)));
    require(blocks * g.warps_m * g.warps_n * 8 <= room_for(launch, offsetof(struct sm90_params, counters)));
}

static void check_reduction(const struct plan_launch *launch, const struct kernel_spec *spec)
{
    struct reduce_params params;
    memcpy(&params, launch->parameters, sizeof params);
    require((uint64_t)params.elements * params.slices * dtype_bytes(spec->input) <=
            room_for(launch, offsetof(struct reduce_params, partials)));
}

static void check_launch(const struct plan_launch *launch)
{
    const int max_sms = trial.limits.max_sms;
    struct kernel_spec spec;
    require_ok(spec_parse(launch->kernel, &spec));
    require_ok(kernel_fits(launch->kernel, &trial.gpu));
    require(launch->grid[0] >= 1 && launch->grid[0] <= INT32_MAX && launch->grid[0] % launch->cluster == 0);
    require(max_sms == 0 || max_sms >= trial.gpu.sm_count || launch->grid[0] <= (uint32_t)max_sms);
    require(launch->block[0] <= 1024 && launch->shared_bytes <= (uint32_t)trial.gpu.shared_per_block);
    require(!launch->dependent || trial.gpu.target_sm >= 90);
    for (uint32_t i = 0; i < launch->patch_count; i++)
        if (launch->patches[i].kind == PATCH_TENSOR_MAP)
            check_map(&launch->patches[i]);
    if (strcmp(spec.family->name, "repack") == 0)
        check_repack(launch, &spec);
    else if (strcmp(spec.family->name, "reduce") == 0)
        check_reduction(launch, &spec);
    else if (spec.stream_k)
        check_stream_k(launch, &spec);
    for (int i = 0; families[i]; i++)
        trial.laid_out[i] += families[i] == spec.family;
}

static void check_plan(const struct preference *choice)
{
    struct preference wanted = choice ? *choice : trial.limits;
    wanted.max_sms = trial.limits.max_sms;
    require_ok(planner_lay_out(&trial.problem, &trial.gpu, &wanted, &trial.plan));
    set_subject(&trial.problem, &trial.gpu, trial.limits.max_sms, trial.plan.kernel);
    require_ok(plan_validate(&trial.plan, &trial.problem));
    for (int id = 0; id < GEMM_OPERAND_COUNT; id++) {
        require(trial.plan.alignment[id] <= (uint32_t)trial.problem.operands[id].alignment);
        const bool has_twin = id <= OPERAND_B && symmetry_is_square(&trial.problem);
        require(has_twin || (trial.plan.alignment[id] != 0) == problem_uses(&trial.problem, id));
    }
    for (uint32_t i = 0; i < trial.plan.launch_count; i++)
        check_launch(&trial.plan.launches[i]);
}

static void any_problem_gets_a_sound_plan_on_any_gpu(void **state)
{
    (void)state;
    for (int round = 0; round < 6000; round++) {
        if (round % 4)
            draw(14, 16, 8);
        else
            draw(31, 31, 31);
        if (round % 5 == 0)
            make_symmetric(&trial.problem);
        check_plan(NULL);
        const struct preference retraced = {.max_sms = trial.limits.max_sms, .retraced = true};
        if (strncmp(trial.plan.kernel, "sm90", strlen("sm90")) == 0 &&
            planner_lay_out(&trial.problem, &trial.gpu, &retraced, &trial.plan) == GEMMD_OK)
            check_plan(&retraced);
    }
    for (int i = 0; families[i]; i++) /* test_groups.c plans the layers */
        if (!trial.laid_out[i] && families[i]->why_unbuildable && !strstr(families[i]->source, "/layers/"))
            fail_msg("no plan used %s", families[i]->name);
}

/* No candidate can be quicker than memory delivers A and B, less what overlaps the launch before. */
static double least_possible_microseconds(void)
{
    const struct problem *p = &trial.problem;
    const double size = dtype_bytes(p->operands[OPERAND_A].type);
    const double b_size = dtype_is_packed(p->operands[OPERAND_B].type) ? 0.5 : size;
    const double bytes = ((double)p->m * size + !p->symmetry * (double)p->n * b_size) * (double)p->k;
    return 0.9 * bytes / trial.gpu.memory_gbs / 1000 - 3;
}

static void check_candidate(const struct candidate *candidate, const char *refusal, void *count)
{
    set_subject(&trial.problem, &trial.gpu, trial.limits.max_sms, candidate->choice.kernel);
    if (refusal) {
        require(refusal[0]);
        return;
    }
    require(candidate->microseconds > 0 && candidate->microseconds >= least_possible_microseconds());
    ++*(int *)count;
    check_plan(&candidate->choice);
    require(strcmp(trial.plan.kernel, candidate->choice.kernel) == 0);
}

static void every_candidate_lays_out_and_has_a_possible_estimate(void **state)
{
    (void)state;
    for (int round = 0; round < 500; round++) {
        draw(14, 18, 6);
        if (round % 5 == 0)
            make_symmetric(&trial.problem);
        int count = 0;
        planner_candidates(&trial.problem, &trial.gpu, &trial.limits, check_candidate, &count);
        require(count > 0);
    }
}

/* Tuning stores a choice, and the worker plans from it. */
static void a_stored_choice_gives_the_same_launches(void **state)
{
    (void)state;
    static struct plan first;
    for (int round = 0; round < 500; round++) {
        draw(14, 18, 6);
        struct candidate chosen;
        require_ok(planner_choose(&trial.problem, &trial.gpu, &trial.limits, &chosen));
        require_ok(planner_lay_out(&trial.problem, &trial.gpu, &trial.limits, &first));
        check_plan(&chosen.choice);
        require(first.launch_count == trial.plan.launch_count &&
                first.workspace_bytes == trial.plan.workspace_bytes);
        for (uint32_t i = 0; i < first.launch_count; i++)
            require(strcmp(first.launches[i].kernel, trial.plan.launches[i].kernel) == 0 &&
                    first.launches[i].grid[0] == trial.plan.launches[i].grid[0]);
    }
}

static void a_plan_that_may_copy_nothing_launches_no_helper_before_its_product(void **state)
{
    (void)state;
    for (int round = 0; round < 1000; round++) {
        draw(15, 15, 4);
        if (dtype_is_packed(trial.problem.operands[OPERAND_B].type)) /* whose kernels need an aligned A */
            continue;
        require_ok(planner_lay_out(&trial.problem, &trial.gpu, &(struct preference){.no_copies = true},
                                   &trial.plan));
        require(trial.plan.launch_count == 0 ||
                strcmp(trial.plan.launches[0].kernel, trial.plan.kernel) == 0);
    }
}

static void note_slices(const struct candidate *candidate, const char *refusal, void *sought)
{
    struct preference *choice = sought;
    if (!refusal && strcmp(candidate->choice.kernel, choice->kernel) == 0)
        choice->slices = candidate->choice.slices;
}

static void slices_leave_room_for_their_reduction_unless_the_kernel_is_named(void **state)
{
    (void)state;
    const struct problem deep = problem_make(GEMMD_BF16, 256, 256, 8192);
    const struct gpu gpu = gpu_nominal(90, FEATURE_MMA_F16 | FEATURE_MMA | FEATURE_WGMMA);
    const struct preference stored = {.kernel = "sm90_bf16_rr_f32_64x64x64_1x1_s13", .slices = 8};
    struct candidate chosen;
    assert_int_equal(planner_choose(&deep, &gpu, &stored, &chosen), GEMMD_OK);
    assert_string_equal(chosen.choice.kernel, stored.kernel);

    struct preference roomy = {.kernel = "sm90_bf16_rr_f32_64x64x64_1x1_s12"};
    planner_candidates(&deep, &gpu, NULL, note_slices, &roomy);
    assert_int_equal(roomy.slices, 8);
}

/* 131072 terms of -128 * -128 reach 2^31. */
static void require_exact_s8_sums(const struct preference *choice)
{
    check_plan(choice);
    for (const struct plan_launch *launch = trial.plan.launches;
         launch < trial.plan.launches + trial.plan.launch_count; launch++) {
        struct kernel_spec spec;
        struct gemm_params params;
        require_ok(spec_parse(launch->kernel, &spec));
        if (!spec_multiplies(&spec))
            continue;
        const bool mapped = launch->parameter_bytes == sizeof(struct sm90_params);
        memcpy(&params, launch->parameters + (mapped ? offsetof(struct sm90_params, gemm) : 0),
               sizeof params);
        const int64_t longest = (int64_t)share_begin(params.schedule.steps, params.schedule.slices, 1) *
                                spec_geometry(&spec).tile_k;
        require(trial.problem.k < 131072 || longest < 131072);
    }
}

static void name_for_deep_s8(const struct candidate *candidate, const char *refusal, void *count)
{
    /* Split-K needs a cluster for each slice, and so may be refused under a limit of SMs. */
    if (refusal || (trial.limits.max_sms && strstr(candidate->choice.kernel, "split_k")))
        return;
    ++*(int *)count;
    require_exact_s8_sums(&candidate->choice);
}

static void s8_sums_cannot_wrap_on_the_way_to_a_float(void **state)
{
    (void)state;
    static const int64_t depths[] = {131071, 131072, 140000, 261889, 1 << 27, PROBLEM_EXTENT_MAX};
    int named = 0;
    for (size_t round = 0; round < 20 * COUNT(depths); round++) {
        draw(1, 1, 1);
        const int64_t m = any_extent(8), n = any_extent(8);
        struct problem shallow = problem_make(GEMMD_S8, m, n, 4096);
        trial.problem = problem_make(GEMMD_S8, m, n, depths[round % COUNT(depths)]);
        shallow.operands[OPERAND_D].type = trial.problem.operands[OPERAND_D].type = GEMMD_F32;
        require_ok(problem_validate(&shallow) || problem_validate(&trial.problem));
        require_exact_s8_sums(NULL);
        require_exact_s8_sums(&(struct preference){.slices = 2});
        planner_candidates(&shallow, &trial.gpu, &trial.limits, name_for_deep_s8, &named);
        planner_candidates(&trial.problem, &trial.gpu, &trial.limits, name_for_deep_s8, &named);
    }
    assert_true(named > 1000);
}

static void with_nothing_to_multiply_only_the_epilogue_runs(void **state)
{
    (void)state;
    for (int round = 0; round < 300; round++) {
        draw(10, 10, 4);
        trial.problem.k *= round % 3 != 0;
        trial.problem.alpha[0] = round % 3 != 1;
        trial.problem.m *= round % 3 != 2;
        require_ok(problem_validate(&trial.problem));
        check_plan(NULL);
        require(trial.plan.launch_count == (trial.problem.m ? 1 : 0) && trial.plan.workspace_bytes == 0);
    }
}

static void the_pitch_of_a_single_row_does_not_matter(void **state)
{
    (void)state;
    trial.limits = (struct preference){0};
    trial.gpu = gpu_nominal(90, HOPPER_FEATURES);
    trial.problem = problem_make(GEMMD_F16, 1, 65536, 64);
    trial.problem.operands[OPERAND_D].ld = INT64_C(1) << 39;
    require_ok(problem_validate(&trial.problem));
    check_plan(&(struct preference){.kernel = "sm90_f16_rr_f16_64x128x64_1x1_s8"});
}

static struct plan hopper_plan(gemmd_type type, int64_t m, int64_t n, int64_t k)
{
    const struct gpu gpu = gpu_nominal(90, HOPPER_FEATURES);
    struct problem problem = problem_make(type, m, n, k);
    struct plan plan;
    problem.operands[OPERAND_B].layout = GEMMD_COLUMN_MAJOR;
    problem.operands[OPERAND_B].ld = 0;
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    assert_int_equal(planner_lay_out(&problem, &gpu, NULL, &plan), GEMMD_OK);
    return plan;
}

static void few_rows_take_their_weights_through_most_sms_at_any_width(void **state)
{
    (void)state;
    for (int64_t n = 2048; n <= 16384; n += 328) {
        const struct plan plan = hopper_plan(GEMMD_BF16, 48, n, 6144);
        assert_in_range(plan.launches[0].grid[0], 100, 396);
    }
}

static void shallow_and_small_products_of_narrow_types_take_one_launch_without_tma(void **state)
{
    (void)state;
    const struct plan plans[] = {hopper_plan(GEMMD_S8, 16, 30000, 16), hopper_plan(GEMMD_F16, 101, 499, 131)};
    for (size_t i = 0; i < COUNT(plans); i++) {
        assert_int_equal(plans[i].launch_count, 1);
        assert_memory_equal(plans[i].kernel, "narrow_", strlen("narrow_"));
    }
}

static void the_larger_operand_of_f32_is_not_copied(void **state)
{
    (void)state;
    enum { FEW = 128, MANY = 32768, DEPTH = 4096 };
    const struct plan plans[] = {hopper_plan(GEMMD_F32, MANY, FEW, DEPTH),
                                 hopper_plan(GEMMD_F32, FEW, MANY, DEPTH),
                                 hopper_plan(GEMMD_CF32, MANY, FEW, DEPTH)};
    for (size_t i = 0; i < COUNT(plans); i++)
        assert_in_range(plans[i].workspace_bytes, 1, (uint64_t)MANY * DEPTH);
}

static void an_outer_product_of_cf64_avoids_the_tile_that_lost_its_race(void **state)
{
    (void)state;
    assert_null(strstr(hopper_plan(GEMMD_CF64, 3081, 8290, 1).kernel, "sm90_cf64_rc_cf64_64x128"));
}

static void a_choice_that_cannot_run_says_why(void **state)
{
    (void)state;
    static const struct {
        struct preference choice;
        const char *why;
    } cases[] = {
        {{.kernel = "sm90_f16_rc_f16_128x128x64_1x1_s4"}, "another type"},
        {{.kernel = "sm90_bf16_rc_f32_128x128x64_1x1_s4"}, "output type"},
        {{.kernel = "sm90_bf16_rc_bf16_128x128x64_4x4_s4_stream_k", .max_sms = 15},
         "more SMs than are allowed"},
        {{.kernel = "sm90_bf16_rc_bf16_128x128x64_1x1_s4", .slices = 3}, "fewer steps than slices"},
        {{.kernel = "repack_copy_2"}, "helper"},
        {{.slices = CHOICE_SLICES_MAX + 1}, "the most is"},
        {{.swizzle = -1}, "swizzle"},
    };
    const struct gpu gpu = gpu_nominal(90, HOPPER_FEATURES);
    struct problem problem = problem_make(GEMMD_BF16, 8, 8192, 128);
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_not_equal(planner_lay_out(&problem, &gpu, &cases[i].choice, &trial.plan), GEMMD_OK);
        assert_mentions(error_message(), cases[i].why);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_problem_gets_a_sound_plan_on_any_gpu),
        cmocka_unit_test(every_candidate_lays_out_and_has_a_possible_estimate),
        cmocka_unit_test(a_stored_choice_gives_the_same_launches),
        cmocka_unit_test(slices_leave_room_for_their_reduction_unless_the_kernel_is_named),
        cmocka_unit_test(s8_sums_cannot_wrap_on_the_way_to_a_float),
        cmocka_unit_test(with_nothing_to_multiply_only_the_epilogue_runs),
        cmocka_unit_test(the_pitch_of_a_single_row_does_not_matter),
        cmocka_unit_test(few_rows_take_their_weights_through_most_sms_at_any_width),
        cmocka_unit_test(shallow_and_small_products_of_narrow_types_take_one_launch_without_tma),
        cmocka_unit_test(a_plan_that_may_copy_nothing_launches_no_helper_before_its_product),
        cmocka_unit_test(the_larger_operand_of_f32_is_not_copied),
        cmocka_unit_test(an_outer_product_of_cf64_avoids_the_tile_that_lost_its_race),
        cmocka_unit_test(a_choice_that_cannot_run_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
