/* Streams, events and graphs. Work runs as late as it can, so that a missing wait gives a wrong answer. */
#include <stdlib.h>

#include "tests/fake_driver/fake.h"

/* The product asks for the older name, which newer headers hide. */
#undef cuEventElapsedTime
__attribute__((visibility("default"))) CUresult cuEventElapsedTime(float *, CUevent, CUevent); // NOLINT

/* The device's clock gives each launch at least this long, which keeps timed loops short. */
#define LAUNCH_MILLISECONDS 1.0

struct queue {
    struct task *first, *last;
};

struct CUstream_st {
    struct object object;
    struct queue queue;
    bool blocking; /* waits for the default stream, and is waited for by it */
    bool polled;
    CUgraph capture;
    CUstream next;
};

struct CUevent_st {
    struct object object;
    unsigned flags;
    CUstream stream; /* of the latest record */
    uint64_t number;
    bool done, polled;
    double milliseconds;
};

struct CUgraph_st {
    struct object object;
    struct queue queue;
};

static CUstream streams;
static uint64_t submitted;
static double device_milliseconds;

static CUresult append(struct queue *queue, const struct task *task)
{
    struct task *added = malloc(sizeof *added);
    if (!added)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *added = *task;
    added->next = NULL;
    added->number = ++submitted;
    *(queue->first ? &queue->last->next : &queue->first) = added;
    queue->last = added;
    return CUDA_SUCCESS;
}

static void drop_first(struct queue *queue)
{
    struct task *first = queue->first;
    queue->first = first->next;
    free(first);
}

static CUresult run_until(CUstream stream, uint64_t number);

static CUresult run_task(const struct device *device, struct task *task)
{
    switch (task->kind) {
    case TASK_COPY:
        return copy_run(device, &task->copy);
    case TASK_LAUNCH:
        CHECK(kernel_fault(&task->hanging));
        device_milliseconds += LAUNCH_MILLISECONDS;
        return kernel_run(device, &task->launch);
    case TASK_WAIT:
        return run_until(task->awaited, task->awaited_number);
    case TASK_RECORD:
        if (task->event->number == task->number) {
            task->event->done = true;
            task->event->milliseconds = device_milliseconds;
        }
    }
    return CUDA_SUCCESS;
}

/* CUDA_ERROR_NOT_READY if a kernel hangs. Any other failure ruins the process. */
static CUresult run_until(CUstream stream, uint64_t number)
{
    for (struct queue *queue = &stream->queue;
         !sticky_error && queue->first && queue->first->number <= number;) {
        const CUresult result = run_task(stream->object.context->device, queue->first);
        if (result == CUDA_ERROR_NOT_READY)
            return result;
        sticky_error = result;
        drop_first(queue);
    }
    return sticky_error;
}

static CUresult wait_until(CUstream stream, uint64_t number)
{
    if (stream->capture)
        return REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting for a stream that is being captured");
    CUresult result;
    while ((result = run_until(stream, number)) == CUDA_ERROR_NOT_READY)
        call_pause();
    return result;
}

static CUresult new_stream(CUstream *stream, unsigned flags)
{
    *stream = object_new(OBJECT_STREAM, sizeof **stream);
    if (!*stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*stream)->blocking = !(flags & CU_STREAM_NON_BLOCKING);
    (*stream)->next = streams;
    streams = *stream;
    return CUDA_SUCCESS;
}

/* Replaces the default stream's names by the stream itself, and keeps the order that it implies. */
static CUresult resolve(CUstream *stream)
{
    CUcontext context = current_context();
    if (!context->default_stream)
        CHECK(new_stream(&context->default_stream, 0));
    if (!*stream || *stream == CU_STREAM_LEGACY || *stream == CU_STREAM_PER_THREAD) {
        *stream = context->default_stream;
        for (CUstream other = streams; other; other = other->next)
            if (other != *stream && other->blocking && other->object.context == context)
                CHECK(wait_until(other, submitted));
    }
    CHECK(object_check(*stream, OBJECT_STREAM));
    if ((*stream)->object.context != context)
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context");
    if ((*stream)->blocking && *stream != context->default_stream)
        CHECK(wait_until(context->default_stream, submitted));
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, const struct task *task)
{
    CHECK(resolve(&stream));
    stream->polled = false;
    return append(stream->capture ? &stream->capture->queue : &stream->queue, task);
}

CUresult stream_finish(CUstream stream)
{
    CHECK(resolve(&stream));
    return wait_until(stream, submitted);
}

CUresult streams_finish(const struct device *device)
{
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->object.context->device == device)
            CHECK(wait_until(stream, submitted));
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    return new_stream(stream, flags);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    ENTER(NEED_CONTEXT);
    (void)priority;
    return new_stream(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(stream, OBJECT_STREAM));
    CHECK(wait_until(stream, submitted));
    for (CUstream *link = &streams; *link; link = &(*link)->next)
        if (*link == stream) {
            *link = stream->next;
            break;
        }
    object_free(&stream->object);
    return CUDA_SUCCESS;
}

/* The first question about unfinished work is always answered with "not yet". */
static CUresult poll_until(CUstream stream, uint64_t number, bool *polled)
{
    const bool first = !*polled && stream->queue.first && stream->queue.first->number <= number;
    *polled = true;
    return first ? CUDA_ERROR_NOT_READY : run_until(stream, number);
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    CHECK(resolve(&stream));
    return poll_until(stream, submitted, &stream->polled);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    return stream_finish(stream);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    (void)flags;
    CHECK(object_check(event, OBJECT_EVENT));
    const struct task wait = {.kind = TASK_WAIT, .awaited = event->stream, .awaited_number = event->number};
    return event->stream ? stream_submit(stream, &wait) : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    *event = object_new(OBJECT_EVENT, sizeof **event);
    if (!*event)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(event, OBJECT_EVENT));
    object_free(&event->object);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(event, OBJECT_EVENT));
    CHECK(resolve(&stream));
    CHECK(stream_submit(stream, &(struct task){.kind = TASK_RECORD, .event = event}));
    event->stream = stream;
    event->number = submitted;
    event->done = event->polled = false;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(event, OBJECT_EVENT));
    return event->stream ? poll_until(event->stream, event->number, &event->polled) : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(event, OBJECT_EVENT));
    return event->stream ? wait_until(event->stream, event->number) : CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(start, OBJECT_EVENT));
    CHECK(object_check(end, OBJECT_EVENT));
    if (!start->stream || !end->stream || ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING))
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "an event is unrecorded, or keeps no time");
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return start->done && end->done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult new_graph(CUgraph *graph)
{
    *graph = object_new(OBJECT_GRAPH, sizeof **graph);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult free_graph(CUgraph graph)
{
    CHECK(object_check(graph, OBJECT_GRAPH));
    while (graph->queue.first)
        drop_first(&graph->queue);
    object_free(&graph->object);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER(NEED_CONTEXT);
    (void)mode;
    CHECK(resolve(&stream));
    if (stream->capture || stream == current_context()->default_stream)
        return REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this stream cannot be captured");
    return new_graph(&stream->capture);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER(NEED_CONTEXT);
    CHECK(resolve(&stream));
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    /* A capture ends even when the call fails. */
    __attribute__((cleanup(call_leave))) const CUresult result = call_enter(__func__, NEED_CONTEXT);
    CHECK(object_check(stream, OBJECT_STREAM));
    if (!stream->capture)
        return REFUSE(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    *graph = result == CUDA_SUCCESS ? stream->capture : NULL;
    if (!*graph)
        free_graph(stream->capture);
    stream->capture = NULL;
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER(NEED_INIT);
    static _Thread_local CUstreamCaptureMode kept;
    const CUstreamCaptureMode previous = kept;
    kept = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph graph, unsigned long long flags)
{
    ENTER(NEED_CONTEXT);
    (void)flags;
    CUgraph copy = NULL;
    CHECK(object_check(graph, OBJECT_GRAPH));
    CHECK(new_graph(&copy));
    for (const struct task *task = graph->queue.first; task; task = task->next)
        CHECK(append(&copy->queue, task));
    *runnable = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    CHECK(object_check(runnable, OBJECT_GRAPH));
    for (const struct task *task = ((CUgraph)runnable)->queue.first; task; task = task->next)
        CHECK(stream_submit(stream, task));
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER(NEED_CONTEXT);
    return free_graph(graph);
}

CUresult cuGraphExecDestroy(CUgraphExec runnable)
{
    ENTER(NEED_CONTEXT);
    return free_graph((CUgraph)runnable);
}
