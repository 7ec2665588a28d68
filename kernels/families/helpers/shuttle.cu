// Copies several runs of bytes in one launch: the small operands of many clients, to or from their pinned
// memory.
#include "kernels/common/common.cuh"
#include "kernels/families/helpers/helper_params.h"

extern "C" __global__ void __launch_bounds__(SHUTTLE_THREADS)
    KERNEL(const __grid_constant__ shuttle_params params)
{
    await_previous_kernel();
    const shuttle_run &run = params.runs[blockIdx.y];
    const u64 at = u64(blockIdx.x * SHUTTLE_THREADS + threadIdx.x) * SHUTTLE_CHUNK;
    if (at >= run.bytes)
        return;
    // Volatile, because the host rewrites its memory without the GPU's caches knowing.
    uint4 chunk;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                 : "l"(run.from + at)
                 : "memory");
    global(reinterpret_cast<uint4 *>(run.to + at)) = chunk;
}
