/* The ways in which a case is run. Each first checks a plain launch against the oracle. */
#include <unistd.h>

#include "tests/gpu/harness/report.h"
#include "tests/gpu/harness/session.h"
#include "tests/gpu/kernels/cases.h"

enum { CHAIN_STEPS = 12, CHAIN_REPEATS = 5, CONTENDING_SETS = 20, GRAPH_REPLAYS = 2 };

struct stage {
    const struct test_case *test;
    FILE *details;
    struct operands operands[2];
    struct runnable runnables[2];
    CUgraphExec graph;
};

static gemmd_status while_doing(gemmd_status status, const char *what)
{
    return status == GEMMD_OK ? GEMMD_OK : FAIL(status, "%s: %s", what, error_message());
}

static gemmd_status judge(const struct stage *stage, int which, const struct operands *operands)
{
    struct verdict verdict;
    TRY(session_wait());
    TRY(while_doing(operands_judge(operands, stage->runnables[which].plan.kernel, false, &verdict),
                    "in the oracle"));
    report_verdict(stage->details, &verdict, &operands->problem);
    return verdict_status(&verdict, operands);
}

static gemmd_status run_checked(struct stage *stage, int which)
{
    TRY(operands_reset_output(&stage->operands[which]));
    TRY(while_doing(session_wait(), "making the operands")); /* also what `constant` promises */
    TRY(runnable_enqueue(&stage->runnables[which], 0, session.stream));
    TRY(judge(stage, which, &stage->operands[which]));
    return runnable_check_guards(&stage->runnables[which]);
}

static gemmd_status expect_digest(const struct stage *stage, uint64_t expected)
{
    uint64_t digest = 0;
    TRY(operands_digest(&stage->operands[0], &digest));
    if (digest == expected)
        return GEMMD_OK;
    TRY(judge(stage, 0, &stage->operands[0]));
    return FAIL(GEMMD_ERROR_DEVICE, "within bounds, but the bits changed");
}

static gemmd_status capture(struct stage *stage, gemmd_status (*enqueue)(struct stage *))
{
    CUgraph graph = NULL;
    TRY(CUDA(cuStreamBeginCapture, session.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    const gemmd_status queued = enqueue(stage);
    const CUresult ended = CUDA_RAW(cuStreamEndCapture, session.stream, &graph);
    TRY(queued);
    TRY(driver_status(ended, "cuStreamEndCapture"));
    const gemmd_status status = CUDA(cuGraphInstantiateWithFlags, &stage->graph, graph, 0);
    (void)CUDA_RAW(cuGraphDestroy, graph);
    return status;
}

static gemmd_status enqueue_once(struct stage *stage)
{
    return runnable_enqueue(&stage->runnables[0], 0, session.stream);
}

static gemmd_status run_alone(struct stage *stage)
{
    const struct problem *problem = &stage->test->step.problem;
    uint64_t digest = 0;
    TRY(run_checked(stage, 0));
    if (!problem_uses(problem, OPERAND_D))
        return stage->runnables[0].plan.launch_count ? FAIL(GEMMD_ERROR_DEVICE, "an empty D has launches")
                                                     : GEMMD_OK;
    TRY(operands_digest(&stage->operands[0], &digest));
    TRY(capture(stage, enqueue_once));
    for (int replay = 0; replay < GRAPH_REPLAYS; replay++) {
        TRY(operands_reset_output(&stage->operands[0]));
        TRY(CUDA(cuGraphLaunch, stage->graph, session.stream));
        TRY(while_doing(expect_digest(stage, digest),
                        replay ? "replayed with the same nonce" : "run again, from a graph"));
    }
    return GEMMD_OK;
}

/* The chained operand and D change places at each step. With one kernel there is one workspace too. */
static struct operands chain_step(const struct stage *stage, int step)
{
    const enum operand_id chained = stage->test->script == SCRIPT_CHAIN_A ? OPERAND_A : OPERAND_B;
    struct operands operands = stage->operands[0];
    if (step % 2) {
        operands.buffers[chained] = stage->operands[0].buffers[OPERAND_D];
        operands.buffers[OPERAND_D] = stage->operands[0].buffers[chained];
    }
    return operands;
}

static gemmd_status enqueue_step(const struct stage *stage, int step)
{
    const struct operands operands = chain_step(stage, step);
    struct runnable runnable = stage->runnables[step % 2];
    const struct runnable *first = &stage->runnables[0], *second = &stage->runnables[1];
    runnable.workspace =
        first->workspace.bytes > second->workspace.bytes ? first->workspace : second->workspace;
    return runnable_launch(&runnable, operands_arguments(&operands, 0), session.stream);
}

static gemmd_status enqueue_chain(struct stage *stage)
{
    for (int step = 0; step < CHAIN_STEPS; step++)
        TRY(enqueue_step(stage, step));
    return GEMMD_OK;
}

static gemmd_status restart_chain(struct stage *stage)
{
    const enum operand_id chained = stage->test->script == SCRIPT_CHAIN_A ? OPERAND_A : OPERAND_B;
    const struct buffer *start = &stage->operands[1].buffers[chained];
    TRY(CUDA(cuMemcpyDtoDAsync, stage->operands[0].buffers[chained].base, start->base, (size_t)start->bytes,
             session.stream));
    TRY(operands_reset_output(&stage->operands[0]));
    return session_wait();
}

static gemmd_status run_chain(struct stage *stage)
{
    const struct operands last = chain_step(stage, CHAIN_STEPS - 1);
    uint64_t expected = 0, digest = 0;
    TRY(restart_chain(stage));
    for (int step = 0; step < CHAIN_STEPS; step++) {
        const struct operands operands = chain_step(stage, step);
        TRY(enqueue_step(stage, step));
        TRY(while_doing(judge(stage, step % 2, &operands),
                        step % 2 ? "the second kernel, alone" : "the first kernel, alone"));
    }
    TRY(operands_digest(&last, &expected));
    TRY(capture(stage, enqueue_chain));
    for (int repeat = 0; repeat < 2 * CHAIN_REPEATS; repeat++) {
        TRY(restart_chain(stage));
        TRY(repeat % 2 ? CUDA(cuGraphLaunch, stage->graph, session.stream) : enqueue_chain(stage));
        TRY(operands_digest(&last, &digest));
        if (digest != expected)
            return FAIL(GEMMD_ERROR_DEVICE, "right step by step, but not back to back %s",
                        repeat % 2 ? "in a graph" : "on a stream");
    }
    return GEMMD_OK;
}

/* Takes the digest of D in every set, and leaves them all poisoned. */
static gemmd_status harvest(const struct operands *operands, uint64_t *digest)
{
    const struct buffer *d = &operands->buffers[OPERAND_D];
    const long long bytes = d->pitch * (operands->sets - 1) + d->bytes, words = bytes / 4;
    TRY(oracle_digest(
        (struct view){d->base, 1, 1, words, 0, words, 1, NUMBER_S32, .parts = 1, .part_bytes = 4}, digest));
    TRY(CUDA(cuMemsetD8Async, d->base, POISON, (size_t)bytes, session.stream));
    return session_wait();
}

static gemmd_status contend(struct stage *stage, CUstream other, uint64_t expected)
{
    for (int set = 0; set < CONTENDING_SETS; set++) {
        TRY(runnable_enqueue(&stage->runnables[0], set, session.stream));
        TRY(runnable_enqueue(&stage->runnables[1], set, other));
    }
    TRY(CUDA(cuStreamSynchronize, other));
    for (int which = 0; which < 2; which++) {
        uint64_t digest = 0;
        TRY(harvest(&stage->operands[which], &digest));
        if (digest != expected)
            return FAIL(GEMMD_ERROR_DEVICE, "right alone, but the bits changed beside another stream");
    }
    return GEMMD_OK;
}

static gemmd_status run_contending(struct stage *stage)
{
    static CUstream other;
    uint64_t expected = 0;
    if (!other)
        TRY(CUDA(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING));
    TRY(run_checked(stage, 0));
    for (int set = 0; set < CONTENDING_SETS; set++) {
        TRY(runnable_enqueue(&stage->runnables[0], set, session.stream));
        TRY(session_wait());
    }
    TRY(harvest(&stage->operands[0], &expected));
    for (int run = 0; run < stage->test->runs; run += CONTENDING_SETS)
        TRY(contend(stage, other, expected));
    return GEMMD_OK;
}

static gemmd_status run_same_rows(struct stage *stage)
{
    uint64_t digests[2];
    for (int which = 0; which < 2; which++) {
        const struct operands *operands = &stage->operands[which];
        struct view view =
            oracle_view(&operands->problem, OPERAND_D, buffer_address(&operands->buffers[OPERAND_D], 0));
        view.rows = stage->test->step.problem.m;
        TRY(while_doing(run_checked(stage, which), which ? "merged" : "alone"));
        TRY(oracle_digest(view, &digests[which]));
    }
    return digests[0] == digests[1] ? GEMMD_OK
                                    : FAIL(GEMMD_ERROR_DEVICE, "both are right, but their bits differ");
}

static gemmd_status set_stage(struct stage *stage, int patience_seconds)
{
    const struct test_case *test = stage->test;
    const struct step *steps[2] = {&test->step,
                                   test->script == SCRIPT_CONTENDING ? &test->step : &test->second};
    const int count = test->script == SCRIPT_ALONE ? 1 : 2;
    for (int i = 0; i < count; i++)
        TRY(runnable_create(&steps[i]->problem, &test->limits, &steps[i]->choice, &stage->runnables[i]));
    alarm((unsigned)patience_seconds); /* not before: loading PTX is slow */
    for (int i = 0; i < count; i++) {
        struct operands *operands = &stage->operands[i];
        TRY(operands_create(&steps[i]->problem, &test->contents, test->runs ? CONTENDING_SETS : 1, operands));
        operands->in_place = test->in_place;
        if (test->sum_error > 0)
            operands->tolerance.sum = test->sum_error;
        stage->runnables[i].operands = operands;
    }
    return GEMMD_OK;
}

gemmd_status script_run(const struct test_case *test, int patience_seconds, FILE *details)
{
    static gemmd_status (*const scripts[])(struct stage *) = {[SCRIPT_ALONE] = run_alone,
                                                              [SCRIPT_CHAIN_A] = run_chain,
                                                              [SCRIPT_CHAIN_B] = run_chain,
                                                              [SCRIPT_CONTENDING] = run_contending,
                                                              [SCRIPT_SAME_ROWS] = run_same_rows};
    struct stage stage = {.test = test, .details = details};
    gemmd_status status = set_stage(&stage, patience_seconds);
    if (status == GEMMD_OK)
        status = scripts[test->script](&stage);
    if (stage.graph)
        (void)CUDA_RAW(cuGraphExecDestroy, stage.graph);
    for (int i = 0; i < 2; i++) {
        runnable_destroy(&stage.runnables[i]);
        operands_destroy(&stage.operands[i]);
    }
    alarm(0);
    return status;
}
