/* The devices of FAKE_CUDA_DEVICES, and their primary contexts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/count.h"
#include "tests/fake_driver/fake.h"

enum { DEVICES_MAX = 64, STACK_MAX = 16, KIB = 1024 };

static struct device installed[DEVICES_MAX];
static struct CUctx_st contexts[DEVICES_MAX]; /* of the visible devices, by ordinal */
static int installed_count, visible_count;
static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local int depth;
bool initialised;

int driver_version(void)
{
    return setting("FAKE_CUDA_VERSION", 13000);
}

CUcontext current_context(void)
{
    return stack[depth];
}

static int shared_per_block(int cc)
{
    if (cc < 80)
        return (cc == 70 || cc == 72 ? 96 : cc == 75 ? 64 : 48) * KIB;
    return (cc == 80 || cc == 87 ? 163 : cc >= 90 && cc < 120 ? 227 : 99) * KIB;
}

static long option(const char *item, const char *key, long otherwise)
{
    const char *found = strstr(item, key);
    return found ? atol(found + strlen(key)) : otherwise;
}

static void install(const char *item)
{
    const int cc = atoi(item) * 10 + (int)option(item, ".", 0);
    installed[installed_count] = (struct device){
        .index = installed_count,
        .cc = cc,
        .sm_count = (int)option(item, ":sms=", cc >= 90 ? 132 : 108),
        .shared_per_block = shared_per_block(cc),
        .compute_mode = (int)option(item, ":mode=", CU_COMPUTEMODE_DEFAULT),
        .mig = option(item, ":mig=", 0),
        .total_bytes = (size_t)option(item, ":mib=", 8192) << 20,
        .used_bytes = (size_t)option(item, ":taken=", 0) << 20,
    };
    installed_count++;
}

static void uuid_of(const struct device *device, CUuuid *uuid)
{
    memset(uuid->bytes, 0xa0 + device->index, sizeof uuid->bytes);
}

/* As in the real driver, an entry that names no device ends the list. */
static bool make_visible(const char *item)
{
    const bool by_uuid = strncmp(item, "GPU-", 4) == 0;
    char *end = NULL;
    const long index =
        by_uuid ? strtol((char[]){item[4], item[5], 0}, &end, 16) - 0xa0 : strtol(item, &end, 10);
    if (end == item || index < 0 || index >= installed_count)
        return false;
    contexts[visible_count++].device = &installed[index];
    return true;
}

static void find_devices(void)
{
    char list[4096], *rest = NULL;
    const char *devices = getenv("FAKE_CUDA_DEVICES"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    snprintf(list, sizeof list, "%s", devices ? devices : "9.0");
    for (char *item = strtok_r(list, ", ", &rest); item && installed_count < DEVICES_MAX;
         item = strtok_r(NULL, ", ", &rest))
        install(item);
    for (; !visible && visible_count < installed_count; visible_count++)
        contexts[visible_count].device = &installed[visible_count];
    snprintf(list, sizeof list, "%s", visible ? visible : "");
    for (char *item = strtok_r(list, ",", &rest); item && visible_count < DEVICES_MAX && make_visible(item);)
        item = strtok_r(NULL, ",", &rest);
}

CUresult cuInit(unsigned flags)
{
    ENTER(NEED_NOTHING);
    if (installed_count == 0)
        find_devices();
    initialised = visible_count > 0;
    return flags ? CUDA_ERROR_INVALID_VALUE : initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    ENTER(NEED_NOTHING);
    *version = driver_version();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(NEED_INIT);
    *count = visible_count;
    return CUDA_SUCCESS;
}

#define ENTER_DEVICE(ordinal)                        \
    ENTER(NEED_INIT);                                \
    if ((ordinal) < 0 || (ordinal) >= visible_count) \
    return CUDA_ERROR_INVALID_DEVICE

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal)
{
    ENTER_DEVICE(ordinal);
    const int cc = contexts[ordinal].device->cc;
    snprintf(name, (size_t)length, "Fake GPU %d.%d%s", cc / 10, cc % 10,
             contexts[ordinal].device->mig ? " MIG 1g.10gb" : "");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice ordinal)
{
    ENTER_DEVICE(ordinal);
    uuid_of(contexts[ordinal].device, uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int length, CUdevice ordinal)
{
    ENTER_DEVICE(ordinal);
    const int index = contexts[ordinal].device->index;
    snprintf(text, (size_t)length, "0000:%02X:00.0",
             setting("FAKE_CUDA_BUS_REVERSED", 0) ? installed_count - index : index + 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice ordinal)
{
    ENTER_DEVICE(ordinal);
    *bytes = contexts[ordinal].device->total_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal)
{
    ENTER_DEVICE(ordinal);
    const struct device *device = contexts[ordinal].device;
    const int answers[][2] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device->cc / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device->cc % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device->sm_count},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20}, /* small, so that timing rotates through few operands */
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device->shared_per_block},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
         device->shared_per_block + (device->cc >= 80 ? KIB : 0)},
        {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device->compute_mode},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
    };
    for (size_t i = 0; i < COUNT(answers); i++)
        if (answers[i][0] == (int)attribute) {
            *value = answers[i][1];
            return CUDA_SUCCESS;
        }
    return REFUSE(CUDA_ERROR_INVALID_VALUE, "attribute %d is not in the fake's table", (int)attribute);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal)
{
    ENTER_DEVICE(ordinal);
    CHECK(sticky_error);
    *context = &contexts[ordinal];
    (*context)->object.kind = OBJECT_CONTEXT;
    (*context)->references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal)
{
    ENTER_DEVICE(ordinal);
    if (contexts[ordinal].references == 0)
        return REFUSE(CUDA_ERROR_INVALID_CONTEXT, "more releases than retains");
    contexts[ordinal].references--;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags)
{
    ENTER_DEVICE(ordinal);
    return flags & ~(unsigned)CU_CTX_FLAGS_MASK ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER(NEED_INIT);
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(NEED_INIT);
    if (context)
        CHECK(object_check(context, OBJECT_CONTEXT));
    stack[depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    ENTER(NEED_INIT);
    CHECK(object_check(context, OBJECT_CONTEXT));
    if (depth + 1 == STACK_MAX)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "contexts are pushed and never popped");
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    ENTER(NEED_INIT);
    if (!current_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = current_context();
    stack[depth] = NULL;
    depth -= depth > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *ordinal)
{
    ENTER(NEED_CONTEXT);
    *ordinal = (CUdevice)(current_context() - contexts);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    ENTER(context ? NEED_INIT : NEED_CONTEXT);
    *id = (unsigned long long)((context ? context : current_context()) - contexts) + 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    ENTER(NEED_CONTEXT);
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return CUDA_SUCCESS;
}

/* FAKE_CUDA_CONTEXT_SMS makes every context look like a green one. */
CUresult cuCtxGetDevResource(CUcontext context, CUdevResource *resource, CUdevResourceType type)
{
    ENTER(NEED_INIT);
    CHECK(object_check(context, OBJECT_CONTEXT));
    *resource = (CUdevResource){.type = type};
    resource->sm.smCount = (unsigned)setting("FAKE_CUDA_CONTEXT_SMS", context->device->sm_count);
    return driver_version() >= 12040 ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuCtxSynchronize(void)
{
    ENTER(NEED_CONTEXT);
    return streams_finish(current_context()->device);
}
