/* The gemm request: reads and checks it, and hands it to small.c or pipeline.c. */
#include "daemon/worker/ops/gemm/gemm_job.h"

#include <inttypes.h>

#include "daemon/worker/job/dependencies.h"
#include "daemon/worker/job/operands.h"
#include "daemon/worker/ops/gemm/pipeline.h"
#include "daemon/worker/ops/gemm/request_cache.h"
#include "daemon/worker/ops/gemm/small.h"

static const double WHOLE_WORK_MAX = 0x1p45; /* a twentieth of a second, for a good kernel */
enum { WHOLE_PANELS_MAX = 1024 };

static gemmd_status find_tensor(uint64_t handle, struct tensor_shape *shape, void *connection)
{
    void *tensor;
    TRY(handles_find(&((struct connection *)connection)->tensors, handle, &tensor));
    *shape = ((struct tensor *)tensor)->shape;
    return GEMMD_OK;
}

static gemmd_status check_overlap(const struct job *job)
{
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        int64_t distance;
        if (id != OPERAND_D &&
            bindings_share_memory(&job->bindings[id], &job->bindings[OPERAND_D], &distance) &&
            problem_overlaps(&call_of(job)->problem, id, distance))
            return FAIL(GEMMD_ERROR_INVALID,
                        "D overlaps %s: it may be exactly C, and must be apart from the rest",
                        operand_name(id));
    }
    return GEMMD_OK;
}

/* Whoever names a kernel wants to see it run the whole product, but may not keep the GPU for long. */
static bool runs_whole(const struct job *job)
{
    if (!call_of(job)->preference.kernel[0] || !device->is_gpu)
        return false;
    const struct tiling whole = tiling_whole(&call_of(job)->problem);
    const int max_sms = call_of(job)->preference.max_sms;
    const double slowdown = max_sms ? MAX(1, (double)worker.setup.gpu.sm_count / max_sms) : 1;
    return tiling_panel_work(&whole, &call_of(job)->problem) * slowdown <= WHOLE_WORK_MAX;
}

static bool start_together(const struct binding *first, const struct binding *second)
{
    int64_t distance;
    return bindings_share_memory(first, second, &distance) && distance == 0;
}

/* Only the client can tell whether streamed or inline operands are one matrix. */
static gemmd_status find_symmetry(struct job *job)
{
    struct problem *problem = &call_of(job)->problem;
    const struct binding *a = &job->bindings[OPERAND_A], *b = &job->bindings[OPERAND_B];
    if (start_together(a, b) && !call_of(job)->preference.kernel[0])
        symmetry_detect(problem,
                        start_together(&job->bindings[OPERAND_SCALE_A], &job->bindings[OPERAND_SCALE_B]));
    if (symmetry_is_square(problem) &&
        (a->kind != b->kind || ((a->region || a->tensor) && !start_together(a, b))))
        return FAIL(GEMMD_ERROR_INVALID, "'symmetry' says that B is A, but they are in different places");
    return GEMMD_OK;
}

/* Only the ordinary product can be cut into panels. The others must fit the device, and one turn on it. */
static gemmd_status keep_whole(const struct job *job, const struct pace *pace)
{
    const struct problem *problem = &call_of(job)->problem;
    const struct tiling *whole = &call_of(job)->tiling;
    const char *name = problem_op(problem)->name;
    call_of(job)->tiling = tiling_whole(problem);
    int64_t bytes = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        bytes += binding_is_on_host(&job->bindings[id]) ? tiling_buffer_bytes(whole, problem, id) : 0;
    const int64_t budget = pipeline_budgets().needed;
    if (bytes > budget)
        return FAIL(GEMMD_ERROR_LIMIT,
                    "%s has %" PRId64 " bytes in host memory, and one request may have %" PRId64
                    "; make its weights resident, or send fewer rows",
                    name, bytes, budget);
    const double most = MIN(WHOLE_WORK_MAX, WHOLE_PANELS_MAX * pace->panel_work);
    if (tiling_panel_work(whole, problem) > most)
        return FAIL(GEMMD_ERROR_LIMIT, "%s is %.2g times the work that one request may be; send fewer rows",
                    name, tiling_panel_work(whole, problem) / most);
    return GEMMD_OK;
}

static gemmd_status cut(const struct job *job, const struct pace *pace)
{
    struct gemm_call *call = call_of(job);
    const struct budgets budgets = pipeline_budgets();
    TRY(tiling_choose(&call->problem, budgets.needed, runs_whole(job) ? NULL : pace, &call->tiling));
    const struct plan_request request = gemm_plan_request(job);
    long_panels_choose(&call->problem, &request, device, budgets, &call->tiling);
    return GEMMD_OK;
}

static gemmd_status gemm_accept(struct job *job)
{
    if (request_cache_recall(job))
        return GEMMD_OK;
    struct problem *problem = &call_of(job)->problem;
    struct place places[OPERAND_COUNT];
    TRY(gemm_read(job->request, find_tensor, job->connection, problem, places));
    TRY(preference_read(job->request, &call_of(job)->preference));
    TRY(field_bool(job->request, "progress", &call_of(job)->progress));
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        problem->operands[id].constant = false; /* for this worker to say, not the client */
        if (problem_uses(problem, id) || (id == OPERAND_D && places[id].kind == PLACE_NONE))
            TRY(job_bind(job, &job->bindings[id], operand_name(id), &places[id], &problem->operands[id],
                         problem->batch, id == OPERAND_D));
    }
    if (!problem_uses(problem, OPERAND_D))
        return GEMMD_OK;
    TRY(check_overlap(job));
    TRY(job_bind_window(job));
    TRY(find_symmetry(job));
    const struct pace pace = device->pace(problem);
    TRY(problem->op == OP_GEMM ? cut(job, &pace) : keep_whole(job, &pace));
    job->small = small_suits(job);
    request_cache_remember(job);
    return GEMMD_OK;
}

static void gemm_start(struct job *job)
{
    gemm_of(job)->result.size = sizeof gemm_of(job)->result;
    gemm_of(job)->result.merged = 1;
    if (!job_check(job, job_begin_reply(job)) || !problem_uses(&call_of(job)->problem, OPERAND_D))
        gemm_finish(job);
    else if (job->small)
        small_start(job);
    else
        pipeline_start(job);
}

static uint64_t tensor_handle(const msgpack_object *operand)
{
    uint64_t handle = 0;
    if (operand && operand->type == MSGPACK_OBJECT_MAP)
        field_uint(operand, "tensor", &handle);
    return handle;
}

/* Reads no more than it must, since any other field may be what is wrong. */
static gemmd_status read_output_bytes(const msgpack_object *request, const msgpack_object *map,
                                      int64_t *bytes)
{
    struct operand d = {0};
    int64_t batch = 1;
    const enum op_id op = request_op(request);
    TRY(field_int(request, "m", 0, PROBLEM_EXTENT_MAX, &d.rows));
    TRY(field_int(request, op == OP_EXPERTS ? "k" : "n", 0, PROBLEM_EXTENT_MAX, &d.columns));
    d.columns /= op == OP_GATED ? 2 : 1;
    TRY(field_int(request, "batch", 0, PROBLEM_EXTENT_MAX, &batch));
    TRY(field_require(map, "type"));
    TRY(field_name(map, "type", &dtype_names, &d.type));
    TRY(field_name(map, "layout", &layout_names, &d.layout));
    TRY(field_int(map, "ld", 0, INT64_MAX, &d.ld));
    TRY(field_int(map, "batch_stride", 0, INT64_MAX, &d.batch_stride));
    TRY(operand_validate(&d, "D", batch, !op_of(op)->batching));
    *bytes = operand_bytes(&d, batch);
    return GEMMD_OK;
}

static void name_output(const msgpack_object *request, struct intended_output *output)
{
    intended_output_read(field(request, "d"), output);
    output->is_update = output->tensor && output->tensor == tensor_handle(field(request, "c"));
    if (output->region)
        read_output_bytes(request, field(request, "d"), &output->bytes);
}

/* Stands in for a product that failed in the client, so that the readers of its D fail too. */
static gemmd_status accept_skip(struct job *job)
{
    char message[ERROR_MESSAGE_MAX] = "the client did not send it";
    TRY(field_text(job->request, "message", message, sizeof message));
    return FAIL(GEMMD_ERROR_CANCELLED, "%s", message);
}

const struct operation gemm_operations[] = {
    {"gemm", gemm_accept, gemm_start, sizeof(struct gemm_job), name_output, .concurrent = true},
    {"gemm_triangle", gemm_accept, gemm_start, sizeof(struct gemm_job), name_output, .concurrent = true},
    {"gated_gemm", gemm_accept, gemm_start, sizeof(struct gemm_job), name_output, .concurrent = true},
    {"grouped_gemm", gemm_accept, gemm_start, sizeof(struct gemm_job), name_output, .concurrent = true},
    {"experts", gemm_accept, gemm_start, sizeof(struct gemm_job), name_output, .concurrent = true},
    {"gemm_skip", accept_skip, .name_output = name_output, .concurrent = true},
    {0}};
