// Packed weights on Hopper: one thread fills a ring of stages, and warpgroups multiply them.
// Defines: MOVES_REGISTERS, and those of the headers.
#include "kernels/families/quantized/producer.cuh"
#if PACKED_Y
#include "kernels/families/quantized/consumer_fp8.cuh"
#elif WIDENS
#include "kernels/families/quantized/consumer_widen.cuh"
#else
#include "kernels/families/quantized/consumer_decode.cuh"
#endif

// The parts land where the stages were, so every block must first have finished with those.
INLINE void finish_in_cluster(const epilogue_params &p, const Ring &ring, const work &work, int warp,
                              const f32 (&sums)[SUMS])
{
    cluster_announce();
    cluster_await_peers();
    add_in_cluster<SPLIT, 32 * MATH_WARPS, PIECE_FRAGMENTS>(
        static_cast<Chunk *>(__cvta_shared_to_generic(ring.memory)), ring.mailbox(), Tiles::rank(), true,
        sums, [&](int first, const f32 *total) { store_piece(p, work, warp, first, total); });
}

INLINE void consume(const sm90_params &p, Ring ring, int warp)
{
    Tiles tiles(p);
    await_previous_kernel(!p.trigger_steps);
    if constexpr (STREAM_K)
        parts_of(p, warp).tag_counters();
    for (; tiles.more; tiles.next(p)) {
        f32 sums[SUMS] = {};
        multiply_tile(ring, warp, tiles.now.step_end - tiles.now.step_begin, sums);
#if WIDENS
        mend_sums(p, tiles, warp, sums);
#endif
#if SPLIT > 1
        finish_in_cluster(bounded(p.gemm.epilogue, tiles), ring, tiles.now, warp, sums);
        break; // a cluster has one tile
#else
        if (has_whole_sums(p, tiles.now, warp, sums))
            store_tile(p.gemm.epilogue, tiles, warp, sums);
#endif
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ sm90_params p)
{
    const Ring ring{stages_address()};
    const int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / 32, 0);
    if (warp == 0 && !PACKED_Y && elected()) // the first loads wait for it
        prefetch_map(p.gemm.y_rows < TILE_N ? p.y.edge : p.y.whole);
    if (warp == MATH_WARPS && elected()) {
        init_ring_barriers<STAGES>(ring.full(), 1, MATH_WARPS * CLUSTER_M);
        if (SPLIT > 1)
            barrier_init(ring.mailbox(), MATH_WARPS);
        publish_barriers();
    }
    __syncthreads();
    if (CLUSTER_M > 1)
        cluster_announce(), cluster_await_peers();
    if (GROUPED) {
        await_table(p.early);
        prefetch_entry(p.table, p.gemm.schedule, Tiles::unit()); // while the count of tiles is read
    }
    if (GROUPED && SPLIT > 1 && Tiles::unit() >= count_tiles(p.table, p.gemm.schedule))
        return await_previous_kernel(); // there are clusters for the most tiles that any groups could have

    if (warp >= MATH_WARPS) {
        move_registers<MATH_WARPS, MOVES_REGISTERS, false>();
        if (warp == MATH_WARPS && elected())
            produce(p, ring);
        __syncwarp();
        if (SPLIT > 1)
            cluster_announce(), cluster_await_peers();
    } else {
        move_registers<MATH_WARPS, MOVES_REGISTERS, true>();
        consume(p, ring, warp);
    }
    if (CLUSTER_M > 1) // a block's shared memory must outlast its peer's signals
        cluster_sync();
}
