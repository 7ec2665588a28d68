/* A product of data that is already on the GPU, in this program's own context and stream:
 * cc plan.c -lgemmd -lcuda */
#include <cuda.h>
#include <gemmd.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 256, N = 384, K = 512, F16_ONES = 0x3c003c00 };
static float d[M * N];

static void check(int status, const char *call)
{
    if (status != 0) {
        fprintf(stderr, "%s failed with %d. %s\n", call, status, gemmd_last_error());
        exit(1);
    }
}
#define CHECK(call) check(call, #call)

/* At least `bytes` of f16 ones. */
static void *ones_on_gpu(size_t bytes, CUstream stream)
{
    CUdeviceptr memory;
    CHECK(cuMemAlloc(&memory, bytes + 4));
    CHECK(cuMemsetD32Async(memory, F16_ONES, bytes / 4, stream));
    return (void *)memory;
}

int main(void)
{
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

    gemmd_gemm gemm = GEMMD_GEMM_INIT;
    gemm.m = M;
    gemm.n = N;
    gemm.k = K;
    gemm.a.type = GEMMD_F16;
    gemm.d.type = GEMMD_F32;
    gemmd_client *client;
    gemmd_plan *plan;
    CHECK(gemmd_connect(NULL, &client));
    CHECK(gemmd_plan_create(client, &gemm, &plan));
    gemmd_close(client); /* the plan needs the daemon no more */

    gemmd_arguments arguments = GEMMD_ARGUMENTS_INIT;
    arguments.a = ones_on_gpu(sizeof(uint16_t[M][K]), stream);
    arguments.b = ones_on_gpu(sizeof(uint16_t[K][N]), stream);
    arguments.d = ones_on_gpu(sizeof d, stream);
    arguments.workspace_bytes = gemmd_plan_workspace_size(plan);
    arguments.workspace = ones_on_gpu(arguments.workspace_bytes, stream);
    arguments.stream = stream;
    CHECK(gemmd_plan_launch(plan, &arguments));
    CHECK(cuMemcpyDtoHAsync(d, (CUdeviceptr)arguments.d, sizeof d, stream));
    CHECK(cuStreamSynchronize(stream));
    gemmd_plan_destroy(plan);

    int right = 0;
    for (int i = 0; i < M * N; i++)
        right += d[i] == K;
    printf("%d of %d elements are %d\n", right, M * N, K);
    return right != M * N;
}
