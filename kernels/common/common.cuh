// What every kernel uses: ordering against the previous launch and loads at any
// alignment.
#pragma once
#include "kernels/common/numbers.cuh"
#include "kernels/common/params.h"

// Before 7.0 the parameters are copied instead.
#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif

constexpr u32 WHOLE_WARP = 0xffffffff;

// Programmatic dependent launch: the stream's next launch may start once every block has called this, or has
// ended.
INLINE void trigger_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Must come before any access to global memory that another kernel may touch, and before any exit: a launch
// may start while the stream's previous kernel runs, and the next one relies on this one having waited.
INLINE void await_previous_kernel(bool triggers_next = true)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (triggers_next)
        trigger_next_kernel();
}

template <class T> INLINE T *element(const view &matrix, u32 batch, int row, int column)
{
    return reinterpret_cast<T *>(matrix.address) + batch * matrix.batch_stride + row * matrix.row_stride +
           column * matrix.column_stride;
}

// Tells the compiler which memory an address from the parameters lies in. Never give it such an address with
// no offset added: NVRTC 13.0's optimiser may then never end.
template <class T> INLINE T &global(T *address)
{
    return *static_cast<T *>(__cvta_global_to_generic(reinterpret_cast<u64>(address)));
}

// Asks L2 for the 128 bytes around an address. Earlier launches write to L2 too, so this may come before the
// wait for them.
INLINE void prefetch_line(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

INLINE u32 shared_address(const void *pointer)
{
    return u32(__cvta_generic_to_shared(pointer));
}

// For a whole block of `threads`. Adds in a fixed order, and gives every thread the sum.
template <int threads, class T> INLINE T block_sum(T own)
{
    __shared__ T totals[threads / 32];
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        own += __shfl_xor_sync(WHOLE_WARP, own, distance);
    __syncthreads();
    if (threadIdx.x % 32 == 0)
        totals[threadIdx.x / 32] = own;
    __syncthreads();
    T all = 0;
#pragma unroll
    for (const T total : totals)
        all += total;
    return all;
}

// An unaligned load also reads the rest of its last aligned chunk, so the operand must go on for this many
// bytes.
constexpr int UNALIGNED_OVERRUN = 16;

// `chunks` times 16 bytes from any address, by aligned loads. Loading and shifting are apart so that several
// loads can be in flight.
template <int chunks> struct UnalignedBytes {
    u32 words[4 * chunks + 4];

    METHOD void load(const void *from)
    {
        const uint4 *aligned = reinterpret_cast<const uint4 *>(u64(from) & ~15ull);
#pragma unroll
        for (int i = 0; i <= chunks; i++) {
            const uint4 chunk = global(aligned + (i == chunks && u64(from) % 16 == 0 ? i - 1 : i));
            words[4 * i] = chunk.x, words[4 * i + 1] = chunk.y;
            words[4 * i + 2] = chunk.z, words[4 * i + 3] = chunk.w;
        }
    }

    // Brings the bytes to the front of `words`.
    METHOD void shift(const void *from)
    {
        const u32 offset = u32(u64(from));
#pragma unroll
        for (int i = 0; i < 4 * chunks + 2; i++)
            words[i] = offset & 8 ? words[i + 2] : words[i];
#pragma unroll
        for (int i = 0; i < 4 * chunks + 1; i++)
            words[i] = offset & 4 ? words[i + 1] : words[i];
#pragma unroll
        for (int i = 0; i < 4 * chunks; i++)
            words[i] = __funnelshift_r(words[i], words[i + 1], offset * 8);
    }

    // In place of load and shift: `count` elements of `size` bytes that lie `stride` bytes apart, then zeros.
    template <int size> METHOD void gather(const void *from, s64 stride, int count)
    {
        constexpr int unit = size < 4 ? size : 4;
#pragma unroll
        for (int i = 0; i < 4 * chunks; i++)
            words[i] = 0;
#pragma unroll
        for (int byte = 0; byte < 16 * chunks; byte += unit) {
            const u8 *at = static_cast<const u8 *>(from) + byte / size * stride + byte % size;
            u32 piece = 0;
            if (byte / size < count)
                piece = unit == 1   ? global(at)
                        : unit == 2 ? global(reinterpret_cast<const u16 *>(at))
                                    : global(reinterpret_cast<const u32 *>(at));
            words[byte / 4] |= piece << byte % 4 * 8;
        }
    }
};

// For a whole block of the launch that splits. Each flag is written by one block, so none needs clearing. The
// grid has at most SPLIT_FLAGS blocks.
INLINE void write_split_flags(u64 flags, bool fit)
{
    const bool unfit = __syncthreads_or(!fit);
    for (u32 flag = blockIdx.x + threadIdx.x * gridDim.x; flag < SPLIT_FLAGS; flag += blockDim.x * gridDim.x)
        global(reinterpret_cast<u8 *>(flags) + flag) = unfit;
}

// Each part of two scaled values, as two bf16.
INLINE void split_pair(f32 even, f32 odd, u32 (&parts)[SPLIT_PARTS])
{
#pragma unroll
    for (int part = 0; part < SPLIT_PARTS - 1; part++) {
        const u32 both = parts[part] = narrow_pair<bf16>(even, odd);
        even = add(even, -__uint_as_float(both << 16));
        odd = add(odd, -__uint_as_float(both & 0xffff0000));
    }
    // What is left has at most eight bits.
    parts[SPLIT_PARTS - 1] = __byte_perm(__float_as_uint(even), __float_as_uint(odd), 0x7632);
}

// The products of split parts that matter, from the largest: high by high, high by middle, and so on.
// Three parts have six, and two parts have the first three.
INLINE constexpr int x_part(int product)
{
    return 0x120100 >> 4 * product & 15;
}

INLINE constexpr int y_part(int product)
{
    return 0x102010 >> 4 * product & 15;
}
