/* These families' blocks are short and many. An SM takes the instructions of all its blocks, and the
 * latencies of those that follow one another. A product takes the worse of that and of its traffic. */
#include "kernels/core/ring.h"

#include "kernels/core/cost.h"
#include "kernels/core/recipe.h"

/* Granlund and Montgomery's method. */
static struct divisor divisor_of(unsigned number)
{
    unsigned shift = 0;
    while (UINT64_C(1) << shift < number)
        shift++;
    return (struct divisor){(unsigned)((((UINT64_C(1) << shift) - number) << 32) / number + 1), shift};
}

struct ring_divisors ring_divisors_of(const struct schedule *s)
{
    return (struct ring_divisors){.output = divisor_of(s->tiles_along * s->tiles_across),
                                  .band = divisor_of(s->band * s->tiles_along),
                                  .width = divisor_of(s->band),
                                  .last_width = divisor_of((s->tiles_across - 1) % s->band + 1),
                                  .slices = divisor_of(s->slices),
                                  .slice_steps = s->steps / s->slices,
                                  .longer_slices = s->steps % s->slices};
}

void ring_add_launch(struct builder *builder, const struct arrangement *a)
{
    const struct split_marks *marks = builder->marks;
    /* A deeper product loses more by prefetching than it gains. */
    const bool warms = !marks && ring_block_k(a) <= a->spec.stages * a->geometry.tile_k;
    struct ring_params params = {.divisors = ring_divisors_of(&a->schedule),
                                 .step_k = marks ? marks->step_k : a->geometry.tile_k,
                                 .warming_blocks = warms ? (unsigned)arrangement_capacity(a) : 0};
    builder_begin(builder, &a->spec, &params);
    builder_product(builder, a, &params.gemm);
    builder_point(builder, &params.gemm.x.address, builder->operands[a->x.side.id]);
    builder_point(builder, &params.gemm.y.address, builder->operands[a->y.side.id]);
    if (marks) {
        builder_point(builder, &params.flags, marks->flags);
        builder_point(builder, &params.x_witnesses, marks->x_witnesses);
        builder_point(builder, &params.y_witnesses, marks->y_witnesses);
    }
    builder_end(builder, arrangement_blocks(a), sizeof params);
}

/* Of the sums in shared memory, in elements. A warp then writes its fragments to different banks. */
static int sums_pitch(const struct kernel_spec *spec, const struct geometry *g)
{
    return spec->tile_n + (g->sum_bytes == 16 ? 1 : 8);
}

void ring_divide_warps(const struct kernel_spec *spec, struct geometry *g)
{
    g->warps_m = (int)larger(1, spec->tile_m / (8 * spec->own_m));
    g->warps_n = (int)larger(1, spec->tile_n / (4 * spec->own_n));
    g->threads_k = (int)larger(1, g->threads / 32 / (g->warps_m * g->warps_n));
    g->accumulators = spec->own_m * spec->own_n * g->sum_bytes / 4;
}

int ring_warps_shared_bytes(const struct kernel_spec *spec, const struct geometry *g)
{
    const int sums_bytes = g->threads_k * spec->tile_m * sums_pitch(spec, g) * g->sum_bytes;
    return (int)larger((int64_t)spec->stages * g->stage_bytes, sums_bytes);
}

void ring_define_warps(struct kernel_recipe *recipe, const struct kernel_spec *spec, const struct geometry *g)
{
    define_ring(recipe, spec, g);
    define_number(recipe, "OWN_M", spec->own_m);
    define_number(recipe, "OWN_N", spec->own_n);
    define_number(recipe, "SUMS_PITCH", sums_pitch(spec, g));
}

/* Clocks for which a block of 256 threads keeps its SM busy. */
COST(RING_COPY, 14.79);            /* for a copy by every thread, even of nothing */
COST(RING_PER_KIB, 1.229);         /* to fill a stage by vectors */
COST(RING_SMALL_PER_KIB, 10.78);   /* the same, by smaller units */
COST(RING_ACROSS_PER_KIB, 5.512);  /* more, where the operand lies across the tile's lines */
COST(RING_SHIFTED_PER_KIB, 24.67); /* more, where it passes through registers */
COST(RING_SUM, 7.516);             /* to pass a word of every thread's sums through shared memory */
COST(RING_STORE, 17.41);           /* for every thread to store a word */
COST(RING_SINGLY, 4.623);          /* more for a result, where rows do not start on 16 bytes */
/* Clocks for which a block waits. */
COST(RING_START, 995.4);      /* for its first loads and last stores */
COST(RING_DEPENDENT, 0.4966); /* share of its busy clocks: instructions wait for those before */
COST(RING_STEP, 257.9);       /* for a step's barrier, copies and first reads */
COST(RING_EXPOSED, 573.3);    /* more for each operand whose loads pass through registers */
COST(RING_PART, 2.833);       /* for a thread to add one group's part of a sum */
/* Microseconds. */
COST(RING_LAUNCH, 0.8556);       /* between two launches */
COST(RING_FULL, 0.3119);         /* more for a launch that cannot start beside the one before */
COST(RING_SLICED, 0.006054);     /* for each slice, since a reduction's thread adds many in series */
COST(RING_READ_PER_MB, 0.4142);  /* from memory */
COST(RING_WRITE_PER_MB, 0.3816); /* to memory */
COST(RING_L2_PER_MB, 0.09557);   /* for what the blocks request of L2 */
/* Bytes that are in effect added to each run. */
COST(RING_SHORT_READS, 3.538);  /* that a block reads */
COST(RING_OFF_SECTOR, 30.48);   /* more, where the pitch is no multiple of 32 bytes */
COST(RING_SHORT_WRITES, 46.19); /* that a block writes */
/* Shares of the lesser of SM time and traffic time that add to the other. */
COST(RING_UNHIDDEN, 0.139);
COST(RING_UNHIDDEN_ALONE, 0.03333); /* more, where no other block loads while one multiplies */

static const double CLOCKS_PER_MICROSECOND = 1916, FITTED_SMS = 132, FITTED_MEMORY_GBS = 3352;

/* One block's loads of one operand. */
struct loads {
    double clocks, bytes, waste;
    bool through_registers;
};

static struct loads loads_of(const struct arrangement *a, const struct input *input, int tile_rows, double k)
{
    const struct side *side = &input->side;
    const int size = dtype_bytes(a->geometry.stored), tile_k = a->geometry.tile_k;
    const int64_t length = input->k_major ? a->k : side->rows;
    const bool along = (input->k_major ? side->k_stride : side->row_stride) == 1 || size == 16;
    const int64_t offsets =
        a->problem->operands[side->id].alignment | length * size | input->pitch | side->batch_stride * size;
    const bool by_vectors = along && offsets % 16 == 0,
               through_registers = size < 4 && !(along && offsets % (size == 2 ? 4 : 16) == 0);
    const double unit =
        by_vectors || through_registers ? 16 : fmax(4, fmin(size, a->problem->operands[side->id].alignment));
    const double rows = (double)side->rows / (double)divide_up(side->rows, tile_rows),
                 bytes = rows * k * size;
    const double copies = ceil(k / tile_k) * ceil(tile_rows * tile_k * size / unit / a->geometry.threads) *
                          a->geometry.threads / 256;
    const double per_kib = by_vectors ? K(RING_PER_KIB)
                                      : K(RING_SMALL_PER_KIB) + !along * K(RING_ACROSS_PER_KIB) +
                                            through_registers * K(RING_SHIFTED_PER_KIB);
    const double added = K(RING_SHORT_READS) + (input->pitch % 32 != 0) * K(RING_OFF_SECTOR);
    const double run = (input->k_major ? (double)smaller(tile_k, length) : rows) * size;
    return (struct loads){copies * K(RING_COPY) + bytes / 1024 * per_kib, bytes,
                          run < (double)input->pitch ? added / run : 0, through_registers};
}

static double traffic_microseconds(const struct arrangement *a, const struct loads *x, const struct loads *y)
{
    const double rate = a->gpu->memory_gbs ? a->gpu->memory_gbs / FITTED_MEMORY_GBS : 1;
    const double size = dtype_bytes(a->spec.output), run = a->spec.tile_n * size;
    const double read = input_bytes(&a->x) * (1 + x->waste) + input_bytes(&a->y) * (1 + y->waste);
    const double written = a->schedule.slices > 1 ? 0 : result_count(a) * size;
    const double waste = a->spec.tile_n < a->y.rows ? K(RING_SHORT_WRITES) / run : 0;
    const double requested = (x->bytes * (1 + x->waste) + y->bytes * (1 + y->waste)) * a->schedule.tiles;
    const double memory = (read + (a->spec.c_type != 0) * written) * K(RING_READ_PER_MB) +
                          written * (1 + waste) * K(RING_WRITE_PER_MB);
    return overlap(memory / rate, requested * K(RING_L2_PER_MB) * FITTED_SMS / a->gpu->sm_count) / 1e6;
}

/* Of the busiest SM's blocks: how many it has, and how many at once. */
struct stack {
    double all, together;
};

static struct stack stack_of(const struct arrangement *a)
{
    const int64_t all = divide_up(a->schedule.tiles, smaller(a->gpu->sm_count, a->max_blocks));
    const int resident =
        a->max_blocks < a->gpu->sm_count ? 1 : geometry_resident_blocks(&a->geometry, a->gpu);
    return (struct stack){(double)all, (double)smaller(all, resident)};
}

static double sm_clocks(const struct arrangement *a, struct ring_work work, const struct loads *x,
                        const struct loads *y)
{
    const struct geometry *g = &a->geometry;
    const double steps = ceil(ring_block_k(a) / g->tile_k), share = g->threads / 256.0;
    const double stores = ceil((double)(smaller(a->spec.tile_m, a->x.rows) * a->spec.tile_n) / g->threads);
    const double store =
        g->sum_bytes / 4.0 * K(RING_STORE) + (a->y.rows * g->sum_bytes % 16 != 0) * K(RING_SINGLY);
    const double issue =
        work.issue + x->clocks + y->clocks + (g->accumulators * K(RING_SUM) + stores * store) * share;
    const double step = K(RING_STEP) + (x->through_registers + y->through_registers) * K(RING_EXPOSED);
    const double waiting = K(RING_START) + steps * step + stores * g->threads_k * K(RING_PART) +
                           issue / share * K(RING_DEPENDENT);
    const struct stack stack = stack_of(a);
    return stack.all * sqrt(issue * issue + work.tensor * work.tensor) +
           ceil(stack.all / stack.together) * waiting;
}

double ring_block_k(const struct arrangement *a)
{
    return fmin((double)a->k, (double)divide_up(a->schedule.steps, a->schedule.slices) * a->geometry.tile_k);
}

double ring_microseconds(const struct arrangement *a, struct ring_work work)
{
    const double k = ring_block_k(a);
    const struct loads x = loads_of(a, &a->x, a->spec.tile_m, k), y = loads_of(a, &a->y, a->spec.tile_n, k);
    const double sm = sm_clocks(a, work, &x, &y) / CLOCKS_PER_MICROSECOND * gpu_slowdowns(a->gpu).clock;
    const double traffic = traffic_microseconds(a, &x, &y);
    const double sliced = a->schedule.slices > 1 ? a->schedule.slices * K(RING_SLICED) : 0;
    const double unhidden = K(RING_UNHIDDEN) + K(RING_UNHIDDEN_ALONE) / stack_of(a).together;
    return K(RING_LAUNCH) + arrangement_fills_gpu(a) * K(RING_FULL) + sliced + overlap(sm, traffic) +
           fmin(sm, traffic) * unhidden;
}

/* The count of slices that deals a deep product's blocks most evenly to the SMs. */
int ring_even_slices(const struct arrangement *a)
{
    enum { STEPS_MIN = 16, ROUNDS_MAX = 4 };
    const double worthwhile = 0.96;
    const int64_t tiles = a->schedule.tiles, sms = smaller(a->gpu->sm_count, a->max_blocks);
    const int64_t most = smaller(a->schedule.steps / STEPS_MIN, ROUNDS_MAX * arrangement_capacity(a) / tiles);
    int best = 1;
    double least = (double)divide_up(tiles, sms);
    for (int slices = 2; slices <= most; slices++) {
        const double each = (double)divide_up(tiles * slices, sms) / slices;
        if (each < worthwhile * least)
            least = each, best = slices;
    }
    return best;
}
