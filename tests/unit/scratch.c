#include "tests/unit/scratch.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char origin[PATH_MAX], folder[PATH_MAX];

int scratch_enter(void **state)
{
    (void)state;
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/gemmd-unit-XXXXXX",
             temporary && temporary[0] == '/' ? temporary : "/tmp");
    return getcwd(origin, sizeof origin) && mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *position)
{
    (void)file, (void)kind, (void)position;
    return remove(path);
}

int scratch_leave(void **state)
{
    (void)state;
    return chdir(origin) == 0 ? nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS) : -1;
}

void scratch_write(const char *path, const char *text)
{
    char parent[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0);
    assert_true(file && fclose(file) == 0);
}

char *scratch_read(const char *path, size_t *bytes)
{
    struct stat facts = {0};
    assert_int_equal(stat(path, &facts), 0);
    char *content = calloc((size_t)facts.st_size + 1, 1);
    FILE *file = fopen(path, "r");
    *bytes = content && file ? fread(content, 1, (size_t)facts.st_size, file) : 0;
    assert_true(file && fclose(file) == 0);
    return content;
}
