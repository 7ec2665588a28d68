// Copies several runs of bytes in one launch: the small operands of many clients, to or from their pinned
// memory. Its loads are volatile, because the host rewrites that memory without the GPU's caches knowing.
#include "kernels/common/common.cuh"
#include "kernels/families/helpers/helper_params.h"

INLINE u64 load_from_host(u64 address)
{
    u64 value;
    asm volatile("ld.volatile.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

INLINE void copy_chunk(u64 to, u64 from)
{
    uint4 chunk;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                 : "l"(from)
                 : "memory");
    global(reinterpret_cast<uint4 *>(to)) = chunk;
}

extern "C" __global__ void __launch_bounds__(SHUTTLE_THREADS)
    KERNEL(const __grid_constant__ shuttle_params params)
{
    // One load for the block, since each crosses the bus. No kernel writes the table, so it need not wait.
    __shared__ u64 run[3];
    if (threadIdx.x < 3) {
        const u32 word = 3 * blockIdx.y + threadIdx.x;
        run[threadIdx.x] = params.table ? load_from_host(params.table + sizeof(u64) * word)
                                        : reinterpret_cast<const u64 *>(params.runs)[word];
    }
    __syncthreads();
    const u64 to = run[0], from = run[1], bytes = run[2];
    const u64 at = u64(blockIdx.x * SHUTTLE_THREADS + threadIdx.x) * SHUTTLE_CHUNK;
    await_previous_kernel();
    if (at < bytes)
        copy_chunk(to + at, from + at);
    if (!params.flags)
        return;
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile(
            "membar.sys;\n"
            "st.volatile.global.u8 [%0], %1;" ::"l"(params.flags + blockIdx.y * gridDim.x + blockIdx.x),
            "r"(1)
            : "memory");
}
