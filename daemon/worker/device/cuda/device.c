/* A GPU, through the driver API: one context, and a stream for each stream. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "daemon/worker/device/cuda/plan_cache.h"

enum { SPARE_EVENTS_MAX = 256 };

static CUdevice own_gpu;
static CUstream streams[STREAMS_MAX];
static CUevent spare_events[SPARE_EVENTS_MAX];
static int spare_event_count;
static CUfunction shuttle_function;

#ifdef GEMMD_TEST_HOOKS
/* After SIGUSR1, the next product writes its result to an address that is not mapped. */
static volatile sig_atomic_t sabotaged;

static void sabotage(int signal_number)
{
    (void)signal_number;
    sabotaged = 1;
}
#endif

static gemmd_status find_gpu(const struct link_setup *setup, CUdevice *gpu)
{
    int count = 0;
    TRY(CUDA(cuDeviceGetCount, &count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUuuid uuid;
        char text[DEVICE_ID_MAX];
        TRY(CUDA(cuDeviceGet, gpu, ordinal));
        TRY(CUDA(cuDeviceGetUuid, &uuid, *gpu));
        uuid_format((const unsigned char *)uuid.bytes, text);
        if (strcmp(text, setup->uuid_text) == 0)
            return GEMMD_OK;
    }
    return FAIL(GEMMD_ERROR_DEVICE, "the driver no longer lists %s", setup->uuid_text);
}

static gemmd_status open_gpu(const struct link_setup *setup, int stream_count, int64_t *memory_bytes)
{
#ifdef GEMMD_TEST_HOOKS
    signal(SIGUSR1, sabotage);
#endif
    size_t total;
    int least, greatest;
    TRY(driver_open(NULL));
    TRY(find_gpu(setup, &own_gpu));
    TRY(CUDA(cuDeviceTotalMem, &total, own_gpu));
    *memory_bytes = (int64_t)total;
    const CUresult retained = CUDA_RAW(cuDevicePrimaryCtxRetain, &cuda_context, own_gpu);
    if ((worker.plans_only = setup->exclusive && retained == CUDA_ERROR_DEVICE_UNAVAILABLE))
        return GEMMD_OK;
    TRY(driver_status(retained, "cuDevicePrimaryCtxRetain"));
    TRY(cuda_enter());
    TRY(CUDA(cuCtxGetStreamPriorityRange, &least, &greatest));
    for (int stream = 0; stream < stream_count; stream++)
        TRY(CUDA(cuStreamCreateWithPriority, &streams[stream], CU_STREAM_NON_BLOCKING,
                 stream >= STREAM_SMALL ? greatest : least));
    return GEMMD_OK;
}

static gemmd_status refuse_without_context(void)
{
    if (CUDA_RAW(cuDevicePrimaryCtxRetain, &cuda_context, own_gpu) != CUDA_SUCCESS)
        return FAIL(GEMMD_ERROR_DEVICE,
                    "%s is in exclusive-process mode and another process has it, so the daemon serves only "
                    "plans for it",
                    worker.setup.label);
    error_format("the GPU is free again, and this worker was started without it");
    worker_abort();
}

/* Clusters cannot be counted with no context. This is a bound, and a request for a plan brings the true
 * count. */
static gemmd_status describe_without_context(struct gpu *gpu)
{
    TRY(launch_describe_device(own_gpu, gpu));
    for (int size = 1; catalogue_uses_clusters(gpu) && size <= GPU_CLUSTER_MAX; size++)
        gpu->active_clusters[size] = gpu->sm_count / size;
    return GEMMD_OK;
}

static gemmd_status describe(struct gpu *gpu)
{
    if (worker.plans_only)
        return describe_without_context(gpu);
    TRY(launch_describe_gpu(gpu));
    if (!catalogue_uses_clusters(gpu))
        return GEMMD_OK;
    struct kernel *occupancy;
    TRY(kernels_require(KERNEL_OCCUPANCY, &(struct plan_request){.uid = geteuid()}, &occupancy));
    return launch_count_clusters(gpu, occupancy->loaded.function);
}

static gemmd_status health(void)
{
    const CUresult error = driver_sticky_error();
    return error == CUDA_SUCCESS ? GEMMD_OK : driver_failure(error, "the GPU");
}

/* Under half a millisecond of a Hopper GPU. Narrower panels would no longer fill it. */
static struct pace pace(const struct problem *problem)
{
    (void)problem;
    return (struct pace){0x1p38, 256, 2048};
}

static gemmd_status allocate(int64_t bytes, uint64_t *address)
{
    CUdeviceptr pointer;
    TRY(CUDA(cuMemAlloc, &pointer, (size_t)bytes));
    *address = pointer;
    return GEMMD_OK;
}

static void release(uint64_t address)
{
    (void)CUDA_RAW(cuMemFree, address);
}

static gemmd_status allocate_staging(int64_t bytes, unsigned char **host, uint64_t *address)
{
    void *memory;
    CUdeviceptr pointer;
    TRY(CUDA(cuMemHostAlloc, &memory, (size_t)bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    TRY(CUDA(cuMemHostGetDevicePointer, &pointer, memory, 0));
    *host = memory;
    *address = pointer;
    return GEMMD_OK;
}

static gemmd_status pin(void *host, size_t bytes, uint64_t *address)
{
    TRY(cuda_enter());
    TRY(CUDA(cuMemHostRegister, host, bytes, CU_MEMHOSTREGISTER_DEVICEMAP));
    CUdeviceptr pointer = 0;
    const gemmd_status status = CUDA(cuMemHostGetDevicePointer, &pointer, host, 0);
    if (status != GEMMD_OK)
        (void)CUDA_RAW(cuMemHostUnregister, host);
    *address = pointer;
    return status;
}

static void unpin(void *host)
{
    if (cuda_enter() == GEMMD_OK)
        (void)CUDA_RAW(cuMemHostUnregister, host);
}

static gemmd_status copy_pitched(CUstream stream, const struct copy *copy)
{
    CUDA_MEMCPY2D pitched = {.WidthInBytes = (size_t)copy->width, .Height = (size_t)copy->lines};
    if (copy->upload) {
        pitched.srcMemoryType = CU_MEMORYTYPE_HOST;
        pitched.srcHost = copy->host;
        pitched.srcPitch = (size_t)copy->host_pitch;
        pitched.dstMemoryType = CU_MEMORYTYPE_DEVICE;
        pitched.dstDevice = copy->address;
        pitched.dstPitch = (size_t)copy->device_pitch;
    } else {
        pitched.srcMemoryType = CU_MEMORYTYPE_DEVICE;
        pitched.srcDevice = copy->address;
        pitched.srcPitch = (size_t)copy->device_pitch;
        pitched.dstMemoryType = CU_MEMORYTYPE_HOST;
        pitched.dstHost = copy->host;
        pitched.dstPitch = (size_t)copy->host_pitch;
    }
    return CUDA(cuMemcpy2DAsync, &pitched, stream);
}

static gemmd_status copy(int stream, const struct copy *copy)
{
    if (copy->lines > 1)
        return copy_pitched(streams[stream], copy);
    if (copy->upload)
        return CUDA(cuMemcpyHtoDAsync, copy->address, copy->host, (size_t)copy->width, streams[stream]);
    return CUDA(cuMemcpyDtoHAsync, copy->host, copy->address, (size_t)copy->width, streams[stream]);
}

static bool can_shuttle(const struct plan_request *request)
{
    struct kernel *kernel;
    if (kernels_require(KERNEL_SHUTTLE, &(struct plan_request){.uid = request->uid, .background = true},
                        &kernel) != GEMMD_OK)
        return false;
    shuttle_function = kernel->loaded.function;
    return true;
}

static gemmd_status shuttle(int stream, bool upload, const struct shuttle_run *runs, int count)
{
    static struct plan plan = {.launch_count = 1,
                               .launches = {{KERNEL_SHUTTLE,
                                             {1, 1, 1},
                                             {SHUTTLE_THREADS, 1, 1},
                                             .cluster = 1,
                                             .parameter_bytes = sizeof(struct shuttle_params)}}};
    struct plan_launch *launch = &plan.launches[0];
    launch->dependent = !upload && worker.setup.gpu.target_sm >= 90;
    for (; count > 0; count -= SHUTTLE_RUNS, runs += SHUTTLE_RUNS) {
        unsigned long long longest = 0;
        launch->grid[1] = (uint32_t)MIN(count, SHUTTLE_RUNS);
        for (uint32_t index = 0; index < launch->grid[1]; index++)
            longest = MAX(longest, runs[index].bytes);
        launch->grid[0] = (uint32_t)howmany(longest, (uint64_t)SHUTTLE_THREADS * SHUTTLE_CHUNK);
        memcpy(launch->parameters, runs, launch->grid[1] * sizeof *runs);
        TRY(launch_plan(&plan, &shuttle_function, &(struct launch_arguments){0}, streams[stream]));
    }
    return GEMMD_OK;
}

static gemmd_status clear(int stream, uint64_t address, int64_t bytes)
{
    return CUDA(cuMemsetD8Async, address, 0, (size_t)bytes, streams[stream]);
}

static gemmd_status run(int stream, const struct prepared_plan *prepared, const struct problem *problem,
                        const uint64_t addresses[OPERAND_COUNT], uint64_t workspace)
{
    const struct loaded_plan *loaded = prepared->detail;
    struct launch_arguments arguments = {
        .workspace = workspace,
        .scalars = {problem->alpha[0], problem->alpha[1], problem->beta[0], problem->beta[1]}};
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        arguments.operands[id] = addresses[id];
#ifdef GEMMD_TEST_HOOKS
    if (sabotaged)
        arguments.operands[OPERAND_D] = PLAN_WORKSPACE_ALIGNMENT;
#endif
    return launch_plan(loaded->plan, loaded->functions, &arguments, streams[stream]);
}

static gemmd_status record(int stream, uint64_t *mark)
{
    CUevent event;
    if (spare_event_count)
        event = spare_events[--spare_event_count];
    else
        TRY(CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    *mark = (uintptr_t)event;
    return CUDA(cuEventRecord, event, streams[stream]);
}

static gemmd_status query(int stream, uint64_t mark)
{
    (void)stream;
    CUevent event = (CUevent)(uintptr_t)mark;
    const CUresult result = CUDA_RAW(cuEventQuery, event);
    if (result == CUDA_ERROR_NOT_READY)
        return STATUS_PENDING;
    if (spare_event_count < SPARE_EVENTS_MAX)
        spare_events[spare_event_count++] = event;
    else
        (void)CUDA_RAW(cuEventDestroy, event);
    return driver_status(result, "work on the GPU");
}

const struct device cuda_device = {.is_gpu = true,
                                   .open = open_gpu,
                                   .describe = describe,
                                   .health = health,
                                   .refuse_without_context = refuse_without_context,
                                   .pace = pace,
                                   .allocate = allocate,
                                   .release = release,
                                   .allocate_staging = allocate_staging,
                                   .pin = pin,
                                   .unpin = unpin,
                                   .prepare = plan_cache_prepare,
                                   .estimate = plan_cache_estimate,
                                   .copy = copy,
                                   .can_shuttle = can_shuttle,
                                   .shuttle = shuttle,
                                   .clear = clear,
                                   .run = run,
                                   .record = record,
                                   .query = query};
