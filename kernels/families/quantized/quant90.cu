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

// Split-K. Each block leaves its sums where its stages were. The cluster's warps then take the pieces in
// turn, and add each one's parts in order of k.
INLINE void finish_in_cluster(const epilogue_params &p, u32 memory, const work &work, int warp,
                              const f32 *sums)
{
    constexpr int PIECES = MATH_WARPS * SUMS / PIECE_SUMS, CHUNKS = PIECE_SUMS / 4;
    float4 *mine = static_cast<float4 *>(__cvta_shared_to_generic(memory)) + threadIdx.x % 32;
    asm volatile("bar.sync 1, %0;" ::"n"(32 * MATH_WARPS) : "memory");
#pragma unroll
    for (int i = 0; i < SUMS / 4; i++)
        mine[((i / CHUNKS * MATH_WARPS + warp) * CHUNKS + i % CHUNKS) * 32] = {
            sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
    cluster_sync();
#pragma unroll 2
    for (int piece = warp * SPLIT + Tiles::rank(); piece < PIECES; piece += MATH_WARPS * SPLIT) {
        float4 parts[SPLIT * CHUNKS];
#pragma unroll
        for (int i = 0; i < SPLIT * CHUNKS; i++)
            asm volatile(
                "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                : "=f"(parts[i].x), "=f"(parts[i].y), "=f"(parts[i].z), "=f"(parts[i].w)
                : "r"(in_block(shared_address(mine + 32 * (piece * CHUNKS + i % CHUNKS)), i / CHUNKS)));
        f32 total[PIECE_SUMS];
        memcpy(total, parts, sizeof total);
#pragma unroll
        for (int i = CHUNKS; i < SPLIT * CHUNKS; i++)
            add_to(total + i % CHUNKS * 4, parts[i]);
        store_piece(p, work, piece % MATH_WARPS, piece / MATH_WARPS, total);
    }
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
#if SPLIT > 1
        finish_in_cluster(bounded(p.gemm.epilogue, tiles), ring.memory, tiles.now, warp, sums);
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
    if (threadIdx.x < STAGES) {
        barrier_init(ring.full() + 8 * threadIdx.x, 1);
        barrier_init(ring.empty() + 8 * threadIdx.x, MATH_WARPS * CLUSTER_M);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (CLUSTER_M > 1)
        cluster_sync();
    else
        __syncthreads();
    if (GROUPED)
        await_table(p.early);
    if (GROUPED && SPLIT > 1 && Tiles::unit() >= count_tiles(p.table, p.gemm.schedule))
        return await_previous_kernel(); // there are clusters for the most tiles that any groups could have

    if (warp >= MATH_WARPS) {
        if (MOVES_REGISTERS)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(MATH_WARPS == 8 ? 40 : 32));
        if (warp == MATH_WARPS && elected())
            produce(p, ring);
        __syncwarp();
        if (SPLIT > 1)
            cluster_sync();
    } else {
        if (MOVES_REGISTERS)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(MATH_WARPS == 8 ? 232 : 160));
        consume(p, ring, warp);
    }
    // A block's shared memory must outlast its peers' reads and signals. Those have completed by their
    // arrival, which so need not wait for the stores of results.
    if (SPLIT > 1)
        asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    else if (CLUSTER_M > 1)
        cluster_sync();
}
