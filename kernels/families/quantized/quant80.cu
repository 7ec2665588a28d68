// Packed weights on any GPU from 7.5. All threads fill a ring of stages, from 8.0 by cp.async. Each warp
// decodes its rows of the weights into registers, and multiplies them by mma.sync.
#include "kernels/families/quantized/mend.cuh"
#include "kernels/families/sm80/pipeline.cuh"

using Feed = Steps<PANELS>; // each team loads its own panels

INLINE void load_weights(const Feed &steps, u32 stage)
{
    constexpr int CHUNKS = BLOCK_BYTES / 16;
    const int thread = threadIdx.x % 128;
#pragma unroll
    for (int i = 0; i < PANELS; i++) {
        const u8 *from = steps.blocks[i] + 16 * thread;
        const u32 to = stage + (steps.first_panel + i) * BLOCK_BYTES + 16 * thread;
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk += 128)
            copy_chunk_if(chunk + 128 <= CHUNKS || chunk + thread < CHUNKS, to + 16 * chunk,
                          from + 16 * chunk);
    }
}

// Sixteen threads load a row's step. Inputs beyond k become zeros.
INLINE void load_activations(const gemm_params &p, const Feed &steps, u32 stage)
{
    constexpr int ROWS_AT_ONCE = THREADS / 16;
    const int chunk = threadIdx.x % 16, row = threadIdx.x / 16, rows = steps.y_rows;
    const int k = steps.now.step_begin * TILE_K + 8 * chunk;
    const u8 *from = reinterpret_cast<const u8 *>(
        reinterpret_cast<const STORED *>(p.y.address) + steps.now.batch * p.y_batch_step * p.y.batch_stride +
        (steps.now.column * COLUMN_ROWS + row) * p.y.row_stride + k);
    const u32 to = stage + (chunk / 8 * TILE_N + row) * LINE_BYTES + 16 * ((chunk ^ row) % 8);
    const s64 pitch = p.y.row_stride * s64(sizeof(STORED));
    if (k + 8 <= p.k) {
#pragma unroll
        for (int i = 0; i < TILE_N; i += ROWS_AT_ONCE)
            copy_chunk_if(row + i < rows, to + i * LINE_BYTES, from + i * pitch);
    } else {
#pragma unroll 1
        for (int i = 0; row + i < rows; i += ROWS_AT_ONCE)
            copy_last_chunk(to + i * LINE_BYTES, from + i * pitch, 2 * max(0, p.k - k));
    }
}

// Starts one stage's loads, if any step is left. Its group is committed either way, to keep the count.
INLINE void load_stage(const sm90_params &p, Feed &steps, u32 memory, u32 stage, bool has_weights)
{
    if (steps.more) {
        if (!has_weights)
            load_weights(steps, memory + X_START + stage * X_BYTES);
        load_activations(p.gemm, steps, memory + stage * Y_BYTES);
        steps.trigger_if_due();
        steps.advance(p);
    }
    commit_copies();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ sm90_params p)
{
    const u32 memory = stages_address();
    const int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / 32, 0);
    if (GROUPED) // the launch before writes the table of groups
        await_previous_kernel();
    Feed steps(p, warp / 4 * PANELS), early = steps;
    Tiles tiles = steps;
    const Lane lane;
#pragma unroll 1
    for (u32 stage = 0; p.early == EARLY_X && stage < STAGES - 1 && early.more; stage++, early.advance(p))
        load_weights(early, memory + X_START + stage * X_BYTES);
    await_previous_kernel(!p.trigger_steps);
#pragma unroll 1
    for (u32 stage = 0; stage < STAGES - 1; stage++)
        load_stage(p, steps, memory, stage, p.early == EARLY_X);
    if constexpr (STREAM_K)
        parts_of(p, warp).tag_counters();

    for (u32 stage = 0, free_stage = STAGES - 1; tiles.more; tiles.next(p)) {
        f32 sums[SUMS] = {};
#pragma unroll 1
        for (u32 step = tiles.now.step_begin; step < tiles.now.step_end; step++) {
            await_copies<STAGES - 2>();
            load_stage(p, steps, memory, free_stage, false);
            multiply_step(lane, memory + X_START + stage * X_BYTES, memory + stage * Y_BYTES, sums);
            free_stage = stage;
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
        mend_sums(p, tiles, warp, sums);
        if (has_whole_sums(p, tiles.now, warp, sums))
            store_tile(p.gemm.epilogue, tiles, warp, sums);
    }
}
