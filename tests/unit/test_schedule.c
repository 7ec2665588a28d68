/* Every step of k of every tile is computed exactly once, however the work is divided. The units are run one
 * after another through the very functions that the kernels call. */
#include "tests/unit/planner_support.h"

#include "kernels/core/arithmetic.h"
#include "kernels/core/name.h"
#include "kernels/core/ring.h"
#include "kernels/families/table.h"
#include "kernels/plan/arrange.h"
#include "kernels/plan/composite/composite.h"

enum { TILES_MAX = 6000, UNITS_MAX = 1024, COUNTER_MAX = 0xffff };

/* The steps done so far. Parts come in the order of k, so each must begin where the last one ended. */
struct span {
    unsigned begin, end;
};

struct tally {
    struct schedule schedule;
    unsigned rows, columns;
    struct span spans[TILES_MAX];
    bool slot_taken[2 * UNITS_MAX];
    unsigned counter_tile[UNITS_MAX]; /* one more than the tile that uses it */
};

static struct span *span_at(struct tally *tally, unsigned output, unsigned row, unsigned column)
{
    return &tally->spans[(output * tally->rows + row) * tally->columns + column];
}

/* What partials.cuh relies on for a tile that several units share. */
static void check_part(struct tally *tally, unsigned unit, const struct work *work)
{
    const struct schedule *s = &tally->schedule;
    require(work->tile < s->shared_tiles && unit < s->sharing_units && s->sharing_units <= UNITS_MAX);
    require(schedule_owner(s, work->tile, work->step_begin) == unit);
    require(schedule_owner(s, work->tile, work->step_end - 1) == unit);

    const unsigned slot = schedule_slot(s, work->tile, unit);
    require(slot < 2 * s->sharing_units && !tally->slot_taken[slot]);
    tally->slot_taken[slot] = true;

    const unsigned first = schedule_owner(s, work->tile, 0),
                   last = schedule_owner(s, work->tile, s->steps - 1);
    require(first < last && last - first < COUNTER_MAX);
    require(!tally->counter_tile[first] || tally->counter_tile[first] == work->tile + 1);
    tally->counter_tile[first] = work->tile + 1;
    /* A unit tags only these two counters before it counts. */
    require(first == unit || first == schedule_owner(s, schedule_shared_begin(s, unit) / s->steps, 0));
}

static void record(struct tally *tally, unsigned unit, const struct work *work)
{
    const struct schedule *s = &tally->schedule;
    require(work->row < tally->rows && work->column < tally->columns);
    require(work->output < s->tiles / (tally->rows * tally->columns) &&
            work->batch == work->output / s->slices);
    require(work->step_begin < work->step_end && work->step_end <= s->steps);
    struct span *span = span_at(tally, work->output, work->row, work->column);
    if (span->end == 0)
        span->begin = span->end = work->step_begin;
    require(span->end == work->step_begin);
    span->end = work->step_end;
    if (s->slices == 1 && work->step_end - work->step_begin < s->steps)
        check_part(tally, unit, work);
}

static void check_cover(const struct schedule *s, unsigned rows, unsigned columns, unsigned batches)
{
    static struct tally tally;
    require(s->tiles == rows * columns * batches * s->slices && s->tiles <= TILES_MAX && s->units > 0);
    tally.schedule = *s;
    tally.rows = rows;
    tally.columns = columns;
    memset(tally.spans, 0, s->tiles * sizeof *tally.spans);
    memset(tally.slot_taken, 0, sizeof tally.slot_taken);
    memset(tally.counter_tile, 0, sizeof tally.counter_tile);
    for (unsigned unit = 0; unit < s->units; unit++) {
        struct cursor cursor = schedule_start(s, unit);
        require(unit >= s->sharing_units || cursor.shared_begin < cursor.shared_end);
        for (struct work work; schedule_next(s, &cursor, &work);)
            record(&tally, unit, &work);
    }
    for (unsigned i = 0; i < batches * rows * columns; i++) {
        unsigned reached = 0;
        for (unsigned slice = 0; slice < s->slices; slice++) {
            const struct span *span =
                span_at(&tally, i / (rows * columns) * s->slices + slice, i / columns % rows, i % columns);
            require(span->begin == reached && span->end > reached);
            reached = span->end;
        }
        require(reached == s->steps);
    }
}

static void shares_are_even_and_know_their_items(void **state)
{
    (void)state;
    for (int round = 0; round < 20000; round++) {
        const unsigned total = (unsigned)smaller(any_extent(31), INT32_MAX);
        const unsigned shares = 1 + (unsigned)below(smaller(total, UNITS_MAX)),
                       index = (unsigned)below(shares);
        const unsigned begin = share_begin(total, shares, index), end = share_begin(total, shares, index + 1);
        snprintf(subject, sizeof subject, "share %u of %u of %u", index, shares, total);
        require(share_begin(total, shares, 0) == 0 && share_begin(total, shares, shares) == total);
        require(end - begin == total / shares || end - begin == total / shares + 1);
        require(share_holding(total, shares, begin) == index &&
                share_holding(total, shares, end - 1) == index);
    }
}

static void every_order_of_tiles_reaches_each_once(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 9 * 9 * 2; i++) {
        struct schedule s = {.tiles_along = 1 + i % 9,
                             .tiles_across = 1 + i / 9 % 9,
                             .along_m = i / 81,
                             .steps = 7,
                             .units = 5};
        for (s.band = 1; s.band <= s.tiles_across; s.band++) {
            for (s.slices = 1; s.slices <= s.steps; s.slices += 3) {
                s.tiles = s.tiles_along * s.tiles_across * 2 * s.slices;
                snprintf(subject, sizeof subject, "order %u, band %u, %u slices", i, s.band, s.slices);
                check_cover(&s, s.along_m ? s.tiles_along : s.tiles_across,
                            s.along_m ? s.tiles_across : s.tiles_along, 2);
            }
        }
    }
}

static void a_folded_triangle_has_each_of_its_tiles_once(void **state)
{
    (void)state;
    enum { SIDE_MAX = 40 };
    for (unsigned side = 1; side <= SIDE_MAX; side++) {
        bool seen[SIDE_MAX][SIDE_MAX] = {0};
        unsigned tiles_along = side, tiles_across = side;
        schedule_fold(&tiles_along, &tiles_across);
        assert_int_equal(tiles_along * tiles_across, side * (side + 1) / 2);
        for (unsigned tile = 0; tile < tiles_along * tiles_across; tile++) {
            unsigned along = tile / tiles_across, across = tile % tiles_across;
            schedule_unfold(tiles_along, tiles_across, &along, &across);
            assert_true(across <= along && along < side && !seen[along][across]);
            seen[along][across] = true;
        }
    }
}

/* More ways than the planner uses today. */
static void every_small_stream_k_division_is_exact(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 9 * 9 * 12; i++) {
        struct schedule s = {.tiles = 1 + i % 9,
                             .tiles_across = 1,
                             .band = 1,
                             .steps = 1 + i / 9 % 9,
                             .slices = 1,
                             .units = 1 + i / 81};
        s.tiles_along = s.tiles;
        for (s.shared_tiles = 1; s.shared_tiles <= s.tiles; s.shared_tiles++) {
            for (s.sharing_units = 1; s.sharing_units <= smaller(s.units, s.shared_tiles * s.steps);
                 s.sharing_units++) {
                snprintf(subject, sizeof subject, "division %u, %u tiles among %u", i, s.shared_tiles,
                         s.sharing_units);
                check_cover(&s, 1, s.tiles, 1);
            }
        }
    }
}

struct trial {
    struct problem problem;
    struct gpu gpu;
    int max_sms;
    int checked, stream_k, split_k, sliced;
};

static void check_grid(const struct arrangement *a, int max_sms)
{
    const int cluster = a->geometry.cluster;
    const int64_t blocks = (int64_t)a->schedule.units * cluster;
    require(max_sms == 0 || max_sms >= a->gpu->sm_count || blocks <= max_sms);
    if (a->spec.split > 1)
        require(a->schedule.units == a->schedule.tiles &&
                a->schedule.steps / a->schedule.slices >= (unsigned)a->spec.split);
    else if (a->spec.family->options & OPTION_CLUSTER)
        require(a->schedule.units <= (int64_t)a->gpu->active_clusters[cluster] * a->spec.blocks_per_sm);
}

static void check_spec(const struct kernel_spec *spec, void *context)
{
    struct trial *trial = context;
    const struct problem *problem = &trial->problem;
    struct preference wanted = {.raster = (gemmd_raster)below(GEMMD_RASTER_ALONG_N + 1)};
    wanted.slices = !spec->stream_k && one_in(3) ? (int)any_extent(5) : 0;
    wanted.swizzle = one_in(2) ? (int)any_extent(6) : 0;
    struct arrangement a;
    wanted.max_sms = trial->max_sms;
    const struct kernel_spec used = wanted.slices > 1 ? slices_spec(spec, &trial->gpu) : *spec;
    if (arrange(problem, &trial->gpu, &used, &wanted, &a) || a.schedule.tiles > TILES_MAX)
        return;
    spec_name(&a.spec, wanted.kernel);
    set_subject(problem, &trial->gpu, trial->max_sms, wanted.kernel);

    const int expansion = a.geometry.expansion;
    const int64_t rows = spec->swapped ? problem->n : problem->m,
                  columns = (spec->swapped ? problem->m : problem->n) * expansion;
    require(a.schedule.steps == divide_up(problem->k * expansion, a.geometry.tile_k));
    check_cover(&a.schedule, (unsigned)divide_up(rows, spec->tile_m * spec->cluster_m),
                (unsigned)divide_up(columns, spec->tile_n * spec->cluster_n), (unsigned)problem->batch);
    check_grid(&a, trial->max_sms);
    trial->checked++;
    trial->stream_k += a.schedule.sharing_units > a.schedule.shared_tiles;
    trial->split_k += spec->split > 1;
    trial->sliced += a.schedule.slices > 1;
}

static void every_offered_kernel_covers_any_problem_on_any_gpu(void **state)
{
    (void)state;
    struct trial trial = {0};
    for (int round = 0; round < 2500; round++) {
        trial.problem = any_problem(13, round % 8 ? 15 : 30, 5);
        trial.gpu = any_gpu();
        trial.max_sms = any_max_sms(&trial.gpu);
        shapes_for_problem(&trial.problem, &trial.gpu, check_spec, &trial);
    }
    assert_true(trial.checked > 20000 && trial.stream_k > 500 && trial.split_k > 500 && trial.sliced > 500);
}

/* An H100 holds 30 clusters of four, not 132 / 4; schedules that divided have failed at the deep k alone. */
static void stream_k_works_with_every_cluster_and_sm_count(void **state)
{
    (void)state;
    static const int64_t shapes[][3] = {
        {8, 8192, 128}, {8, 8192, 8192}, {3000, 3000, 3000}, {129, 513, 100000}};
    struct trial trial = {.gpu = gpu_nominal(90, HOPPER_FEATURES)};
    for (size_t i = 0; i < 9 * COUNT(shapes); i++) {
        char name[KERNEL_NAME_MAX];
        struct kernel_spec spec;
        snprintf(name, sizeof name, "sm90_bf16_rc_bf16_128x128x64_%dx%d_s4_stream_k", 1 << i % 3,
                 1 << i / 3 % 3);
        assert_int_equal(spec_parse(name, &spec), GEMMD_OK);
        trial.problem = problem_make(GEMMD_BF16, shapes[i / 9][0], shapes[i / 9][1], shapes[i / 9][2]);
        assert_int_equal(problem_validate(&trial.problem), GEMMD_OK);
        for (trial.max_sms = 1; trial.max_sms <= trial.gpu.sm_count; trial.max_sms++) {
            const int before = trial.checked;
            check_spec(&spec, &trial);
            assert_int_equal(trial.checked - before, trial.max_sms >= spec.cluster_m * spec.cluster_n);
        }
    }
}

/* Of any size up to 2^bits, with small ones as likely as large ones. */
static unsigned any_count(uint64_t *random, unsigned bits)
{
    const uint64_t most = UINT64_C(1) << random_next(random) % (bits + 1);
    return 1 + (unsigned)(random_next(random) % most);
}

static void tiles_found_without_division_are_the_same(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (int trial = 0; trial < 200000; trial++) {
        struct schedule s = {.along_m = trial % 2};
        s.tiles_along = any_count(&random, 24);
        s.tiles_across = any_count(&random, 16);
        s.band = (unsigned)smaller(any_count(&random, 6), s.tiles_across);
        s.slices = any_count(&random, 10);
        s.steps = s.slices - 1 + any_count(&random, 28);
        const int64_t tiles = (int64_t)s.tiles_along * s.tiles_across * s.slices;
        if (tiles > INT32_MAX)
            continue;
        s.tiles = (unsigned)(tiles * (trial % 3 ? 1 : INT32_MAX / tiles));
        const unsigned tile = trial % 5 ? (unsigned)(random_next(&random) % s.tiles) : s.tiles - 1;
        const struct ring_divisors divisors = ring_divisors_of(&s);
        const struct work expected = schedule_tile(&s, tile), found = ring_tile(&s, &divisors, tile);
        assert_memory_equal(&found, &expected, sizeof found);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_are_even_and_know_their_items),
        cmocka_unit_test(every_order_of_tiles_reaches_each_once),
        cmocka_unit_test(tiles_found_without_division_are_the_same),
        cmocka_unit_test(a_folded_triangle_has_each_of_its_tiles_once),
        cmocka_unit_test(every_small_stream_k_division_is_exact),
        cmocka_unit_test(every_offered_kernel_covers_any_problem_on_any_gpu),
        cmocka_unit_test(stream_k_works_with_every_cluster_and_sm_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
