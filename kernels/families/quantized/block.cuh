// The parts of proto/ops/packed.h that every kernel here needs.
#pragma once
#include "kernels/common/common.cuh"

constexpr int PANEL_ROWS = 64, STEP_FRAGMENTS = 8; // a fragment has 16 inputs
// Codes of 8 bits are matrices of 8 rows by one fragment. Those of the same 8 rows, a band, are adjacent.
constexpr int MATRIX_BYTES = 128, BAND_BYTES = STEP_FRAGMENTS * MATRIX_BYTES;

// A word for each fragment and each of a lane's two rows. `thread` counts within the four warps of a panel.
INLINE void load_byte_codes(u32 block, u32 thread, u32 *words)
{
    const u32 band = thread / 32 * 2 + thread / 8 % 2;
    const u32 row = block + band * BAND_BYTES + thread / 16 % 2 * MATRIX_BYTES + thread % 8 * 16;
#pragma unroll
    for (int i = 0; i < STEP_FRAGMENTS; i += 2)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[2 * i]), "=r"(words[2 * i + 1]), "=r"(words[2 * i + 2]),
                       "=r"(words[2 * i + 3])
                     : "r"(row + i * MATRIX_BYTES)
                     : "memory");
}
