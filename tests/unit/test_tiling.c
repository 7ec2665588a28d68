#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/worker/ops/gemm/rings.h"
#include "kernels/launch/random.h"

static const int64_t PLENTY = INT64_C(4) << 30;
static const struct pace GPU_PACE = {0x1p38, 256, 2048};

static struct tiling tiling_of(gemmd_type type, int64_t m, int64_t n, int64_t k, int64_t budget)
{
    struct problem problem = problem_make(type, m, n, k);
    struct tiling tiling;
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    assert_int_equal(tiling_choose(&problem, budget, &GPU_PACE, &tiling), GEMMD_OK);
    return tiling;
}

static int64_t pick(uint64_t *seed, int bits)
{
    const uint64_t range = UINT64_C(1) << random_next(seed) % (uint64_t)(bits + 1);
    return 1 + (int64_t)(random_next(seed) % range);
}

static struct problem random_problem(uint64_t *seed)
{
    const gemmd_type type = (gemmd_type)(1 + random_next(seed) % GEMMD_S32);
    const int64_t m = pick(seed, 13), n = pick(seed, 13), k = pick(seed, 13);
    struct problem problem = problem_make(type, m, n, k);
    problem.batch = pick(seed, 2);
    problem.beta[0] = (double)(random_next(seed) % 2);
    problem.operands[OPERAND_C].type = problem.operands[OPERAND_BIAS].type = problem.operands[OPERAND_D].type;
    for (enum operand_id id = OPERAND_A; id <= OPERAND_D; id++) {
        problem.operands[id].layout = (gemmd_layout)(random_next(seed) % 2);
        problem.operands[id].batch_stride = id == OPERAND_D || random_next(seed) % 2 ? 1 << 26 : 0;
    }
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    return problem;
}

static void check_panel(const struct tiling *tiling, const struct problem *problem, int64_t index)
{
    const struct panel panel = tiling_panel(tiling, index);
    struct problem part = panel_problem(&panel, problem);
    assert_int_equal(problem_validate(&part), GEMMD_OK);
    for (enum operand_id id = 0; id < GEMM_OPERAND_COUNT; id++) {
        const bool is_sums = (id == OPERAND_C && !panel.opens) || (id == OPERAND_D && !panel.closes);
        const int64_t room =
            is_sums ? tiling_sums_bytes(tiling, problem) : tiling_buffer_bytes(tiling, problem, id);
        assert_in_range(problem_operand_bytes(&part, id), 0, room);
        if (!problem_uses(problem, id))
            continue;
        const struct panel uploaded_for =
            tiling_panel(tiling, index - index % tiling_period(tiling, problem, id));
        const struct strided_bytes needed = panel_strided(&panel, problem, id),
                                   stationary = panel_strided(&uploaded_for, problem, id);
        assert_memory_equal(&needed, &stationary, sizeof needed);
        assert_in_range(needed.offset + (needed.planes - 1) * needed.plane_pitch +
                            (needed.lines - 1) * needed.pitch + needed.width,
                        1, problem_operand_bytes(problem, id));
    }
}

static void panels_cover_the_product_within_the_budget(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 1500; round++) {
        const struct problem problem = random_problem(&seed);
        const int64_t budget = pick(&seed, 9) << 20;
        struct tiling tiling;
        assert_int_equal(tiling_choose(&problem, budget, &GPU_PACE, &tiling), GEMMD_OK);
        int64_t bytes = tiling_sums_bytes(&tiling, &problem), terms = 0;
        for (enum operand_id id = 0; id < GEMM_OPERAND_COUNT; id++)
            bytes += tiling_buffers(&tiling, &problem, id) * tiling_buffer_bytes(&tiling, &problem, id);
        assert_in_range(bytes, 1, budget);
        for (int64_t index = 0; index < tiling.panels; index++) {
            const struct panel panel = tiling_panel(&tiling, index);
            terms += panel.size[AXIS_BATCH] * panel.size[AXIS_M] * panel.size[AXIS_N] * panel.size[AXIS_K];
            if (index < 20 || index >= tiling.panels - 20)
                check_panel(&tiling, &problem, index);
        }
        assert_int_equal(terms, problem.batch * problem.m * problem.n * problem.k);
    }
}

/* Plays the panels in order, and notes which part each buffer holds and who has read it last. */
static int64_t check_ring(const struct tiling *tiling, const struct problem *problem, enum operand_id id,
                          enum buffering buffering)
{
    const struct ring ring = ring_make(tiling, problem, id, buffering);
    struct held {
        int64_t offset, read_until;
    } *buffers = test_calloc((size_t)ring.buffers, sizeof *buffers);
    int64_t parts = 0;
    for (int64_t index = 0; index < tiling->panels; index++) {
        const struct panel panel = tiling_panel(tiling, index);
        const int64_t offset = panel_strided(&panel, problem, id).offset;
        struct held *buffer = &buffers[ring_part(&ring, index) % ring.buffers];
        if (ring_is_first_reader(&ring, index)) {
            assert_int_equal(ring_part(&ring, index), parts);
            assert_int_equal(ring_panels_before(&ring, parts++), buffer->read_until);
            buffer->offset = offset;
        }
        assert_int_equal(buffer->offset, offset);
        assert_int_equal(ring_parts_until(&ring, index), parts);
        buffer->read_until = index + 1;
    }
    test_free(buffers);
    return parts;
}

static void a_buffer_holds_each_panel_s_part_and_is_refilled_after_its_last_reader(void **state)
{
    (void)state;
    uint64_t seed = 3;
    int saved = 0;
    for (int round = 0; round < 1000; round++) {
        const struct problem problem = random_problem(&seed);
        struct tiling tiling = tiling_whole(&problem);
        for (enum axis axis = 0; axis < AXIS_COUNT; axis++)
            tiling_resize(&tiling, axis, (tiling.extent[axis] - 1) / pick(&seed, 2) + 1);
        for (enum operand_id id = 0; id < GEMM_OPERAND_COUNT; id++) {
            if (!problem_uses(&problem, id))
                continue;
            const int64_t parts = check_ring(&tiling, &problem, id, BUFFERING_OVERLAPS),
                          kept = check_ring(&tiling, &problem, id, BUFFERING_KEEPS);
            assert_int_equal(check_ring(&tiling, &problem, id, BUFFERING_SINGLE), parts);
            if (id <= OPERAND_B && problem.batch == 1)
                assert_int_equal(kept,
                                 tiling.count[id == OPERAND_A ? AXIS_M : AXIS_N] * tiling.count[AXIS_K]);
            saved += kept < parts;
        }
    }
    assert_in_range(saved, 100, 2000);
}

static struct problem own_transpose(struct problem problem, enum symmetry symmetry)
{
    problem.n = problem.m;
    problem.symmetry = symmetry;
    problem.operands[OPERAND_B] = operand_transposed(problem.operands[OPERAND_A]);
    problem.operands[OPERAND_C].ld = problem.operands[OPERAND_D].ld = 0;
    problem.operands[OPERAND_BIAS].type = GEMMD_TYPE_DEFAULT;
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    return problem;
}

static void a_symmetric_product_s_blocks_are_square_and_a_triangle_has_only_its_own(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < 300; round++) {
        const struct problem problem = own_transpose(random_problem(&seed), SYMMETRY_WHOLE + round % 3);
        struct tiling tiling;
        assert_int_equal(tiling_choose(&problem, pick(&seed, 7) << 22, &GPU_PACE, &tiling), GEMMD_OK);
        assert_int_equal(tiling.size[AXIS_M], tiling.size[AXIS_N]);
        int64_t terms = 0;
        for (int64_t index = 0; index < tiling.panels; index++) {
            const struct panel panel = tiling_panel(&tiling, index);
            const int64_t below = panel.start[AXIS_M] - panel.start[AXIS_N];
            assert_true(problem.symmetry != (below > 0 ? SYMMETRY_UPPER : SYMMETRY_LOWER) || !below);
            terms += (below && symmetry_is_triangle(&problem) ? 2 : 1) * panel.size[AXIS_BATCH] *
                     panel.size[AXIS_M] * panel.size[AXIS_N] * panel.size[AXIS_K];
            if (index < 20 || index >= tiling.panels - 20)
                check_panel(&tiling, &problem, index);
        }
        assert_int_equal(terms, problem.batch * problem.m * problem.n * problem.k);
    }
}

static bool pose_the_same(const struct panel *one, const struct panel *other, const struct problem *problem)
{
    return !memcmp(one->size, other->size, sizeof one->size) && one->opens == other->opens &&
           one->closes == other->closes &&
           panel_problem(one, problem).symmetry == panel_problem(other, problem).symmetry;
}

static void the_samples_pose_every_panel_s_problem_and_no_other(void **state)
{
    (void)state;
    uint64_t seed = 4;
    for (int round = 0; round < 400; round++) {
        struct problem problem = random_problem(&seed);
        if (round % 2)
            problem = own_transpose(problem, SYMMETRY_WHOLE + round % 3);
        struct tiling tiling = tiling_whole(&problem);
        for (enum axis axis = 0; axis < AXIS_COUNT; axis++)
            tiling_resize(&tiling, axis,
                          round % 2 && axis == AXIS_N ? tiling.size[AXIS_M]
                                                      : (tiling.extent[axis] - 1) / pick(&seed, 3) + 1);
        struct panel samples[TILING_SAMPLES_MAX];
        bool is_posed[TILING_SAMPLES_MAX] = {false};
        const int count = tiling_samples(&tiling, samples);
        for (int64_t index = 0; index < tiling.panels; index++) {
            const struct panel panel = tiling_panel(&tiling, index);
            bool is_sampled = false;
            for (int sample = 0; sample < count; sample++)
                if (pose_the_same(&panel, &samples[sample], &problem))
                    is_sampled = is_posed[sample] = true;
            assert_true(is_sampled);
        }
        for (int sample = 0; sample < count; sample++)
            assert_true(is_posed[sample]);
    }
}

static void a_large_triangle_is_cut_only_along_k_and_has_no_b(void **state)
{
    (void)state;
    struct problem problem = problem_make(GEMMD_F64, 10000, 10000, 10000);
    struct tiling tiling;
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    problem = own_transpose(problem, SYMMETRY_LOWER);
    assert_int_equal(tiling_choose(&problem, PLENTY, &GPU_PACE, &tiling), GEMMD_OK);
    assert_true(tiling.panels > 4 && tiling.panels == tiling.count[AXIS_K]);
    assert_int_equal(tiling_buffers(&tiling, &problem, OPERAND_B), 0);
}

static void large_products_move_each_operand_once(void **state)
{
    (void)state;
    for (int64_t size = 4096; size <= 16384; size *= 2) {
        const struct tiling tiling = tiling_of(GEMMD_BF16, size, size, size, PLENTY);
        assert_in_range(tiling.count[AXIS_M], 8, 64);
        assert_int_equal(tiling.panels, tiling.count[AXIS_M]);
    }
}

static void short_memory_narrows_the_panels_before_the_stationary_operand(void **state)
{
    (void)state;
    assert_int_equal(tiling_of(GEMMD_F16, 20480, 2048, 1024, 9 << 20).count[AXIS_N], 1);
}

static void products_with_little_to_overlap_stay_whole(void **state)
{
    (void)state;
    assert_int_equal(tiling_of(GEMMD_BF16, 1, 8192, 8192, PLENTY).panels, 1);
    assert_int_equal(tiling_of(GEMMD_F16, 1024, 1024, 1024, PLENTY).panels, 1);
}

static void a_budget_below_the_smallest_tile_is_refused(void **state)
{
    (void)state;
    struct problem problem = problem_make(GEMMD_F64, 100, 100, 100);
    struct tiling tiling;
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    assert_int_equal(tiling_choose(&problem, 1000, &GPU_PACE, &tiling), GEMMD_ERROR_LIMIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(panels_cover_the_product_within_the_budget),
        cmocka_unit_test(a_buffer_holds_each_panel_s_part_and_is_refilled_after_its_last_reader),
        cmocka_unit_test(a_symmetric_product_s_blocks_are_square_and_a_triangle_has_only_its_own),
        cmocka_unit_test(the_samples_pose_every_panel_s_problem_and_no_other),
        cmocka_unit_test(a_large_triangle_is_cut_only_along_k_and_has_no_b),
        cmocka_unit_test(large_products_move_each_operand_once),
        cmocka_unit_test(short_memory_narrows_the_panels_before_the_stationary_operand),
        cmocka_unit_test(products_with_little_to_overlap_stay_whole),
        cmocka_unit_test(a_budget_below_the_smallest_tile_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
