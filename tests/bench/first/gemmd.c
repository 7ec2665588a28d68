#include <stdio.h>

#include "proto/gemmd.h"
#include "tests/bench/first/first.h"

const char *first_multiply(int side, const uint16_t *a, const uint16_t *b, uint16_t *d,
                           char figures[FIGURES_BYTES])
{
    gemmd_client *client = NULL;
    gemmd_gemm gemm = GEMMD_GEMM_INIT;
    gemmd_result result = GEMMD_RESULT_INIT;
    gemm.m = gemm.n = gemm.k = side;
    gemm.a = (gemmd_operand){.data = a, .type = GEMMD_F16};
    gemm.b.data = b;
    gemm.d.data = d;
    if (gemmd_connect(NULL, &client) != GEMMD_OK || gemmd_multiply(client, &gemm, &result) != GEMMD_OK)
        return gemmd_last_error();
    snprintf(figures, FIGURES_BYTES,
             "\"compiled\": %s, \"staging_us\": %.0f, \"queue_us\": %.0f, \"compile_us\": %.0f, "
             "\"upload_us\": %.0f, "
             "\"download_us\": %.0f, \"total_us\": %.0f,",
             result.cache == GEMMD_CACHE_MISS ? "true" : "false", result.staging_us, result.queue_us,
             result.compile_us, result.upload_us, result.download_us, result.total_us);
    return NULL;
}
