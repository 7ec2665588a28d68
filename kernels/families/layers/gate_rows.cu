// A gate on stored values, or its gradient: see gate_rows_params. A block takes a row, and a thread takes 16
// bytes of results at a time, so the sum for a weight's gradient has a fixed order. Defines: GRADIENT.
#include "kernels/common/gate.cuh"
#include "kernels/families/layers/layer_params.h"

constexpr int WIDTH = 16 / sizeof(OUTPUT);

INLINE uint4 &chunk_at(const view &matrix, int row, int column)
{
    return global(reinterpret_cast<uint4 *>(element<OUTPUT>(matrix, 0, row, column)));
}

// The gates and ups of WIDTH results, as they lie in memory.
struct Pairs {
    OUTPUT values[2 * WIDTH];

    METHOD OUTPUT &gate(int i)
    {
        return values[INTERLEAVED ? 2 * i : i];
    }
    METHOD OUTPUT &up(int i)
    {
        return values[INTERLEAVED ? 2 * i + 1 : WIDTH + i];
    }
    INLINE int start(int column, int columns, int chunk)
    {
        return INTERLEAVED ? 2 * column + chunk * WIDTH : column + chunk * columns;
    }
};

// Returns these results' part of the weight's gradient.
INLINE SUM take_chunk(const gate_rows_params &p, int row, int column, SUM weight)
{
    uint4 words[3] = {chunk_at(p.values, row, Pairs::start(column, p.columns, 0)),
                      chunk_at(p.values, row, Pairs::start(column, p.columns, 1)),
                      GRADIENT ? chunk_at(p.gradient, row, column) : uint4{}};
    Pairs pairs;
    OUTPUT results[WIDTH]; // or their gradient
    memcpy(&pairs, words, sizeof pairs);
    memcpy(results, words + 2, sizeof results);
    SUM sum = 0;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        const SUM g = widen(pairs.gate(i)), u = widen(pairs.up(i)), result = apply_gate(g, u);
        if (!GRADIENT) {
            results[i] = narrow<OUTPUT>(weight * result);
            continue;
        }
        const SUM incoming = widen(results[i]);
        const GateSlopes<SUM> slopes = gate_slopes(g, u);
        sum += incoming * result;
        pairs.gate(i) = narrow<OUTPUT>(incoming * weight * slopes.gate);
        pairs.up(i) = narrow<OUTPUT>(incoming * weight * slopes.up);
    }
    memcpy(words, &pairs, sizeof pairs);
    memcpy(words + 2, results, sizeof results);
#pragma unroll
    for (int chunk = 0; GRADIENT && chunk < 2; chunk++)
        chunk_at(p.out, row, Pairs::start(column, p.columns, chunk)) = words[chunk];
    if (!GRADIENT)
        chunk_at(p.out, row, column) = words[2];
    return sum;
}

extern "C" __global__ void __launch_bounds__(GATE_ROWS_THREADS)
    KERNEL(const __grid_constant__ gate_rows_params p)
{
    await_previous_kernel();
    for (u32 row = blockIdx.x; row < u32(p.rows); row += gridDim.x) {
        const SUM weight = p.weight.address ? SUM(widen(global(element<OUTPUT>(p.weight, 0, row, 0)))) : 1;
        SUM sum = 0;
        for (int column = threadIdx.x * WIDTH; column < p.columns; column += GATE_ROWS_THREADS * WIDTH)
            sum += take_chunk(p, row, column, weight);
        if (!GRADIENT || !p.weight.address)
            continue;
        sum = block_sum<GATE_ROWS_THREADS>(sum);
        if (threadIdx.x == 0)
            global(element<OUTPUT>(p.out, 0, row, 2 * p.columns)) = narrow<OUTPUT>(sum);
    }
}
