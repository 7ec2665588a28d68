#include "tests/gpu/kernels/cases.h"

#include <fnmatch.h>
#include <string.h>

#include "tests/gpu/harness/session.h"

void cases_assume_gpu(const struct test_case *test)
{
    static struct gpu real;
    if (!real.sm_count)
        real = session.gpu;
    session.gpu = real;
    if (!test || !test->overcommitted)
        return;
    session.gpu.sm_count *= 2;
    for (int size = 1; size <= GPU_CLUSTER_MAX; size++)
        session.gpu.active_clusters[size] *= 2;
}

void cases_add(struct case_list *list, struct test_case test)
{
    struct candidate chosen;
    test.suite = list->suite;
    test.contents.seed = (uint64_t)list->count;
    const struct preference wanted = runnable_within(&test.limits, &test.step.choice);
    cases_assume_gpu(&test);
    gemmd_status status = problem_validate(&test.step.problem);
    if (status == GEMMD_OK)
        status = planner_choose(&test.step.problem, &session.gpu, &wanted, &chosen);
    cases_assume_gpu(NULL);
    if (status == GEMMD_OK)
        test.step.choice = chosen.choice;
    if (list->glob && fnmatch(list->glob, test.step.choice.kernel, FNM_EXTMATCH) != 0)
        return;
    test.refusal = status == GEMMD_OK ? NULL : strdup(error_message());
    *APPEND(list->items, list->count) = test;
}

struct kind kind_of(const struct preference *choice)
{
    struct kind kind = {"no kernel"};
    struct kernel_info info;
    if (choice->kernel[0] && kernel_describe(choice->kernel, &info) == GEMMD_OK)
        snprintf(kind.text, sizeof kind.text, "%s %s%s", info.family,
                 choice->slices > 1 ? "slices" : info.schedule, strstr(choice->kernel, "_raw") ? " raw" : "");
    return kind;
}

bool divides_k(const struct preference *choice)
{
    return !strstr(kind_of(choice).text, "data_parallel");
}

int cases_representatives(const struct problem *problem, struct preference choices[REPRESENTATIVES_MAX])
{
    struct candidate *candidates = NULL;
    struct kind kinds[REPRESENTATIVES_MAX];
    const int candidate_count = runnable_candidates(problem, NULL, NULL, &candidates);
    int count = 0;
    for (int i = 0; i < candidate_count && count < REPRESENTATIVES_MAX; i++) {
        kinds[count] = kind_of(&candidates[i].choice);
        int earlier = 0;
        while (strcmp(kinds[earlier].text, kinds[count].text) != 0)
            earlier++;
        if (earlier == count)
            choices[count++] = candidates[i].choice;
    }
    free(candidates);
    if (count == 0) /* so that the planner's refusal is reported */
        choices[count++] = (struct preference){0};
    return count;
}
