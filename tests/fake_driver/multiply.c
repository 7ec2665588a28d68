/* Does on the CPU what the multiplying kernels do: the tiles that the schedule hands out, and no others. Sums
 * are kept in f64, so results show a wrong layout but say nothing of a real kernel's rounding. Integer sums
 * wrap at 32 bits, as a real kernel's do. */
#include <string.h>
#include <sys/param.h>

#include "kernels/common/residues.h"
#include "kernels/common/ring_params.h"
#include "kernels/families/retrace/retrace.h"
#include "kernels/families/retrace/retrace_params.h"
#include "proto/convert.h"
#include "proto/dtype.h"
#include "proto/packing.h"
#include "tests/fake_driver/matrix.h"

enum { BLOCK = 64, CHUNK_BYTES = 16 };

struct product {
    struct gemm_params params;
    struct geometry geometry;
    struct matrix x, y;
    struct packed_weight packed_x, packed_y; /* instead of x and y, where they have a type */
    gemmd_type rounding;                     /* of packed_x */
    struct epilogue epilogue;
    int64_t tile_rows, tile_columns, step_k;
    bool triangle;
    const int *x_witnesses, *y_witnesses; /* if it mends a split product */
    int *raw_witnesses;                   /* if it splits X itself */
    char *flags;
};

/* [k][row] of an operand, or [row][column] of sums. */
struct block {
    double real[BLOCK][BLOCK], imaginary[BLOCK][BLOCK];
};

struct range {
    int64_t first, count;
};

static struct range clip(int64_t first, int64_t count, int64_t end)
{
    return (struct range){first, first + count < end ? count : end - first};
}

static void load(struct block *block, const struct matrix *matrix, int64_t batch, int parts, bool conjugate,
                 struct range rows, struct range k)
{
    for (int row = 0; row < rows.count; row++)
        for (int i = 0; i < k.count; i++) {
            double complex value = matrix_get(matrix, batch, rows.first + row, k.first + i);
            for (int part = 1; part < parts; part++)
                value += matrix_get(matrix, batch + part, rows.first + row, k.first + i);
            value /= parts == SPLIT_PARTS ? SPLIT_SCALE : 1;
            block->real[i][row] = creal(value);
            block->imaginary[i][row] = conjugate ? -cimag(value) : cimag(value);
        }
}

/* As reals, which are NaN where they are unfit to split. */
static void load_raw(struct block *block, const struct product *p, const struct work *work, struct range rows,
                     struct range k)
{
    const unsigned batch = work->batch * p->params.x_batch_step, slices = p->params.schedule.slices;
    const int pair = p->geometry.expansion;
    for (int row = 0; row < rows.count; row++)
        for (int i = 0; i < k.count; i++) {
            const int64_t column = (k.first + i) / pair;
            const double complex whole = matrix_get(&p->x, batch, rows.first + row, column);
            const double value =
                (k.first + i) % pair ? cimag(p->params.x_conjugate ? conj(whole) : whole) : creal(whole);
            block->real[i][row] = is_fit_to_split(value) ? value : NAN;
            if (is_fit_to_split(value))
                continue;
            p->raw_witnesses[split_witness(batch, slices, work->output % slices, p->params.x_rows,
                                           (int)(rows.first + row))] = (int)column;
            p->flags[0] = true;
        }
}

static void load_packed(struct block *block, struct packed_weight packed, int64_t first_block,
                        gemmd_type rounding, struct range rows, struct range k)
{
    static float values[BLOCK * BLOCK];
    packed.data += first_block * dtype_bytes(packed.type);
    unpack_part(&packed, rows.first, rows.count, k.first, k.count, rounding, values);
    for (int row = 0; row < rows.count; row++)
        for (int i = 0; i < k.count; i++)
            block->real[i][row] = values[row * k.count + i];
}

static void add_multiple(double *restrict sums, double x, const double *restrict y)
{
    for (int column = 0; column < BLOCK; column++)
        sums[column] += x * y[column];
}

static void add_wrapping(double *sums, double x, const double *y)
{
    for (int column = 0; column < BLOCK; column++)
        sums[column] =
            (int32_t)((uint32_t)(int32_t)sums[column] + (uint32_t)(int32_t)x * (uint32_t)(int32_t)y[column]);
}

static void accumulate(struct block *sums, const struct block *x, const struct block *y, gemmd_type type,
                       int64_t rows, int64_t k)
{
    const bool is_complex = dtype_is_complex(type);
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < k; i++) {
            (type == GEMMD_S32 ? add_wrapping : add_multiple)(sums->real[row], x->real[i][row], y->real[i]);
            if (!is_complex)
                continue;
            add_multiple(sums->real[row], -x->imaginary[i][row], y->imaginary[i]);
            add_multiple(sums->imaginary[row], x->real[i][row], y->imaginary[i]);
            add_multiple(sums->imaginary[row], x->imaginary[i][row], y->real[i]);
        }
}

static bool is_unfit(const struct product *p, bool is_x, const struct work *work, struct range k, int64_t row)
{
    const struct gemm_params *params = &p->params;
    const unsigned batch = work->batch * (unsigned)(is_x ? params->x_batch_step : params->y_batch_step);
    const int witness = (is_x ? p->x_witnesses : p->y_witnesses)[split_witness(
        batch, params->schedule.slices, work->output % params->schedule.slices,
        is_x ? params->x_rows : params->y_rows, (int)row)];
    if (witness < k.first || witness >= k.first + k.count)
        return false;
    const double complex value = matrix_get(is_x ? &p->x : &p->y, batch, row, witness);
    return !is_fit_to_split(creal(value)) || !is_fit_to_split(cimag(value));
}

static void compute_block(const struct product *p, const struct work *work, struct range rows,
                          struct range columns)
{
    static struct block x, y, sums; /* under the driver's lock */
    const int64_t tile_k = p->step_k, batch = work->batch;
    const struct range k =
        clip(work->step_begin * tile_k, (work->step_end - work->step_begin) * tile_k,
             p->x.shape.columns > p->y.shape.columns ? p->x.shape.columns : p->y.shape.columns);
    memset(sums.real, 0, (size_t)rows.count * sizeof sums.real[0]);
    memset(sums.imaginary, 0, (size_t)rows.count * sizeof sums.real[0]);
    for (int64_t i = k.first; i < k.first + k.count; i += BLOCK) {
        const struct range part = clip(i, BLOCK, k.first + k.count);
        if (p->packed_x.type)
            load_packed(&x, p->packed_x, batch * p->params.x.batch_stride, p->rounding, rows, part);
        else if (p->raw_witnesses)
            load_raw(&x, p, work, rows, part);
        else
            load(&x, &p->x, batch * p->params.x_batch_step, p->geometry.parts, p->params.x_conjugate, rows,
                 part);
        if (p->packed_y.type)
            load_packed(&y, p->packed_y, batch * p->params.y.batch_stride, p->y.type, columns, part);
        else
            load(&y, &p->y, batch * p->params.y_batch_step, p->geometry.parts, p->params.y_conjugate, columns,
                 part);
        accumulate(&sums, &x, &y, p->y.type, rows.count, part.count);
    }
    const int pair = p->geometry.expansion;
    for (int row = 0; row < rows.count; row++)
        for (int column = 0; column < columns.count; column += pair) {
            if (p->x_witnesses && !is_unfit(p, true, work, k, rows.first + row) &&
                !is_unfit(p, false, work, k, columns.first + column))
                continue;
            const double imaginary = pair == 2 ? sums.real[row][column + 1] : sums.imaginary[row][column];
            const double real =
                p->x.type == GEMMD_S8 ? (int32_t)wrapped(sums.real[row][column]) : sums.real[row][column];
            if (p->epilogue.out.type == GEMMD_S8)
                *matrix_at(&p->epilogue.out, batch, rows.first + row, columns.first + column) =
                    (char)sum_residue(moduli[batch % p->params.epilogue.moduli], (int)real);
            else
                epilogue_store(&p->epilogue, work->output, rows.first + row, (columns.first + column) / pair,
                               __builtin_complex(real, imaginary));
        }
}

static void compute_tile(const struct product *p, const struct work *work)
{
    const struct epilogue_params *out = &p->params.epilogue;
    const struct range rows = clip(work->row * p->tile_rows, p->tile_rows, out->rows);
    const struct range columns =
        clip(work->column * p->tile_columns, p->tile_columns, (int64_t)out->columns * p->geometry.expansion);
    for (int64_t row = rows.first; row < rows.first + rows.count; row += BLOCK)
        for (int64_t column = columns.first; column < columns.first + columns.count; column += BLOCK)
            compute_block(p, work, clip(row, BLOCK, rows.first + rows.count),
                          clip(column, BLOCK, columns.first + columns.count));
}

/* Whoever is given the start of a stream-K tile does all of it. */
static void follow_schedule(const struct product *p)
{
    const struct schedule *schedule = &p->params.schedule;
    struct work work;
    for (unsigned unit = 0; unit < schedule->units; unit++)
        for (struct cursor cursor = schedule_start(schedule, unit);
             schedule_next(schedule, &cursor, &work);) {
            if (p->triangle)
                schedule_unfold_work(schedule, &work);
            const bool shared = work.tile < schedule->shared_tiles;
            work.step_end = shared ? schedule->steps : work.step_end;
            if (!shared || work.step_begin == 0)
                compute_tile(p, &work);
        }
}

/* As kernels/common/rejected.cuh says. */
static CUresult follow_guard(const struct run *run, const struct product *p)
{
    const struct schedule *schedule = &p->params.schedule;
    const unsigned *list = memory_at(run->device, schedule->rejected, sizeof *list);
    ASSUME(run, list);
    if ((list[0] > schedule->rejected_max) == (run->spec.via == GEMMD_S8)) {
        follow_schedule(p);
        return CUDA_SUCCESS;
    }
    for (unsigned i = 0; run->spec.via && i < list[0]; i++) {
        const struct work work = schedule_tile(schedule, list[1 + i]);
        compute_tile(p, &work);
    }
    return CUDA_SUCCESS;
}

static CUresult bind_view(const struct run *run, const struct product *p, bool is_x, int64_t batches,
                          struct matrix *matrix)
{
    const struct gemm_params *params = &p->params;
    const struct view view = is_x ? params->x : params->y;
    const struct shape shape = {(batches - 1) * (is_x ? params->x_batch_step : params->y_batch_step) +
                                    p->geometry.parts,
                                is_x ? params->x_rows : params->y_rows, params->k};
    CHECK(matrix_of_view(run, is_x ? "X" : "Y", view, p->geometry.stored, shape, matrix));
    if (!run->spec.family->alignment)
        return CUDA_SUCCESS;
    const bool k_major = is_x ? run->spec.x_k_major : run->spec.y_k_major;
    const int64_t lines = k_major ? shape.rows : shape.columns, length = k_major ? shape.columns : shape.rows;
    ASSUME(run, length == 1 || (k_major ? view.column_stride : view.row_stride) == 1);
    ASSUME(run, lines == 1 || (k_major ? matrix->row_bytes : matrix->column_bytes) % CHUNK_BYTES == 0);
    ASSUME(run,
           view.address % CHUNK_BYTES == 0 && (shape.batches == 1 || matrix->batch_bytes % CHUNK_BYTES == 0));
    return CUDA_SUCCESS;
}

CUresult bind_packed(const struct run *run, struct view view, struct shape shape,
                     struct packed_weight *packed)
{
    const int64_t blocks = (shape.batches - 1) * view.batch_stride +
                           (shape.rows - 1) / PACKED_ROWS * view.row_stride + (shape.columns - 1) / PACKED_K +
                           1;
    *packed = (struct packed_weight){
        memory_at(run->device, view.address, (size_t)(blocks * dtype_bytes(run->spec.weights))),
        run->spec.weights, view.row_stride};
    ASSUME(run, packed->data && view.address % PACKED_ALIGNMENT == 0);
    return CUDA_SUCCESS;
}

static CUresult bind_quantized(const struct run *run, const struct sm90_params *params, int64_t batches,
                               struct product *p)
{
    const struct gemm_params *gemm = &p->params;
    CHECK(bind_packed(run, gemm->x, (struct shape){batches, gemm->x_rows, gemm->k}, &p->packed_x));
    p->rounding = run->spec.swapped && !run->spec.widens ? run->spec.input : GEMMD_F32;
    if (!run->spec.swapped) { /* both are packed */
        p->y = (struct matrix){.type = GEMMD_F32, .shape = {batches, gemm->y_rows, gemm->k}};
        return bind_packed(run, gemm->y, p->y.shape, &p->packed_y);
    }
    return p->geometry.needs & FEATURE_WGMMA
               ? matrix_of_map(run, "Y", &params->y.whole, p->geometry.stored, true, &p->y)
               : bind_view(run, p, false, batches, &p->y);
}

static CUresult bind_sm90(const struct run *run, const struct sm90_params *params, int64_t batches,
                          struct product *p)
{
    const struct kernel_spec *spec = &run->spec;
    if (spec->weights) {
        CHECK(bind_quantized(run, params, batches, p));
    } else {
        CHECK(matrix_of_map(run, "X", &params->x.whole, spec->raw ? spec->input : p->geometry.stored,
                            spec->x_k_major, &p->x));
        CHECK(matrix_of_map(run, "Y", &params->y.whole, p->geometry.stored, spec->y_k_major, &p->y));
    }
    if (spec->raw && !spec->tf32) {
        const size_t rows = (size_t)p->x.shape.batches * p->params.schedule.slices * p->params.x_rows;
        p->raw_witnesses = memory_at(run->device, params->x_witnesses, rows * sizeof(int));
        p->flags = memory_at(run->device, params->flags, SPLIT_FLAGS);
        ASSUME(run, p->raw_witnesses && p->flags);
    }
    if (params->out_mapped)
        CHECK(matrix_of_map(run, "Out", &params->out_map, spec->output, true, &p->epilogue.out));
    const size_t sum_bytes = (size_t)MAX(4, dtype_bytes(p->geometry.stored));
    const size_t partial_bytes = (size_t)(p->tile_rows * p->tile_columns) * sum_bytes;
    const size_t slots = (size_t)2 * p->params.schedule.sharing_units;
    ASSUME(run, !params->claiming || memory_at(run->device, params->claims, sizeof params->nonce));
    ASSUME(run, slots == 0 || spec->stream_k);
    ASSUME(run, slots == 0 || memory_at(run->device, params->partials, slots * partial_bytes));
    ASSUME(run, slots == 0 || memory_at(run->device, params->counters, sizeof params->nonce));
    return CUDA_SUCCESS;
}

/* Leaves `idle` true for a launch that would mend a split product, and finds no flag raised. */
static CUresult bind_mending(const struct run *run, struct product *p, bool *idle)
{
    static const char clear[SPLIT_FLAGS];
    struct ring_params params;
    memcpy(&params, run->launch->parameters, sizeof params);
    p->step_k = params.step_k;
    if (!params.flags)
        return CUDA_SUCCESS;
    const size_t bytes = p->params.schedule.slices * sizeof(int);
    const char *flags = memory_at(run->device, params.flags, SPLIT_FLAGS);
    p->x_witnesses =
        memory_at(run->device, params.x_witnesses, bytes * p->x.shape.batches * p->params.x_rows);
    p->y_witnesses =
        memory_at(run->device, params.y_witnesses, bytes * p->y.shape.batches * p->params.y_rows);
    ASSUME(run, flags && p->x_witnesses && p->y_witnesses);
    *idle = memcmp(flags, clear, SPLIT_FLAGS) == 0;
    return CUDA_SUCCESS;
}

CUresult multiply_run(const struct run *run)
{
    const struct launch *launch = run->launch;
    const bool mapped = run->spec.family->parameter_bytes == sizeof(struct sm90_params);
    struct sm90_params params = {0};
    ASSUME(run, launch->parameter_bytes == run->spec.family->parameter_bytes);
    memcpy(mapped ? (void *)&params : &params.gemm, launch->parameters,
           mapped ? sizeof params : sizeof params.gemm);
    if (params.early != EARLY_NONE)
        report_event("early", "\"operand\":\"%s\"",
                     (params.early == EARLY_X) != run->spec.swapped ? "a" : "b");

    struct product p = {.params = params.gemm,
                        .geometry = spec_geometry(&run->spec),
                        .triangle = run->spec.triangle,
                        .tile_rows = run->spec.tile_m * run->spec.cluster_m,
                        .tile_columns = run->spec.tile_n * run->spec.cluster_n};
    const struct schedule *schedule = &p.params.schedule;
    p.step_k = p.geometry.tile_k;
    if (run->spec.family == &retrace_family) {
        struct retrace_params retraced;
        memcpy(&retraced, launch->parameters, sizeof retraced);
        p.tile_rows = retraced.tile_rows;
        p.tile_columns = retraced.tile_columns;
    }
    ASSUME(run, (int)launch->block[0] == p.geometry.threads && (int)launch->cluster == p.geometry.cluster);
    ASSUME(run, (int)launch->shared_bytes >= p.geometry.shared_bytes);
    ASSUME(run, !mapped || launch->grid[0] == schedule->units * launch->cluster); /* the others stride */
    ASSUME(run, schedule->tiles_along && schedule->tiles_across && schedule->band && schedule->slices);

    bool idle = false;
    const int64_t batches =
        schedule->tiles / schedule->tiles_along / schedule->tiles_across / schedule->slices;
    CHECK(epilogue_prepare(run, &p.params.epilogue, batches, (int)schedule->slices, &p.epilogue));
    if (mapped) {
        CHECK(bind_sm90(run, &params, batches, &p));
    } else {
        CHECK(bind_view(run, &p, true, batches, &p.x));
        CHECK(bind_view(run, &p, false, batches, &p.y));
    }
    p.epilogue.keeps_c = p.geometry.parts > 1 && run->spec.c_type;
    if (launch->parameter_bytes == sizeof(struct ring_params))
        CHECK(bind_mending(run, &p, &idle));
    if (idle || !setting("FAKE_CUDA_ARITHMETIC", 1))
        return CUDA_SUCCESS;
    if (run->spec.via == GEMMD_S8 || run->spec.output == GEMMD_S8)
        return follow_guard(run, &p);
    follow_schedule(&p);
    return CUDA_SUCCESS;
}
