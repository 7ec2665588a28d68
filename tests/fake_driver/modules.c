/* Which code a device takes, and which launches. */
#include <string.h>

#include "proto/count.h"
#include "tests/fake_driver/image.h"

enum {
    THREADS_MAX = 1024,
    REGISTERS_PER_SM = 65536,
    DEFAULT_SHARED_BYTES = 48 * 1024,
    PORTABLE_CLUSTER_MAX = 8,
    CLUSTER_MAX = 16
};

/* A module stands for its one function too. */
struct CUmod_st {
    struct object object;
    struct image image;
    unsigned dynamic_shared_max;
    bool large_clusters;
};

static CUresult check_image(const struct image *image, int cc)
{
    const bool suits =
        image->exact ? image->sm == cc : image->sm <= cc && (image->ptx || image->sm / 10 == cc / 10);
    if (!suits)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (image->ptx)
        return image->toolkit > driver_version() ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_SUCCESS;
    return image->toolkit / 1000 > driver_version() / 1000 ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *bytes)
{
    ENTER(NEED_CONTEXT);
    struct image image;
    const int cc = current_context()->device->cc;
    CUresult result = image_read(bytes, &image);
    if (result == CUDA_SUCCESS)
        result = check_image(&image, cc);
    report_event("load", "\"kernel\":\"%s\",\"format\":\"%s\",\"sm\":%d,\"result\":%d", image.kernel,
                 image.ptx ? "ptx" : "cubin", image.sm, (int)result);
    if (result != CUDA_SUCCESS)
        return REFUSE(result, "code for sm_%d%s from CUDA %d, on a %d device with driver %d", image.sm,
                      image.exact ? "a" : "", image.toolkit, cc, driver_version());
    *module = object_new(OBJECT_MODULE, sizeof **module);
    if (!*module)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*module)->image = image;
    (*module)->dynamic_shared_max = DEFAULT_SHARED_BYTES - image.static_shared_bytes;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(module, OBJECT_MODULE));
    object_free(&module->object);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(module, OBJECT_MODULE));
    if (strcmp(name, module->image.kernel) != 0)
        return REFUSE(CUDA_ERROR_NOT_FOUND, "the module has %s, not %s", module->image.kernel, name);
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

static CUresult module_of(CUfunction function, CUmodule *module)
{
    *module = (CUmodule)function;
    CHECK(object_check(*module, OBJECT_MODULE));
    if ((*module)->object.context != current_context())
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "the function belongs to another context");
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    ENTER(NEED_CONTEXT);
    CUmodule module = NULL;
    CHECK(module_of(function, &module));
    if (attribute != CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES && attribute != CU_FUNC_ATTRIBUTE_NUM_REGS)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "attribute %d is not one that the fake knows",
                      (int)attribute);
    *value = (int)(attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? module->image.registers
                                                           : module->image.static_shared_bytes);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    ENTER(NEED_CONTEXT);
    CUmodule module = NULL;
    CHECK(module_of(function, &module));
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
        module->large_clusters = value;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_SUCCESS;
    if (value < 0 ||
        value + (int)module->image.static_shared_bytes > current_context()->device->shared_per_block)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "%d bytes of shared memory are more than a block has", value);
    module->dynamic_shared_max = (unsigned)value;
    return CUDA_SUCCESS;
}

/* A cluster lies within one group of SMs. With 132 SMs these groups hold what an H100 was seen to. */
static int active_clusters(const struct CUmod_st *module, unsigned size)
{
    static const int groups[] = {18, 18, 18, 18, 18, 16, 16, 10};
    const struct device *device = current_context()->device;
    if (device->cc < 90 || size == 0 || size > (module->large_clusters ? CLUSTER_MAX : PORTABLE_CLUSTER_MAX))
        return 0;
    int count = 0, left = setting("FAKE_CUDA_CONTEXT_SMS", device->sm_count);
    for (size_t i = 0; left > 0; left -= groups[i], i = (i + 1) % COUNT(groups))
        count += (left < groups[i] ? left : groups[i]) / (int)size;
    return count;
}

static unsigned cluster_of(const CUlaunchConfig *config)
{
    for (const CUlaunchAttribute *at = config->attrs; at && at < config->attrs + config->numAttrs; at++)
        if (at->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            return at->value.clusterDim.x * at->value.clusterDim.y * at->value.clusterDim.z;
    return 1;
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function, const CUlaunchConfig *config)
{
    ENTER(NEED_CONTEXT);
    CUmodule module = NULL;
    CHECK(module_of(function, &module));
    *count = active_clusters(module, cluster_of(config));
    return *count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CLUSTER_SIZE;
}

static CUresult check_launch(const struct CUmod_st *module, const struct launch *launch)
{
    const struct image *image = &module->image;
    const unsigned *grid = launch->grid, *block = launch->block, threads = block[0] * block[1] * block[2];
    if (grid[0] - 1 >= INT32_MAX || grid[1] - 1 >= UINT16_MAX || grid[2] - 1 >= UINT16_MAX)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "%s: a grid of %ux%ux%u", image->kernel, grid[0], grid[1],
                      grid[2]);
    if (threads - 1 >= (image->max_threads ? image->max_threads : THREADS_MAX) || block[2] > 64)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "%s: a block of %u threads", image->kernel, threads);
    if ((threads + 31) / 32 * 32 * ((image->registers + 7) / 8 * 8) > REGISTERS_PER_SM)
        return REFUSE(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "%s: %u threads of %u registers", image->kernel,
                      threads, image->registers);
    if (launch->shared_bytes > module->dynamic_shared_max)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "%s: %u shared bytes, of %u allowed", image->kernel,
                      launch->shared_bytes, module->dynamic_shared_max);
    if (launch->cluster != 1 && (active_clusters(module, launch->cluster) == 0 || grid[0] % launch->cluster))
        return REFUSE(CUDA_ERROR_INVALID_CLUSTER_SIZE, "%s: clusters of %u in a grid of %u", image->kernel,
                      launch->cluster, grid[0]);
    if (image->cluster && image->cluster != launch->cluster)
        return REFUSE(CUDA_ERROR_INVALID_CLUSTER_SIZE, "%s: built for clusters of %u", image->kernel,
                      image->cluster);
    if (image->parameter_bytes > sizeof launch->parameters)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "%s: its parameters do not fit in a plan", image->kernel);
    return CUDA_SUCCESS;
}

static bool is_dependent(const CUlaunchConfig *config)
{
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            return config->attrs[i].value.programmaticStreamSerializationAllowed;
    return false;
}

static CUresult submit_launch(const CUlaunchConfig *config, CUfunction function, void **parameters,
                              void **extra)
{
    CUmodule module = NULL;
    CHECK(module_of(function, &module));
    const struct image *image = &module->image;
    struct task task = {
        .kind = TASK_LAUNCH,
        .launch = {.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                   .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                   .cluster = config->numAttrs || !image->cluster ? cluster_of(config) : image->cluster,
                   .shared_bytes = config->sharedMemBytes,
                   .parameter_bytes = image->parameter_bytes}};
    struct launch *launch = &task.launch;
    CHECK(check_launch(module, launch));
    if (extra || (image->parameter_bytes && !parameters))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "%s: the fake takes one argument, by pointer", image->kernel);
    memcpy(launch->kernel, image->kernel, sizeof launch->kernel);
    if (image->parameter_bytes)
        memcpy(launch->parameters, parameters[0], image->parameter_bytes);
    report_event("launch", "\"kernel\":\"%s\",\"grid\":[%u,%u,%u],\"cluster\":%u,\"dependent\":%d",
                 launch->kernel, launch->grid[0], launch->grid[1], launch->grid[2], launch->cluster,
                 is_dependent(config));
    return stream_submit(config->hStream, &task);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)
{
    ENTER(NEED_CONTEXT);
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
            current_context()->device->cc < 90)
            return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "a dependent launch needs compute capability 9.0");
    return submit_launch(config, function, parameters, extra);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    ENTER(NEED_CONTEXT);
    const CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                                   block_z, shared_bytes, stream, NULL,    0};
    return submit_launch(&config, function, parameters, extra);
}
