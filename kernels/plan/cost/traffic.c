/* How long the whole GPU takes over a product's traffic, and to supply its energy at the power limit. Each
 * operand's bytes are counted three times: as SMs request them, as L2 serves them, and as memory delivers
 * them. */
#include "kernels/plan/cost/parts.h"

COST(REQUESTED_PER_MB, 0.0527); /* microseconds for what the SMs request of L2 */
COST(L2_PER_MB, 0.003737);      /* microseconds for what L2 serves, once equal requests have merged */
COST(L2_WRITE_PER_MB, 0.09545); /* microseconds for results to reach L2 */
COST(MERGE_GROUPS, 5.913);      /* groups of SMs, within each of which equal requests merge */
COST(OUT_OF_STEP, 0.1213);      /* share more requests, where stream-K's units are at different k */
COST(SPLIT_APART, 0.4564);      /* share more requests, where split-K's neighbours are */
COST(PARTS_APART, 0.9757);      /* share more requests, where stream-K cuts tiles evenly */
COST(PACKED_PER_MB, 0.0156);    /* microseconds more, where a large split-K cluster shares one port to L2 */
COST(UNEVEN_PORTS, 15.89);      /* ratio of L2 time for idle SMs: the busy ones are on few of the ports */
COST(UNEVEN_MEMORY, 0.2775);    /* the same, of memory's time */
COST(READ_PER_MB, 0.3022);      /* microseconds from memory */
COST(WRITE_PER_MB, 0.2415);     /* microseconds to memory */
COST(FASTER_MEMORY_SHARE, 0.7328); /* share that is reached of a nominal rate beyond the H100's */
COST(SHORT_RUNS, 0.01094);         /* share more bytes, where a block reads runs of only 128 */
COST(L2_PRESSURE, 9.421);          /* inputs of 1 / this of L2 are evicted before they are read again */
COST(REREAD, 1.865);               /* ratio for an evicted operand that the next band reads again */
COST(SCATTERED, 0.2104);          /* share that each further reader reads again, if they are at different k */
COST(SECOND_READER, 0.06656);     /* share that is read twice, when two SMs ask for it at once */
COST(LEFT_IN_L2, 0.2113);         /* share of L2 that still holds what a repack wrote */
COST(STRAGGLING, 0.3379);         /* share of a partly empty last wave for which memory idles */
COST(STRAGGLING_FREE, 0.0421);    /* share of the waves that may be empty at no cost */
COST(STACKED_TRIGGERED, 0.08911); /* share more, where a late-triggered launch has more blocks than SMs */
COST(DIRECT_PER_MB, 0.4094);      /* microseconds more for 16-bit results stored from registers */
COST(ROWS_PER_MB, 0.1675);        /* microseconds more for results stored without a tensor map */
COST(ROW_ENDS_PER_MB, 0.181);     /* microseconds more again for the ends of rows of 256 bytes */
COST(ONE_WARPGROUP_PER_MB, 0.08339);   /* microseconds more by TMA: one warpgroup has few stores in flight */
COST(NARROWEST_PER_MB, 0.07459);       /* microseconds more for strips of 32 bytes */
COST(UNALIGNED_PER_MB, 0.1054);        /* microseconds more for rows that do not start on 128 bytes */
COST(UNALIGNED_NARROW_PER_MB, 0.1184); /* microseconds more again, for each further strip of such a line */
COST(C_PER_MB, 0.2365);                /* microseconds more for results that add C */
COST(STACKED_C_PER_MB, 0.415); /* microseconds more again: blocks that share an SM load C in few registers */
COST(POWER_MULTIPLY, 0.06704); /* microseconds of the power limit for a million tensor-core clocks */
COST(POWER_PADDING, 1.062);    /* ratio of the energy of padding to that of data */
COST(POWER_SHARED_PER_MB, 0.02084);  /* microseconds of the power limit for shared memory's traffic */
COST(POWER_L2_PER_MB, 0.03412);      /* the same, for L2's */
COST(POWER_MEMORY_PER_MB, 0.005711); /* the same, for memory's */

/* Rates of the whole GPU are those of an H100. */
static const double FITTED_SMS = 132, FITTED_MEMORY_GBS = 3352;

/* The share of the tiles that stream-K's units take at different k, and so without sharing inputs. */
static double scattered_share(const struct schedule *s)
{
    return s->shared_tiles && s->sharing_units % s->shared_tiles ? (double)s->shared_tiles / s->tiles : 0;
}

/* In megabytes. */
struct traffic {
    double requested; /* by the SMs */
    double l2;        /* after neighbouring SMs' requests for the same lines have merged */
    double read, written;
};

static void add_traffic(const struct arrangement *a, const struct input *input, const struct tile_load *load,
                        struct traffic *traffic)
{
    const struct schedule *s = &a->schedule;
    const bool along = (input == &a->x) == (s->along_m != 0);
    const double megabytes =
        input_bytes(input) / 1e6 * (double)a->problem->batch / (double)input->side.batches;
    const double readers = along ? s->tiles_across : s->tiles_along, scattered = scattered_share(s);
    const double together =
        along ? s->band : fmin(readers, ceil((double)smaller(s->units, a->gpu->sm_count) / s->band));
    const double unmerged = K(MERGE_GROUPS) / (K(MERGE_GROUPS) + (together - 1) * (1 - scattered));
    /* Neighbouring SMs that are at different k cannot share requests. */
    const bool split_shared = a->spec.split > 1 && !a->x.read_once && !a->y.read_once;
    const bool cut_evenly = cuts_tiles(s) && scattered == 0;
    const double apart = scattered * K(OUT_OF_STEP) + split_shared * K(SPLIT_APART) +
                         cut_evenly * (double)s->shared_tiles / s->tiles * K(PARTS_APART);
    traffic->requested += megabytes * readers * load->spread * (1 + apart);
    traffic->l2 += megabytes * readers * load->spread * unmerged;

    /* An operand is read again by each band, or by each scattered tile, if it has left L2 by then. */
    const double inputs_in_l2s = (input_bytes(&a->x) + input_bytes(&a->y)) / (double)a->gpu->l2_bytes;
    const double pressure = fmin(1, inputs_in_l2s / (double)a->problem->batch / s->slices * K(L2_PRESSURE));
    const double again = (along ? (double)divide_up(s->tiles_across, s->band) - 1 : 0) * K(REREAD) +
                         scattered * (readers - 1) * K(SCATTERED);
    /* Memory is slower for a block that reads short runs of it. A repack leaves its last writes in L2. */
    const double run_bytes = load->bytes / input->tile_k;
    const double waste = input->k_major ? 0 : K(SHORT_RUNS) * 128 / run_bytes;
    const double warm = input->repacked ? fmin(1, K(LEFT_IN_L2) / inputs_in_l2s) : 0;
    /* Some lines that two SMs ask for at once are read for each. */
    const double twice = (readers > 1) * K(SECOND_READER);
    traffic->read += input_bytes(input) / 1e6 * (1 + pressure * pressure * again + twice + waste - warm);
}

/* What a megabyte of results costs beyond the memory's rate: few warps keep few stores in flight, and some
 * stores fill only parts of lines. */
static double extra_write_microseconds(const struct arrangement *a)
{
    const double direct = K(DIRECT_PER_MB) * 2 / dtype_bytes(a->spec.output);
    const double strips =
        K(ONE_WARPGROUP_PER_MB) * 4 / a->geometry.warps_m + (extra_strips(a) > 1) * K(NARROWEST_PER_MB);
    const double rows =
        K(ROWS_PER_MB) + K(ROW_ENDS_PER_MB) * 256 / (a->spec.tile_n * dtype_bytes(a->spec.output));
    const double method = a->spec.direct ? direct : a->out_mapped ? strips : rows;
    const bool stacked = a->spec.blocks_per_sm > 1 && !a->spec.direct;
    return method + (a->spec.c_type != 0) * (K(C_PER_MB) + stacked * K(STACKED_C_PER_MB)) +
           unaligned_output_share(a) * (K(UNALIGNED_PER_MB) + extra_strips(a) * K(UNALIGNED_NARROW_PER_MB));
}

static double memory_microseconds(const struct arrangement *a, const struct traffic *traffic)
{
    const struct schedule *s = &a->schedule;
    const double rate = a->gpu->memory_gbs ? a->gpu->memory_gbs / FITTED_MEMORY_GBS : 1;
    const double reached = rate > 1 ? 1 + (rate - 1) * K(FASTER_MEMORY_SHARE) : rate;
    /* Memory idles while the blocks that have one tile more than the others finish, unless nearly all do. */
    const double waves = (double)s->tiles / (double)smaller(s->units, arrangement_capacity(a));
    const double straggling = cuts_tiles(s) ? 0 : fmax(0, ceil(waves) / waves - 1 - K(STRAGGLING_FREE));
    const bool stacked = a->trigger_steps && blocks_for_each_sm(a) > 1;
    return (traffic->read * K(READ_PER_MB) + traffic->written * K(WRITE_PER_MB)) / reached *
               (1 + straggling * K(STRAGGLING) + stacked * K(STACKED_TRIGGERED)) +
           traffic->written * extra_write_microseconds(a);
}

static double power_microseconds(const struct arrangement *a, const struct block_work *work,
                                 const struct traffic *traffic)
{
    const struct schedule *s = &a->schedule;
    const double million_steps =
        (double)s->tiles / s->slices * s->steps * a->spec.cluster_m * a->spec.cluster_n / 1e6;
    const double inside = work->x.inside * work->y.inside, active = inside + (1 - inside) * K(POWER_PADDING);
    return million_steps * active *
               (work->step.multiply * K(POWER_MULTIPLY) + work->step.shared_bytes * K(POWER_SHARED_PER_MB)) +
           traffic->l2 * K(POWER_L2_PER_MB) + (traffic->read + traffic->written) * K(POWER_MEMORY_PER_MB);
}

double cost_gpu_microseconds(const struct arrangement *a, const struct block_work *work)
{
    const struct schedule *s = &a->schedule;
    struct traffic traffic = {.written =
                                  s->slices > 1 ? 0 : result_count(a) * dtype_bytes(a->spec.output) / 1e6};
    add_traffic(a, &a->x, &work->x, &traffic);
    add_traffic(a, &a->y, &work->y, &traffic);
    /* Groups of SMs share ports to L2. After a launch that filled the GPU, the next fills few groups. */
    const double idle =
        arrangement_fills_gpu(a) ? fmax(0, (double)arrangement_capacity(a) / s->units - 1) : 0;
    /* Large split-K clusters fill whole groups with blocks that ask for different lines. */
    const double packed = (a->spec.split > 2) * K(PACKED_PER_MB) * (1 + idle);
    const double l2 = traffic.l2 * K(L2_PER_MB) * (1 + idle * K(UNEVEN_PORTS)) +
                      traffic.requested * (K(REQUESTED_PER_MB) + packed) +
                      traffic.written * K(L2_WRITE_PER_MB);
    return overlap(memory_microseconds(a, &traffic) * (1 + idle * K(UNEVEN_MEMORY)),
                   overlap(l2, power_microseconds(a, work, &traffic)) * FITTED_SMS / a->gpu->sm_count);
}
