// Rewrites X and Y as planes of residues, and as the guard's levels and thresholds. crt_params.h has the
// layouts. Defines: INPUT, f64 or cf64.
#include "kernels/families/emulation/crt_params.h"
#include "kernels/families/emulation/rows.cuh"

constexpr bool COMPLEX = is_complex<INPUT>;
constexpr int SETS = COMPLEX ? COMPLEX_SETS : 1;
// A thread stores RUN adjacent bytes, but reads every INTERLEAVE-th k of their line, which keeps its warp's
// loads together. X and Y get the same order, so the product does not see it.
constexpr int RUN = 16, INTERLEAVE = RESIDUE_LINE / RUN;

template <class Byte> INLINE void store_run(u8 *to, u32 flipped, Byte byte)
{
    u32 words[RUN / 4];
#pragma unroll
    for (int i = 0; i < RUN; i += 4)
        words[i / 4] = __byte_perm(__byte_perm(byte(i), byte(i + 1), 0x40),
                                   __byte_perm(byte(i + 2), byte(i + 3), 0x40), 0x5410) ^
                       flipped;
    global(reinterpret_cast<uint4 *>(to)) = {words[0], words[1], words[2], words[3]};
}

// -1 for a row of zeros. Squares that underflow must not make a row look like one.
INLINE f64 sum_of_squares(const Row &row)
{
    f64 squares = 0;
    u32 bits = 0;
    auto take = [&](f64 x) {
        squares = multiply_add(x, x, squares);
        bits |= u32(__double2hiint(x)) << 1 | __double2loint(x);
    };
    row.scan([&](INPUT x) {
        take(real_part(x));
        if (COMPLEX)
            take(imaginary_part(x));
    });
    squares = row.fold(squares, [](f64 a, f64 b) { return add(a, b); });
    return row.fold(bits, [](u32 a, u32 b) { return a | b; }) ? squares : -1;
}

INLINE void rewrite(const residue_params &p, const residue_job &job, const Row &row)
{
    const f64 squares = sum_of_squares(row), scale = row_scale(&p.scaling, squares);
    const f64 imaginary_scale = job.rows.conjugate ? -scale : scale;
    const s64 rows = (job.rows.rows + BLOCK_ROWS - 1) / BLOCK_ROWS * BLOCK_ROWS, pitch = job.rows.pitch;
    const s64 number = row.batch * rows + row.index, plane = rows * pitch;
    u8 *const planes =
        reinterpret_cast<u8 *>(job.rows.to) + plane * row.batch * SETS * p.moduli + row.index * pitch;
    f32 sizes = 0;
#pragma unroll 1
    for (int byte = row.sharer * RUN; byte < pitch; byte += SHARERS * RUN) {
        INPUT values[RUN];
        s64 real[RUN], imaginary[RUN];
        row.load(values, byte / RESIDUE_LINE * RESIDUE_LINE + row.sharer % INTERLEAVE, INTERLEAVE);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            real[i] = __double2ll_rn(real_part(values[i]) * scale);
            imaginary[i] = COMPLEX ? __double2ll_rn(imaginary_part(values[i]) * imaginary_scale) : 0;
        }
        store_run(reinterpret_cast<u8 *>(job.levels) + number * pitch + byte, 0, [&](int i) {
            const f32 size = coarse_size(real[i], imaginary[i], COMPLEX);
            sizes += size;
            return guard_level(&p.scaling, size);
        });
        u8 *to = planes + byte;
#pragma unroll 1
        for (int set = 0; set < SETS; set++) {
#pragma unroll 1
            for (int j = 0; j < p.moduli; j++, to += plane) {
                const modulus m = moduli[j];
                store_run(to, 0x80808080, [&](int i) { return operand_residue(m, real[i]); });
            }
            // The next set takes the place of the real parts: first the imaginary ones, then the sums.
#pragma unroll
            for (int i = 0; COMPLEX && i < RUN; i++) {
                const s64 next = imaginary[i];
                imaginary[i] = s64(u64(next) + u64(real[i]));
                real[i] = next;
            }
        }
    }
    sizes = row.fold(sizes, [](f32 a, f32 b) { return add(a, b); });
    if (row.sharer == 0) {
        global(reinterpret_cast<f64 *>(job.rows.units) + number) = scale == 0 ? 0 : 1 / scale;
        global(reinterpret_cast<f32 *>(job.thresholds) + number) =
            guard_threshold(&p.scaling, squares < 0, scale, sizes, row.k);
    }
}

// For the whole block, and the same in every block.
INLINE bool scout_gave_up(const residue_params &p)
{
    const bool reads = p.failures && threadIdx.x < SCOUT_SAMPLES;
    return __syncthreads_count(reads && global(reinterpret_cast<const u8 *>(p.failures) + threadIdx.x)) >
           p.failures_max;
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, COMPLEX ? 1 : 2)
    KERNEL(const __grid_constant__ residue_params p)
{
    await_previous_kernel();
    const bool gave_up = scout_gave_up(p);
    if (blockIdx.x == 0 && threadIdx.x == 0)
        *reinterpret_cast<u32 *>(p.rejected) = gave_up ? SCOUT_GAVE_UP : 0;
    if (gave_up)
        return;
    const u32 x_groups = p.jobs[0].rows.groups;
    for (u32 group = blockIdx.x; group < x_groups + p.jobs[1].rows.groups; group += gridDim.x) {
        const residue_job &job = p.jobs[group >= x_groups];
        rewrite(p, job, Row(job.rows, group >= x_groups ? group - x_groups : group));
    }
}
