// Applies the guard's test to a few elements of D, one block to each, before anything is rewritten. Its sums
// are rounded otherwise than the guard's, which does no harm: a verdict here can only send work to the native
// kernel. Defines: INPUT, f64 or cf64.
#include "kernels/families/emulation/crt_params.h"
#include "kernels/families/emulation/rows.cuh"

constexpr bool COMPLEX = is_complex<INPUT>;
constexpr int OWN = COMPLEX ? 8 : 16, CHUNK = OWN * ROW_THREADS;

// A thread's share of one row of X or Y.
struct Share {
    const INPUT *first;
    s64 stride;
    INPUT values[OWN];
    f64 squares = 0, scale = 0;
    f32 sizes = 0;
    bool has_nonzero = false;

    METHOD Share(const row_job &job, u32 batch, int row)
        : first(element<INPUT>(job.from, batch, row, 0)), stride(job.from.column_stride)
    {
    }

    // Zeros past the end.
    METHOD void load(int chunk, int k)
    {
        const int from = chunk * CHUNK + threadIdx.x;
        const INPUT *at = first + from * stride;
#pragma unroll
        for (int i = 0; i < OWN; i++, at += ROW_THREADS * stride)
            values[i] = i * ROW_THREADS < k - from ? global(at) : INPUT{};
    }

    METHOD void measure()
    {
#pragma unroll
        for (const INPUT &value : values) {
            const f64 real = real_part(value), imaginary = imaginary_part(value);
            squares = multiply_add(real, real, squares);
            if (COMPLEX)
                squares = multiply_add(imaginary, imaginary, squares);
            has_nonzero |= real != 0 || imaginary != 0;
        }
    }

    METHOD u32 take_level(const scaling &scaling, int i)
    {
        const f32 size =
            coarse_size(__double2ll_rn(real_part(values[i]) * scale),
                        COMPLEX ? __double2ll_rn(imaginary_part(values[i]) * scale) : 0, COMPLEX);
        sizes += size;
        return guard_level(&scaling, size);
    }

    // For the whole block.
    METHOD f32 threshold(const scaling &scaling, int k) const
    {
        const bool is_zero = !__syncthreads_or(has_nonzero);
        return guard_threshold(&scaling, is_zero, scale, block_sum<ROW_THREADS>(sizes), k);
    }
};

INLINE bool sample_passes(const scout_params &p, const sample &place)
{
    const int k = p.jobs[0].k, last = (k - 1) / CHUNK;
    Share x(p.jobs[0], place.batch, place.row), y(p.jobs[1], place.batch, place.column);
#pragma unroll 1
    for (int chunk = 0; chunk <= last; chunk++) {
        x.load(chunk, k), y.load(chunk, k);
        x.measure(), y.measure();
    }
    x.scale = row_scale(&p.scaling, block_sum<ROW_THREADS>(x.squares));
    y.scale = row_scale(&p.scaling, block_sum<ROW_THREADS>(y.squares));
    // Backwards, since the last chunk is still in registers.
    u32 levels = 0;
#pragma unroll 1
    for (int chunk = last; chunk >= 0; chunk--) {
        if (chunk < last)
            x.load(chunk, k), y.load(chunk, k);
#pragma unroll
        for (int i = 0; i < OWN; i++)
            levels += x.take_level(p.scaling, i) * y.take_level(p.scaling, i);
    }
    const f32 x_threshold = x.threshold(p.scaling, k), y_threshold = y.threshold(p.scaling, k);
    return guard_passes(f32(block_sum<ROW_THREADS>(levels)), x_threshold, y_threshold);
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 1) KERNEL(const __grid_constant__ scout_params p)
{
    await_previous_kernel();
#pragma unroll 1
    for (u32 index = blockIdx.x; index < SCOUT_SAMPLES; index += gridDim.x) {
        const bool passes = sample_passes(p, scout_sample(index, p.batches, p.jobs[0].rows, p.jobs[1].rows));
        if (threadIdx.x == 0)
            global(reinterpret_cast<u8 *>(p.failures) + index) = !passes;
    }
}
