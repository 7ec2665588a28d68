#include "daemon/worker/device/cuda/shuttle.h"

#include <stdatomic.h>
#include <string.h>

#include "daemon/worker/device/cuda/graphs.h"

enum {
    FLAGS_MAX = 1024,
    FLAGS_PATIENCE_NANOSECONDS =
        200000 /* a launch that has failed sets none, and only the driver can say so */
};

/* A small stream's pinned memory. */
struct board {
    struct shuttle_run runs[SHUTTLE_TRIP_RUNS_MAX];
    unsigned char flags[FLAGS_MAX];
};

static struct lane {
    struct board *board;
    uint64_t address; /* of the board, for kernels */
    size_t flag_count;
    bool flags_are_new;
    uint64_t launched_at;
} lanes[STREAMS_MAX];

static CUfunction function;

struct grid {
    uint32_t blocks_across, runs;
};

/* All that a trip's launches depend on. It has no padding. */
struct key {
    int64_t index;
    uint64_t serial;
    struct launch_arguments arguments;
    struct grid upload, download;
};
_Static_assert(sizeof(struct key) <= GRAPH_KEY_BYTES_MAX, "a graph's key");

struct launches {
    struct key key;
    CUstream stream;
    const struct loaded_plan *product;
    bool by_table;
};

gemmd_status shuttle_open(int stream_count)
{
    unsigned char *host;
    uint64_t address;
    TRY(device->allocate_staging((int64_t)sizeof(struct board) * (stream_count - STREAM_SMALL), &host,
                                 &address));
    for (int index = STREAM_SMALL; index < stream_count; index++) {
        const size_t offset = (size_t)(index - STREAM_SMALL) * sizeof(struct board);
        lanes[index] = (struct lane){.board = (struct board *)(host + offset), .address = address + offset};
    }
    return GEMMD_OK;
}

bool shuttle_is_loaded(const struct plan_request *request)
{
    struct kernel *kernel;
    if (kernels_require(KERNEL_SHUTTLE, &(struct plan_request){.uid = request->uid, .background = true},
                        &kernel) != GEMMD_OK)
        return false;
    function = kernel->loaded.function;
    return true;
}

static struct grid grid_for(const struct shuttle_run *runs, int count)
{
    unsigned long long longest = 0;
    for (int index = 0; index < count; index++)
        longest = MAX(longest, runs[index].bytes);
    return (struct grid){(uint32_t)howmany(longest, (uint64_t)SHUTTLE_THREADS * SHUTTLE_CHUNK),
                         (uint32_t)count};
}

static gemmd_status launch_copies(const struct launches *launches, bool upload)
{
    static struct plan plan = {.launch_count = 1,
                               .launches = {{KERNEL_SHUTTLE,
                                             {1, 1, 1},
                                             {SHUTTLE_THREADS, 1, 1},
                                             .cluster = 1,
                                             .parameter_bytes = sizeof(struct shuttle_params)}}};
    const struct lane *lane = &lanes[launches->key.index];
    const struct grid grid = upload ? launches->key.upload : launches->key.download;
    const uint32_t first = upload ? 0 : launches->key.upload.runs;
    if (!grid.runs)
        return GEMMD_OK;
    struct shuttle_params params = {
        .flags = !upload && lane->flag_count ? lane->address + offsetof(struct board, flags) : 0};
    if (launches->by_table || grid.runs > SHUTTLE_RUNS)
        params.table = lane->address + first * sizeof(struct shuttle_run);
    else
        memcpy(params.runs, lane->board->runs + first, grid.runs * sizeof(struct shuttle_run));
    struct plan_launch *launch = &plan.launches[0];
    launch->dependent = !upload && worker.setup.gpu.target_sm >= 90;
    launch->grid[0] = grid.blocks_across;
    launch->grid[1] = grid.runs;
    memcpy(launch->parameters, &params, sizeof params);
    return launch_plan(&plan, &function, &(struct launch_arguments){0}, launches->stream);
}

static gemmd_status enqueue(const void *context)
{
    const struct launches *launches = context;
    const struct loaded_plan *product = launches->product;
    TRY(launch_copies(launches, true));
    TRY(launch_plan(product->plan, product->functions, &launches->key.arguments, launches->stream));
    return launch_copies(launches, false);
}

gemmd_status shuttle_launch(int index, CUstream stream, const struct loaded_plan *product,
                            const struct launch_arguments *arguments, const struct shuttle_trip *trip)
{
    struct lane *lane = &lanes[index];
    const struct grid upload = grid_for(trip->runs, trip->uploads),
                      download = grid_for(trip->runs + trip->uploads, trip->downloads);
    /* With a workspace, a plan has a new nonce at each run. */
    const bool replays = trip->downloads > 1 && !product->plan->workspace_bytes;
    const struct launches launches = {
        {index, product->serial, *arguments, upload, download}, stream, product, replays};
    const size_t blocks = (size_t)download.blocks_across * download.runs;
    lane->flag_count = blocks <= FLAGS_MAX ? blocks : 0;
    memset(lane->board->flags, 0, lane->flag_count);
    memcpy(lane->board->runs, trip->runs, (size_t)(trip->uploads + trip->downloads) * sizeof *trip->runs);
    TRY(replays ? graphs_launch(stream, &launches.key, sizeof launches.key, enqueue, &launches)
                : enqueue(&launches));
    lane->flags_are_new = lane->flag_count > 0;
    lane->launched_at = uv_hrtime();
    return GEMMD_OK;
}

bool shuttle_take_flags(int index)
{
    const bool are_new = lanes[index].flags_are_new;
    lanes[index].flags_are_new = false;
    return are_new;
}

gemmd_status shuttle_query(int index, CUstream stream)
{
    const struct lane *lane = &lanes[index];
    if (!memchr(lane->board->flags, 0, lane->flag_count)) {
        atomic_thread_fence(memory_order_acquire);
        return GEMMD_OK;
    }
    if (uv_hrtime() - lane->launched_at < FLAGS_PATIENCE_NANOSECONDS)
        return STATUS_PENDING;
    const CUresult result = CUDA_RAW(cuStreamQuery, stream);
    return result == CUDA_ERROR_NOT_READY ? STATUS_PENDING : driver_status(result, "work on the GPU");
}
