/* gemmd wins by a margin in four ways: it multiplies f32 on tensor cores; it halves symmetric products; it
 * copies operands whose rows are not aligned to 16 bytes, for which cuBLAS falls back on older kernels; and
 * it streams a large weight past a few rows at nearly the memory's rate. Elsewhere the two are level, and the
 * call stays with cuBLAS. The limits come from races of random problems, tests/data/cublas-races.tsv, to
 * which a test holds them. */
#include "client/cublas/rule.h"

#include <sys/param.h>

#include "proto/dtype.h"

enum { VECTOR_BYTES = 16 };

/* Multiply-adds. A smaller product takes less time than the host needs for two or three launches. */
#define WORK_MIN 0x1p29

enum gpu_kind rule_gpu_kind(int cc, int sm_count)
{
    enum { H100_PCIE_SMS = 114 }; /* the H20 has fewer, and a seventh of the H100's tensor rate */
    if (cc == 90 && sm_count >= H100_PCIE_SMS)
        return GPU_MEASURED;
    if ((cc > 80 && cc < 90) || cc / 10 == 12)
        return GPU_SLOW_F64;
    return cc == 80 || cc == 90 ? GPU_UNMEASURED : GPU_UNSUITED;
}

int rule_pitch_alignment(const struct matrix *matrix)
{
    const uint64_t bits = (uint64_t)(matrix->ld | matrix->stride) * gemmd_type_bytes(matrix->type) |
                          matrix->alignment | VECTOR_BYTES;
    return (int)(bits & -bits);
}

static int input_alignment(const struct product *p)
{
    return MIN(rule_pitch_alignment(&p->operands[OPERAND_A]), rule_pitch_alignment(&p->operands[OPERAND_B]));
}

static bool is_aligned(const struct product *p)
{
    return MIN(input_alignment(p), rule_pitch_alignment(&p->operands[OPERAND_D])) == VECTOR_BYTES;
}

static double work_of(const struct product *p)
{
    return (double)p->m * (double)p->n * (double)p->k * (double)p->batch;
}

/* Whether a first pass over A and B is repaid: each of their elements must be used often enough. A symmetric
 * product must repay one more launch. */
static bool repays_copy(const struct product *p, double uses_min, int64_t k_min)
{
    const double m = (double)p->m, n = (double)p->n;
    return p->k >= k_min && m * n >= uses_min * (m + n) && work_of(p) >= (p->flags ? 2 : 1) * WORK_MIN;
}

/* A layer's weight, stored [n, k], times the few tokens of a decoding step. Where n is too small to fill the
 * GPU, cuBLAS adds the parts of k in a second launch, and gemmd within a cluster. */
static bool is_decode(const struct product *p)
{
    const int64_t row_bytes = p->k * (int64_t)gemmd_type_bytes(p->operands[OPERAND_B].type);
    const int64_t side = MIN(p->n, p->k), bytes = p->n * row_bytes;
    const bool is_large = p->m <= 16 && side >= 2048 && bytes >= (side >= 4096 ? 32 : 48) << 20;
    const bool divides_k = p->m <= 64 && p->n >= 512 && p->n <= 4096 && row_bytes >= 6144;
    return (is_large || divides_k) && p->batch == 1 && p->operands[OPERAND_A].layout == GEMMD_ROW_MAJOR &&
           p->operands[OPERAND_B].layout == GEMMD_COLUMN_MAJOR &&
           p->operands[OPERAND_D].layout == GEMMD_ROW_MAJOR && is_aligned(p);
}

/* With one row, cuBLAS has a matrix-vector kernel that is as quick. With the largest matrices it fills the
 * GPU without dividing k, and may be quicker. */
bool rule_is_few_rows(const struct product *p)
{
    const int64_t few = MIN(p->m, p->n), many = MAX(p->m, p->n);
    return p->operands[OPERAND_A].type == GEMMD_F32 && p->precision == GEMMD_PRECISION_DEFAULT && few >= 2 &&
           few <= 32 && p->batch == 1 && MIN(many, p->k) >= 512 && many * p->k >= 1 << 22 &&
           many * p->k <= (few <= 16 ? 1 << 29 : 1 << 26);
}

bool rule_is_lopsided(const struct product *p)
{
    const struct matrix *larger = &p->operands[p->m > p->n ? OPERAND_A : OPERAND_B];
    return (larger->type == GEMMD_F32 || larger->type == GEMMD_CF32) &&
           p->precision == GEMMD_PRECISION_DEFAULT && MAX(p->m, p->n) >= 3 * MIN(p->m, p->n) &&
           rule_pitch_alignment(larger) == VECTOR_BYTES;
}

/* gemmd computes one triangle of a matrix times its own transpose, and cuBLAS's gemm computes both. The races
 * are in tests/data/cublas-symmetric-races.tsv. */
static bool repays_mirror(const struct product *p)
{
    const int bytes = (int)MIN(gemmd_type_bytes(p->operands[OPERAND_A].type), 8);
    const double least = bytes == 8 ? 0x1p31 : 0x1p36 / bytes;
    return p->flags && p->m >= 1024 && p->k * bytes >= 4096 && work_of(p) >= least;
}

/* Elsewhere the method gains only in products whose planes are many times the size of the workspace. */
bool rule_goes_via_s8(const struct product *p, enum gpu_kind gpu)
{
    return gpu == GPU_SLOW_F64 && dtype_widest_scale(p->operands[OPERAND_A].type) == GEMMD_F64 &&
           repays_copy(p, 256, 256);
}

bool rule_wins(const struct product *p, enum gpu_kind gpu)
{
    const gemmd_type type = p->operands[OPERAND_A].type;
    const bool is_16_bit = type == GEMMD_F16 || type == GEMMD_BF16;
    if (rule_goes_via_s8(p, gpu))
        return true;
    if (gpu != GPU_MEASURED) /* an odd pitch leaves cuBLAS to load one element at a time */
        return gpu != GPU_UNSUITED && is_16_bit && input_alignment(p) == 2 && repays_copy(p, 512, 512);
    if (repays_mirror(p))
        return true;
    const int64_t k_min = p->flags ? 512 : 128; /* a shallower one takes less time than its mirroring */
    if (is_16_bit)
        return is_aligned(p) ? is_decode(p) : repays_copy(p, 128, k_min);
    if (type == GEMMD_E4M3)
        return is_decode(p);
    if (p->precision == GEMMD_PRECISION_TF32)
        return !is_aligned(p) && repays_copy(p, 256, k_min);
    if (type == GEMMD_F32 || type == GEMMD_CF32)
        return rule_is_few_rows(p) || repays_copy(p, rule_is_lopsided(p) ? 32 : 160, 256) ||
               repays_copy(p, 512, 96);
    return false;
}
