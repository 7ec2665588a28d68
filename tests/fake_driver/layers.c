/* Does on the CPU what groups.h and layer_params.h say that grouped and gated kernels, and their helpers, do.
 * It follows each launch's table and tensor maps, an element at a time, so it is for small sizes. */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "kernels/families/layers/launches.h"
#include "proto/dtype.h"
#include "proto/packing.h"
#include "tests/fake_driver/matrix.h"

#define TAKE_PARAMETERS(run, params)                               \
    ASSUME(run, (run)->launch->parameter_bytes == sizeof(params)); \
    memcpy(&(params), (run)->launch->parameters, sizeof(params))

static double real_at(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column)
{
    return creal(matrix_get(matrix, batch, row, column));
}

static double gated(gemmd_gate gate, double g, double u)
{
    if (gate == GEMMD_CLAMPED_SWIGLU)
        return activate(GEMMD_SILU, 1.702 * (g > 7 ? 7 : g)) / 1.702 * (1 + (u > 7 ? 7 : u < -7 ? -7 : u));
    return u * activate(gate == GEMMD_SWIGLU  ? GEMMD_SILU
                        : gate == GEMMD_GEGLU ? GEMMD_GELU
                                              : GEMMD_GELU_TANH,
                        g);
}

static CUresult bytes_of_rows(const struct run *run, const char *name, struct byte_rows rows, int64_t count,
                              int64_t bytes, struct matrix *matrix)
{
    return matrix_of_view(run, name, (struct view){rows.address, rows.pitch, 1, 0}, GEMMD_S8,
                          (struct shape){1, count, bytes}, matrix);
}

/* ---- Helpers ---- */

static CUresult write_table(const struct run *run, const struct group_table *table, const int *ends,
                            int groups, int extent)
{
    const size_t most = group_slots_max(extent, groups, table->slot_rows);
    struct group_header *header =
        memory_at(run->device, table->address, sizeof *header + most * sizeof(struct group_entry));
    ASSUME(run, header && table->band_slots && run->launch->block[0] == GROUPS_MAX);
    header->slots = 0;
    for (int group = 0, begin = 0; group < groups; begin = ends[group++]) {
        const unsigned first = header->slots;
        for (unsigned i = 0; i < group_slots(ends[group] - begin, table->slot_rows); i++)
            ((struct group_entry *)(header + 1))[header->slots++] =
                group_entry_of(table, (unsigned)group, begin, ends[group], first, i);
    }
    return CUDA_SUCCESS;
}

static CUresult groups(const struct run *run)
{
    struct groups_params p;
    struct matrix d;
    int ends[GROUPS_MAX], end = 0;
    TAKE_PARAMETERS(run, p);
    const int *offsets = memory_at(run->device, p.offsets, (size_t)p.groups * sizeof(int));
    ASSUME(run, offsets && p.groups <= GROUPS_MAX);
    for (int group = 0; group < p.groups; group++)
        ends[group] = end = group_end(end, offsets[group], p.extent);
    CHECK(bytes_of_rows(run, "D", p.d, p.extent, p.row_bytes, &d));
    for (int row = end; p.table.slot_rows && row < p.extent; row++)
        memset(matrix_at(&d, 0, row, 0), 0, (size_t)p.row_bytes);
    return write_table(run, &p.table, ends, p.groups, p.extent);
}

static CUresult route(const struct run *run)
{
    struct route_params p;
    struct matrix index, x, sorted;
    int ends[GROUPS_MAX], rows = 0;
    TAKE_PARAMETERS(run, p);
    const int choices = p.tokens * p.top_k, size = p.index_is_wide ? 8 : 4;
    int *places = memory_at(run->device, p.places, (size_t)choices * sizeof(int));
    ASSUME(run, places && p.experts <= GROUPS_MAX && (p.sorted.address | (uint64_t)p.sorted.pitch) % 16 == 0);
    CHECK(bytes_of_rows(run, "the index", p.index, p.tokens, (int64_t)p.top_k * size, &index));
    CHECK(bytes_of_rows(run, "x", p.x, p.tokens, p.row_bytes, &x));
    CHECK(bytes_of_rows(run, "the sorted rows", p.sorted, choices, p.row_bytes, &sorted));
    int *list = p.list ? memory_at(run->device, p.list, (size_t)choices * sizeof(int)) : NULL;
    ASSUME(run, list || !p.list);
    memset(places, -1, (size_t)choices * sizeof(int));
    for (int expert = 0; expert < p.experts; ends[expert++] = rows)
        for (int choice = 0; choice < choices; choice++) {
            uint64_t chosen = 0;
            memcpy(&chosen, matrix_at(&index, 0, choice / p.top_k, (int64_t)choice % p.top_k * size),
                   (size_t)size);
            if (chosen != (uint64_t)expert)
                continue;
            if (list)
                list[rows] = choice / p.top_k;
            else
                memcpy(matrix_at(&sorted, 0, rows, 0), matrix_at(&x, 0, choice / p.top_k, 0),
                       (size_t)p.row_bytes);
            places[choice] = rows++;
        }
    for (int i = 0; i < ROUTE_TABLES; i++)
        CHECK(write_table(run, &p.tables[i], ends, p.experts, choices));
    return CUDA_SUCCESS;
}

static CUresult combine(const struct run *run)
{
    struct combine_params p;
    struct matrix sorted, weight = {0}, out;
    TAKE_PARAMETERS(run, p);
    const int64_t choices = (int64_t)p.tokens * p.top_k, chunk = 16 / dtype_bytes(run->spec.input);
    const int *places = memory_at(run->device, p.places, (size_t)choices * sizeof(int));
    ASSUME(run, places && p.sorted.row_stride % chunk == 0);
    CHECK(matrix_of_view(run, "the sorted rows", p.sorted, run->spec.input,
                         (struct shape){1, p.rows, roundup(p.columns, chunk)}, &sorted));
    if (p.weight.address)
        CHECK(matrix_of_view(run, "the weights", p.weight, run->spec.bias_type,
                             (struct shape){1, p.tokens, p.top_k}, &weight));
    CHECK(matrix_of_view(run, "Out", p.out, run->spec.input, (struct shape){1, p.tokens, p.columns}, &out));
    for (int token = 0; token < p.tokens; token++, places += p.top_k)
        for (int column = 0; column < p.columns; column++) {
            double sum = 0;
            for (int j = 0; j < p.top_k; j++)
                if (places[j] >= 0 && places[j] < p.rows)
                    sum += (p.weight.address ? real_at(&weight, 0, token, j) : 1) *
                           real_at(&sorted, 0, places[j], column);
            matrix_set(&out, 0, token, column, sum);
        }
    return CUDA_SUCCESS;
}

static CUresult gate(const struct run *run)
{
    struct gate_params p;
    struct matrix sums, out;
    TAKE_PARAMETERS(run, p);
    CHECK(matrix_of_view(run, "the sums", p.sums, run->spec.input,
                         (struct shape){p.batches, p.rows, 2L * p.columns}, &sums));
    CHECK(matrix_of_view(run, "Out", p.out, run->spec.output, (struct shape){p.batches, p.rows, p.columns},
                         &out));
    const bool halves = spec_is_halved(&run->spec);
    for (int batch = 0; batch < p.batches; batch++)
        for (int row = 0; row < p.rows; row++)
            for (int64_t i = 0; i < p.columns; i++)
                matrix_set(&out, batch, row, i,
                           gated(run->spec.gate, real_at(&sums, batch, row, halves ? i : 2 * i),
                                 real_at(&sums, batch, row, halves ? p.columns + i : 2 * i + 1)));
    return CUDA_SUCCESS;
}

/* Gradients are central differences. */
static CUresult gate_rows(const struct run *run)
{
    static const double STEP = 1e-6;
    struct gate_rows_params p;
    struct matrix values, gradient = {0}, weights = {0}, out;
    TAKE_PARAMETERS(run, p);
    const gemmd_type type = run->spec.input;
    const gemmd_gate kind = run->spec.gate;
    const bool backward = run->spec.family == &gate_gradient_family, halves = spec_is_halved(&run->spec);
    const int64_t width = backward ? 2L * p.columns + (p.weight.address != 0) : p.columns;
    CHECK(matrix_of_view(run, "the values", p.values, type, (struct shape){1, p.rows, 2L * p.columns},
                         &values));
    CHECK(matrix_of_view(run, "Out", p.out, type, (struct shape){1, p.rows, width}, &out));
    if (backward)
        CHECK(matrix_of_view(run, "the gradient", p.gradient, type, (struct shape){1, p.rows, p.columns},
                             &gradient));
    if (p.weight.address)
        CHECK(matrix_of_view(run, "the weights", p.weight, type, (struct shape){1, p.rows, 1}, &weights));
    for (int row = 0; row < p.rows; row++) {
        const double weight = p.weight.address ? real_at(&weights, 0, row, 0) : 1;
        double sum = 0;
        for (int64_t i = 0; i < p.columns; i++) {
            const int64_t at_g = halves ? i : 2 * i, at_u = halves ? p.columns + i : 2 * i + 1;
            const double g = real_at(&values, 0, row, at_g), u = real_at(&values, 0, row, at_u);
            if (!backward) {
                matrix_set(&out, 0, row, i, weight * gated(kind, g, u));
                continue;
            }
            const double incoming = real_at(&gradient, 0, row, i), scale = weight * incoming / (2 * STEP);
            sum += incoming * gated(kind, g, u);
            matrix_set(&out, 0, row, at_g, scale * (gated(kind, g + STEP, u) - gated(kind, g - STEP, u)));
            matrix_set(&out, 0, row, at_u, scale * (gated(kind, g, u + STEP) - gated(kind, g, u - STEP)));
        }
        if (backward && p.weight.address)
            matrix_set(&out, 0, row, width - 1, sum);
    }
    return CUDA_SUCCESS;
}

/* ---- Products, in terms of A and B whether or not they are swapped ---- */

struct product {
    const struct kernel_spec *spec;
    struct gemm_params params;
    bool windows; /* X and Y are the windows of groups.h */
    struct matrix x, y, bias, out;
    struct packed_weight packed; /* instead of x, where it has a type */
    int64_t m, n, tile_m, tile_n;
    const int *tokens; /* if it gathers */
    int token_count;   /* as far as the groups show */
};

/* One tile: its first row and column, the end of its rows, and its range of k. */
struct tile {
    int64_t batch, row, column, end;
    int k, k_end;
};

static double x_at(const struct product *p, int64_t batch, int64_t row, int k)
{
    if (!p->packed.type)
        return real_at(&p->x, batch, row, k);
    struct packed_weight packed = p->packed;
    float value;
    packed.data += batch * p->params.x.batch_stride * dtype_bytes(packed.type);
    unpack_part(&packed, row, 1, k, 1, p->spec->widens ? GEMMD_F32 : p->spec->input, &value);
    return value;
}

static double value_at(const struct product *p, const struct tile *tile, int64_t i, int64_t j)
{
    i = p->tokens ? p->tokens[i] : i;
    const int64_t row = p->spec->swapped ? j : i, column = p->spec->swapped ? i : j;
    const int tile_k = p->windows ? (int)p->x.shape.columns : 0;
    double sum = 0;
    for (int k = tile->k; !p->windows && k < tile->k_end; k++)
        sum += x_at(p, tile->batch * p->params.x_batch_step, row, k) *
               real_at(&p->y, tile->batch * p->params.y_batch_step, column, k);
    for (int k = tile->k; p->windows && k < tile->k_end; k += tile_k) {
        const struct k_window window = k_window_of(k, tile->k_end, tile_k);
        for (int line = MAX(window.line, 0); line < window.line + tile_k; line++)
            sum += real_at(&p->x, window.start, row, line) * real_at(&p->y, window.start, column, line);
    }
    return p->params.epilogue.alpha.f32[0] * sum + real_at(&p->bias, tile->batch, row, column);
}

static void compute_tile(const struct product *p, const struct tile *tile)
{
    const struct kernel_spec *spec = p->spec;
    const int64_t batch = spec->grouping == GEMMD_GROUP_ROWS ? 0 : tile->batch, pair = spec->gate ? 2 : 1;
    const bool halves = spec_is_halved(spec);
    for (int64_t i = tile->row; i < MIN(tile->row + p->tile_m, tile->end); i++)
        for (int64_t j = tile->column / pair; j < MIN(tile->column + p->tile_n, p->n) / pair; j++) {
            double value = value_at(p, tile, i, halves ? j : pair * j);
            if (spec->gate)
                value = gated(spec->gate, value, value_at(p, tile, i, halves ? p->n / 2 + j : 2 * j + 1));
            matrix_set(&p->out, batch, spec->swapped ? j : i, spec->swapped ? i : j, value);
        }
}

static struct tile tile_of(const struct product *p, const struct group_entry *entries, unsigned number)
{
    const struct schedule *s = &p->params.schedule;
    if (entries && p->spec->grouping == GEMMD_GROUP_ROWS) {
        const struct group_tile found =
            group_tile_of(entries[number / s->tiles_along], number, s->tiles_along, (unsigned)p->tile_m);
        return (struct tile){found.group, found.row, found.across * p->tile_n, found.end, 0, p->params.k};
    }
    const struct work work = schedule_tile(s, number);
    return (struct tile){work.batch,
                         (p->spec->swapped ? work.column : work.row) * p->tile_m,
                         (p->spec->swapped ? work.row : work.column) * p->tile_n,
                         p->m,
                         entries ? entries[work.batch].begin : 0,
                         entries ? entries[work.batch].end : p->params.k};
}

static CUresult bind_operands(const struct run *run, const struct sm90_params *maps, int64_t batches,
                              struct product *p)
{
    const struct kernel_spec *spec = &run->spec;
    const struct gemm_params *params = &p->params;
    struct shape shape = {batches, params->epilogue.rows, params->epilogue.columns};
    if (spec->bias_type)
        CHECK(matrix_of_view(run, "bias", params->epilogue.bias, spec->bias_type, shape, &p->bias));
    *(spec->swapped ? &shape.rows : &shape.columns) /= spec->gate ? 2 : 1;
    CHECK(matrix_of_view(run, "Out", params->epilogue.out, spec->output, shape, &p->out));
    if (maps->out_mapped)
        CHECK(matrix_of_map(run, "Out", &maps->out_map, spec->output, true, &p->out));
    struct shape x = {params->x_batch_step ? batches : 1, params->x_rows, params->k},
                 y = {params->y_batch_step ? batches : 1, params->y_rows, params->k};
    if (spec->gathers)
        (spec->swapped ? &y : &x)->rows = p->token_count;
    const bool mapped = spec_geometry(spec).needs & FEATURE_WGMMA;
    const bool x_mapped = mapped && !(spec->gathers && !spec->swapped),
               y_mapped = mapped && !(spec->gathers && spec->swapped);
    CHECK(spec->weights ? bind_packed(run, params->x, x, &p->packed)
          : x_mapped    ? matrix_of_map(run, "X", &maps->x.whole, spec->input, spec->x_k_major, &p->x)
                        : matrix_of_view(run, "X", params->x, spec->input, x, &p->x));
    return y_mapped ? matrix_of_map(run, "Y", &maps->y.whole, spec->input, spec->y_k_major, &p->y)
                    : matrix_of_view(run, "Y", params->y, spec->input, y, &p->y);
}

static CUresult bind_tokens(const struct run *run, uint64_t list, int rows, struct product *p)
{
    p->tokens = memory_at(run->device, list, (size_t)p->m * sizeof(int));
    ASSUME(run, p->tokens && p->params.k * dtype_bytes(p->spec->input) % 16 == 0);
    p->token_count = 1;
    for (int row = 0; row < rows; row++)
        p->token_count = MAX(p->token_count, p->tokens[row] + 1);
    return CUDA_SUCCESS;
}

static CUresult multiply(const struct run *run)
{
    const struct kernel_spec *spec = &run->spec;
    const bool mapped = spec_parameter_bytes(spec) == sizeof(struct sm90_params);
    struct sm90_params maps = {0};
    struct grouped_params plain = {0};
    ASSUME(run, run->launch->parameter_bytes == spec_parameter_bytes(spec));
    memcpy(mapped ? (void *)&maps : &plain, run->launch->parameters, run->launch->parameter_bytes);
    struct product p = {spec, mapped ? maps.gemm : plain.gemm,
                        .windows = mapped && spec->grouping == GEMMD_GROUP_K};
    const struct schedule *s = &p.params.schedule;
    ASSUME(run, !mapped || run->launch->grid[0] == s->units * run->launch->cluster);
    if (spec->input == GEMMD_F64)
        p.params.epilogue.alpha.f32[0] = (float)p.params.epilogue.alpha.f64[0];
    p.m = spec->swapped ? p.params.y_rows : p.params.x_rows;
    p.n = spec->swapped ? p.params.x_rows : p.params.y_rows;
    p.tile_m = spec_slot_rows(spec);
    p.tile_n = spec->swapped ? spec->tile_m * spec->cluster_m : spec->tile_n * spec->cluster_n;

    unsigned tiles = s->tiles;
    int64_t batches = tiles / s->tiles_along / s->tiles_across;
    const struct group_entry *entries = NULL;
    if (spec->grouping) {
        const struct group_header *header =
            memory_at(run->device, mapped ? maps.table : plain.table, sizeof *header);
        ASSUME(run, header);
        entries = (const struct group_entry *)(header + 1);
        batches = header->slots ? entries[header->slots - 1].group + 1 : 1;
        tiles = spec->grouping == GEMMD_GROUP_ROWS ? header->slots * s->tiles_along : tiles;
        ASSUME(run, tiles <= s->tiles);
        if (spec->gathers)
            CHECK(bind_tokens(run, (mapped ? maps.table : plain.table) + group_tokens_offset(s->tiles_across),
                              header->slots ? entries[header->slots - 1].end : 0, &p));
    }
    CHECK(bind_operands(run, &maps, batches, &p));
    for (unsigned number = 0; number < tiles; number++) {
        const struct tile tile = tile_of(&p, entries, number);
        compute_tile(&p, &tile);
    }
    return CUDA_SUCCESS;
}

bool is_layer_kernel(const struct kernel_spec *spec)
{
    return spec->grouping || spec->gate || spec->family == &groups_family || spec->family == &route_family ||
           spec->family == &combine_family;
}

CUresult layer_run(const struct run *run)
{
    const struct family *family = run->spec.family;
    return family == &groups_family                                         ? groups(run)
           : family == &route_family                                        ? route(run)
           : family == &combine_family                                      ? combine(run)
           : family == &gate_family                                         ? gate(run)
           : family == &gate_rows_family || family == &gate_gradient_family ? gate_rows(run)
                                                                            : multiply(run);
}
