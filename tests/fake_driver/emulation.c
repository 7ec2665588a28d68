/* Does on the CPU what the kernels of kernels/families/emulation do, by the arithmetic that they share with
 * C. */
#include <string.h>
#include <sys/param.h>

#include "kernels/families/emulation/emulation.h"
#include "proto/dtype.h"
#include "tests/fake_driver/matrix.h"

/* Declares `count` elements of device memory, or fails the launch. */
#define BIND(type, name, address, count)                                                         \
    type *name = memory_at(run->device, (address), (size_t)(count) * sizeof(type)); /* NOLINT */ \
    ASSUME(run, name)

static CUresult bind_rows(const struct run *run, const struct row_job *job, struct matrix *from)
{
    const struct shape shape = {job->groups / howmany(job->rows, BLOCK_ROWS), job->rows, job->k};
    ASSUME(run, run->launch->block[0] == ROW_THREADS && job->to % 16 == 0 && job->pitch % 16 == 0);
    return matrix_of_view(run, "the source", job->from, run->spec.input, shape, from);
}

static double complex row_get(const struct row_job *job, const struct matrix *from, int64_t batch,
                              int64_t row, int64_t k)
{
    const double complex value = matrix_get(from, batch, row, k);
    return job->conjugate ? conj(value) : value;
}

struct measure {
    double scale;
    bool is_zero;
};

static struct measure row_measure(const struct scaling *scaling, const struct row_job *job,
                                  const struct matrix *from, int64_t batch, int64_t row)
{
    double squares = 0;
    bool is_zero = true;
    for (int64_t k = 0; k < job->k; k++) {
        const double complex value = row_get(job, from, batch, row, k);
        squares += creal(value) * creal(value) + cimag(value) * cimag(value);
        is_zero &= value == 0;
    }
    return (struct measure){row_scale(scaling, squares), is_zero};
}

static bool sample_passes(const struct scout_params *p, const struct matrix from[2], struct sample sample)
{
    const int rows[] = {sample.row, sample.column}, depth = p->jobs[0].k;
    struct measure measures[2];
    float sizes[2] = {0}, thresholds[2];
    unsigned levels = 0;
    for (int i = 0; i < 2; i++)
        measures[i] = row_measure(&p->scaling, &p->jobs[i], &from[i], sample.batch, rows[i]);
    for (int k = 0; k < depth; k++) {
        unsigned term = 1;
        for (int i = 0; i < 2; i++) {
            const double scale = measures[i].scale;
            const double complex value =
                scale == 0 ? 0 : matrix_get(&from[i], sample.batch, rows[i], k) * scale;
            const float size =
                coarse_size(llrint(creal(value)), llrint(cimag(value)), dtype_is_complex(from[i].type));
            sizes[i] += size;
            term *= guard_level(&p->scaling, size);
        }
        levels += term;
    }
    for (int i = 0; i < 2; i++)
        thresholds[i] = guard_threshold(&p->scaling, measures[i].is_zero, measures[i].scale, sizes[i], depth);
    return guard_passes((float)levels, thresholds[0], thresholds[1]);
}

static CUresult scout(const struct run *run)
{
    struct scout_params p;
    struct matrix from[2];
    memcpy(&p, run->launch->parameters, sizeof p);
    for (int i = 0; i < 2; i++) {
        CHECK(bind_rows(run, &p.jobs[i], &from[i]));
        ASSUME(run, from[i].shape.batches == p.batches);
    }
    BIND(uint8_t, failures, p.failures, SCOUT_SAMPLES);
    for (unsigned i = 0; i < SCOUT_SAMPLES; i++)
        failures[i] = setting("FAKE_CUDA_ARITHMETIC", 1) &&
                      !sample_passes(&p, from, scout_sample(i, p.batches, p.jobs[0].rows, p.jobs[1].rows));
    return CUDA_SUCCESS;
}

static CUresult residue_job(const struct run *run, const struct residue_params *p,
                            const struct residue_job *job)
{
    struct matrix from;
    CHECK(bind_rows(run, &job->rows, &from));
    const bool is_complex = dtype_is_complex(from.type);
    const int64_t rows = roundup(job->rows.rows, BLOCK_ROWS), pitch = job->rows.pitch,
                  all = from.shape.batches * rows;
    const int count = p->moduli * (is_complex ? COMPLEX_SETS : 1);
    ASSUME(run, pitch % RESIDUE_LINE == 0 && pitch >= job->rows.k);
    BIND(uint8_t, planes, job->rows.to, all * pitch * count);
    BIND(uint8_t, levels, job->levels, all * pitch);
    BIND(double, units, job->rows.units, all);
    BIND(float, thresholds, job->thresholds, all);
    for (int64_t number = 0; setting("FAKE_CUDA_ARITHMETIC", 1) && number < all; number++) {
        const int64_t batch = number / rows, row = number % rows;
        const struct measure measure = row_measure(&p->scaling, &job->rows, &from, batch, row);
        const double scale = measure.scale;
        float sizes = 0;
        for (int64_t k = 0; k < pitch; k++) {
            const double complex value = scale == 0 ? 0 : row_get(&job->rows, &from, batch, row, k) * scale;
            const long long real = llrint(creal(value)), imaginary = llrint(cimag(value)),
                            sets[COMPLEX_SETS] = {real, imaginary, real + imaginary};
            const float size = coarse_size(real, imaginary, is_complex);
            sizes += size;
            levels[number * pitch + k] = (uint8_t)guard_level(&p->scaling, size);
            for (int j = 0; j < count; j++)
                planes[((batch * count + j) * rows + row) * pitch + k] =
                    (uint8_t)(operand_residue(moduli[j % p->moduli], sets[j / p->moduli]) ^ 0x80);
        }
        units[number] = scale == 0 ? 0 : 1 / scale;
        thresholds[number] = guard_threshold(&p->scaling, measure.is_zero, scale, sizes, job->rows.k);
    }
    return CUDA_SUCCESS;
}

static CUresult residues(const struct run *run)
{
    struct residue_params p;
    memcpy(&p, run->launch->parameters, sizeof p);
    BIND(unsigned, rejected, p.rejected, 1);
    int failed = 0;
    if (p.failures) {
        BIND(uint8_t, failures, p.failures, SCOUT_SAMPLES);
        for (int i = 0; i < SCOUT_SAMPLES; i++)
            failed += failures[i];
    }
    *rejected = failed > p.failures_max ? SCOUT_GAVE_UP : 0;
    if (*rejected)
        return CUDA_SUCCESS;
    CHECK(residue_job(run, &p, &p.jobs[0]));
    return residue_job(run, &p, &p.jobs[1]);
}

static int64_t batches_of(const struct verdicts *v)
{
    return v->schedule.tiles / v->schedule.tiles_along / v->schedule.tiles_across;
}

static CUresult guard(const struct run *run)
{
    struct guard_params p;
    struct matrix levels;
    memcpy(&p, run->launch->parameters, sizeof p);
    const struct verdicts *v = &p.verdicts;
    const struct view packed = {p.levels, v->columns, 1, (long long)v->rows * v->columns};
    CHECK(matrix_of_view(run, "the levels", packed, GEMMD_BF16,
                         (struct shape){batches_of(v), v->rows, v->columns}, &levels));
    BIND(float, x, p.x_thresholds, batches_of(v) * v->rows);
    BIND(float, y, p.y_thresholds, batches_of(v) * v->columns);
    BIND(uint8_t, flags, v->flags, v->schedule.tiles);
    BIND(unsigned, list, v->schedule.rejected, v->schedule.tiles + 1);
    if (list[0] == SCOUT_GAVE_UP)
        return CUDA_SUCCESS;
    for (unsigned tile = 0; setting("FAKE_CUDA_ARITHMETIC", 1) && tile < v->schedule.tiles; tile++) {
        const struct work work = schedule_tile(&v->schedule, tile);
        const int64_t top = (int64_t)work.row * v->tile_m, left = (int64_t)work.column * v->tile_n,
                      batch = work.batch;
        bool passes = true;
        for (int64_t row = top; row < MIN(top + v->tile_m, v->rows); row++)
            for (int64_t column = left; column < MIN(left + v->tile_n, v->columns); column++)
                passes &= guard_passes((float)creal(matrix_get(&levels, batch, row, column)),
                                       x[batch * v->rows + row], y[batch * v->columns + column]);
        flags[verdict_index(v, work.batch, work.row, work.column)] = !passes;
        if (!passes)
            list[++list[0]] = tile;
    }
    return CUDA_SUCCESS;
}

static double complex recombined(const struct crt_params *p, const uint8_t *first, bool is_complex)
{
    struct crt_sum sums[COMPLEX_SETS] = {0};
    for (int set = 0; set < (is_complex ? COMPLEX_SETS : 1); set++) {
        unsigned words[CRT_WORDS] = {0};
        for (int j = 0; j < p->moduli; j++, first += (int64_t)p->verdicts.rows * p->verdicts.columns)
            words[j / 4] |= (unsigned)*first << j % 4 * 8;
        sums[set] = crt_weigh(&p->basis, words);
    }
    const struct crt_sum imaginary = crt_subtract(crt_subtract(sums[2], sums[0]), sums[1]);
    return __builtin_complex(crt_value(&p->basis, crt_subtract(sums[0], sums[1])),
                             is_complex ? crt_value(&p->basis, imaginary) : 0.0);
}

static CUresult crt(const struct run *run)
{
    struct crt_params p;
    struct epilogue epilogue;
    memcpy(&p, run->launch->parameters, sizeof p);
    const struct verdicts *v = &p.verdicts;
    const bool is_complex = dtype_is_complex(run->spec.input);
    const int64_t batches = batches_of(v),
                  bytes = (int64_t)v->rows * v->columns * p.moduli * (is_complex ? COMPLEX_SETS : 1);
    ASSUME(run, p.pieces == batches * howmany(v->rows, CRT_ROWS) * howmany(v->columns, CRT_COLUMNS));
    CHECK(epilogue_prepare(run, &p.epilogue, batches, 1, &epilogue));
    BIND(uint8_t, planes, p.residues, batches * bytes);
    BIND(double, x, p.x_units, batches * v->rows);
    BIND(double, y, p.y_units, batches * v->columns);
    BIND(uint8_t, flags, v->flags, v->schedule.tiles);
    BIND(unsigned, rejected, v->schedule.rejected, 1);
    if (*rejected > v->schedule.rejected_max || !setting("FAKE_CUDA_ARITHMETIC", 1))
        return CUDA_SUCCESS;
    for (int64_t batch = 0; batch < batches; batch++)
        for (int64_t row = 0; row < p.epilogue.rows; row++)
            for (int64_t column = 0; column < p.epilogue.columns; column++)
                if (!flags[verdict_index(v, (unsigned)batch, (unsigned)(row / v->tile_m),
                                         (unsigned)(column / v->tile_n))])
                    epilogue_store(
                        &epilogue, batch, row, column,
                        recombined(&p, planes + batch * bytes + row * v->columns + column, is_complex) *
                            (x[batch * v->rows + row] * y[batch * v->columns + column]));
    return CUDA_SUCCESS;
}

static float row_unit(const struct row_job *job, const struct matrix *from, int64_t batch, int64_t row)
{
    float largest = 0;
    for (int64_t k = 0; k < job->k; k++) {
        const double complex value = row_get(job, from, batch, row, k);
        const double parts[] = {creal(value), cimag(value)};
        for (int i = 0; i < 2; i++)
            largest = is_fit_to_split(parts[i]) ? fmaxf(largest, fabsf((float)parts[i])) : largest;
    }
    unsigned bits;
    memcpy(&bits, &largest, sizeof bits);
    bits = halves_unit(bits);
    memcpy(&largest, &bits, sizeof bits);
    return largest;
}

static CUresult halves_job(const struct run *run, const struct halves_job *job, bool *unfit)
{
    struct matrix from, to;
    CHECK(bind_rows(run, &job->rows, &from));
    const int64_t rows = job->rows.rows, lines = rows << job->embed, pitch = job->rows.pitch / 2;
    const struct shape shape = {2 * from.shape.batches, lines,
                                roundup((int64_t)job->rows.k << dtype_is_complex(from.type), 8)};
    CHECK(matrix_of_view(run, "the parts", (struct view){job->rows.to, pitch, 1, lines * pitch}, GEMMD_F16,
                         shape, &to));
    BIND(float, units, job->rows.units, from.shape.batches *rows);
    BIND(int, witnesses, job->witnesses, from.shape.batches *rows);
    for (int64_t number = 0; setting("FAKE_CUDA_ARITHMETIC", 1) && number < from.shape.batches * rows;
         number++) {
        units[number] = row_unit(&job->rows, &from, number / rows, number % rows);
        const struct parts parts = {&to, 2, 1 / (double)units[number], dtype_is_complex(from.type),
                                    job->embed};
        for (int k = 0; k < roundup(job->rows.k, 8); k++)
            if (!parts_store(&parts, number / rows, number % rows, k,
                             row_get(&job->rows, &from, number / rows, number % rows, k))) {
                witnesses[number] = k;
                *unfit = true;
            }
    }
    return CUDA_SUCCESS;
}

static CUresult halves(const struct run *run)
{
    struct halves_params p;
    bool unfit = false;
    memcpy(&p, run->launch->parameters, sizeof p);
    BIND(uint8_t, flags, p.flags, SPLIT_FLAGS);
    CHECK(halves_job(run, &p.jobs[0], &unfit));
    CHECK(halves_job(run, &p.jobs[1], &unfit));
    memset(flags, unfit, SPLIT_FLAGS);
    return CUDA_SUCCESS;
}

CUresult emulation_run(const struct run *run)
{
    const struct family *family = run->spec.family;
    ASSUME(run, run->launch->parameter_bytes == family->parameter_bytes);
    return family == &scout_family      ? scout(run)
           : family == &residues_family ? residues(run)
           : family == &guard_family    ? guard(run)
           : family == &crt_family      ? crt(run)
                                        : halves(run);
}
