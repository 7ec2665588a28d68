/* Deals tiles to blocks, and fills in the kernels' argument. That is the sm90 family's, whose stream-K
 * counters they share; the strides of a packed operand count blocks. */
#include <limits.h>

#include "kernels/families/quantized/parts.h"
#include "kernels/families/sm90/parts.h"

/* Stream-K gives a block no fewer steps than this, and a tile no more parts. */
enum { SHARE_STEPS_MIN = 4, PARTS_MAX = 16 };
/* It leaves one block in so many idle, if each of the others then has just one part of one tile. */
enum { IDLE_ONE_IN = 12 };
/* A launch that takes half of each SM starts the next this far from its last load. Much later, some of its
 * blocks have ended, and the next one's are dealt unevenly. Other launches start it at once. */
enum { TRIGGER_STEPS = 10 };

/* Where memory is the limit, a launch takes half of each SM if it can. The next launch then starts beside
 * it, and has its first weights by the time this one ends. */
static int64_t usable_units(const struct arrangement *a)
{
    const int64_t capacity = arrangement_capacity(a);
    const bool leaves_room = spans_activations(a) && a->spec.tile_n <= 32 && a->gpu->target_sm >= 90 &&
                             geometry_resident_blocks(&a->geometry, a->gpu) % 2 == 0 &&
                             a->max_blocks == INT_MAX;
    return leaves_room ? capacity / 2 : capacity;
}

static void share_tiles(struct arrangement *a)
{
    struct schedule *s = &a->schedule;
    const int64_t capacity = usable_units(a);
    int64_t shared = spans_activations(a) ? s->tiles : s->tiles % capacity;
    if (shared * s->steps > INT_MAX)
        shared = 0;
    int64_t units = smaller(capacity, shared * smaller(PARTS_MAX, larger(1, s->steps / SHARE_STEPS_MIN)));
    if (units > shared && units % shared * IDLE_ONE_IN <= units && s->steps % (units / shared) == 0)
        units -= units % shared;
    s->shared_tiles = (unsigned)shared;
    s->sharing_units = (unsigned)units;
    s->units = (unsigned)(s->tiles > shared ? smaller(capacity, s->tiles) : units);
}

const char *quantized_arrange(struct arrangement *a)
{
    struct schedule *s = &a->schedule;
    if (quantizes_a(&a->geometry) && a->problem->precision == GEMMD_PRECISION_STRICT)
        return "it rounds A to fp8, which strict precision forbids";
    if (a->spec.widens && a->problem->precision == GEMMD_PRECISION_STRICT)
        return "it does not round the weights to A's type, which strict precision requires";
    if (spec_is_halved(&a->spec) && a->problem->n % (2L * PACKED_ROWS))
        return "its gates and its ups are whole panels of 64";
    const char *refusal = a->spec.split > 1 ? sm90_split_tiles(a) : NULL;
    if (refusal)
        return refusal;
    if (a->spec.stream_k)
        share_tiles(a);
    else if (a->spec.split == 1)
        s->units = (unsigned)smaller(s->tiles, arrangement_capacity(a));
    if (a->spec.grouping) /* which weights it needs is known only once the launch before has ended */
        return NULL;
    if (a->problem->operands[OPERAND_B].constant)
        a->early = a->spec.swapped ? EARLY_X : EARLY_Y;
    a->prefetched_steps = !a->early && spans_activations(a) ? a->spec.stages : 0;
    const bool takes_half = a->spec.stream_k && usable_units(a) < arrangement_capacity(a);
    a->trigger_steps = takes_half ? TRIGGER_STEPS : 0;
    return NULL;
}

void quantized_add_launch(struct builder *builder, const struct arrangement *a)
{
    struct sm90_params params = {0};
    struct view quantized = {0};
    const bool in_fp8 = quantizes_a(&a->geometry);
    const struct location weights = builder->operands[OPERAND_B];
    const struct location x = in_fp8 ? quantize_add_launch(builder, a, &quantized) : weights;
    builder_begin(builder, &a->spec, &params);
    builder_product(builder, a, &params.gemm);
    builder_point(builder, &params.gemm.x.address, x);
    if (in_fp8) {
        params.gemm.x = quantized;
        builder_point(builder, &params.gemm.y.address, weights);
    } else if (uses_wgmma(&a->geometry)) {
        sm90_map_lines(builder, a, &a->y, &params.gemm.y, a->spec.tile_n, &params.y);
        if (a->spec.widens) /* for mend.cuh */
            builder_point(builder, &params.gemm.y.address, builder->operands[OPERAND_A]);
    } else {
        builder_point(builder, &params.gemm.y.address, builder->operands[OPERAND_A]);
        builder_align(builder, builder->operands[OPERAND_A], (uint32_t)a->spec.family->alignment);
    }
    if (a->schedule.shared_tiles) {
        sm90_place_stream_k(builder, a, &params);
        builder_nonce(builder, &params.nonce);
    }
    if (a->spec.grouping)
        builder_point(builder, &params.table, builder->group_table);
    params.early = a->early;
    params.prefetched_steps = (unsigned char)a->prefetched_steps;
    params.trigger_steps = (unsigned char)a->trigger_steps;
    builder_end(builder, arrangement_blocks(a), sizeof params);
}
