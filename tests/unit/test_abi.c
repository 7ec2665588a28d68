/* What programs built against a released gemmd.h rely on. Lines are added here, and never changed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "proto/count.h"
#include "proto/dtype.h"
#include "proto/error.h"
#include "proto/plan.h"

#define AT(type, member, offset) assert_int_equal(offsetof(type, member), offset)

static void members_keep_their_places(void **state)
{
    (void)state;
    AT(gemmd_options, socket, 8), AT(gemmd_options, device, 16), AT(gemmd_options, tensor, 24),
        AT(gemmd_options, daemon, 32), AT(gemmd_options, daemon_arguments, 40), AT(gemmd_options, flags, 48),
        AT(gemmd_options, timeout_ms, 52);
    AT(gemmd_connection_info, socket, 8), AT(gemmd_connection_info, device, 136),
        AT(gemmd_connection_info, name, 264), AT(gemmd_connection_info, uuid, 392),
        AT(gemmd_connection_info, is_gpu, 520), AT(gemmd_connection_info, started_daemon, 524);
    AT(gemmd_operand, data, 0), AT(gemmd_operand, tensor, 8), AT(gemmd_operand, type, 16),
        AT(gemmd_operand, layout, 20), AT(gemmd_operand, ld, 24), AT(gemmd_operand, batch_stride, 32),
        AT(gemmd_operand, flags, 40), AT(gemmd_operand, alignment, 44), AT(gemmd_operand, reserved, 48);
    AT(gemmd_gemm, m, 8), AT(gemmd_gemm, n, 16), AT(gemmd_gemm, k, 24), AT(gemmd_gemm, batch, 32),
        AT(gemmd_gemm, a, 40), AT(gemmd_gemm, b, 104), AT(gemmd_gemm, c, 168), AT(gemmd_gemm, d, 232),
        AT(gemmd_gemm, bias, 296), AT(gemmd_gemm, scale_a, 360), AT(gemmd_gemm, scale_b, 424),
        AT(gemmd_gemm, alpha, 488), AT(gemmd_gemm, beta, 496), AT(gemmd_gemm, alpha_imag, 504),
        AT(gemmd_gemm, beta_imag, 512), AT(gemmd_gemm, activation, 520), AT(gemmd_gemm, precision, 524),
        AT(gemmd_gemm, kernel, 528), AT(gemmd_gemm, slices, 536), AT(gemmd_gemm, raster, 540),
        AT(gemmd_gemm, swizzle, 544), AT(gemmd_gemm, max_sms, 548), AT(gemmd_gemm, flags, 552),
        AT(gemmd_gemm, kernel_wait_ms, 560);
    AT(gemmd_result, device, 8), AT(gemmd_result, kernel, 136), AT(gemmd_result, cache, 264),
        AT(gemmd_result, merged, 268), AT(gemmd_result, staging_us, 272), AT(gemmd_result, queue_us, 280),
        AT(gemmd_result, compile_us, 288), AT(gemmd_result, upload_us, 296),
        AT(gemmd_result, compute_us, 304), AT(gemmd_result, download_us, 312),
        AT(gemmd_result, total_us, 320);
    AT(gemmd_tensor_info, rows, 8), AT(gemmd_tensor_info, columns, 16), AT(gemmd_tensor_info, batch, 24),
        AT(gemmd_tensor_info, type, 32), AT(gemmd_tensor_info, layout, 36), AT(gemmd_tensor_info, rank, 40),
        AT(gemmd_tensor_info, flags, 44), AT(gemmd_tensor_info, name, 48), AT(gemmd_tensor_info, bytes, 304),
        AT(gemmd_tensor_info, owner, 312), AT(gemmd_tensor_info, identity, 320);
    AT(gemmd_arguments, a, 8), AT(gemmd_arguments, b, 16), AT(gemmd_arguments, c, 24),
        AT(gemmd_arguments, d, 32), AT(gemmd_arguments, bias, 40), AT(gemmd_arguments, scale_a, 48),
        AT(gemmd_arguments, scale_b, 56), AT(gemmd_arguments, alpha, 64), AT(gemmd_arguments, beta, 72),
        AT(gemmd_arguments, alpha_imag, 80), AT(gemmd_arguments, beta_imag, 88),
        AT(gemmd_arguments, workspace, 96), AT(gemmd_arguments, workspace_bytes, 104),
        AT(gemmd_arguments, stream, 112);
    AT(gemmd_weight, type, 8), AT(gemmd_weight, rank, 12), AT(gemmd_weight, batch, 16),
        AT(gemmd_weight, n, 24), AT(gemmd_weight, k, 32), AT(gemmd_weight, data, 40),
        AT(gemmd_weight, bytes, 48), AT(gemmd_weight, order, 56);
    assert_int_equal(sizeof(gemmd_array), 64); /* callers pass arrays of them */
    AT(gemmd_gemm, gate, 576), AT(gemmd_gemm, grouping, 580), AT(gemmd_gemm, top_k, 584),
        AT(gemmd_gemm, index_type, 588), AT(gemmd_gemm, offsets, 592), AT(gemmd_gemm, index, 656),
        AT(gemmd_gemm, weight, 720), AT(gemmd_gemm, down, 784), AT(gemmd_gemm, down_bias, 848),
        AT(gemmd_gemm, row_pass, 912);
    AT(gemmd_arguments, offsets, 120), AT(gemmd_arguments, index, 128), AT(gemmd_arguments, weight, 136),
        AT(gemmd_arguments, down, 144), AT(gemmd_arguments, down_bias, 152);
    assert_int_equal(sizeof(gemmd_operand), 64); /* it lies within gemmd_gemm, so it cannot grow */
}

#define IN_ORDER(first, ...)                           \
    do {                                               \
        const int numbers[] = {__VA_ARGS__};           \
        for (size_t i = 0; i < COUNT(numbers); i++)    \
            assert_int_equal(numbers[i], (first) + i); \
    } while (0)
#define BIT(flag) __builtin_ctz(flag)

static void enumerators_keep_their_numbers(void **state)
{
    (void)state;
    IN_ORDER(0, GEMMD_OK, GEMMD_ERROR_INVALID, GEMMD_ERROR_UNSUPPORTED, GEMMD_ERROR_NO_DAEMON,
             GEMMD_ERROR_PROTOCOL, GEMMD_ERROR_LIMIT, GEMMD_ERROR_NO_MEMORY, GEMMD_ERROR_NOT_FOUND,
             GEMMD_ERROR_EXISTS, GEMMD_ERROR_DENIED, GEMMD_ERROR_COMPILE, GEMMD_ERROR_DEVICE,
             GEMMD_ERROR_DISCONNECTED, GEMMD_ERROR_UNDEFINED, GEMMD_ERROR_TIMEOUT, GEMMD_ERROR_SYSTEM,
             GEMMD_ERROR_NOT_READY, GEMMD_ERROR_CANCELLED, GEMMD_ERROR_INPUT_FAILED, GEMMD_ERROR_NOT_FINITE);
    IN_ORDER(0, GEMMD_TYPE_DEFAULT, GEMMD_F16, GEMMD_BF16, GEMMD_F32, GEMMD_F64, GEMMD_CF32, GEMMD_CF64,
             GEMMD_E4M3, GEMMD_E5M2, GEMMD_S8, GEMMD_S32);
    IN_ORDER(0, GEMMD_ROW_MAJOR, GEMMD_COLUMN_MAJOR);
    IN_ORDER(0, GEMMD_IDENTITY, GEMMD_RELU, GEMMD_SILU, GEMMD_GELU, GEMMD_GELU_TANH);
    IN_ORDER(0, GEMMD_PRECISION_DEFAULT, GEMMD_PRECISION_TF32, GEMMD_PRECISION_STRICT);
    IN_ORDER(0, GEMMD_RASTER_AUTO, GEMMD_RASTER_ALONG_M, GEMMD_RASTER_ALONG_N);
    IN_ORDER(0, GEMMD_CACHE_NONE, GEMMD_CACHE_HIT, GEMMD_CACHE_MISS);
    IN_ORDER(0, BIT(GEMMD_CONJUGATE), BIT(GEMMD_TRANSPOSE), BIT(GEMMD_VECTOR), BIT(GEMMD_CONSTANT));
    IN_ORDER(0, BIT(GEMMD_IGNORE_TUNING), BIT(GEMMD_KEEP_D), BIT(GEMMD_COMPILE_LATER),
             BIT(GEMMD_ALLOW_STAND_IN), BIT(GEMMD_CHECK_FINITE), BIT(GEMMD_B_IS_A), BIT(GEMMD_LOWER),
             BIT(GEMMD_UPPER), BIT(GEMMD_NO_COPIES));
    IN_ORDER(0, BIT(GEMMD_AUTOSTART), BIT(GEMMD_CONNECT_LATER));
    IN_ORDER(0, BIT(GEMMD_SHARED));
    IN_ORDER(0, GEMMD_GATE_NONE, GEMMD_SWIGLU, GEMMD_GEGLU, GEMMD_GEGLU_TANH, GEMMD_CLAMPED_SWIGLU);
    IN_ORDER(0, GEMMD_GROUP_NONE, GEMMD_GROUP_ROWS, GEMMD_GROUP_K);
    IN_ORDER(0, GEMMD_INDEX_32, GEMMD_INDEX_64);
    /* These travel in plans. */
    IN_ORDER(7, OPERAND_OFFSETS, OPERAND_INDEX, OPERAND_WEIGHT, OPERAND_DOWN, OPERAND_DOWN_BIAS);
    IN_ORDER(0, OPERAND_A, OPERAND_B, OPERAND_C, OPERAND_D, OPERAND_BIAS, OPERAND_SCALE_A, OPERAND_SCALE_B);
    IN_ORDER(0, SCALAR_ALPHA_REAL, SCALAR_ALPHA_IMAGINARY, SCALAR_BETA_REAL, SCALAR_BETA_IMAGINARY);
    IN_ORDER(15, PLAN_WORKSPACE);
}

#define NAMES(name_of, count, expected)                                          \
    do {                                                                         \
        char names[512];                                                         \
        for (int i = 0, length = 0; i < (count); i++)                            \
            length += sprintf(names + length, "%s%s", i ? " " : "", name_of(i)); \
        assert_string_equal(names, expected);                                    \
    } while (0)

static void names_on_the_wire_keep_their_spelling(void **state)
{
    (void)state;
    NAMES(status_name, 17,
          "ok invalid unsupported no_daemon protocol limit no_memory not_found exists denied compile device "
          "disconnected undefined timeout system not_ready");
    NAMES(dtype_name, 11, "unknown f16 bf16 f32 f64 cf32 cf64 e4m3 e5m2 s8 s32");
    NAMES(operand_key, 7, "a b c d bias scale_a scale_b");
    NAMES(activation_name, 5, "none relu silu gelu gelu_tanh");
    NAMES(precision_name, 4, "default tf32 strict fast");
    NAMES(layout_name, 2, "row column");
    NAMES(raster_name, 3, "auto along_m along_n");
    NAMES(cache_outcome_name, 3, "none hit miss");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(members_keep_their_places),
                                       cmocka_unit_test(enumerators_keep_their_numbers),
                                       cmocka_unit_test(names_on_the_wire_keep_their_spelling)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
