#include "kernels/plan/cost.h"

#include "kernels/plan/arithmetic.h"
#include "proto/dtype.h"

static double most(double a, double b)
{
    return a > b ? a : b;
}

static double source_bytes(const struct arrangement *a, const struct source *s)
{
    return (double)s->side.batches * (double)s->rows * (double)a->k * a->geometry.parts * dtype_bytes(a->geometry.stored);
}

double cost_microseconds(const struct arrangement *a)
{
    const struct kernel_spec *s = &a->spec;
    const struct geometry *g = &a->geometry;
    const int size = dtype_bytes(g->stored);
    const double area = (double)s->tile_m * s->tile_n, edge = (s->tile_m + s->tile_n) * g->tile_k * size * g->parts;
    const double products = g->parts > 1 ? 6 : dtype_is_complex(g->stored) ? 4 : 1;
    const double rate = s->family == FAMILY_PORTABLE ? (size >= 8 ? 30 : 60) * s->tile_m / (s->tile_m + 32.0)
                        : size >= 8                  ? 128
                                                     : (s->family == FAMILY_SM90 ? 4096.0 : 2400.0) * 2 / size;
    const double step = most(area * g->tile_k * products / rate, edge / 48) + edge / 400;
    const int64_t sms = smaller(arrangement_capacity(a), g->cluster > 1 ? a->gpu->active_clusters[g->cluster] : a->gpu->sm_count);
    const double waves = s->stream_k ? (double)a->schedule.tiles / a->schedule.units + 0.3 : (double)divide_up(a->schedule.tiles, sms);
    const double clocks = waves * (step * a->schedule.steps / a->schedule.slices / s->split + area / 16 + 300);
    const double out = (double)a->problem->batch * (double)a->x.side.rows * (double)a->y.side.rows * dtype_bytes(s->output);
    double time = 2 + most(clocks / 1600, (source_bytes(a, &a->x) + source_bytes(a, &a->y) + out) / 2.8e6) + clocks / 16000;
    if (a->x.repacked || a->y.repacked)
        time += 2 + (a->x.repacked * source_bytes(a, &a->x) + a->y.repacked * source_bytes(a, &a->y)) / 1.4e6;
    if (a->schedule.slices > 1)
        time += 2 + out * a->schedule.slices / 2e6;
    return time + (s->split > 1) + 3 * s->stream_k;
}
