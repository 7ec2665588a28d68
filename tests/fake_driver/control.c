/* Injected faults, counters and the event log: what a test shares with every process that has the driver. */
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/count.h"
#include "tests/fake_driver/fake.h"

enum { FAULT_HANG = -1, FAULT_CRASH = -2, PROCESSES_MAX = 4096, LINE_MAX_BYTES = 1024 };

struct fault {
    char call[56];
    int64_t error, after, times;
    _Atomic int64_t seen, fired;
};

static struct shared {
    _Atomic int64_t fault_count, process_count;
    struct fault faults[16];
    struct usage processes[PROCESSES_MAX];
} unshared, *shared = &unshared;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int events = -1;
static const char *current_call = "";
static bool forked;
struct usage *usage;
CUresult sticky_error;

static int open_in_folder(const char *name, int flags)
{
    char path[4096];
    const char *folder = getenv("FAKE_CUDA_FOLDER");
    if (!folder)
        return -1;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, flags | O_CLOEXEC);
}

static void after_fork(void)
{
    forked = initialised;
}

__attribute__((constructor)) static void attach(void)
{
    const int file = open_in_folder("shared", O_RDWR);
    if (file >= 0) {
        void *mapped = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        shared = mapped == MAP_FAILED ? shared : mapped;
        close(file);
    }
    events = open_in_folder("events", O_WRONLY | O_APPEND);
    usage = &shared->processes[shared->process_count++ % PROCESSES_MAX];
    *usage = (struct usage){.pid = getpid()};
    pthread_atfork(NULL, NULL, after_fork);
}

int setting(const char *variable, int otherwise)
{
    const char *text = getenv(variable);
    return text ? atoi(text) : otherwise;
}

void report_event(const char *kind, const char *format, ...)
{
    char fields[LINE_MAX_BYTES], line[2 * LINE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fields, sizeof fields, format, arguments);
    va_end(arguments);
    const int device = current_context() ? current_context()->device->index : -1;
    const int length = snprintf(line, sizeof line, "{\"kind\":\"%s\",\"pid\":%d,\"device\":%d,%s}\n", kind,
                                getpid(), device, fields);
    if (events >= 0 && write(events, line, (size_t)length) != length)
        perror("fake driver: the event log");
}

void report_violation(const char *format, ...)
{
    char message[LINE_MAX_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "fake driver: in %s: %s\n", current_call, message);
    report_event("violation", "\"message\":\"in %s: %s\"", current_call, message);
}

static bool ruins_the_process(int64_t error)
{
    return error == CUDA_ERROR_ECC_UNCORRECTABLE || error == CUDA_ERROR_ILLEGAL_ADDRESS ||
           error == CUDA_ERROR_LAUNCH_TIMEOUT || error == CUDA_ERROR_ASSERT ||
           (error >= CUDA_ERROR_HARDWARE_STACK_ERROR && error <= CUDA_ERROR_LAUNCH_FAILED);
}

static const struct fault *due_fault(const char *call)
{
    static const struct fault none;
    for (struct fault *fault = shared->faults; fault < shared->faults + shared->fault_count; fault++) {
        if (fnmatch(fault->call, call, 0) != 0)
            continue;
        const int64_t turn = fault->seen++ - fault->after;
        if (turn < 0 || turn >= fault->times)
            continue;
        fault->fired++;
        if (fault->error == FAULT_CRASH)
            raise(SIGKILL);
        return fault;
    }
    return &none;
}

CUresult kernel_fault(const struct fault **hanging)
{
    const struct fault *fault = *hanging ? *hanging : due_fault("kernel");
    const int64_t error = *hanging && fault->error != FAULT_HANG ? 0 : fault->error;
    *hanging = error == FAULT_HANG && shared->fault_count > 0 ? fault : NULL;
    return *hanging ? CUDA_ERROR_NOT_READY : error > 0 ? (CUresult)error : CUDA_SUCCESS;
}

void call_pause(void)
{
    pthread_mutex_unlock(&lock);
    usleep(1000);
    pthread_mutex_lock(&lock);
}

CUresult call_enter(const char *function, enum need need)
{
    char call[64];
    snprintf(call, sizeof call, "%.*s", (int)strcspn(function, "_"), function);
    pthread_mutex_lock(&lock);
    usage->calls++;
    const int64_t error = due_fault(call)->error;
    while (error == FAULT_HANG && shared->fault_count > 0)
        call_pause();
    current_call = function;
    if (ruins_the_process(error))
        sticky_error = (CUresult)error;
    if (error > 0)
        return (CUresult)error;
    if (forked || (need >= NEED_INIT && !initialised))
        return CUDA_ERROR_NOT_INITIALIZED;
    if (need < NEED_CONTEXT)
        return CUDA_SUCCESS;
    return current_context() ? sticky_error : CUDA_ERROR_INVALID_CONTEXT;
}

void call_leave(const CUresult *unused)
{
    (void)unused;
    pthread_mutex_unlock(&lock);
}

/* Old enough, when it is used again, that a stale handle has had its chance to be noticed. */
enum { QUARANTINE = 256 };
static struct free_list {
    struct object *first, *last;
    int count;
} free_lists[OBJECT_GRAPH + 1];

void *object_new(enum object_kind kind, size_t bytes)
{
    struct free_list *list = &free_lists[kind];
    struct object *object = list->count > QUARANTINE ? list->first : malloc(bytes);
    if (!object)
        return NULL;
    if (object == list->first) {
        list->first = object->next_free;
        list->count--;
    }
    memset(object, 0, bytes);
    *object = (struct object){.kind = kind, .context = current_context()};
    usage->objects++;
    return object;
}

void object_free(struct object *object)
{
    struct free_list *list = &free_lists[object->kind];
    *(list->count++ ? &list->last->next_free : &list->first) = object;
    list->last = object;
    object->kind = OBJECT_FREE;
    usage->objects--;
}

CUresult object_check(const void *handle, enum object_kind kind)
{
    const struct object *object = handle;
    if (!object || object->kind != kind)
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "a null, destroyed or mistyped handle");
    return CUDA_SUCCESS;
}

#define NAMED(name, words)                            \
    {                                                 \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name, words \
    }
static const struct known_error {
    CUresult error;
    const char *name, *words;
} known_errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    NAMED(INVALID_VALUE, "invalid argument"),
    NAMED(OUT_OF_MEMORY, "out of memory"),
    NAMED(NOT_INITIALIZED, "initialization error"),
    NAMED(NO_DEVICE, "no CUDA-capable device is detected"),
    NAMED(INVALID_DEVICE, "invalid device ordinal"),
    NAMED(INVALID_IMAGE, "device kernel image is invalid"),
    NAMED(INVALID_CONTEXT, "invalid device context"),
    NAMED(NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    NAMED(UNSUPPORTED_PTX_VERSION, "the provided PTX was compiled with an unsupported toolchain."),
    NAMED(OPERATING_SYSTEM, "OS call failed or operation not supported on this OS"),
    NAMED(INVALID_HANDLE, "invalid resource handle"),
    NAMED(NOT_FOUND, "named symbol not found"),
    NAMED(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    NAMED(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    NAMED(MISALIGNED_ADDRESS, "misaligned address"),
    NAMED(LAUNCH_FAILED, "unspecified launch failure"),
    NAMED(NOT_SUPPORTED, "operation not supported"),
    NAMED(SYSTEM_DRIVER_MISMATCH, "system has unsupported display driver / cuda driver combination"),
    NAMED(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult error, const char **text, bool in_words)
{
    *text = NULL;
    for (size_t i = 0; i < COUNT(known_errors); i++)
        if (known_errors[i].error == error)
            *text = in_words ? known_errors[i].words : known_errors[i].name;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **text)
{
    return describe(error, text, false);
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return describe(error, text, true);
}
