/* Tests the planner, the kernels and the launcher together, with no daemon. */
#include <signal.h>
#include <string.h>

#include "proto/count.h"
#include "tests/gpu/harness/report.h"
#include "tests/gpu/harness/resume.h"
#include "tests/gpu/harness/session.h"
#include "tests/gpu/harness/store.h"
#include "tests/gpu/kernels/summary.h"

static const char help[] =
    "usage: kernel-tests [OPTION]... SUITE...\n"
    "  sample, common, catalogue   each kernel of that part of the catalogue, on awkward shapes\n"
    "  sweep                       random types, layouts, extents, pitches, epilogues and schedules\n"
    "  clusters                    stream-K with clusters of 4x1, 4x2 and 4x4\n"
    "  edges                       k = 0, empty outputs, offsets past 2^31, batches past 65535\n"
    "  sums                        sums that a narrow accumulator gets wrong\n"
    "  extremes                    f32 with Inf, NaN, huge and tiny inputs\n"
    "  chains                      each product reads the last one's output\n"
    "  contention                  divided sums on two streams, and on fewer SMs than planned\n"
    "  merging                     equal bits for equal orders of summation\n"
    "  stand-ins                   the same for other tiles and stores, with every type and drawn epilogues\n"
    "  retrace                     the same for sm90's kernels and the one that retraces them\n"
    "  forms                       each form of quantised weights, to the bit\n"
    "  packed                      their kernels on whole numbers, in chains, merged and under load\n"
    "  fixed                       all from clusters to merging\n"
    "  --kernels GLOB   only these kernels; @(a|b) and !(a) work\n"
    "  --case N         only this case of the list that the other options give\n"
    "  --every N        only every Nth case\n"
    "  --largest N      only cases of at most N million multiplications\n"
    "  --seed N         of the random problems (1)\n"
    "  --problems N     in the sweep (2400)\n"
    "  --variants N     kernels that the sweep's problems are shared among (300)\n"
    "  --patience S     seconds after which a case has hung (5)\n"
    "  --seconds S      skip the cases that have not begun by then\n"
    "  --list           print the cases, and run none\n" SESSION_HELP;

static const struct {
    const char *name;
    suite_builder *build;
    bool fixed;
} suites[] = {{"sample", suite_sample, false},
              {"common", suite_common, false},
              {"catalogue", suite_catalogue, false},
              {"sweep", suite_sweep, false},
              {"clusters", suite_clusters, true},
              {"edges", suite_edges, true},
              {"sums", suite_sums, true},
              {"overflow", suite_overflow, true},
              {"scales", suite_scales, true},
              {"extremes", suite_extremes, true},
              {"chains", suite_chains, true},
              {"contention", suite_contention, true},
              {"merging", suite_merging, true},
              {"stand-ins", suite_stand_ins, false},
              {"retrace", suite_retrace, false},
              {"forms", suite_forms, false},
              {"packed", suite_packed, false}};

enum { SUITE_COUNT = COUNT(suites), CASES_MAX = 1 << 20 };
/* Crashes are slow, so alike cases are skipped after a few. A hang counts as two. */
enum { CRASHES_PER_GROUP = 2, CRASHES_PER_FAMILY = 10, DETAILS_PER_GROUP = 2, DETAILS_MAX = 40 };

static struct {
    bool wanted[SUITE_COUNT], list;
    const char *glob;
    int only, every, largest, seed, problems, variants, patience;
    double deadline;
} options = {
    .only = -1, .every = 1, .seed = 1, .problems = 2400, .variants = 300, .patience = 5, .deadline = 1e300};

static struct progress *progress;
static struct {
    int details_shown;
    unsigned char outcomes[CASES_MAX];
} * record;

static bool want_suite(const char *name)
{
    bool known = false;
    for (int i = 0; i < SUITE_COUNT; i++)
        if (strcmp(name, suites[i].name) == 0 || (suites[i].fixed && strcmp(name, "fixed") == 0))
            known = options.wanted[i] = true;
    return known;
}

static bool parse_options(int count, char **words)
{
    static const struct option table[] = {{"kernels", required_argument, NULL, 'k'},
                                          {"case", required_argument, NULL, 'c'},
                                          {"every", required_argument, NULL, 'e'},
                                          {"largest", required_argument, NULL, 'm'},
                                          {"seed", required_argument, NULL, 's'},
                                          {"problems", required_argument, NULL, 'p'},
                                          {"variants", required_argument, NULL, 'v'},
                                          {"patience", required_argument, NULL, 'w'},
                                          {"seconds", required_argument, NULL, 't'},
                                          {"list", no_argument, NULL, 'l'},
                                          SESSION_OPTIONS,
                                          {0}};
    for (int option; (option = getopt_long(count, words, "", table, NULL)) != -1;) {
        if (option == 'k')
            options.glob = optarg;
        else if (option == 'c')
            options.only = option_number(optarg, 0);
        else if (option == 'e')
            options.every = option_number(optarg, 1);
        else if (option == 'm')
            options.largest = option_number(optarg, 1);
        else if (option == 's')
            options.seed = option_number(optarg, 0);
        else if (option == 'p')
            options.problems = option_number(optarg, 1);
        else if (option == 'v')
            options.variants = option_number(optarg, 1);
        else if (option == 'w')
            options.patience = option_number(optarg, 1);
        else if (option == 't')
            options.deadline = seconds_now() + option_number(optarg, 1);
        else if (option == 'l')
            options.list = true;
        else if (!session_take_option(option, optarg))
            return false;
    }
    for (int i = optind; i < count; i++)
        if (!want_suite(words[i]))
            return false;
    return optind < count;
}

static struct case_list list_cases(void)
{
    struct case_list list = {
        .glob = options.glob, .sweep_kernels = options.variants, .sweep_problems = options.problems};
    for (int i = 0; i < SUITE_COUNT; i++) {
        list.suite = suites[i].name;
        list.random = (uint64_t)options.seed << 8 | (uint64_t)i;
        if (options.wanted[i])
            suites[i].build(&list);
    }
    if (list.count > CASES_MAX)
        must(FAIL(GEMMD_ERROR_LIMIT, "%d cases are more than %d", list.count, CASES_MAX));
    return list;
}

static double millions_of_terms(const struct problem *problem)
{
    return (double)problem->m * (double)problem->n * (double)problem->k * (double)problem->batch / 1e6;
}

static bool is_selected(const struct case_list *list, int number)
{
    if (options.largest && millions_of_terms(&list->items[number].step.problem) > options.largest)
        return false;

    return options.only >= 0 ? number == options.only : number % options.every == 0;
}

static void print_step(const struct test_case *test, const struct step *step, bool with_plan)
{
    struct plan plan;
    const struct preference wanted = runnable_within(&test->limits, &step->choice), *choice = &wanted;
    printf("    %s slices=%d raster=%d swizzle=%d max_sms=%d%s\n    ", choice->kernel, choice->slices,
           choice->raster, choice->swizzle, test->limits.max_sms,
           test->overcommitted ? " overcommitted" : "");
    report_problem(stdout, &step->problem);
    printf("%s%s\n", test->in_place ? " in-place" : "",
           test->contents.inputs == INPUTS_WHOLE ? " whole-numbers" : "");
    if (with_plan && !test->refusal &&
        planner_lay_out(&step->problem, &session.gpu, &wanted, &plan) == GEMMD_OK)
        report_plan(stdout, &plan);
}

static void print_case(const struct test_case *test, int number, const char *headline, bool with_plan)
{
    const struct pattern *a = &test->contents.a, *b = &test->contents.b;
    printf("case %d (%s): %s\n", number, test->suite, headline);
    cases_assume_gpu(test);
    print_step(test, &test->step, with_plan);
    if (test->second.choice.kernel[0])
        print_step(test, &test->second, with_plan);
    if (test->contents.inputs == INPUTS_ANY)
        printf("    A: scale %g, spread %d, rarely %g; B: scale %g, spread %d, rarely %g\n", a->scale,
               a->spread, a->rare, b->scale, b->spread, b->rare);
}

struct history {
    int kernel_failures, group_failures, group_crashes, family_crashes;
};

/* A group is one family, schedule and input type. */
static struct history history_of(const struct case_list *list, int number)
{
    const struct step *step = &list->items[number].step;
    const struct kind kind = kind_of(&step->choice);
    struct history history = {0};
    for (int i = 0; i < number; i++) {
        const struct step *earlier = &list->items[i].step;
        const enum outcome outcome = record->outcomes[i];
        if (outcome < OUTCOME_FAILED || outcome > OUTCOME_HUNG ||
            strncmp(earlier->choice.kernel, step->choice.kernel, strcspn(step->choice.kernel, "_")) != 0)
            continue;
        const int crashes = (int)outcome - OUTCOME_FAILED;
        history.family_crashes += crashes;
        history.kernel_failures += strcmp(earlier->choice.kernel, step->choice.kernel) == 0;
        if (earlier->problem.operands[OPERAND_A].type == step->problem.operands[OPERAND_A].type &&
            strcmp(kind_of(&earlier->choice).text, kind.text) == 0) {
            history.group_failures++;
            history.group_crashes += crashes;
        }
    }
    return history;
}

static enum outcome run_case(const struct case_list *list, int number)
{
    const struct test_case *test = &list->items[number];
    const struct history history = history_of(list, number);
    if (history.group_crashes >= CRASHES_PER_GROUP || history.family_crashes >= CRASHES_PER_FAMILY ||
        seconds_now() > options.deadline)
        return OUTCOME_SKIPPED;
    char *details = NULL, headline[ERROR_MESSAGE_MAX + 8];
    size_t detail_bytes = 0;
    FILE *stream = open_memstream(&details, &detail_bytes);
    cases_assume_gpu(test);
    const gemmd_status status = test->refusal
                                    ? FAIL(GEMMD_ERROR_UNSUPPORTED, "not planned: %s", test->refusal)
                                    : script_run(test, options.patience, stream);
    fclose(stream);
    const bool faulted = driver_sticky_error() != CUDA_SUCCESS;
    const bool in_full =
        faulted || (history.group_failures < DETAILS_PER_GROUP && record->details_shown < DETAILS_MAX);
    if (status != GEMMD_OK && (in_full || history.kernel_failures < 2)) {
        snprintf(headline, sizeof headline, "FAILED %s", error_message());
        print_case(test, number, headline, in_full);
        fputs(in_full ? details : "", stdout);
        record->details_shown += in_full;
    }
    free(details);
    return faulted ? OUTCOME_FAULTED : status == GEMMD_OK ? OUTCOME_PASSED : OUTCOME_FAILED;
}

/* A case that cannot be laid out fails when its turn comes. */
static void build_kernels(const struct case_list *list)
{
    for (int i = progress->next; i < list->count; i++) {
        const struct test_case *test = &list->items[i];
        if (!is_selected(list, i) || test->refusal)
            continue;
        cases_assume_gpu(test);
        (void)runnable_want(&test->step.problem, &test->limits, &test->step.choice);
        if (test->second.choice.kernel[0])
            (void)runnable_want(&test->second.problem, &test->limits, &test->second.choice);
    }
    store_build();
}

static void finish_case(enum outcome outcome)
{
    record->outcomes[progress->next++] = (unsigned char)outcome;
    progress->running = false;
}

static int run_cases(const struct case_list *list)
{
    if (progress->running) {
        const bool hung = progress->signal == SIGALRM;
        print_case(&list->items[progress->next], progress->next,
                   hung ? "FAILED it hung" : "FAILED the process died", true);
        finish_case(hung ? OUTCOME_HUNG : OUTCOME_FAULTED);
    }
    build_kernels(list);
    while (progress->next < list->count) {
        progress->running = true;
        const enum outcome outcome =
            is_selected(list, progress->next) ? run_case(list, progress->next) : OUTCOME_NONE;
        finish_case(outcome);
        if (outcome == OUTCOME_FAULTED)
            return EXIT_REPLACE_ME;
    }
    return summary_print(list, record->outcomes) ? 0 : 1;
}

static int run_child(void)
{
    must(session_open());
    if (progress->next == 0 && !progress->running)
        printf("# %s\n", session.description);
    const struct case_list list = list_cases();
    if (!options.list)
        return run_cases(&list);
    for (int i = 0; i < list.count; i++)
        if (is_selected(&list, i))
            print_case(&list.items[i], i, list.items[i].refusal ? list.items[i].refusal : "planned", true);
    return 0;
}

int main(int count, char **words)
{
    if (!parse_options(count, words))
        return fputs(help, stderr), 2;
    progress = allocate_shared(sizeof *progress);
    record = allocate_shared(sizeof *record);
    return resume_until_done(run_child, progress);
}
