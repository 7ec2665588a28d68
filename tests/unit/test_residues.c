/* The arithmetic of f64 by way of s8, as the kernels do it for one row and one column, against exact integers
 * and 113-bit floats. */
#include "tests/unit/planner_support.h"

#include "kernels/families/emulation/constants.h"

__extension__ typedef __int128 wide;
#ifdef __x86_64__
__extension__ typedef __float128 quad;
#else
typedef long double quad;
#endif

enum { K_MOST = 4096 };
static const double BOUND = 16 * 0x1p-53;

static int64_t floored(wide value, unsigned modulus)
{
    return (int64_t)((value % modulus + modulus) % modulus);
}

/* Every length is as likely as the next, and some are all ones or a power of two. */
static wide any_integer(int bits)
{
    const int length = (int)below(bits + 1);
    const wide top = (wide)1 << length, random = (wide)(random_next(&seed) >> 1) << 64 | random_next(&seed);
    const wide size = one_in(8) ? top - below(2) : random % top;
    return one_in(2) ? size : -size;
}

static void residues_are_right_for_every_integer(void **state)
{
    (void)state;
    for (int trial = 0; trial < 20000; trial++) {
        const int64_t value = trial < 2 ? (trial ? INT64_MAX : INT64_MIN) : (int64_t)any_integer(62);
        const int32_t sum = trial < 2 ? (trial ? INT32_MAX : INT32_MIN) : (int32_t)any_integer(30);
        for (const struct modulus *m = moduli; m < moduli + MODULI_MAX; m++) {
            const unsigned residue = operand_residue(*m, value);
            require(residue < m->value);
            require(floored((int8_t)(residue ^ 0x80), m->value) == floored(value, m->value));
            require(sum_residue(*m, sum) == floored(sum, m->value));
        }
    }
}

static struct crt_sum weigh(const struct crt_basis *basis, wide value)
{
    unsigned words[CRT_WORDS] = {0};
    for (int j = 0; j < MODULI_MAX; j++)
        words[j / 4] |= (unsigned)floored(value, moduli[j].value) << j % 4 * 8;
    return crt_weigh(basis, words);
}

static void require_near(double got, wide exact)
{
    const wide error = (wide)got - exact;
    require((wide)(double)exact != exact || (error == 0 && !(exact == 0 && signbit(got))));
    require(fabs((double)error) <= 0x1p-52 * fabs((double)exact));
}

static void sums_come_back_up_to_the_scalings_limit(void **state)
{
    (void)state;
    for (int count = MODULI_MIN; count <= MODULI_MAX; count++) {
        const struct crt_basis basis = crt_basis(count);
        const wide limit = (wide)(1.001 / crt_scaling(count, 1, false).inverse_limit);
        for (int trial = 0; trial < 20000; trial++) {
            const wide near_limit = limit - any_integer(100) % limit;
            const wide value = one_in(4) ? (one_in(2) ? near_limit : -near_limit) : any_integer(125) % limit;
            require_near(crt_value(&basis, weigh(&basis, value)), value);
            /* As for an imaginary part, whose three products may each be past the limit. */
            const wide first = any_integer(124), second = any_integer(124);
            const struct crt_sum third = weigh(&basis, value + first + second);
            require_near(crt_value(&basis, crt_subtract(crt_subtract(third, weigh(&basis, first)),
                                                        weigh(&basis, second))),
                         value);
        }
    }
}

static void a_scale_is_the_greatest_that_keeps_the_limit(void **state)
{
    (void)state;
    const struct scaling scaling = crt_scaling(MODULI_MAX, 1, false);
    for (int trial = 0; trial < 20000; trial++) {
        const double squares = ldexp(1 + (double)below(1024) / 1024, (int)below(1758) - 879);
        const double scale = row_scale(&scaling, squares),
                     share = squares * scale * scale * scaling.inverse_limit;
        int exponent = 0;
        require(frexp(scale, &exponent) == 0.5 && share < 1 && share >= 0.25);
    }
    const double unfit[] = {INFINITY, NAN, 0x1p900, 0x1p-900, 0};
    for (size_t i = 0; i < COUNT(unfit); i++)
        require(row_scale(&scaling, unfit[i]) == 0);
}

struct row {
    double values[K_MOST], unit;
    long long integers[K_MOST];
    unsigned levels[K_MOST];
    float threshold;
};

static void convert(struct row *row, const struct scaling *scaling, int k)
{
    double squares = 0;
    float sizes = 0;
    for (int i = 0; i < k; i++)
        squares += row->values[i] * row->values[i];
    const double scale = row_scale(scaling, squares);
    for (int i = 0; i < k; i++) {
        row->integers[i] = llrint(row->values[i] * scale);
        sizes += coarse_size(row->integers[i], 0, false);
        row->levels[i] = guard_level(scaling, coarse_size(row->integers[i], 0, false));
    }
    row->unit = scale == 0 ? 0 : 1 / scale;
    row->threshold = guard_threshold(scaling, squares == 0, scale, sizes, k);
}

struct outcome {
    bool passes;
    double error; /* as a share of |X||Y| */
};

static struct outcome multiply(struct row *x, struct row *y, int count, int k)
{
    const struct scaling scaling = crt_scaling(count, k, false);
    const struct crt_basis basis = crt_basis(count);
    convert(x, &scaling, k);
    convert(y, &scaling, k);
    unsigned words[CRT_WORDS] = {0}, levels = 0;
    for (int j = 0; j < count; j++) {
        int sum = 0;
        for (int i = 0; i < k; i++)
            sum += (int8_t)(operand_residue(moduli[j], x->integers[i]) ^ 0x80) *
                   (int8_t)(operand_residue(moduli[j], y->integers[i]) ^ 0x80);
        words[j / 4] |= sum_residue(moduli[j], sum) << j % 4 * 8;
    }
    quad error = crt_value(&basis, crt_weigh(&basis, words)) * (x->unit * y->unit);
    double magnitude = 0;
    for (int i = 0; i < k; i++) {
        levels += x->levels[i] * y->levels[i];
        error -= (quad)x->values[i] * y->values[i];
        magnitude += fabs(x->values[i] * y->values[i]);
    }
    /* bf16 may round the guard's product up by this much. */
    return (struct outcome){guard_passes((float)levels * (1 + 0x1p-8F), x->threshold, y->threshold),
                            error == 0 ? 0 : fabs((double)error) / magnitude};
}

static double uniform(void)
{
    return (double)(random_next(&seed) >> 11) * 0x1p-53;
}

static double normal(void)
{
    return sqrt(-2 * log(1 - uniform())) * cos(2 * M_PI * uniform());
}

/* Large values meet small ones, whose roundings all go one way: each is just under half an integer. */
static void fill_adversely(struct row *x, struct row *y, int count, int k)
{
    const struct scaling scaling = crt_scaling(count, k, false);
    const int common = 1 + (int)below(INT64_C(1) << below(11));
    const double small = ldexp(1, -12 - (int)below(40));
    struct row *rows[] = {x, y};
    for (int side = 0; side < 2; side++) {
        struct row *row = rows[side];
        for (int i = 0; i < k; i++)
            row->values[i] = (1 + uniform()) * (i < common || i % 2 == side ? 1 : small);
        convert(row, &scaling, k);
        for (int i = common + (common % 2 == side); i < k; i += 2)
            row->values[i] = ((double)row->integers[i] + 0.49) * row->unit;
    }
}

static void the_guard_passes_only_what_is_within_the_bound(void **state)
{
    (void)state;
    static struct row x, y;
    int passed = 0, caught = 0;
    double worst = 0;
    for (int trial = 0; trial < 400; trial++) {
        const int count = MODULI_MIN + trial % 2, k = 1024 + (int)below(K_MOST - 1024);
        const double spread = (double)below(12);
        for (int i = 0; i < k; i++) {
            x.values[i] = normal() * exp(spread * normal()) * 0x1p-300;
            y.values[i] = normal() * exp(spread * normal()) * 0x1p200;
        }
        if (trial % 4 < 3)
            fill_adversely(&x, &y, count, k);
        const struct outcome outcome = multiply(&x, &y, count, k);
        require(!outcome.passes || outcome.error <= BOUND);
        passed += outcome.passes;
        caught += outcome.error > BOUND;
        worst = outcome.passes ? fmax(worst, outcome.error) : worst;
    }
    /* Without the guard the sweep would fail; and with it, it comes near enough to the bound to test it. */
    require(passed >= 40 && caught >= 40 && worst > BOUND / 4);
}

static void ordinary_rows_pass_and_a_single_term_does_not(void **state)
{
    (void)state;
    static struct row x, y;
    for (int trial = 0; trial < 20; trial++) {
        for (int i = 0; i < K_MOST; i++) {
            x.values[i] = normal() * exp(trial % 2 * normal());
            y.values[i] = trial % 4 < 2 ? normal() : uniform();
        }
        const struct outcome outcome = multiply(&x, &y, MODULI_MIN, K_MOST);
        require(outcome.passes && outcome.error < 0x1p-52);
    }
    memset(y.values, 0, sizeof y.values);
    require(multiply(&x, &y, MODULI_MIN, K_MOST).passes);
    x.values[0] = y.values[0] = 1e9;
    require(!multiply(&x, &y, MODULI_MAX, 128).passes);
}

/* No quarter of the batches, the rows, the columns or the diagonals has half of them, by range or by period.
 */
static void the_scouts_samples_are_scattered(void **state)
{
    (void)state;
    for (int side = 128; side <= 1 << 29; side *= 2) {
        int counts[8][4] = {0};
        for (unsigned index = 0; index < SCOUT_SAMPLES; index++) {
            const struct sample s = scout_sample(index, (unsigned)side, side, side);
            const int places[] = {(int)s.batch, s.row, s.column, (s.row - s.column + side) % side};
            for (int i = 0; i < 4; i++) {
                require(places[i] >= 0 && places[i] < side);
                require(++counts[i][places[i] / (side / 4)] < SCOUT_SAMPLES / 2);
                require(++counts[4 + i][places[i] % 4] < SCOUT_SAMPLES / 2);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(residues_are_right_for_every_integer),
                                       cmocka_unit_test(sums_come_back_up_to_the_scalings_limit),
                                       cmocka_unit_test(a_scale_is_the_greatest_that_keeps_the_limit),
                                       cmocka_unit_test(the_guard_passes_only_what_is_within_the_bound),
                                       cmocka_unit_test(ordinary_rows_pass_and_a_single_term_does_not),
                                       cmocka_unit_test(the_scouts_samples_are_scattered)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
