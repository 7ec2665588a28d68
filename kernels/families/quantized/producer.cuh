// The one thread of quant90.cu that fills the ring. Packed blocks come by bulk copies, and activations of 16
// bits by TMA. Two blocks that share those each load half, for both.
#pragma once
#include "kernels/families/quantized/ring.cuh"

#define LOAD_BYTES "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"

constexpr u64 EVICT_FIRST_POLICY = 0x12f0000000000000; // what createpolicy makes, at six instructions a load
using Feed = Steps<TILE_PANELS>;

template <int bytes> INLINE void load_bytes(u32 to, const u8 *from, const Ring &ring)
{
    asm volatile(LOAD_BYTES " [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "n"(bytes), "r"(ring.full())
                 : "memory");
}

INLINE void load_x(const Feed &steps, const Ring &ring)
{
#pragma unroll
    for (int panel = 0; panel < TILE_PANELS; panel++) {
        const u32 to = ring.x() + panel * BLOCK_BYTES;
        const u8 *from = steps.blocks[panel];
        if (!PACKED_Y && TILE_N <= 64) // such a tile spans all activations, so its weights are read once
            asm volatile(LOAD_BYTES ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from),
                         "n"(BLOCK_BYTES), "r"(ring.full()), "l"(EVICT_FIRST_POLICY)
                         : "memory");
        else
            load_bytes<BLOCK_BYTES>(to, from, ring);
    }
}

INLINE const encoded_map &map_of_y(const sm90_params &p, const Feed &steps)
{
    return steps.y_rows < TILE_N ? p.y.edge : p.y.whole;
}

INLINE void load_y(const sm90_params &p, const Feed &steps, const Ring &ring)
{
    const int share = Tiles::rank() % CLUSTER_M;
#pragma unroll
    for (int i = 0; i < Y_PANELS; i++) {
        const u8 *block = steps.blocks[TILE_PANELS + i];
        load_bytes<Y_CODE_BYTES>(ring.y() + i * Y_CODE_BYTES, block, ring);
        load_bytes<Y_SCALE_BYTES>(ring.y() + y_scale_place(i), block + Y_CODE_BYTES, ring);
    }
#pragma unroll
    for (int line = 0; line < (PACKED_Y ? 0 : 2 / CLUSTER_M); line++) {
        const Box box = {int(steps.now.step_begin) * TILE_K + (share + line) * TILE_K / 2,
                         int(steps.now.column) * COLUMN_ROWS, int(steps.now.batch) * p.gemm.y_batch_step};
        const u32 to = ring.y() + (share + line) * TILE_N * LINE_BYTES;
        if (CLUSTER_M > 1)
            multicast_box(map_of_y(p, steps), box, to, ring.full(), false, 3);
        else
            load_box(map_of_y(p, steps), box, to, ring.full(), false);
    }
}

// Also tells the stage's barrier how much to expect, activations included.
INLINE void load_weights(const sm90_params &p, const Feed &steps, const Ring &ring)
{
    barrier_expect(ring.full(),
                   X_BYTES + (PACKED_Y ? y_scale_place(Y_PANELS) : steps.y_rows * 2 * LINE_BYTES));
    PACKED_Y ? load_y(p, steps, ring) : load_x(steps, ring);
}

INLINE void load_activations(const sm90_params &p, const Feed &steps, const Ring &ring)
{
    PACKED_Y ? load_x(steps, ring) : load_y(p, steps, ring);
    steps.trigger_if_due();
}

// Sound while another kernel may still write them, since L2 is where its writes go.
INLINE void prefetch_weights(const Feed &steps)
{
#pragma unroll
    for (int i = PACKED_Y ? TILE_PANELS : 0; i < TILE_PANELS + Y_PANELS; i++)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(steps.blocks[i]), "n"(BLOCK_BYTES));
}

// While the previous launch ends. Returns how many stages have their weights on the way.
INLINE u32 load_early(const sm90_params &p, Feed steps, Ring ring)
{
    const u32 stages = p.early != EARLY_NONE ? STAGES : 0;
    u32 done = 0;
#pragma unroll 1
    for (; done < stages + p.prefetched_steps && steps.more; done++, steps.advance(p), ring.advance())
        done < stages ? load_weights(p, steps, ring) : prefetch_weights(steps);
    return min(done, stages);
}

INLINE void produce(const sm90_params &p, Ring ring)
{
    Feed steps(p, 0);
    u32 loaded = load_early(p, steps, ring);
    await_previous_kernel(!p.trigger_steps);
#pragma unroll 1
    for (; loaded; loaded--, steps.advance(p), ring.advance())
        load_activations(p, steps, ring);
    while (steps.more) {
#pragma unroll 1
        do {
            barrier_wait(ring.empty(), ring.parity ^ 1);
            load_weights(p, steps, ring);
            load_activations(p, steps, ring);
            ring.advance();
        } while (steps.advance_in_tile());
        steps.next_tile(p);
    }
}
