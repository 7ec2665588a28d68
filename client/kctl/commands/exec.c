/* kctl exec: becomes a program, with the drop-in libraries preloaded.
 *
 * A daemon that was started on demand exits when it has been idle for a while, and a program may work for
 * longer than that before its first product. So a small process, the keeper, holds a connection until the
 * program and its children have closed a pipe. The program does not inherit the connection itself, because
 * that carries this user's rights, which the program may give up. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/kctl/cli/daemon.h"
#include "client/kctl/cli/report.h"
#include "client/kctl/commands/commands.h"
#include "proto/count.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 }; /* as in a shell */
enum { PIPE_NUMBER_MIN = 100 };                       /* above those that scripts redirect */
enum { GREETING_MS = 20 * 1000 };

static const struct flag exec_flags[] = {
    {"log", NULL, "At exit, print which calls were taken, which were not, and why.", 0},
    {"no-blas", NULL, "Leave BLAS and LAPACK calls alone.", 0},
    {"no-cublas", NULL, "Leave cuBLAS calls alone.", 0},
    {0}};

static gemmd_status prepend(const char *variable, const char *item)
{
    const char *old = getenv(variable);
    char *list;
    if (old && strstr(old, item) && strcmp(variable, "LD_PRELOAD") == 0)
        return GEMMD_OK;
    if (asprintf(&list, "%s%s%s", item, old && *old ? ":" : "", old ? old : "") < 0)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for %s", variable);
    const bool set = setenv(variable, list, 1) == 0;
    free(list);
    return set ? GEMMD_OK : FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for %s", variable);
}

/* Looks beside this program's folder, which covers a build, a wheel and an installation. */
static bool find_library(const char *name, char path[PATH_MAX])
{
    static const char *const folders[] = {"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"};
    char program[PATH_MAX];
    const char *prefix = realpath("/proc/self/exe", program) ? dirname(dirname(program)) : NULL;
    for (size_t i = 0; prefix && i < COUNT(folders); i++)
        if (snprintf(path, PATH_MAX, "%s/%s/%s", prefix, folders[i], name) < PATH_MAX &&
            access(path, R_OK) == 0)
            return true;
    return false;
}

static gemmd_status preload(const char *name)
{
    char path[PATH_MAX];
    if (!find_library(name, path))
        return prepend("LD_PRELOAD", name); /* the dynamic linker searches, and complains if it must */
    if (strchr(path, ':'))
        return FAIL(GEMMD_ERROR_SYSTEM, "%s cannot be preloaded, because its path has a colon", path);
    if (!strchr(path, ' '))
        return prepend("LD_PRELOAD", path);
    TRY(prepend("LD_LIBRARY_PATH", dirname(path))); /* a space would end an item of LD_PRELOAD */
    return prepend("LD_PRELOAD", name);
}

__attribute__((noreturn)) static void be_keeper(int socket, int pipe_end)
{
    /* It must hold nothing else, such as a pipe whose reader waits for the program's output to end. */
    const int kept[] = {fcntl(socket, F_DUPFD, 2), fcntl(pipe_end, F_DUPFD, 2)};
    if (setsid() < 0 || chdir("/") != 0 || dup2(kept[0], 0) < 0 || dup2(kept[1], 1) < 0)
        _exit(1);
    closefrom(2);
    struct pollfd ends[] = {{.fd = 0, .events = POLLRDHUP}, {.fd = 1, .events = POLLRDHUP}};
    while (poll(ends, 2, -1) < 0 && errno == EINTR)
        continue;
    _exit(0);
}

/* The keeper is forked twice, so that the program has no child that it does not know of. */
static gemmd_status start_keeper(int socket)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(GEMMD_ERROR_SYSTEM, "cannot make a pipe: %s", strerror(errno));
    const pid_t child = fcntl(ends[1], F_DUPFD, PIPE_NUMBER_MIN) < 0 ? -1 : fork();
    if (child == 0) {
        if (fork() == 0)
            be_keeper(socket, ends[0]);
        _exit(0);
    }
    const int error = errno;
    if (child > 0)
        waitpid(child, NULL, 0);
    close(ends[0]);
    close(ends[1]);
    return child > 0 ? GEMMD_OK : FAIL(GEMMD_ERROR_SYSTEM, "cannot keep the daemon: %s", strerror(error));
}

static gemmd_status keep_daemon(const struct call *call)
{
    gemmd_options options = daemon_options(call, true);
    struct channel channel;
    options.timeout_ms = GREETING_MS;
    TRY(daemon_open(&options, true, &channel));
    channel_begin(&channel, "hold_warming");
    (void)channel_call(&channel, NULL, NULL, NULL); /* another user's daemon refuses */
    const gemmd_status status = start_keeper(channel.wire.socket);
    channel_close(&channel);
    return status;
}

static gemmd_status set_environment(const struct call *call)
{
    const char *socket = flag_text(call, "socket");
    char path[PATH_MAX];
    if (socket) /* the program may change its folder */
        setenv("GEMMD_SOCKET", realpath(socket, path) ? path : socket, 1);
    if (flag_text(call, "log")) {
        setenv("GEMMD_BLAS_LOG", "2", 1);
        setenv("GEMMD_CUBLAS_LOG", "2", 1);
    }
    if (!flag_text(call, "no-blas")) {
        /* After a call, a BLAS's threads spin on every core for 0.1 s or more, which makes the next offload's
         * copies several times slower. About 2 ms still bridge a run of local calls. */
        setenv("OPENBLAS_THREAD_TIMEOUT", "22", 0); /* 2^22 clocks */
        TRY(preload("libgemmd_blas.so"));
    }
    return flag_text(call, "no-cublas") ? GEMMD_OK : preload("libgemmd_cublas.so");
}

static gemmd_status run_exec(const struct call *call, json_t **report)
{
    (void)report;
    /* Without the dashes, a flag that was meant for the program would be taken for kctl's. */
    if (call->flag_count > 0 && strcmp(call->operands[-1], "--") != 0)
        return FAIL(GEMMD_ERROR_INVALID,
                    "put -- between kctl's flags and the program, as in: kctl exec --log -- %s",
                    call->operands[0]);
    if (keep_daemon(call) != GEMMD_OK)
        notice("warning: the program may run without gemmd: %s", error_message());
    TRY(set_environment(call));
    execvp(call->operands[0], call->operands);
    const int error = errno;
    notice("cannot run %s: %s", call->operands[0], strerror(error));
    exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

const struct command exec_command = {
    .name = "exec",
    .operands = "-- PROGRAM [ARGUMENT]...",
    .summary = "Run an unchanged program, with gemmd under its BLAS and cuBLAS",
    .details = "Starts your own daemon if there is none, and keeps it while the program runs. The program's "
               "children inherit the drop-in libraries. The exit status is the program's.",
    .examples = "kctl exec -- python train.py\nkctl exec --log -- torchrun --nproc-per-node 8 train.py",
    .operands_least = 1,
    .operands_most = INT_MAX,
    .groups = {exec_flags},
    .run = run_exec};
