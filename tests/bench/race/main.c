/* Races the kernels against cuBLASLt, in one process and with no daemon. */
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "proto/count.h"
#include "tests/bench/race/conditions.h"
#include "tests/bench/race/field.h"
#include "tests/gpu/harness/resume.h"
#include "tests/gpu/harness/store.h"

static const char help[] =
    "usage: kernel-bench [OPTION]... race|sweep|survey|errors|shapes\n"
    "  race     the planner's choice against cuBLASLt's best, for each shape\n"
    "  sweep    the same against cuBLASLt's own choice, for 1000 (or --random N) problems of every kind\n"
    "  survey   the time and the estimate of many candidates, for each shape\n"
    "  errors   measured errors, beside cuBLASLt's\n"
    "  shapes   the shapes alone, as a file for `kctl tune`; needs no GPU\n"
    "  --shapes FILE    instead of tests/bench/shapes.tsv, or of the sweep's problems\n"
    "  --random N       also N random shapes, in the group `random`\n"
    "  --sweep          take the sweep's problems, in any mode\n"
    "  --seed N         of either (1)\n"
    "  --rows GLOB      only shapes whose label matches, like 'decode/bf16/rc/16x4096x4096'; @(a|b) works\n"
    "  --kernels GLOB   only such kernels\n"
    "  --rounds N       of shuffled turns (15 in a race, 7 in a survey's final)\n"
    "  --best N         survey the N candidates with the least estimates; 0 for all (24)\n"
    "  --within P       survey only those estimated within P percent of the least\n"
    "  --orders         survey each raster and several swizzles of the first two candidates too\n"
    "  --constant-b     survey with B declared constant\n"
    "  --no-rival       leave cuBLASLt out\n"
    "  --seconds S      stop after the shape that is running by then\n"
    "  --build-only     compile the kernels into the --cubins folder, and stop\n" SESSION_HELP;

enum { CRASHES_MAX = 12, SWEEP_SHAPES = 1000 };

struct bench_options bench = {.best = 24};

static const struct mode shapes_mode = {.name = "shapes"};

static struct {
    const struct mode *mode;
    const char *file, *rows;
    int random, seed;
    double deadline;
    bool build_only, constant_b, sweep;
} options = {.rows = "*", .seed = 1, .deadline = 1e300};

static struct shape_list shapes;
static struct progress *progress;
static struct {
    bool failed, introduced;
    int crashes;
    char suspects[CRASHES_MAX + 1][KERNEL_NAME_MAX]; /* those that crashed, and then the one on trial */
} * record;

void bench_suspect(const char *kernel)
{
    snprintf(record->suspects[record->crashes], KERNEL_NAME_MAX, "%s", kernel ? kernel : "");
}

bool bench_has_crashed(const char *kernel)
{
    for (int i = 0; i < record->crashes; i++)
        if (strcmp(record->suspects[i], kernel) == 0)
            return true;
    return false;
}

static bool take_option(int option, const char *value)
{
    if (option == 'f')
        options.file = value;
    else if (option == 'n')
        options.random = option_number(value, 0);
    else if (option == 's')
        options.seed = option_number(value, 0);
    else if (option == 'r')
        options.rows = value;
    else if (option == 'k')
        bench.kernels = value;
    else if (option == 'u')
        bench.rounds = option_number(value, 1);
    else if (option == 'b')
        bench.best = option_number(value, 0);
    else if (option == 'w')
        bench.within_percent = option_number(value, 1);
    else if (option == 'o')
        bench.orders = true;
    else if (option == 'e')
        options.constant_b = true;
    else if (option == 'p')
        options.sweep = true;
    else if (option == 'x')
        bench.no_rival = true;
    else if (option == 't')
        options.deadline = seconds_now() + option_number(value, 1);
    else if (option == 'c')
        options.build_only = true;
    else
        return session_take_option(option, value);
    return true;
}

static bool parse_options(int count, char **words)
{
    static const struct mode *const modes[] = {&race_mode, &sweep_mode, &survey_mode, &errors_mode,
                                               &shapes_mode};
    static const struct option table[] = {{"shapes", required_argument, NULL, 'f'},
                                          {"random", required_argument, NULL, 'n'},
                                          {"sweep", no_argument, NULL, 'p'},
                                          {"seed", required_argument, NULL, 's'},
                                          {"rows", required_argument, NULL, 'r'},
                                          {"kernels", required_argument, NULL, 'k'},
                                          {"rounds", required_argument, NULL, 'u'},
                                          {"best", required_argument, NULL, 'b'},
                                          {"within", required_argument, NULL, 'w'},
                                          {"orders", no_argument, NULL, 'o'},
                                          {"constant-b", no_argument, NULL, 'e'},
                                          {"no-rival", no_argument, NULL, 'x'},
                                          {"seconds", required_argument, NULL, 't'},
                                          {"build-only", no_argument, NULL, 'c'},
                                          SESSION_OPTIONS,
                                          {0}};
    for (int option; (option = getopt_long(count, words, "", table, NULL)) != -1;)
        if (!take_option(option, optarg))
            return false;
    for (size_t i = 0; i < COUNT(modes) && optind == count - 1; i++)
        if (strcmp(words[optind], modes[i]->name) == 0)
            options.mode = modes[i];
    return options.mode != NULL && (!options.constant_b || options.mode == &survey_mode);
}

static void list_shapes(void)
{
    const bool sweep = options.sweep || (options.mode == &sweep_mode && !options.file);
    if (options.mode == &errors_mode)
        errors_list_shapes(&shapes);
    else if (!sweep)
        must(shapes_read(options.file ? options.file : "tests/bench/shapes.tsv", NULL, &shapes));
    if (sweep)
        add_sweep_shapes(&shapes, options.random ? options.random : SWEEP_SHAPES, (uint64_t)options.seed);
    else
        add_random_shapes(&shapes, options.random, (uint64_t)options.seed);
    int kept = 0;
    for (int i = 0; i < shapes.count; i++)
        if (fnmatch(options.rows, shape_label(&shapes.shapes[i]).text, FNM_EXTMATCH) == 0)
            shapes.shapes[kept++] = shapes.shapes[i];
    shapes.count = kept;
    for (int i = 0; i < kept && options.constant_b; i++)
        shapes.shapes[i].problem.operands[OPERAND_B].constant = true;
    if (!kept)
        must(FAIL(GEMMD_ERROR_NOT_FOUND, "no shape matches '%s'", options.rows));
}

static int print_shapes(void)
{
    puts(SHAPE_COLUMNS "\t");
    for (int i = 0; i < shapes.count; i++) {
        print_shape(&shapes.shapes[i]);
        putchar('\n');
    }
    return 0;
}

/* The shape is tried again without the kernel that crashed, if that is known. */
static void recover(void)
{
    const char *suspect = record->suspects[record->crashes];
    fprintf(stderr, "FAILED %s: %s %s\n", shape_label(&shapes.shapes[progress->next]).text,
            *suspect ? suspect : "something being timed", progress->signal == SIGALRM ? "hung" : "crashed");
    progress->running = false;
    progress->next += !*suspect;
    record->failed = true;
    if (++record->crashes == CRASHES_MAX)
        must(FAIL(GEMMD_ERROR_DEVICE, "gave up after %d crashes", CRASHES_MAX));
}

static int run_shapes(void)
{
    for (; progress->next < shapes.count; progress->next++) {
        const struct shape *shape = &shapes.shapes[progress->next];
        if (seconds_now() > options.deadline)
            return fprintf(stderr, "FAILED: out of time, with %d shapes left\n",
                           shapes.count - progress->next),
                   1;
        progress->running = true;
        if (options.mode->run(shape) != GEMMD_OK) {
            fprintf(stderr, "FAILED %s: %s\n", shape_label(shape).text, error_message());
            record->failed = true;
        }
        if (driver_sticky_error() != CUDA_SUCCESS)
            return EXIT_REPLACE_ME;
        progress->running = false;
    }
    return record->failed;
}

static int run_child(void)
{
    if (progress->running)
        recover();
    must(session_open());
    for (int i = progress->next; i < shapes.count; i++) {
        conditions_want(&shapes.shapes[i]);
        options.mode->want(&shapes.shapes[i]);
    }
    store_build();
    if (options.build_only)
        return 0;
    if (!record->introduced)
        printf("# %s, cuBLASLt %zu%s\n" SHAPE_COLUMNS "\t%s\n", session.description, cublasLtGetVersion(),
               options.constant_b ? ", B constant" : "", options.mode->columns);
    record->introduced = true;
    return run_shapes();
}

int main(int count, char **words)
{
    if (!parse_options(count, words))
        return fputs(help, stderr), 2;
    list_shapes();
    if (options.mode == &shapes_mode)
        return print_shapes();
    progress = allocate_shared(sizeof *progress);
    record = allocate_shared(sizeof *record);
    return resume_until_done(run_child, progress);
}
