/* Does on the CPU what helper_params.h says that the helper kernels do. */
#include <math.h>
#include <string.h>

#include "kernels/families/quantized/quantized_params.h"
#include "proto/convert.h"
#include "proto/dtype.h"
#include "proto/packing.h"
#include "tests/fake_driver/matrix.h"

enum { CHUNK_BYTES = 16 };

static CUresult reduce(const struct run *run)
{
    struct reduce_params params;
    struct epilogue epilogue;
    struct matrix partials;
    ASSUME(run, run->launch->parameter_bytes == sizeof params);
    memcpy(&params, run->launch->parameters, sizeof params);
    ASSUME(run, run->launch->block[0] == REDUCE_THREADS && params.sharers > 0);
    const int64_t rows = params.epilogue.rows, columns = params.epilogue.columns;
    const int64_t batches = params.elements / (rows * columns);
    const struct view packed = {params.partials, columns, 1, rows * columns};
    CHECK(epilogue_prepare(run, &params.epilogue, batches, 1, &epilogue));
    CHECK(matrix_of_view(run, "the partial sums", packed, run->spec.input,
                         (struct shape){batches * params.slices, rows, columns}, &partials));
    for (int64_t i = 0; setting("FAKE_CUDA_ARITHMETIC", 1) && i < batches * rows; i++)
        for (int64_t column = 0; column < columns; column++) {
            double complex sum = 0;
            for (int slice = 0; slice < params.slices; slice++)
                sum += matrix_get(&partials, i / rows * params.slices + slice, i % rows, column);
            epilogue_store(&epilogue, i / rows, i % rows, column, sum);
        }
    return CUDA_SUCCESS;
}

static CUresult mirror(const struct run *run)
{
    struct mirror_params p;
    struct epilogue epilogue;
    struct matrix from;
    ASSUME(run, run->launch->parameter_bytes == sizeof p && run->launch->block[0] == MIRROR_THREADS);
    memcpy(&p, run->launch->parameters, sizeof p);
    ASSUME(run, p.from.column_stride == 1);
    CHECK(epilogue_prepare(run, &p.epilogue, p.batches, 1, &epilogue));
    CHECK(matrix_of_view(run, "the product", p.from, run->spec.input,
                         (struct shape){p.batches, p.rows, p.columns}, &from));
    epilogue.alpha = 1;
    for (int64_t line = 0; setting("FAKE_CUDA_ARITHMETIC", 1) && line < (int64_t)p.batches * p.rows; line++)
        for (int64_t batch = line / p.rows, i = line % p.rows, j = 0; j < p.columns; j++) {
            const int64_t depth = p.triangle ? p.triangle * (i - j) : 1;
            const double complex value = matrix_get(&from, batch, i, j);
            if (p.writes_source && depth > 0)
                epilogue_store(&epilogue, batch, i, j, value);
            if (p.writes_image && depth >= 0)
                epilogue_store(&epilogue, batch, j, i,
                               !p.conjugates ? value
                               : depth       ? conj(value)
                                             : creal(value));
        }
    return CUDA_SUCCESS;
}

static bool repack_element(const struct kernel_spec *spec, const struct repack_job *job,
                           const struct matrix *from, const struct matrix *to, int64_t batch, int64_t line,
                           int64_t i)
{
    if (spec->form == FORM_COPY) {
        memcpy(matrix_at(to, batch, line, i), matrix_at(from, batch, line, i), (size_t)to->column_bytes);
        return true;
    }
    const double complex value = matrix_get(from, batch, line, i);
    if (spec->form == FORM_WIDEN) {
        matrix_set(to, batch, line, i, value);
        return true;
    }
    const struct parts parts = {to, SPLIT_PARTS, SPLIT_SCALE, dtype_is_complex(spec->input), job->embed};
    return parts_store(&parts, batch, line, i, job->conjugate ? conj(value) : value);
}

static CUresult repack_job(const struct run *run, const struct repack_params *params,
                           const struct repack_job *job, bool *unfit)
{
    const struct kernel_spec *spec = &run->spec;
    const bool split = spec->form == FORM_SPLIT;
    const gemmd_type type = split ? GEMMD_BF16 : spec->form == FORM_WIDEN ? GEMMD_F16 : spec->input;
    const int64_t bytes = dtype_bytes(type), batches = job->tiles / (job->tiles_across * job->tiles_down);
    const int64_t length = (int64_t)job->length << (split && dtype_is_complex(spec->input));
    const int64_t chunk_bytes = spec->form == FORM_WIDEN ? 2 * CHUNK_BYTES : CHUNK_BYTES; /* as written */
    const int64_t chunks = (length * bytes + chunk_bytes - 1) / chunk_bytes;
    const struct shape shape = {batches * (split ? SPLIT_PARTS : 1), (int64_t)job->lines << (job->embed != 0),
                                chunks * chunk_bytes / bytes};
    ASSUME(run,
           job->to % CHUNK_BYTES == 0 && job->pitch % CHUNK_BYTES == 0 && job->pitch >= chunks * chunk_bytes);
    ASSUME(run, (int64_t)job->tiles_across << job->across_log2 >= chunks);
    ASSUME(run, (int64_t)job->tiles_down * (REPACK_CHUNKS >> job->across_log2) >= job->lines);

    struct matrix from, to;
    const struct view view = {job->to, job->pitch / bytes, 1, shape.rows * job->pitch / bytes};
    CHECK(matrix_of_view(run, "the source", job->from, spec->input,
                         (struct shape){batches, job->lines, job->length}, &from));
    CHECK(matrix_of_view(run, "the copy", view, type, shape, &to));
    int *witnesses =
        memory_at(run->device, job->witnesses, (size_t)(batches * params->slices * job->lines) * sizeof(int));
    ASSUME(run, witnesses || !split);
    if (!setting("FAKE_CUDA_ARITHMETIC", 1))
        return CUDA_SUCCESS;
    for (int64_t line = 0; line < shape.batches * shape.rows; line++)
        memset(to.data + line * job->pitch, 0, (size_t)chunks * chunk_bytes);
    for (int64_t line = 0; line < batches * job->lines; line++)
        for (int64_t i = 0; i < job->length; i++)
            if (!repack_element(spec, job, &from, &to, line / job->lines, line % job->lines, i) &&
                witnesses) {
                const unsigned slice =
                    share_holding(params->steps, params->slices, (unsigned)i / params->step_k);
                witnesses[split_witness((unsigned)(line / job->lines), params->slices, slice, job->lines,
                                        (int)(line % job->lines))] = (int)i;
                *unfit = true;
            }
    return CUDA_SUCCESS;
}

static CUresult repack(const struct run *run)
{
    struct repack_params params;
    bool unfit = false;
    ASSUME(run, run->launch->parameter_bytes == sizeof params && run->launch->block[0] == REPACK_THREADS);
    memcpy(&params, run->launch->parameters, sizeof params);
    for (int i = 0; i < 2; i++)
        if (params.jobs[i].tiles)
            CHECK(repack_job(run, &params, &params.jobs[i], &unfit));
    if (run->spec.form == FORM_SPLIT) {
        void *flags = memory_at(run->device, params.flags, SPLIT_FLAGS);
        ASSUME(run, flags);
        memset(flags, unfit, SPLIT_FLAGS);
    }
    return CUDA_SUCCESS;
}

static struct packed_run quantize_run(const struct matrix *from, int64_t batch, int64_t row, int64_t first)
{
    double values[PACKED_K];
    float largest = 0;
    unsigned bits = 0;
    for (int i = 0; i < PACKED_K; i++) {
        values[i] = creal(matrix_get(from, batch, row, first + i));
        largest = fmaxf(largest, fabsf((float)values[i]));
    }
    memcpy(&bits, &largest, sizeof bits);
    struct packed_run run = {
        .scales = {ldexpf(1, (int)fmax(QUANTIZE_EXPONENT(bits), QUANTIZE_EXPONENT_MIN) - 127)}};
    for (int i = 0; i < PACKED_K; i++)
        values[i] = isinf(largest) ? NAN : values[i] / run.scales[0];
    convert_from_doubles(run.codes, GEMMD_E4M3, values, PACKED_K);
    return run;
}

static CUresult quantize(const struct run *run)
{
    struct quantize_params params;
    struct matrix from;
    ASSUME(run, run->launch->parameter_bytes == sizeof params && run->launch->block[0] == QUANTIZE_THREADS);
    memcpy(&params, run->launch->parameters, sizeof params);
    const size_t block_bytes = (size_t)dtype_bytes(DTYPE_FP8_BLOCK);
    const struct shape shape = {params.blocks / params.steps / params.panels, params.rows, params.k};
    unsigned char *to = memory_at(run->device, params.to, (size_t)params.blocks * block_bytes);
    ASSUME(run, to && params.to % PACKED_ALIGNMENT == 0);
    CHECK(matrix_of_view(run, "the source", params.from, run->spec.input, shape, &from));
    for (int64_t block = 0; setting("FAKE_CUDA_ARITHMETIC", 1) && block < params.blocks;
         block++, to += block_bytes) {
        const int64_t panel = block / params.steps;
        memset(to, 0, block_bytes);
        for (int row = 0; row < PACKED_ROWS; row++) {
            const struct packed_run packed =
                quantize_run(&from, panel / params.panels, panel % params.panels * PACKED_ROWS + row,
                             block % params.steps * PACKED_K);
            pack_run(dtype_packed_form(DTYPE_FP8_BLOCK), to, row, &packed);
        }
    }
    return CUDA_SUCCESS;
}

static CUresult shuttle(const struct run *run)
{
    struct shuttle_params params;
    const unsigned *grid = run->launch->grid;
    ASSUME(run, run->launch->parameter_bytes == sizeof params);
    ASSUME(run, run->launch->block[0] == SHUTTLE_THREADS && grid[1] <= SHUTTLE_RUNS);
    memcpy(&params, run->launch->parameters, sizeof params);
    for (const struct shuttle_run *each = params.runs; each < params.runs + grid[1]; each++) {
        void *to = memory_at(run->device, each->to, each->bytes);
        const void *from = memory_at(run->device, each->from, each->bytes);
        ASSUME(run, to && from && (each->to | each->from | each->bytes) % SHUTTLE_CHUNK == 0);
        ASSUME(run, each->bytes <= (uint64_t)grid[0] * SHUTTLE_THREADS * SHUTTLE_CHUNK);
        memcpy(to, from, each->bytes);
    }
    return CUDA_SUCCESS;
}

CUresult kernel_run(const struct device *device, const struct launch *launch)
{
    struct run run = {.device = device, .launch = launch};
    if (spec_parse(launch->kernel, &run.spec) != GEMMD_OK)
        return REFUSE(CUDA_ERROR_LAUNCH_FAILED, "the fake cannot tell what %s does", launch->kernel);
    if (is_layer_kernel(&run.spec))
        return layer_run(&run);
    if (spec_multiplies(&run.spec))
        return multiply_run(&run);
    if (strstr(run.spec.family->source, "/emulation/"))
        return emulation_run(&run);
    const char *helper = run.spec.family->name;
    if (strcmp(helper, "shuttle") == 0)
        return shuttle(&run);
    if (strcmp(helper, "quantize") == 0)
        return quantize(&run);
    if (strcmp(helper, "mirror") == 0)
        return mirror(&run);
    if (strcmp(helper, "repack") == 0)
        return repack(&run);
    return strcmp(helper, "reduce") == 0 ? reduce(&run) : CUDA_SUCCESS;
}
