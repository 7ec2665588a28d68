#include "daemon/worker/ops/gemm/long_panels.h"

#include <math.h>
#include <sys/param.h>

#include "daemon/worker/ops/gemm/rings.h"
#include "kernels/core/cost.h"
#include "proto/dtype.h"

enum {
    TURNS_MIN = 4, /* a shorter panel has nothing to gain over an ordinary one */
    TURNS_MAX = 32,
    DEPTH_MAX = 8192 /* a deeper panel is narrower, and waits longer for its operands */
};
/* PCIe 5 carries 55 GB/s from a pinned region, and less where the client copies too. */
static const double BUS_BYTES_PER_MICROSECOND = 45e3;
/* A slower host loses more by the long panels' late start and end, so a slight gain is not taken. */
static const double TIME_SHARE_MAX = 0.95;
/* What a panel may take if the guard rejects all of it. Only GPUs with slow f64 come near. */
static const double NATIVE_MICROSECONDS_MAX = 100e3;

static bool may_go_via_s8(const struct problem *problem, const struct preference *preference)
{
    return dtype_widest_scale(problem->operands[OPERAND_A].type) == GEMMD_F64 &&
           problem->precision != GEMMD_PRECISION_STRICT && !problem->symmetry && !preference->kernel[0] &&
           !preference->max_sms;
}

static double uploaded_bytes(const struct tiling *tiling, const struct problem *problem,
                             enum buffering buffering, int64_t panel)
{
    double bytes = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct ring ring = ring_make(tiling, problem, id, buffering);
        bytes += id == OPERAND_D ? 0 : (double)ring_parts_until(&ring, panel) * (double)ring.buffer_bytes;
    }
    return bytes;
}

/* No panel starts before its operands are up. The bus is furthest behind at the first panel, at the last, or
 * when the streamed operand has gone past once. Both directions share the client's copying, and the last
 * panel overlaps none of it. */
static double pipeline_microseconds(const struct tiling *tiling, const struct problem *problem,
                                    int64_t ample_bytes, double panel_microseconds)
{
    const enum buffering buffering =
        rings_bytes(tiling, problem, BUFFERING_KEEPS) <= ample_bytes ? BUFFERING_KEEPS : BUFFERING_OVERLAPS;
    double filled = 1; /* the last panel along an axis is smaller */
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++)
        filled *= (double)tiling->extent[axis] / (double)tiling->size[axis] / (double)tiling->count[axis];
    const int64_t depth = tiling->count[AXIS_K];
    const int64_t waits[] = {0, tiling->count[tiling->order[2]] * depth - 1, tiling->panels - 1};
    const double download =
        (double)tiling_buffer_bytes(tiling, problem, OPERAND_D) / BUS_BYTES_PER_MICROSECOND;
    const double uploads = uploaded_bytes(tiling, problem, buffering, tiling->panels - 1);
    double end =
        filled * (uploads / BUS_BYTES_PER_MICROSECOND + (double)tiling->panels / (double)depth * download) +
        panel_microseconds;
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++) {
        const double start = uploaded_bytes(tiling, problem, buffering, waits[i]) / BUS_BYTES_PER_MICROSECOND;
        const double left = (double)(tiling->panels - waits[i]) * filled;
        end = fmax(end, start + left * panel_microseconds + download);
    }
    return end;
}

static bool estimate_first_panel(const struct tiling *tiling, const struct problem *problem,
                                 struct plan_request request, const struct device *device,
                                 struct estimate *estimate)
{
    const struct panel first = tiling_panel(tiling, 0);
    const struct problem part = panel_problem(&first, problem);
    request.is_long = tiling->is_long;
    if (device->estimate(&part, &request, estimate) != GEMMD_OK)
        return false;
    estimate->microseconds /= estimate->goes_via_s8 ? VIA_S8_RISK : 1; /* the planner has weighed that */
    return true;
}

static double work_max(const struct tiling *usual, struct problem problem, const struct plan_request *request,
                       const struct device *device)
{
    struct estimate native;
    problem.precision = GEMMD_PRECISION_STRICT;
    if (!estimate_first_panel(usual, &problem, *request, device, &native))
        return 0;
    return fmin(TURNS_MAX * device->pace(&problem).panel_work,
                tiling_panel_work(usual, &problem) * NATIVE_MICROSECONDS_MAX / native.microseconds);
}

static void cut_evenly(struct tiling *tiling, enum axis axis, int64_t parts)
{
    tiling_resize(tiling, axis, roundup(howmany(tiling->extent[axis], parts), PLAN_PANEL_UNIT));
}

/* Cuts the longer side into more parts, since a square panel rewrites the least for its work. */
static bool shrink(struct tiling *tiling)
{
    const enum axis stationary = tiling->order[1], streamed = tiling->order[2];
    const enum axis axis = tiling->size[stationary] > tiling->size[streamed] ? stationary : streamed;
    const int64_t size = tiling->size[axis];
    for (int64_t parts = tiling->count[axis]; size > PLAN_PANEL_UNIT && tiling->size[axis] == size;)
        cut_evenly(tiling, axis, parts += 1 + parts / 4);
    return size > PLAN_PANEL_UNIT;
}

void long_panels_choose(const struct problem *problem, const struct plan_request *request,
                        const struct device *device, struct budgets budgets, struct tiling *tiling)
{
    if (!device->estimate || !may_go_via_s8(problem, request->preference))
        return;
    const double turn = device->pace(problem).panel_work;
    struct tiling tried = tiling_whole(problem);
    tried.is_long = true;
    tiling_resize(&tried, AXIS_BATCH, 1);
    struct estimate panel;
    if (tiling_panel_work(&tried, problem) < TURNS_MIN * turn ||
        !estimate_first_panel(tiling, problem, *request, device, &panel))
        return;
    const double most = work_max(tiling, *problem, request, device);
    double least = TIME_SHARE_MAX * pipeline_microseconds(tiling, problem, budgets.ample, panel.microseconds);
    cut_evenly(&tried, AXIS_K, howmany(problem->k, DEPTH_MAX));
    do {
        const int64_t room = budgets.needed - rings_bytes(&tried, problem, BUFFERING_SINGLE);
        if (tiling_panel_work(&tried, problem) > most || room < 0 ||
            !estimate_first_panel(&tried, problem, *request, device, &panel) || !panel.goes_via_s8 ||
            panel.workspace_bytes > (uint64_t)room)
            continue;
        const double microseconds = pipeline_microseconds(&tried, problem, budgets.ample, panel.microseconds);
        if (microseconds < least) {
            least = microseconds;
            *tiling = tried;
        }
    } while (shrink(&tried) && tiling_panel_work(&tried, problem) >= TURNS_MIN * turn);
}
