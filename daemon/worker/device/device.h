/* What a worker needs from the thing that does its arithmetic. The CPU has "device memory" and streams too,
 * so that one mechanism moves and tiles operands for both. Only pin and unpin may be called off the loop. */
#pragma once

#include "daemon/worker/base/state.h"
#include "daemon/worker/device/tunings.h"
#include "kernels/families/helpers/helper_params.h"

/* Work on a stream runs in order. Streams never wait for each other: the loop joins them, through streams.h.
 */
enum {
    STREAM_UPLOAD,
    STREAM_DOWNLOAD,
    STREAM_COMPUTE,
    STREAM_SMALL, /* the first of several, which small products take ahead of the streams above */
    SMALL_STREAMS_MAX = 32,
    STREAMS_MAX = STREAM_SMALL + SMALL_STREAMS_MAX
};

/* `lines` runs of `width` bytes. A pitch is the distance from one run to the next. */
struct copy {
    bool upload;
    unsigned char *host;
    uint64_t address;
    int64_t width, lines, host_pitch, device_pitch;
};

/* Whose product it is, and how they want it computed. */
struct plan_request {
    const struct preference *preference;
    const struct tunings *tunings;
    uint64_t summation;          /* as in struct preference */
    const struct problem *whole; /* that this one is a panel of, whose tuning applies; may be NULL */
    uid_t uid;                   /* whose limit a compile counts against */
    uint64_t since;              /* uv_hrtime of the request: older builds are not its own */
    bool background;             /* nobody will wait for a missing kernel */
    bool started;                /* earlier panels may have written D */
    bool is_long;                /* it takes many turns, so it leaves some SMs to small products */
};

/* Of the plan that `prepare` would give once its kernels had arrived. */
struct estimate {
    double microseconds;
    uint64_t workspace_bytes;
    bool goes_via_s8;
};

/* A way to compute one problem. Valid until the next call of prepare. */
struct prepared_plan {
    const char *kernel;
    gemmd_cache cache;
    uint64_t workspace_bytes;
    uint64_t summation; /* 0 if no other problem can keep this one's bits */
    void *detail;
};

/* How finely products are cut, so that no turn on the device is long. */
struct pace {
    double panel_work;      /* as tiling_panel_work counts it */
    int64_t streamed_min;   /* the narrowest panel */
    int64_t stationary_min; /* the narrowest part of the other operand */
};

struct device {
    bool is_gpu;
    gemmd_status (*open)(const struct link_setup *setup, int stream_count, int64_t *memory_bytes);
    /* Completes the description. STATUS_PENDING until the kernels that this needs have arrived. */
    gemmd_status (*describe)(struct gpu *gpu);
    /* Not GEMMD_OK once the process can no longer use the device. */
    gemmd_status (*health)(void);
    /* For a worker that serves only plans: says why, or exits to make way for one that can have the GPU. */
    gemmd_status (*refuse_without_context)(void);

    struct pace (*pace)(const struct problem *problem);

    gemmd_status (*allocate)(int64_t bytes, uint64_t *address);
    void (*release)(uint64_t address);
    /* Host memory that is quick to copy, and that kernels can reach at `address`. Never freed. */
    gemmd_status (*allocate_staging)(int64_t bytes, unsigned char **host, uint64_t *address);
    /* Slow, and NULL where nothing is gained by it. Kernels can then reach the memory at `address`. */
    gemmd_status (*pin)(void *host, size_t bytes, uint64_t *address);
    void (*unpin)(void *host);

    /* STATUS_PENDING, with only its `kernel` set, while that is on its way: try again when jobs are woken. */
    gemmd_status (*prepare)(const struct problem *problem, const struct plan_request *request,
                            struct prepared_plan *prepared);
    /* Asks for no kernel. NULL on a device that has only one way to compute a product. */
    gemmd_status (*estimate)(const struct problem *problem, const struct plan_request *request,
                             struct estimate *estimate);

    gemmd_status (*copy)(int stream, const struct copy *copy);
    /* Where there is `pin`: many small copies in one launch. can_shuttle asks for a missing kernel.
     */
    bool (*can_shuttle)(const struct plan_request *request);
    gemmd_status (*shuttle)(int stream, bool upload, const struct shuttle_run *runs, int count);
    gemmd_status (*clear)(int stream, uint64_t address, int64_t bytes);
    gemmd_status (*run)(int stream, const struct prepared_plan *prepared, const struct problem *problem,
                        const uint64_t addresses[OPERAND_COUNT], uint64_t workspace);
    gemmd_status (*record)(int stream, uint64_t *mark);
    /* STATUS_PENDING until the work before the record is done. Any other answer spends the mark.
     */
    gemmd_status (*query)(int stream, uint64_t mark);
};

extern const struct device cpu_device, cuda_device;

/* The device that this worker serves. */
extern const struct device *device;

/* An address in the CPU device's memory, or in staging. */
static inline unsigned char *host_pointer(uint64_t address)
{
    return (unsigned char *)(uintptr_t)address;
}

/* Copies between host addresses. */
void copy_lines(unsigned char *to, int64_t to_pitch, const unsigned char *from, int64_t from_pitch,
                int64_t width, int64_t lines);
