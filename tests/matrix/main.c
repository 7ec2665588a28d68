/* Prints a line for each compile: verdict, compiler, target, family, kernel, and what ptxas reported. */
#include "tests/matrix/matrix.h"

#include <err.h>
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kernels/jit/nvrtc.h"
#include "proto/count.h"
#include "proto/error.h"
#include "tests/matrix/ptxas_report.h"

#define USAGE "usage: matrix [--full | --all] [--arch LIST] [--kernels GLOB] [--jobs N] [--list] NVRTC..."
#define CLAIMED_TARGETS "6.1 7.5 8.0 8.6 8.9 9.0 9.0a 10.0 12.0"
#define FURTHER_TARGETS "5.0 7.0 8.7 10.3 11.0 12.1 7.5+PTX 8.0+PTX 9.0+PTX"

enum { EXIT_REPORTED = 3, CPU_SECONDS_MAX = 120 /* an optimiser that never ends counts as a crash */ };

struct options {
    struct selection selection;
    int processes;
    bool list;
};

/* The sample's tensor-core kernels that spill, with their most bytes on any target. */
static const struct known_spill {
    const char *compiler, *kernel;
    int spill_bytes, stack_bytes;
} known_spills[] = {
    {"12.0.76", "sm90_bf16_rc_bf16_128x256x64_1x2_s4_grouped_bias_bf16", 16, 8},
    {"12.0.76", "sm90_bf16_rc_bf16_128x256x64_2x1_s4_stream_k_triangle", 28, 16},
    {"12.0.76", "quant90_bf16_int4g32ko_rc_f32_256x64x128_2x1_t4x16_s4_swap_stream_k_c_f32", 160, 40},
    {"12.8.93", "quant90_bf16_int4g32ko_rc_f32_256x64x128_2x1_t4x16_s4_swap_stream_k_c_f32", 20, 8},
    {"13.0.88", "quant90_bf16_int4g32ko_rc_f32_256x64x128_2x1_t4x16_s4_swap_stream_k_c_f32", 20, 8},
    {"13.0.88", "wide_f32_cr_bf16_64x64x32_t4x8_s3_by4_c_f32_bias_f32_gelu", 40, 16},
};

static struct known_spill known_spill_of(const struct job *job)
{
    for (const struct known_spill *known = known_spills; known < known_spills + COUNT(known_spills); known++)
        if (strcmp(known->compiler, job->compiler->version) == 0 && strcmp(known->kernel, job->kernel) == 0)
            return *known;
    return (struct known_spill){0};
}

static const char *fault_of(const struct job *job, const struct cubin *cubin)
{
    const struct cubin_report report = cubin_report(cubin->log);
    if (!memmem(cubin->data, cubin->bytes, job->kernel, strlen(job->kernel)))
        return "no_entry_point";
    if (!job->target.ptx && report.registers == 0)
        return "no_report";
    if (report.serialised_wgmma)
        return "serialised_wgmma";
    const struct known_spill known = known_spill_of(job);
    if (job->info.tensor_cores && report.spill_bytes > known.spill_bytes)
        return "spills";
    /* An array that is indexed at run time goes to the stack whole, and is not counted as a spill. */
    return job->info.tensor_cores && report.stack_bytes > known.stack_bytes ? "local_memory" : NULL;
}

static void print_job(const char *verdict, const struct job *job)
{
    printf("%s %s %s %s %s", verdict, job->compiler->version, target_name(job->target).text, job->info.family,
           job->kernel);
}

static bool run_job(const struct job *job)
{
    struct nvrtc *nvrtc = NULL;
    struct cubin cubin = {0};
    const bool built = nvrtc_open(job->compiler->path, &nvrtc) == GEMMD_OK &&
                       nvrtc_build(nvrtc, job->kernel, job->target, &cubin) == GEMMD_OK;
    const char *fault = built ? fault_of(job, &cubin) : "failed";
    const struct cubin_report report = cubin_report(cubin.log);
    print_job(fault ? fault : "ok", job);
    printf(" registers=%d spilled=%d stack=%d bytes=%zu cpu_seconds=%.2f\n", report.registers,
           report.spill_bytes, report.stack_bytes, cubin.bytes, (double)clock() / CLOCKS_PER_SEC);
    const char *ptxas = built && cubin.log ? strstr(cubin.log, "ptxas") : NULL;
    if (fault)
        printf("%.2000s\n", ptxas ? ptxas : error_message());
    cubin_free(&cubin);
    return !fault;
}

/* In a process, so that a compiler that crashes is reported like any other failure. */
static pid_t start_job(const struct job *job)
{
    fflush(stdout);
    const pid_t pid = fork();
    if (pid < 0)
        err(1, "fork");
    if (pid == 0) {
        setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS_MAX, CPU_SECONDS_MAX});
        const bool passed = run_job(job);
        fflush(stdout);
        _exit(passed ? 0 : EXIT_REPORTED);
    }
    return pid;
}

static bool finish_a_job(const struct jobs *jobs, const pid_t *pids)
{
    int status = 0;
    const pid_t pid = wait(&status);
    const bool reported = WIFEXITED(status) && (status == 0 || WEXITSTATUS(status) == EXIT_REPORTED);
    for (int i = 0; !reported && i < jobs->count; i++) {
        if (pids[i] == pid) {
            print_job("crashed", &jobs->items[i]);
            puts("");
        }
    }
    return pid > 0 && status == 0;
}

static int run_jobs(const struct jobs *jobs, int processes)
{
    pid_t *pids = calloc((size_t)jobs->count, sizeof *pids);
    if (!pids)
        err(1, "running the jobs");
    int failures = 0;
    for (int started = 0, finished = 0; finished < jobs->count; finished++) {
        for (; started < jobs->count && started - finished < processes; started++)
            pids[started] = start_job(&jobs->items[started]);
        failures += !finish_a_job(jobs, pids);
    }
    free(pids);
    printf("%d compiles, %d failed\n", jobs->count, failures);
    return failures ? 1 : 0;
}

static int list_jobs(const struct jobs *jobs)
{
    for (int i = 0; i < jobs->count; i++) {
        print_job("listed", &jobs->items[i]);
        puts("");
    }
    return 0;
}

static int usable_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

static struct options read_options(int argc, char **argv)
{
    static const struct option known[] = {{"full", no_argument, NULL, 'f'},
                                          {"all", no_argument, NULL, 'A'},
                                          {"arch", required_argument, NULL, 'a'},
                                          {"kernels", required_argument, NULL, 'k'},
                                          {"jobs", required_argument, NULL, 'j'},
                                          {"list", no_argument, NULL, 'l'},
                                          {0}};
    struct options options = {.selection.kernels = "*", .processes = usable_cores()};
    const char *arch = NULL;
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'f' || option == 'A')
            options.selection.breadth = option == 'f' ? BREADTH_FULL : BREADTH_ALL;
        else if (option == 'a')
            arch = optarg;
        else if (option == 'k')
            options.selection.kernels = optarg;
        else if (option == 'j')
            options.processes = (int)strtol(optarg, NULL, 10);
        else if (option == 'l')
            options.list = true;
        else
            errx(2, USAGE);
    }
    if (!arch)
        arch =
            options.selection.breadth == BREADTH_FULL ? CLAIMED_TARGETS " " FURTHER_TARGETS : CLAIMED_TARGETS;
    if (arch_list_parse(arch, &options.selection.targets) != GEMMD_OK)
        errx(2, "%s", error_message());
    if (optind == argc || argc - optind > COMPILERS_MAX || options.processes < 1)
        errx(2, USAGE);
    return options;
}

int main(int argc, char **argv)
{
    static struct compilers compilers;
    const struct options options = read_options(argc, argv);
    for (int i = optind; i < argc; i++) {
        struct nvrtc *nvrtc;
        if (nvrtc_open(argv[i], &nvrtc) != GEMMD_OK ||
            compiler_examine(nvrtc, &compilers.items[compilers.count++]) != GEMMD_OK)
            errx(1, "%s", error_message());
        nvrtc_close(nvrtc);
    }
    const struct jobs jobs = jobs_select(&compilers, &options.selection);
    if (jobs.count == 0)
        errx(2, "no kernel matches");
    const int status = options.list ? list_jobs(&jobs) : run_jobs(&jobs, options.processes);
    free(jobs.items);
    return status;
}
