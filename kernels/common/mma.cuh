// A warp's multiply: a 16 x 8 fragment of sums over 32 bytes of k. Defines: MMA_TYPE.
#pragma once
#include "kernels/common/numbers.cuh"

// f32 and cf32 come as bf16 parts, and fp8 as f16.
enum class MmaType { f16, bf16, tf32, s8, f32, cf32, f64, cf64, e4m3 = f16, e5m2 = f16 };

#define MMA_SYNC(shape_and_types, constraint)                                                \
    asm("mma.sync.aligned." shape_and_types                                                  \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
        : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3]) \
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]))

// x holds rows lane / 4 and lane / 4 + 8 for the first 16 bytes of k, then for the second.
// y holds row lane / 4.
template <class T> INLINE void mma(T *sums, const u32 *x, const u32 *y)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (is_same<T, s32>)
        MMA_SYNC("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    else if constexpr (MmaType::MMA_TYPE == MmaType::f16)
        MMA_SYNC("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    else if constexpr (MmaType::MMA_TYPE == MmaType::tf32)
        MMA_SYNC("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
    else
        MMA_SYNC("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
#else
    static_assert(is_same<T, s32> || MmaType::MMA_TYPE == MmaType::f16, "7.5 multiplies only f16 and s8");
#pragma unroll
    for (int half = 0; half < 2; half++)
        if constexpr (is_same<T, s32>) {
#pragma unroll
            for (int rows = 0; rows < 2; rows++)
                asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                    : "+r"(sums[2 * rows]), "+r"(sums[2 * rows + 1])
                    : "r"(x[2 * half + rows]), "r"(y[half]));
        } else {
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, "
                "%2, "
                "%3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(x[2 * half]), "r"(x[2 * half + 1]), "r"(y[half]));
        }
#endif
}

// The tensor cores would truncate an f32 to tf32, which biases every product the same way.
template <int count> INLINE void round_if_tf32(u32 *words)
{
    if constexpr (MmaType::MMA_TYPE == MmaType::tf32) {
#pragma unroll
        for (int i = 0; i < count; i++)
#if __CUDA_ARCH__ >= 900 // one instruction, where the other takes three
            asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
#else
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
#endif
    }
}

// Two of the four fp8 in a word, as f16. Which two is free, since X and Y agree on it.
INLINE u32 widen_pair(u32 word, int which)
{
    if constexpr (is_same<STORED, e5m2>)
        return __byte_perm(word, 0, which ? 0x3424 : 0x1404);
    u32 pair;
#if __CUDA_ARCH__ >= 900 || \
    (__CUDA_ARCH__ == 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201)
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> 16 * which)));
#else
    // Read as f16, the same bits are 2^8 too small. Only NaN's magnitude carries into the exponent's top bit.
    const u32 high_bytes = which ? word : word << 8, magnitudes = high_bytes >> 1 & 0x3f803f80;
    pair = (high_bytes & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5c005c00));
#endif
    return pair;
}

// Loads 1, 2 or 4 matrices of 8 lines by 16 bytes from shared memory. Each eight lanes give the lines of one.
template <int count, bool transposed> INLINE void load_matrices(u32 *to, u32 line)
{
#define LOAD_MATRICES(form)                                                                     \
    if constexpr (count == 4)                                                                   \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                       \
                     : "r"(line));                                                              \
    else if constexpr (count == 2)                                                              \
        asm volatile("ldmatrix.sync.aligned.m8n8.x2" form ".shared.b16 {%0, %1}, [%2];"         \
                     : "=r"(to[0]), "=r"(to[1])                                                 \
                     : "r"(line));                                                              \
    else                                                                                        \
        asm volatile("ldmatrix.sync.aligned.m8n8.x1" form ".shared.b16 {%0}, [%1];" : "=r"(to[0]) : "r"(line))
    if constexpr (transposed) {
        LOAD_MATRICES(".trans");
    } else {
        LOAD_MATRICES("");
    }
}
