/* A 1024 x 1024 x 1024 product of ones, in f16: cc multiply.c -lgemmd */
#include <gemmd.h>
#include <stdio.h>

enum { N = 1024, F16_ONE = 0x3c00, F16_1024 = 0x6400 };
static uint16_t ones[N * N], d[N * N];

int main(void)
{
    for (int i = 0; i < N * N; i++)
        ones[i] = F16_ONE;
    gemmd_gemm gemm = GEMMD_GEMM_INIT;
    gemm.m = gemm.n = gemm.k = N;
    gemm.a = gemm.b = (gemmd_operand){.data = ones, .type = GEMMD_F16};
    gemm.d.data = d;
    gemmd_client *client;
    gemmd_result result = GEMMD_RESULT_INIT;
    if (gemmd_connect(NULL, &client) != GEMMD_OK || gemmd_multiply(client, &gemm, &result) != GEMMD_OK) {
        fprintf(stderr, "%s\n", gemmd_last_error());
        return 1;
    }
    gemmd_close(client);
    int right = 0;
    for (int i = 0; i < N * N; i++)
        right += d[i] == F16_1024;
    printf("%d of %d elements are 1024, by %s on %s\n", right, N * N, result.kernel, result.device);
    return right != N * N;
}
