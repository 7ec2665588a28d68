/* The oracle's arithmetic, which shares nothing with the kernels. It follows oracle_job.h, and compiles as
 * C too, so that it can be tested without a GPU. Items are independent: they meet only in atomic updates. */
#ifdef __CUDACC__
#define STEP static __device__ __forceinline__
#define COLD_STEP static __device__ __noinline__
#define UNROLL _Pragma("unroll")
/* Rounded one by one, never fused. */
#define ADD(a, b) __dadd_rn(a, b)
#define MULTIPLY(a, b) __dmul_rn(a, b)
#else
#define STEP static inline
#define COLD_STEP static
#define UNROLL
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define atomicAdd(place, value) ((*(place) += (value)) - (value))
#define atomicOr(place, value) (*(place) |= (value))
#define atomicMax(place, value) (*(place) = *(place) > (value) ? *(place) : (value))
#endif

typedef unsigned long long bits64;

union word {
    float real;
    unsigned bits;
};

union long_word {
    double real;
    bits64 bits;
};

STEP float float_of(unsigned bits)
{
    union word word;
    word.bits = bits;
    return word.real;
}

/* A small float's bits, moved to their places in an f32, give its value times a power of two. */
STEP double small_float(unsigned bits, int exponent_bits, int fraction_bits)
{
    const unsigned sign = bits >> (exponent_bits + fraction_bits) << 31;
    const unsigned size = bits & ((1U << (exponent_bits + fraction_bits)) - 1);
    const unsigned special = exponent_bits == 4 ? 0x7f : ((1U << exponent_bits) - 1) << fraction_bits;
    const unsigned moved = sign | size << (23 - fraction_bits);
    const float rebias = float_of((255U - (1U << (exponent_bits - 1))) << 23);
    return size >= special ? float_of(moved | 0x7f800000) : float_of(moved) * rebias;
}

/* Finite values saturate. Inf and NaN stay, but e4m3 has only NaN. */
STEP unsigned small_float_bits(double value, int exponent_bits, int fraction_bits, unsigned largest)
{
    const unsigned sign = (unsigned)(value < 0) << (exponent_bits + fraction_bits);
    if (!isfinite(value))
        return sign | (isnan(value) ? (1U << (exponent_bits + fraction_bits)) - 1 : largest + 1);
    union word word;
    word.real = (float)ldexp(fabs(value), (1 << (exponent_bits - 1)) - 128);
    const unsigned size = (word.bits + (1U << (22 - fraction_bits))) >> (23 - fraction_bits);
    return sign | (size < largest ? size : largest);
}

STEP double load(const void *base, long long at, enum number number)
{
    switch (number) {
    case NUMBER_F16:
        return small_float(((const unsigned short *)base)[at], 5, 10);
    case NUMBER_BF16:
        return float_of((unsigned)((const unsigned short *)base)[at] << 16);
    case NUMBER_F32:
        return ((const float *)base)[at];
    case NUMBER_F64:
        return ((const double *)base)[at];
    case NUMBER_E4M3:
        return small_float(((const unsigned char *)base)[at], 4, 3);
    case NUMBER_E5M2:
        return small_float(((const unsigned char *)base)[at], 5, 2);
    case NUMBER_S8:
        return ((const signed char *)base)[at];
    default:
        return ((const int *)base)[at];
    }
}

STEP void store(void *base, long long at, enum number number, double value)
{
    if (number == NUMBER_F16)
        ((unsigned short *)base)[at] = (unsigned short)small_float_bits(value, 5, 10, 0x7bff);
    else if (number == NUMBER_BF16)
        ((unsigned short *)base)[at] = (unsigned short)small_float_bits(value, 8, 7, 0x7f7f);
    else if (number == NUMBER_F32)
        ((float *)base)[at] = (float)value;
    else if (number == NUMBER_F64)
        ((double *)base)[at] = value;
    else if (number == NUMBER_E4M3)
        ((unsigned char *)base)[at] = (unsigned char)small_float_bits(value, 4, 3, 0x7e);
    else if (number == NUMBER_E5M2)
        ((unsigned char *)base)[at] = (unsigned char)small_float_bits(value, 5, 2, 0x7b);
    else if (number == NUMBER_S8)
        ((signed char *)base)[at] = (signed char)fmax(-128.0, fmin(127.0, rint(value)));
    else
        ((int *)base)[at] = (int)fmax(-2147483648.0, fmin(2147483647.0, rint(value)));
}

struct place {
    long long batch, row, column;
};

STEP unsigned char *bytes_at(const struct view *view, long long batch, long long row, long long column)
{
    const long long element = batch * view->batch_step + row * view->row_step + column * view->column_step;
    return (unsigned char *)(view->address +
                             element * view->parts * view->part_bytes); // NOLINT: device address
}

/* Neighbouring items are neighbours in memory. */
STEP struct place place_of(const struct view *view, long long item)
{
    const long long inner = view->column_major ? view->rows : view->columns;
    const long long outer = view->column_major ? view->columns : view->rows;
    const long long line = item / inner, batch = line / outer;
    const long long along = item - line * inner, across = line - batch * outer;
    const struct place place = {batch, view->column_major ? along : across,
                                view->column_major ? across : along};
    return place;
}

STEP bits64 scramble(bits64 state, bits64 news)
{
    bits64 bits = (state ^ news) * 0xd6e8feb86659fd93ULL + 0x2545f4914f6cdd1dULL;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93ULL;
    return bits ^ bits >> 29;
}

STEP bits64 scramble_place(bits64 seed, struct place place)
{
    return scramble(scramble(scramble(seed, 1), place.batch), place.row << 32 | place.column);
}

STEP double pattern_value(const struct pattern *pattern, const struct view *view, struct place place,
                          bits64 bits)
{
    const double unit = (double)(bits >> 11) / 9007199254740992.0;
    const long long along = pattern->along_columns ? place.column : place.row;
    const long long extent = pattern->along_columns ? view->columns : view->rows;
    switch (pattern->kind) {
    case PATTERN_NORMAL: /* the last factor fills the low bits of an f64 */
        return pattern->scale * sqrtf(-2 * logf((float)((bits & 0xffffff) + 1) / 16777216.0F)) *
               cosf(6.2831853F * (float)unit) * (1 + unit * 1e-7);
    case PATTERN_POSITIVE:
        return pattern->scale * unit;
    case PATTERN_WHOLE:
        return floor(unit * (2 * pattern->scale + 1)) - pattern->scale;
    case PATTERN_HALVES:
        return along == 0 ? pattern->first : 2 * along < extent ? pattern->scale : pattern->second;
    default:
        return (double)place.batch;
    }
}

STEP void fill_step(const struct oracle_job *job, long long item)
{
    const struct pattern *pattern = &job->pattern;
    const struct place place = place_of(&job->d, item);
    bits64 bits = scramble_place(job->seed, place);
    for (int part = 0; part < job->d.parts; part++) {
        double value = pattern_value(pattern, &job->d, place, bits);
        bits = scramble(bits, 2);
        if (pattern->spread)
            value = ldexp(value, (int)((unsigned)bits % (2U * pattern->spread + 1)) - pattern->spread);
        if (pattern->rare_every && (unsigned)(bits >> 32) % (unsigned)pattern->rare_every == 0)
            value = value < 0 ? -pattern->rare : pattern->rare;
        store(bytes_at(&job->d, place.batch, place.row, place.column), part, job->d.number, value);
        bits = scramble(bits, 3);
    }
}

/* An item is a run of elements, so that there are few atomic updates. */
enum { DIGEST_RUN = 16 };

STEP void digest_step(const struct oracle_job *job, long long item)
{
    const struct view *d = &job->d;
    bits64 sum = 0;
    for (long long at = item; at < d->batches * d->rows * d->columns; at += job->items) {
        const struct place place = place_of(d, at);
        const unsigned char *bytes = bytes_at(d, place.batch, place.row, place.column);
        bits64 bits = scramble_place(0, place);
        for (int i = 0; i < d->parts * d->part_bytes; i++)
            bits = scramble(bits, bytes[i]);
        sum += bits;
    }
    (void)atomicAdd(&job->verdict->digest, sum);
}

STEP int is_poison(const unsigned char *bytes, int count)
{
    for (int i = 0; i < count; i++)
        if (bytes[i] != POISON)
            return 0;
    return 1;
}

/* Batches either follow one another or interleave within the pitch. */
STEP int holds_element(const struct view *d, long long at)
{
    const long long pitch = d->column_major ? d->column_step : d->row_step;
    const long long lines = d->column_major ? d->columns : d->rows,
                    length = d->column_major ? d->rows : d->columns;
    const long long from_batch_0 = d->batch_step < pitch && lines > 1 ? at % pitch : at;
    const long long batch = d->batches > 1 ? from_batch_0 / d->batch_step : 0;
    const long long within = at - batch * d->batch_step, line = within / pitch;
    return at >= 0 && batch < d->batches && line < lines && within - line * pitch < length;
}

/* Items are the elements of the whole buffer, guards and padding included. */
STEP void guard_step(const struct oracle_job *job, long long item)
{
    const struct view *d = &job->d;
    const long long at = item - job->lead, size = d->parts * d->part_bytes;
    if (holds_element(d, at))
        return;
    if (is_poison(bytes_at(d, 0, 0, 0) + at * size, (int)size))
        return;
    (void)atomicAdd(&job->verdict->trampled, 1ULL);
    (void)atomicMax(&job->verdict->trampled_least, ~(bits64)item);
    (void)atomicMax(&job->verdict->trampled_most, (bits64)item);
}

struct complex_number {
    double part[2];
};

/* What is known of one element of A B: its value, and the sum of its terms' sizes. */
struct sum {
    double high[2], low[2], magnitude;
};

COLD_STEP struct complex_number element(const struct view *view, struct place place, double absent)
{
    struct complex_number value = {{absent, 0}};
    for (int part = 0; view->address && part < view->parts; part++)
        value.part[part] = load(bytes_at(view, place.batch, place.row, place.column), part, view->number);
    return value;
}

STEP double size_of(const double *parts)
{
    return fabs(parts[0]) + fabs(parts[1]);
}

STEP double activate(double x, enum oracle_activation activation)
{
    switch (activation) {
    case ORACLE_RELU:
        return x < 0 ? 0 : x;
    case ORACLE_SILU:
        return x / (1 + exp(-x));
    case ORACLE_GELU:
        return x * erfc(-x * 0.70710678118654752) / 2;
    case ORACLE_GELU_TANH:
        return x / (1 + exp(-2 * 0.79788456080286536 * (x + 0.044715 * x * x * x)));
    case ORACLE_IDENTITY:
        break;
    }
    return x;
}

STEP void keep_worst(bits64 *worst, double value)
{
    union long_word word;
    word.real = value;
    if (value > 0 && word.bits > *worst)
        (void)atomicMax(worst, word.bits);
}

COLD_STEP void record_wrong(const struct oracle_job *job, struct place place, double got, double want,
                            double bound)
{
    struct verdict *verdict = job->verdict;
    const struct view *d = &job->d;
    const bits64 before = atomicAdd(&verdict->wrong, 1ULL);
    const struct example example = {place.batch, place.row, place.column, got, want, bound};
    if (before < VERDICT_EXAMPLES)
        verdict->examples[before] = example;
    if (is_poison(bytes_at(d, place.batch, place.row, place.column), d->parts * d->part_bytes))
        (void)atomicAdd(&verdict->unwritten, 1ULL);
    else if (!isfinite(got))
        (void)atomicAdd(&verdict->not_finite, 1ULL);
    else if (got == 0)
        (void)atomicAdd(&verdict->zero, 1ULL);
    const long long coordinates[3] = {place.batch, place.row, place.column};
    for (int i = 0; i < 3; i++) {
        (void)atomicMax(&verdict->least[i], ~(bits64)coordinates[i]);
        (void)atomicMax(&verdict->most[i], (bits64)coordinates[i]);
    }
    (void)atomicOr(&verdict->row_residues, 1ULL << place.row % 64);
    (void)atomicOr(&verdict->column_residues, 1ULL << place.column % 64);
    const long long band = d->rows > VERDICT_MAP_ROWS ? place.row * VERDICT_MAP_ROWS / d->rows : place.row;
    const long long cell =
        d->columns > VERDICT_MAP_COLUMNS ? place.column * VERDICT_MAP_COLUMNS / d->columns : place.column;
    (void)atomicOr(&verdict->map[band], 1ULL << cell);
}

STEP unsigned wrap(double whole)
{
    return (unsigned)(long long)whole;
}

STEP void judge_integer(const struct oracle_job *job, struct place place, double sum)
{
    const struct place column = {place.batch, 0, place.column};
    const unsigned total = wrap(job->alpha[0]) * wrap(sum) + wrap(element(&job->bias, column, 0).part[0]) +
                           wrap(job->beta[0]) * wrap(element(&job->c, place, 0).part[0]);
    const double want = job->activation == ORACLE_RELU && (int)total < 0 ? 0 : (int)total;
    const double got = element(&job->d, place, 0).part[0];
    if (got != want)
        record_wrong(job, place, got, want, 0);
}

/* `bound` does not yet allow for the rounding to D's type. */
STEP void judge_part(const struct oracle_job *job, struct place place, double got, double want, double bound,
                     double magnitude)
{
    const struct tolerance *tolerance = &job->tolerance;
    if (!isfinite(want)) {
        /* Which part of a complex product is Inf and which NaN depends on how it is multiplied. */
        if (job->d.parts == 2 ? isfinite(got) : isnan(want) ? !isnan(got) : got != want)
            record_wrong(job, place, got, want, 0);
        return;
    }
    bound += fmax(tolerance->rounding * (fabs(want) + bound), tolerance->tiniest / 2);
    if (tolerance->saturates)
        want = fmax(-tolerance->largest, fmin(tolerance->largest, want));
    else if (isinf(got) && (got > 0 ? want : -want) + bound > tolerance->largest)
        return;
    if (!isfinite(got) && magnitude > tolerance->accumulator_max)
        return;
    const double error = fabs(got - want);
    if (!(error <= bound)) {
        record_wrong(job, place, got, want, bound);
        if (!isfinite(got))
            return;
    }
    keep_worst(&job->verdict->worst_share, error / bound);
    if (job->measure) {
        keep_worst(&job->verdict->worst_relative, error / magnitude);
        (void)atomicAdd(&job->verdict->error_squares, error * error);
        (void)atomicAdd(&job->verdict->result_squares, want * want);
    }
}

STEP double product_part(const double *x, const double *y, int part, int parts)
{
    if (parts == 1) /* an imaginary zero would turn Inf into NaN */
        return x[0] * y[0];
    return part ? x[0] * y[1] + x[1] * y[0] : x[0] * y[0] - x[1] * y[1];
}

COLD_STEP void judge(const struct oracle_job *job, struct place place, struct sum sum)
{
    const double value[2] = {sum.high[0] + sum.low[0], sum.high[1] + sum.low[1]};
    if (job->d.number == NUMBER_S32) {
        judge_integer(job, place, value[0]);
        return;
    }
    const struct tolerance *tolerance = &job->tolerance;
    const struct place row = {place.batch, 0, place.row}, column = {place.batch, 0, place.column};
    const double scale = element(&job->scale_a, row, 1).part[0] * element(&job->scale_b, column, 1).part[0];
    const struct complex_number c = element(&job->c, place, 0), bias = element(&job->bias, column, 0);
    const struct complex_number got = element(&job->d, place, 0);
    const double gain = size_of(job->alpha) * fabs(scale);
    const double terms = gain * size_of(value) + size_of(job->beta) * size_of(c.part) + size_of(bias.part);
    double bound =
        gain * (tolerance->sum * sum.magnitude + tolerance->underflow) + tolerance->epilogue * terms;
    for (int part = 0; part < job->d.parts; part++) {
        double want = scale * product_part(job->alpha, value, part, job->d.parts) +
                      product_part(job->beta, c.part, part, job->d.parts) + bias.part[part];
        if (job->activation != ORACLE_IDENTITY &&
            job->activation != ORACLE_RELU) /* none has a slope above 1.13 */
            bound = 1.13 * bound + tolerance->activation * fabs(want);
        judge_part(job, place, got.part[part], activate(want, job->activation), bound, sum.magnitude);
    }
}

/* f64 inputs need more than f64 to judge them: `low` gathers what each step rounds away. */
STEP void add_product(struct sum *sum, int part, double a, double b, enum number number)
{
    if (number == NUMBER_S32) {
        sum->high[part] = (int)(wrap(sum->high[part]) + wrap(a) * wrap(b));
    } else if (number == NUMBER_F64) {
        const double old = sum->high[part], product = MULTIPLY(a, b), total = ADD(old, product);
        const double taken = total - old;
        sum->low[part] += fma(a, b, -product) + ((old - (total - taken)) + (product - taken));
        sum->high[part] = total;
    } else {
        sum->high[part] += a * b;
    }
}

STEP void add_term(struct sum *sum, const double *a, const double *b, enum number number, int parts)
{
    add_product(sum, 0, a[0], b[0], number);
    if (parts == 1) {
        sum->magnitude += fabs(a[0]) * fabs(b[0]);
        return;
    }
    add_product(sum, 0, -a[1], b[1], number);
    add_product(sum, 1, a[0], b[1], number);
    add_product(sum, 1, a[1], b[0], number);
    sum->magnitude += size_of(a) * size_of(b);
}

STEP long long lesser(long long a, long long b)
{
    return a < b ? a : b;
}

STEP struct place square_of(const struct view *d, long long item)
{
    const long long across = (d->columns + CHECK_WARP_COLUMNS - 1) / CHECK_WARP_COLUMNS;
    const long long down = (d->rows + CHECK_WARP_ROWS - 1) / CHECK_WARP_ROWS;
    const long long warp = item / 32, lane = item % 32, lanes_across = CHECK_WARP_COLUMNS / CHECK_SIDE;
    const struct place corner = {warp / across / down,
                                 warp / across % down * CHECK_WARP_ROWS + lane / lanes_across * CHECK_SIDE,
                                 warp % across * CHECK_WARP_COLUMNS + lane % lanes_across * CHECK_SIDE};
    return corner;
}

STEP void load_term(double *value, const void *line, long long at, enum number number, int parts,
                    int conjugate)
{
    value[0] = load(line, at * parts, number);
    value[1] = parts == 2 ? load(line, at * parts + 1, number) * (conjugate ? -1 : 1) : 0;
}

/* `number` and `parts` are A's and B's; on the GPU they are constants. But a packed B's twin may be f32. */
STEP void check_step(const struct oracle_job *job, long long item, enum number number, int parts)
{
    const struct place corner = square_of(&job->d, item);
    const long long m = job->d.rows, n = job->d.columns, depth = job->k;
    const long long a_step = job->a.column_step, b_step = job->b.row_step;
    if (corner.row >= m || corner.column >= n)
        return;
    const void *rows[CHECK_SIDE], *columns[CHECK_SIDE];
    UNROLL for (int i = 0; i < CHECK_SIDE; i++)
    {
        rows[i] = bytes_at(&job->a, corner.batch, lesser(corner.row + i, m - 1), 0);
        columns[i] = bytes_at(&job->b, corner.batch, 0, lesser(corner.column + i, n - 1));
    }
    struct sum sums[CHECK_SIDE * CHECK_SIDE] = {{{0, 0}, {0, 0}, 0}};
    for (long long k = 0; k < depth; k++) {
        double a[CHECK_SIDE][2], b[CHECK_SIDE][2];
        UNROLL for (int i = 0; i < CHECK_SIDE; i++)
        {
            load_term(a[i], rows[i], k * a_step, number, parts, job->a.conjugate);
            if ((number == NUMBER_F16 || number == NUMBER_BF16) && job->b.number == NUMBER_F32)
                load_term(b[i], columns[i], k * b_step, NUMBER_F32, 1, 0);
            else
                load_term(b[i], columns[i], k * b_step, number, parts, job->b.conjugate);
        }
        UNROLL for (int i = 0; i < CHECK_SIDE * CHECK_SIDE; i++)
        {
            add_term(&sums[i], a[i / CHECK_SIDE], b[i % CHECK_SIDE], number, parts);
        }
    }
    UNROLL for (int i = 0; i < CHECK_SIDE * CHECK_SIDE; i++)
    {
        const struct place place = {corner.batch, corner.row + i / CHECK_SIDE,
                                    corner.column + i % CHECK_SIDE};
        if (place.row < m && place.column < n)
            judge(job, place, sums[i]);
    }
}

#ifdef __CUDACC__
extern "C" __global__ void __launch_bounds__(128) ORACLE_NAME(const __grid_constant__ oracle_job job)
{
    const long long item = blockIdx.x * 128LL + threadIdx.x;
    if (item < job.items)
#ifdef ORACLE_NUMBER
        check_step(&job, item, (number)ORACLE_NUMBER, ORACLE_PARTS);
#else
        ORACLE_STEP(&job, item);
#endif
}
#endif
