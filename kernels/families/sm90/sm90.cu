// The Hopper family. One thread feeds a ring of stages by TMA, and the consumer warps multiply them. Blocks
// are persistent, and take their work from tiles.cuh. sm90.c lists the defines. Shared memory
// holds the stages, then what the epilogue needs, then the mailbox, then a full and an empty
// barrier for each stage.
#include "kernels/families/sm90/gather.cuh"
#if DOUBLE
#include "kernels/families/sm90/consumer_double.cuh"
#else
#include "kernels/families/sm90/consumer_wgmma.cuh"
#endif

// The first loads wait for these, so they come before all else.
INLINE void prefetch_maps(const sm90_params &p)
{
    if (!GATHERS || SWAPPED)
        XLoader::prefetch_maps(p.x, p.gemm.x_rows);
    if (!GATHERS || !SWAPPED)
        YLoader::prefetch_maps(p.y, p.gemm.y_rows);
    if (GATHERS && !GATHER_WARPS)
        prefetch_map(p.y.whole);
    if (!DIRECT && p.out_mapped)
        prefetch_map(p.out_map);
}

INLINE void prepare_barriers(const sm90_params &p, const Ring &ring)
{
    init_ring_barriers<STAGES>(ring.full(), GATHER_WARPS ? 2 : 1, TEAM_WARPS * PEERS);
    if (SPLIT > 1)
        barrier_init(ring.mailbox(), TEAM_WARPS);
    if (MAY_CLAIM)
        asm volatile("st.shared.v4.u32 [%0], {0, 0, 0, 0};" ::"r"(ring.mailbox()) : "memory");
    if (MAY_CLAIM && CLUSTER > 1 && p.claiming) // another block will write there
        asm volatile("fence.acq_rel.cluster;" ::: "memory");
    publish_barriers();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ sm90_params p)
{
    extern __shared__ __align__(1024) u8 shared[];
    const Ring ring{shared_address(shared), shared_address(shared) + SHARED_BYTES - 16 * STAGES};
    const int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / 32, 0);
    const bool produces = warp == MATH_WARPS;

    if (FOLLOWS_GUARD) {
        await_previous_kernel();
        if (!tiles_due(p.gemm.schedule))
            return;
    }
    if (warp == 0 && elected())
        prefetch_maps(p);
    if (produces && elected())
        prepare_barriers(p, ring);
    __syncthreads();
    if (CLUSTER > 1)
        cluster_announce();
#if GROUPED
    await_table(p.early);
    if (produces) // while the count of tiles is read
        prefetch_entry(p.table, p.gemm.schedule, blockIdx.x / CLUSTER);
#endif

    if (warp >= MATH_WARPS) {
        move_registers<MATH_WARPS, MOVES_REGISTERS, false>();
        Tiles tiles(p, ring.mailbox());
        const Producer producer{p, tiles, ring};
        [[maybe_unused]] const u32 early =
            p.early != EARLY_NONE && tiles.more ? min(tiles.steps(), STAGES) : 0;
        if (MULTICAST > 1)
            cluster_await_peers();
#if GATHERS
        Gatherer{p, tiles, producer}.run(warp - MATH_WARPS);
#else
        if (produces && elected())
            producer.begin(early);
        await_previous_kernel(!p.trigger_steps);
        if (produces && elected())
            producer.run(early);
#endif
        if (SPLIT > 1)
            cluster_await_peers();
    } else {
        move_registers<MATH_WARPS, MOVES_REGISTERS, true>();
        Tiles tiles(p, ring.mailbox());
        Consumer consumer(ring, tiles, warp);
        if (CLUSTER > 1)
            cluster_await_peers();
        await_previous_kernel(!p.trigger_steps);
        tiles.prepare_claims(p);
        consumer.run(p, tiles, shared + STAGES * STAGE_BYTES);
    }
}
