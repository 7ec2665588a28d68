#include "daemon/worker/ops/gemm/rings.h"

#include <sys/param.h>

/* From the innermost loop outwards, come loops that leave the operand's part alone, then loops that step
 * through it, and then perhaps loops that repeat those steps. */
static void find_rotation(struct ring *ring, const struct tiling *tiling, const struct problem *problem,
                          enum operand_id id)
{
    int64_t cycle = 1, repeats = 1;
    for (int level = AXIS_COUNT - 1; level >= 0; level--) {
        const int64_t count = tiling->count[tiling->order[level]];
        if (!tiling_steps_through(tiling, problem, id, tiling->order[level]))
            repeats *= cycle > 1 ? count : 1;
        else if (repeats == 1)
            cycle *= count;
        else
            break;
    }
    if (repeats == 1)
        return;
    ring->cycle = cycle;
    ring->span = ring->period * cycle * repeats;
    ring->buffers = cycle + (ring->span < tiling->panels ? TILING_BUFFERS_MAX - 1 : 0);
}

struct ring ring_make(const struct tiling *tiling, const struct problem *problem, enum operand_id id,
                      enum buffering buffering)
{
    const int64_t period = tiling_period(tiling, problem, id);
    struct ring ring = {period, 1, period, tiling_buffers(tiling, problem, id),
                        tiling_buffer_bytes(tiling, problem, id)};
    if (buffering == BUFFERING_SINGLE)
        ring.buffers = MIN(ring.buffers, 1);
    if (buffering == BUFFERING_KEEPS && ring.buffers && (id == OPERAND_A || id == OPERAND_B) &&
        !symmetry_is_square(problem))
        find_rotation(&ring, tiling, problem, id);
    return ring;
}

/* Saturates, since the parts of a huge operand are counted before they are found not to fit. */
int64_t rings_bytes(const struct tiling *tiling, const struct problem *problem, enum buffering buffering)
{
    double bytes = (double)tiling_sums_bytes(tiling, problem);
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct ring ring = ring_make(tiling, problem, id, buffering);
        bytes += (double)ring.buffers * (double)ring.buffer_bytes;
    }
    return (int64_t)MIN(bytes, 0x1p62);
}

int64_t ring_part(const struct ring *ring, int64_t panel)
{
    return panel / ring->span * ring->cycle + panel / ring->period % ring->cycle;
}

int64_t ring_parts_until(const struct ring *ring, int64_t panel)
{
    return panel / ring->span * ring->cycle + MIN(panel % ring->span / ring->period + 1, ring->cycle);
}

bool ring_is_first_reader(const struct ring *ring, int64_t panel)
{
    return panel % ring->period == 0 && panel % ring->span / ring->period < ring->cycle;
}

int64_t ring_panels_before(const struct ring *ring, int64_t part)
{
    const int64_t replaced = part - ring->buffers;
    if (replaced < 0)
        return 0;
    const int64_t later_in_cycle = ring->cycle - 1 - replaced % ring->cycle;
    return (replaced / ring->cycle + 1) * ring->span - later_in_cycle * ring->period;
}
