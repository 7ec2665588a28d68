/* The CUDA driver, opened at run time, so that one build runs with any version of it or with none. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#include "proto/error.h"

/* X(function, suffix of the exported symbol). A bare name is often a legacy entry point with other arguments,
 * and cuda.h's own choice may be too new for the driver, so the suffix names the oldest symbol that has
 * today's prototype. Functions whose prototype differs between headers, like cuCtxCreate, are left out. */
#define DRIVER_FUNCTIONS(X)                  \
    X(cuInit, "")                            \
    X(cuDriverGetVersion, "")                \
    X(cuGetErrorName, "")                    \
    X(cuGetErrorString, "")                  \
    X(cuDeviceGet, "")                       \
    X(cuDeviceGetCount, "")                  \
    X(cuDeviceGetName, "")                   \
    X(cuDeviceGetPCIBusId, "")               \
    X(cuDeviceGetUuid, "_v2")                \
    X(cuDeviceGetAttribute, "")              \
    X(cuDeviceTotalMem, "_v2")               \
    X(cuDevicePrimaryCtxRetain, "")          \
    X(cuDevicePrimaryCtxRelease, "_v2")      \
    X(cuCtxGetCurrent, "")                   \
    X(cuCtxSetCurrent, "")                   \
    X(cuCtxGetDevice, "")                    \
    X(cuCtxGetId, "")                        \
    X(cuCtxGetStreamPriorityRange, "")       \
    X(cuCtxGetDevResource, "")               \
    X(cuDeviceGetDevResource, "")            \
    X(cuDevSmResourceSplitByCount, "")       \
    X(cuDevResourceGenerateDesc, "")         \
    X(cuGreenCtxCreate, "")                  \
    X(cuCtxFromGreenCtx, "")                 \
    X(cuModuleLoadData, "")                  \
    X(cuModuleUnload, "")                    \
    X(cuModuleGetFunction, "")               \
    X(cuFuncGetAttribute, "")                \
    X(cuFuncSetAttribute, "")                \
    X(cuOccupancyMaxActiveClusters, "")      \
    X(cuTensorMapEncodeTiled, "")            \
    X(cuLaunchKernel, "")                    \
    X(cuLaunchKernelEx, "")                  \
    X(cuMemAlloc, "_v2")                     \
    X(cuMemFree, "_v2")                      \
    X(cuMemAllocAsync, "")                   \
    X(cuMemFreeAsync, "")                    \
    X(cuMemHostAlloc, "")                    \
    X(cuMemHostRegister, "_v2")              \
    X(cuMemHostUnregister, "")               \
    X(cuMemHostGetDevicePointer, "_v2")      \
    X(cuPointerGetAttribute, "")             \
    X(cuMemcpyHtoD, "_v2")                   \
    X(cuMemcpyDtoH, "_v2")                   \
    X(cuMemcpyHtoDAsync, "_v2")              \
    X(cuMemcpyDtoHAsync, "_v2")              \
    X(cuMemcpyDtoDAsync, "_v2")              \
    X(cuMemcpy2DAsync, "_v2")                \
    X(cuMemsetD8Async, "")                   \
    X(cuMemsetD32Async, "")                  \
    X(cuStreamCreate, "")                    \
    X(cuStreamCreateWithPriority, "")        \
    X(cuStreamDestroy, "_v2")                \
    X(cuStreamSynchronize, "")               \
    X(cuStreamBeginCapture, "_v2")           \
    X(cuStreamEndCapture, "")                \
    X(cuStreamIsCapturing, "")               \
    X(cuStreamGetCtx, "")                    \
    X(cuStreamWaitEvent, "")                 \
    X(cuThreadExchangeStreamCaptureMode, "") \
    X(cuEventCreate, "")                     \
    X(cuEventDestroy, "_v2")                 \
    X(cuEventRecord, "")                     \
    X(cuEventQuery, "")                      \
    X(cuEventSynchronize, "")                \
    X(cuEventElapsedTime, "")                \
    X(cuGraphInstantiateWithFlags, "")       \
    X(cuGraphLaunch, "")                     \
    X(cuGraphDestroy, "")                    \
    X(cuGraphExecDestroy, "")

/* A member is NULL where the driver lacks the function, or has not been opened. */
struct driver {
#define DRIVER_MEMBER(function, suffix) __typeof__(function) *(function);
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
#undef DRIVER_MEMBER
};
extern struct driver driver;

/* Loads libcuda.so.1 and calls cuInit. Safe with threads, and quick once it has succeeded.
 * GEMMD_ERROR_NOT_FOUND where there is no such library. `init_result` may be NULL; it receives cuInit's own
 * result, or CUDA_ERROR_NOT_FOUND. */
gemmd_status driver_open(CUresult *init_result);

/* For a failed call: a message with the call and the driver's name and words for `result`, and
 * GEMMD_ERROR_NO_MEMORY, GEMMD_ERROR_UNSUPPORTED or GEMMD_ERROR_DEVICE. */
gemmd_status driver_failure(CUresult result, const char *call);

static inline gemmd_status driver_status(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return GEMMD_OK;
    const gemmd_status status = driver_failure(result, call);
    return status == GEMMD_OK ? GEMMD_ERROR_DEVICE : status; /* lets analysers see that it failed */
}

/* For the calls that take a device address as a pointer. */
static inline void *device_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

/* The first sticky error that driver_status has seen in this process, or CUDA_SUCCESS. */
CUresult driver_sticky_error(void);

/* CUDA(cuMemAlloc, &address, bytes) gives a gemmd_status. CUDA_RAW gives the CUresult and leaves the thread's
 * message alone: for polling and for cleaning up. A function that the driver lacks is "not supported". */
#define CUDA_RAW(function, ...) (driver.function ? driver.function(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)
#define CUDA(function, ...) driver_status(CUDA_RAW(function, __VA_ARGS__), #function)
