#include "tests/fake_driver/matrix.h"

#include <math.h>
#include <string.h>

#include "proto/convert.h"
#include "proto/dtype.h"

static CUresult place(const struct run *run, const char *name, CUdeviceptr address, struct matrix *matrix)
{
    const struct shape shape = matrix->shape;
    const int bytes = dtype_bytes(matrix->type);
    if (shape.batches == 0 || shape.rows == 0 || shape.columns == 0)
        return CUDA_SUCCESS;
    if (address % (dtype_is_complex(matrix->type) ? bytes / 2 : bytes))
        return REFUSE(CUDA_ERROR_MISALIGNED_ADDRESS, "%s: %s is at %#llx", run->launch->kernel, name,
                      address);
    const int64_t span = (shape.batches - 1) * matrix->batch_bytes + (shape.rows - 1) * matrix->row_bytes +
                         (shape.columns - 1) * matrix->column_bytes + bytes;
    matrix->data = memory_at(run->device, address, (size_t)span);
    if (!matrix->data)
        return REFUSE(CUDA_ERROR_ILLEGAL_ADDRESS,
                      "%s: %s, %ldx%ldx%ld in %ld bytes at %#llx, is out of bounds", run->launch->kernel,
                      name, shape.batches, shape.rows, shape.columns, span, address);
    return CUDA_SUCCESS;
}

CUresult matrix_of_view(const struct run *run, const char *name, struct view view, gemmd_type type,
                        struct shape shape, struct matrix *matrix)
{
    const int64_t bytes = dtype_bytes(type);
    *matrix = (struct matrix){
        NULL, type, shape, view.batch_stride * bytes, view.row_stride * bytes, view.column_stride * bytes};
    return place(run, name, view.address, matrix);
}

CUresult matrix_of_map(const struct run *run, const char *name, const struct encoded_map *encoded,
                       gemmd_type type, bool row_major, struct matrix *matrix)
{
    struct decoded_map map;
    CHECK(tensor_map_decode(encoded, &map));
    const int reals =
        dtype_is_complex(type) && (int)map.strides[0] < dtype_bytes(type) ? 2 : 1; /* as pairs */
    ASSUME(run, map.rank == 3 && (int)map.strides[0] * reals == dtype_bytes(type) && map.box[2] == 1);
    map.extents[0] /= reals;
    map.strides[0] *= reals;
    const int row = row_major, column = !row_major;
    *matrix = (struct matrix){NULL,
                              type,
                              {map.extents[2], map.extents[row], map.extents[column]},
                              map.strides[2],
                              map.strides[row],
                              map.strides[column]};
    return place(run, name, map.address, matrix);
}

char *matrix_at(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column)
{
    if (batch >= matrix->shape.batches || row >= matrix->shape.rows || column >= matrix->shape.columns)
        return NULL;
    return matrix->data + batch * matrix->batch_bytes + row * matrix->row_bytes +
           column * matrix->column_bytes;
}

double complex matrix_get(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column)
{
    double complex value = 0;
    const char *element = matrix_at(matrix, batch, row, column);
    if (element)
        convert_to_doubles((double *)&value, element, matrix->type, 1);
    return value;
}

void matrix_set(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column, double complex value)
{
    char *element = matrix_at(matrix, batch, row, column);
    if (element)
        convert_from_doubles(element, matrix->type, (double *)&value, 1);
}

static double complex scalar_value(const struct kernel_spec *spec, union scalar scalar)
{
    if (spec->output == GEMMD_S32)
        return scalar.s32;
    if (spec->input == GEMMD_F64 || spec->input == GEMMD_CF64)
        return __builtin_complex(scalar.f64[0], scalar.f64[1]);
    return __builtin_complex(scalar.f32[0], scalar.f32[1]);
}

static gemmd_type scale_type(const struct kernel_spec *spec, bool is_f64)
{
    return is_f64 && (spec->input == GEMMD_F64 || spec->input == GEMMD_CF64) ? GEMMD_F64 : GEMMD_F32;
}

CUresult epilogue_prepare(const struct run *run, const struct epilogue_params *params, int64_t batches,
                          int slices, struct epilogue *epilogue)
{
    const struct kernel_spec *spec = &run->spec;
    const struct shape shape = {batches, params->rows, params->columns};
    const bool scaled = spec->scaled || spec->via == GEMMD_F16;
    *epilogue = (struct epilogue){.alpha = scalar_value(spec, params->alpha),
                                  .beta = scalar_value(spec, params->beta),
                                  .activation = spec->activation,
                                  .slices = slices};
    if (spec->c_type)
        CHECK(matrix_of_view(run, "C", params->c, spec->c_type, shape, &epilogue->c));
    if (spec->bias_type)
        CHECK(matrix_of_view(run, "bias", params->bias, spec->bias_type, shape, &epilogue->bias));
    if (scaled && params->x_scale.address)
        CHECK(matrix_of_view(run, "X's scale", params->x_scale, scale_type(spec, params->x_scale_is_f64),
                             shape, &epilogue->x_scale));
    if (scaled && params->y_scale.address)
        CHECK(matrix_of_view(run, "Y's scale", params->y_scale, scale_type(spec, params->y_scale_is_f64),
                             shape, &epilogue->y_scale));
    return matrix_of_view(run, "Out", params->out, spec->output,
                          (struct shape){batches * slices, shape.rows, shape.columns}, &epilogue->out);
}

double activate(gemmd_activation activation, double x)
{
    switch (activation) {
    case GEMMD_RELU:
        return x < 0 ? 0 : x;
    case GEMMD_SILU:
        return x / (1 + exp(-x));
    case GEMMD_GELU:
        return x * erfc(-x * M_SQRT1_2) / 2;
    case GEMMD_GELU_TANH:
        return x / (1 + exp(-2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
    case GEMMD_IDENTITY:
        return x;
    }
    return NAN;
}

static uint32_t wrap(double complex value)
{
    return (uint32_t)(int64_t)creal(value);
}

void epilogue_store(const struct epilogue *e, int64_t output, int64_t row, int64_t column, double complex sum)
{
    const int64_t batch = output / e->slices;
    const double complex c = matrix_get(&e->c, batch, row, column);
    const double complex bias = matrix_get(&e->bias, batch, row, column);
    const double scale = (e->x_scale.data ? creal(matrix_get(&e->x_scale, batch, row, column)) : 1) *
                         (e->y_scale.data ? creal(matrix_get(&e->y_scale, batch, row, column)) : 1);
    double complex value = 0;
    if (e->keeps_c && isnan(creal(sum)))
        value = c;
    else if (e->out.type == GEMMD_S32)
        value = activate(e->activation,
                         (int32_t)(wrap(e->alpha) * wrap(sum) + wrap(e->beta) * wrap(c) + wrap(bias)));
    else if (dtype_is_complex(e->out.type))
        value = e->alpha * scale * sum + (e->c.data ? e->beta * c : 0) + bias;
    else
        value = activate(e->activation, creal(e->alpha) * scale * creal(sum) +
                                            (e->c.data ? creal(e->beta) * creal(c) : 0) + creal(bias));
    matrix_set(&e->out, output, row, column, value);
}

bool is_fit_to_split(double value)
{
    const float single = (float)value;
    unsigned bits = 0;
    memcpy(&bits, &single, sizeof bits);
    return split_holds(bits);
}

static bool store_real(const struct parts *parts, int64_t batch, int64_t line, int64_t index, double value)
{
    const bool fit = is_fit_to_split(value);
    value = fit ? value * parts->scale : NAN;
    for (int part = 0; part < parts->count; part++) {
        matrix_set(parts->to, batch * parts->count + part, line, index, value);
        value -= creal(matrix_get(parts->to, batch * parts->count + part, line, index));
    }
    return fit;
}

bool parts_store(const struct parts *parts, int64_t batch, int64_t line, int64_t i, double complex value)
{
    if (!parts->is_complex)
        return store_real(parts, batch, line, i, creal(value));
    if (parts->embed) {
        line *= 2;
        store_real(parts, batch, line + 1, 2 * i, cimag(value));
        store_real(parts, batch, line + 1, 2 * i + 1, creal(value));
    }
    const bool fits = store_real(parts, batch, line, 2 * i, creal(value));
    return store_real(parts, batch, line, 2 * i + 1, parts->embed ? -cimag(value) : cimag(value)) && fits;
}
