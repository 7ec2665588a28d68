/* Plans that the daemon serves and the application's own context runs. */
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/lib/client.h"
#include "client/lib/contexts.h"
#include "proto/dtype.h"

#define SERVICE_USER "gemmd"

struct gemmd_plan {
    struct problem problem;
    gemmd_result result;
    CUfunction functions[PLAN_LAUNCHES_MAX];
    struct plan plan;
};

/* ---- Reaching the daemon ---- */

static bool is_trusted(uid_t uid)
{
    if (uid == 0 || uid == geteuid())
        return true;
    char text[4096];
    const char *named = secure_getenv("GEMMD_TRUSTED_UID");
    snprintf(text, sizeof text, "%u", (unsigned)uid);
    if (named && strcmp(named, text) == 0)
        return true;
    struct passwd entry, *service = NULL;
    return getpwnam_r(SERVICE_USER, &entry, text, sizeof text, &service) == 0 && service &&
           service->pw_uid == uid;
}

static gemmd_status current_gpu(char uuid[DEVICE_ID_MAX])
{
    CUcontext context = NULL;
    CUdevice device;
    CUuuid id;
    TRY(CUDA(cuCtxGetCurrent, &context));
    if (!context)
        return FAIL(GEMMD_ERROR_INVALID,
                    "this thread has no current CUDA context; call cudaSetDevice or cuCtxSetCurrent");
    TRY(CUDA(cuCtxGetDevice, &device));
    TRY(CUDA(cuDeviceGetUuid, &id, device));
    uuid_format((const unsigned char *)id.bytes, uuid);
    return GEMMD_OK;
}

static void close_planner(gemmd_client *client)
{
    const bool open = client->planner_connection != 0;
    client->planner_connection = 0;
    if (open)
        channel_close(&client->planner);
}

static gemmd_status open_planner(gemmd_client *client, const char *uuid)
{
    if (client->planner_connection && strcasecmp(client->planner.welcome.uuid, uuid) == 0)
        return GEMMD_OK;
    close_planner(client);
    gemmd_options options = client->options;
    options.device = uuid;
    options.tensor = NULL;
    TRY(channel_open(&client->planner, &options, false));
    if (!is_trusted(client->planner.peer)) {
        channel_close(&client->planner);
        return FAIL(GEMMD_ERROR_DENIED,
                    "plans are code, and the daemon at %s is run by uid %u: not root, " SERVICE_USER
                    " or this user; set GEMMD_TRUSTED_UID to trust it",
                    client->planner.address.sun_path, (unsigned)client->planner.peer);
    }
    client->planner_connection = connection_number();
    return GEMMD_OK;
}

/* ---- Creating ---- */

static gemmd_status ask_for_plan(struct kernel_source *source, const struct preference *preference,
                                 gemmd_plan *plan)
{
    struct gpu gpu;
    TRY(context_measure(source, &gpu));
    struct writer *writer = channel_begin(source->channel, "plan");
    problem_write(writer, &plan->problem, NULL);
    preference_write(writer, preference);
    put_int(writer, "format", PLAN_FORMAT);
    put_int(writer, "sm_count", gpu.sm_count);
    put_array(writer, "active_clusters");
    for (int size = 0; size <= GPU_CLUSTER_MAX; size++)
        put_int(writer, NULL, gpu.active_clusters[size]);
    const msgpack_object *reply;
    TRY(channel_call(source->channel, NULL, NULL, &reply));
    TRY(result_read(reply, &plan->result));
    TRY(plan_read(field(reply, "plan"), &plan->plan));
    return plan_validate(&plan->plan, &plan->problem);
}

static gemmd_status fetch_plan(gemmd_client *client, const char *uuid, const struct preference *preference,
                               gemmd_plan *plan)
{
    TRY(open_planner(client, uuid));
    struct kernel_source source = {.channel = &client->planner, .connection = client->planner_connection};
    TRY(ask_for_plan(&source, preference, plan));
    source.compiled = plan->result.cache == GEMMD_CACHE_MISS;
    for (uint32_t i = 0; i < plan->plan.launch_count; i++)
        TRY(context_kernel(&source, plan->plan.launches[i].kernel, &plan->functions[i]));
    if (plan->plan.launch_count > 0)
        plan->result.cache = source.compiled ? GEMMD_CACHE_MISS : GEMMD_CACHE_HIT;
    return GEMMD_OK;
}

static gemmd_status fetch_or_retry(gemmd_client *client, const char *uuid,
                                   const struct preference *preference, gemmd_plan *plan)
{
    gemmd_status status = GEMMD_ERROR_DISCONNECTED;
    pthread_mutex_lock(&client->planner_lock);
    for (int attempt = 0; attempt < 2 && status == GEMMD_ERROR_DISCONNECTED; attempt++) {
        status = fetch_plan(client, uuid, preference, plan);
        if (status == GEMMD_ERROR_DISCONNECTED ||
            (client->planner_connection && wire_is_broken(&client->planner.wire)))
            close_planner(client);
    }
    pthread_mutex_unlock(&client->planner_lock);
    return status;
}

static gemmd_status describe(const gemmd_gemm *given, struct problem *problem, struct preference *preference)
{
    gemmd_gemm gemm;
    TRY(gemm_translate(given, &gemm, problem, preference));
    for (int id = 0; id < OPERAND_COUNT; id++) {
        const gemmd_operand *operand = gemm_operand(&gemm, id);
        if (operand->tensor)
            return FAIL(GEMMD_ERROR_INVALID,
                        "%s is a tensor; a plan's operands are in the caller's GPU memory", operand_name(id));
        problem->operands[id].alignment =
            operand->alignment ? (int)operand->alignment : address_alignment((uintptr_t)operand->data);
        problem->operands[id].constant = operand->flags & GEMMD_CONSTANT;
    }
    return problem_validate(problem);
}

static gemmd_status create(gemmd_client *client, const gemmd_gemm *gemm, gemmd_plan *plan)
{
    const double start = clock_us();
    struct preference preference;
    char uuid[DEVICE_ID_MAX];
    TRY(describe(gemm, &plan->problem, &preference));
    TRY(driver_open(NULL));
    TRY(current_gpu(uuid));
    /* Loading a module must not spoil a graph that is being captured. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const bool relaxed = CUDA_RAW(cuThreadExchangeStreamCaptureMode, &mode) == CUDA_SUCCESS;
    const gemmd_status status = fetch_or_retry(client, uuid, &preference, plan);
    if (relaxed)
        (void)CUDA_RAW(cuThreadExchangeStreamCaptureMode, &mode);
    plan->result.total_us = clock_us() - start;
    return status;
}

gemmd_status gemmd_plan_create(gemmd_client *client, const gemmd_gemm *gemm, gemmd_plan **plan)
{
    REQUIRE(client);
    REQUIRE(plan);
    *plan = NULL;
    gemmd_plan *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a plan");
    const gemmd_status status = create(client, gemm, fresh);
    if (status == GEMMD_OK)
        *plan = fresh;
    else
        free(fresh);
    return status;
}

size_t gemmd_plan_workspace_size(const gemmd_plan *plan)
{
    return plan ? plan->plan.workspace_bytes : 0;
}

gemmd_status gemmd_plan_describe(const gemmd_plan *plan, gemmd_result *result)
{
    REQUIRE(plan);
    REQUIRE(result);
    TRY(result_check(result));
    struct_give(result, &plan->result, sizeof plan->result);
    return GEMMD_OK;
}

void gemmd_plan_destroy(gemmd_plan *plan)
{
    free(plan);
}

/* ---- Launching ---- */

static gemmd_status check_scalar(const char *name, const double planned[2], const double given[2],
                                 gemmd_type output)
{
    const bool zero = planned[0] == 0 && planned[1] == 0;
    if (zero != (given[0] == 0 && given[1] == 0))
        return FAIL(GEMMD_ERROR_INVALID, "%s is %g, but the plan was made for one that is %szero", name,
                    given[0], zero ? "" : "not ");
    if ((given[1] != 0 && !dtype_is_complex(output)) || (output == GEMMD_S32 && !scalar_is_s32(given[0])))
        return FAIL(GEMMD_ERROR_INVALID, "%s is %g%+gi, which does not suit a D of %s", name, given[0],
                    given[1], dtype_name(output));
    return GEMMD_OK;
}

static gemmd_status check_arguments(const gemmd_plan *plan, const struct launch_arguments *arguments,
                                    size_t workspace_bytes)
{
    const struct problem *problem = &plan->problem;
    const gemmd_type output = problem->operands[OPERAND_D].type;
    TRY(check_scalar("alpha", problem->alpha, &arguments->scalars[SCALAR_ALPHA_REAL], output));
    TRY(check_scalar("beta", problem->beta, &arguments->scalars[SCALAR_BETA_REAL], output));
    if (workspace_bytes < plan->plan.workspace_bytes)
        return FAIL(GEMMD_ERROR_INVALID, "workspace_bytes is %zu, but the plan needs %zu", workspace_bytes,
                    (size_t)plan->plan.workspace_bytes);
    const CUdeviceptr d = arguments->operands[OPERAND_D];
    for (int id = 0; id < OPERAND_COUNT; id++)
        if (d && arguments->operands[id] &&
            problem_overlaps(problem, id, (int64_t)(d - arguments->operands[id])))
            return FAIL(GEMMD_ERROR_INVALID, "D overlaps %s; it may only be exactly C", operand_name(id));
    return GEMMD_OK;
}

gemmd_status gemmd_plan_launch(const gemmd_plan *plan, const gemmd_arguments *arguments)
{
    REQUIRE(plan);
    gemmd_arguments given;
    TRY(struct_take(&given, sizeof given, arguments, SIZE_THROUGH(gemmd_arguments, stream),
                    "gemmd_arguments"));
    const struct launch_arguments launch = {
        .operands = {(CUdeviceptr)given.a, (CUdeviceptr)given.b, (CUdeviceptr)given.c, (CUdeviceptr)given.d,
                     (CUdeviceptr)given.bias, (CUdeviceptr)given.scale_a, (CUdeviceptr)given.scale_b},
        .workspace = (CUdeviceptr)given.workspace,
        .scalars = {given.alpha, given.alpha_imag, given.beta, given.beta_imag}};
    TRY(check_arguments(plan, &launch, given.workspace_bytes));
    return launch_plan(&plan->plan, plan->functions, &launch, given.stream);
}
