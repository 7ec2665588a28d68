#include "tests/gpu/kernels/summary.h"

#include <string.h>

#include "proto/dtype.h"
#include "tests/gpu/harness/session.h"

enum { FAILING_ROWS_MAX = 100, LABEL_BYTES = KERNEL_NAME_MAX + 48 };

struct row {
    char label[LABEL_BYTES];
    int counts[OUTCOME_COUNT];
    int first_failure;
};

struct table {
    struct row *rows;
    int count;
};

static int failures(const struct row *row)
{
    return row->counts[OUTCOME_FAILED] + row->counts[OUTCOME_FAULTED] + row->counts[OUTCOME_HUNG];
}

static void tally(struct table *table, const char *label, enum outcome outcome, int number)
{
    int at = 0;
    while (at < table->count && strcmp(table->rows[at].label, label) != 0)
        at++;
    if (at == table->count) {
        *APPEND(table->rows, table->count) = (struct row){0};
        snprintf(table->rows[at].label, LABEL_BYTES, "%s", label);
    }
    if (!failures(&table->rows[at]))
        table->rows[at].first_failure = number;
    table->rows[at].counts[outcome]++;
}

static void tally_words(struct table *table, const char *kernel, enum outcome outcome, int number)
{
    char name[KERNEL_NAME_MAX], label[LABEL_BYTES], *rest = NULL;
    snprintf(name, sizeof name, "%s", kernel);
    const char *family = strtok_r(name, "_", &rest);
    for (const char *word; family && (word = strtok_r(NULL, "_", &rest));) {
        snprintf(label, sizeof label, "%s %s", family, word);
        tally(table, label, outcome, number);
    }
}

static int by_label(const void *left, const void *right)
{
    return strcmp(((const struct row *)left)->label, ((const struct row *)right)->label);
}

static void print_table(struct table *table, const char *title, bool only_failing)
{
    if (table->count)
        qsort(table->rows, (size_t)table->count, sizeof *table->rows, by_label);
    for (int i = 0, shown = 0; i < table->count && shown < FAILING_ROWS_MAX; i++) {
        const struct row *row = &table->rows[i];
        if (only_failing && !failures(row))
            continue;
        shown += only_failing;
        printf("%s %s: %d passed", title, row->label, row->counts[OUTCOME_PASSED]);
        if (failures(row))
            printf(", %d wrong, %d faulted, %d hung (first: case %d)", row->counts[OUTCOME_FAILED],
                   row->counts[OUTCOME_FAULTED], row->counts[OUTCOME_HUNG], row->first_failure);
        if (row->counts[OUTCOME_SKIPPED])
            printf(", %d skipped", row->counts[OUTCOME_SKIPPED]);
        putchar('\n');
    }
    free(table->rows);
}

bool summary_print(const struct case_list *list, const unsigned char *outcomes)
{
    struct table words = {0}, kernels = {0}, kinds = {0}, types = {0}, suites = {0};
    struct row all = {0};
    for (int i = 0; i < list->count; i++) {
        const struct step *step = &list->items[i].step;
        const enum outcome outcome = outcomes[i];
        if (outcome == OUTCOME_NONE)
            continue;
        const bool tf32 = step->problem.precision == GEMMD_PRECISION_TF32;
        char type[32];
        snprintf(type, sizeof type, "%s%s", dtype_name(step->problem.operands[OPERAND_A].type),
                 tf32 ? " as tf32" : "");
        tally_words(&words, step->choice.kernel, outcome, i);
        tally(&kernels, step->choice.kernel, outcome, i);
        tally(&kinds, kind_of(&step->choice).text, outcome, i);
        tally(&types, type, outcome, i);
        tally(&suites, list->items[i].suite, outcome, i);
        all.counts[outcome]++;
    }
    print_table(&kernels, "kernel", true);
    print_table(&words, "word", true);
    print_table(&types, "type", false);
    print_table(&kinds, "family", false);
    print_table(&suites, "suite", false);
    printf("total: %d passed, %d failed, %d skipped, on %d kernels\n", all.counts[OUTCOME_PASSED],
           failures(&all), all.counts[OUTCOME_SKIPPED], kernels.count);
    return all.counts[OUTCOME_PASSED] && !failures(&all) && !all.counts[OUTCOME_SKIPPED];
}
