/* Where NVRTC is looked for. Nothing here loads one. */
#include "kernels/jit/compilers.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "proto/count.h"
#include "proto/error.h"

#define LIBRARY "libnvrtc.so"
#define BUILTINS "libnvrtc-builtins.so"

struct search {
    struct compilers *found;
    bool named;  /* by the user, who is then trusted to know whose file it is */
    int matches; /* repeats included */
};

typedef void path_visitor(struct search *search, const char *path);

/* `folder` is plain text, and `pattern` a glob below it. */
static bool glob_below(const char *folder, size_t length, const char *pattern, glob_t *matches)
{
    char escaped[2 * PATH_MAX + NAME_MAX];
    size_t used = 0;
    if (length >= PATH_MAX)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (strchr("*?[\\", folder[i]))
            escaped[used++] = '\\';
        escaped[used++] = folder[i];
    }
    snprintf(escaped + used, sizeof escaped - used, "%s%s", pattern[0] ? "/" : "", pattern);
    return glob(escaped, 0, NULL, matches) == 0;
}

static void visit_below(struct search *search, const char *folder, const char *pattern, path_visitor *visit)
{
    glob_t matches;
    if (!glob_below(folder, strlen(folder), pattern, &matches))
        return;
    for (size_t i = 0; i < matches.gl_pathc; i++)
        visit(search, matches.gl_pathv[i]);
    globfree(&matches);
}

static uint64_t stamp_file(const char *path, uint64_t seed)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return seed;
    const int64_t facts[] = {(int64_t)file.st_ino, file.st_size,        file.st_mtim.tv_sec,
                             file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
    return XXH64(facts, sizeof facts, seed);
}

static bool glob_builtins(const char *library, glob_t *builtins)
{
    char real[PATH_MAX];
    return realpath(library, real) &&
           glob_below(real, (size_t)(strrchr(real, '/') - real), BUILTINS ".*", builtins);
}

uint64_t compiler_stamp(const char *path)
{
    uint64_t stamp = stamp_file(path, 0);
    glob_t builtins;
    if (glob_builtins(path, &builtins)) {
        for (size_t i = 0; i < builtins.gl_pathc; i++)
            stamp = stamp_file(builtins.gl_pathv[i], stamp);
        globfree(&builtins);
    }
    return stamp;
}

void compilers_check_files(struct compilers *compilers)
{
    for (int i = 0; i < compilers->count; i++) {
        struct compiler *compiler = &compilers->items[i];
        glob_t builtins;
        if (glob_builtins(compiler->path, &builtins)) {
            globfree(&builtins);
        } else if (!compiler->problem[0]) {
            error_format("%s cannot compile: there is no " BUILTINS " beside it", compiler->path);
            snprintf(compiler->problem, sizeof compiler->problem, "%s", error_message());
        }
    }
}

/* Links are kept, not resolved: an upgrade moves them, and is then noticed. */
static struct compiler *append(struct compilers *found, const char *path)
{
    if (found->count == COMPILERS_MAX)
        return NULL;
    struct compiler *compiler = &found->items[found->count++];
    *compiler = (struct compiler){0};
    char here[PATH_MAX] = "";
    const bool relative = path[0] != '/' && getcwd(here, sizeof here);
    if (snprintf(compiler->path, sizeof compiler->path, "%s%s%s", here, relative ? "/" : "", path) >=
        COMPILER_PATH_MAX)
        snprintf(compiler->problem, sizeof compiler->problem, "the path %.80s... is longer than %d bytes",
                 path, COMPILER_PATH_MAX - 1);
    return compiler;
}

/* Some searched places may lie in folders that anyone can write to. */
static bool has_trusted_owner(const struct stat *file)
{
    struct stat program;
    return file->st_uid == 0 || file->st_uid == geteuid() ||
           (stat("/proc/self/exe", &program) == 0 && file->st_uid == program.st_uid);
}

static void add_library(struct search *search, const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || !(search->named || has_trusted_owner(&file)))
        return;
    search->matches++;
    const uint64_t stamp = compiler_stamp(path);
    for (int i = 0; i < search->found->count; i++)
        if (search->found->items[i].stamp == stamp)
            return;
    struct compiler *compiler = append(search->found, path);
    if (compiler)
        compiler->stamp = stamp;
}

static void add_folder(struct search *search, const char *folder)
{
    const int before = search->matches;
    visit_below(search, folder, LIBRARY ".[0-9]*", add_library);
    if (search->matches == before && search->named)
        visit_below(search, folder, LIBRARY, add_library);
}

/* A folder of libraries, a toolkit, a conda prefix, a virtual environment or a folder of wheels. */
static void add_prefix(struct search *search, const char *prefix)
{
    static const char *const folders[] = {
        "", "lib64", "lib", "targets/*/lib", "nvidia/*/lib", "lib/python3*/*-packages/nvidia/*/lib"};
    for (size_t i = 0; i < COUNT(folders); i++)
        visit_below(search, prefix, folders[i], add_folder);
}

static void add_named(struct search *search, const char *path)
{
    const int before = search->matches;
    add_library(search, path);
    add_prefix(search, path);
    struct compiler *missing = search->matches == before ? append(search->found, path) : NULL;
    if (missing && !missing->problem[0])
        snprintf(missing->problem, sizeof missing->problem, "no NVRTC at %.600s: %s", path,
                 access(path, R_OK) == 0 ? "it holds no " LIBRARY : strerror(errno));
}

/* Returns how many paths the list, which may be NULL, held. */
static int visit_list(struct search *search, const char *list, path_visitor *visit)
{
    int count = 0;
    while (list && *(list += strspn(list, ": \t\r\n"))) {
        const size_t length = strcspn(list, ":");
        size_t kept = length;
        while (strchr(" \t\r\n", list[kept - 1]))
            kept--;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s", (int)kept, list);
        visit(search, path);
        list += length;
        count++;
    }
    return count;
}

/* Whatever its version, the loader's cache holds whole paths as C strings. */
static void search_loader_cache(struct search *search)
{
    FILE *cache = fopen("/etc/ld.so.cache", "re");
    if (!cache)
        return;
    char *text = NULL;
    size_t capacity = 0;
    while (getdelim(&text, &capacity, '\0', cache) > 0)
        if (text[0] == '/' && strstr(text, "/" LIBRARY "."))
            add_library(search, text);
    free(text);
    fclose(cache);
}

/* The program is PREFIX/bin/gemmd, where PREFIX is an installation, a Python package or a build folder. */
static void search_near_program(struct search *search)
{
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path))
        return;
    for (int level = 0; level < 3 && strrchr(path, '/'); level++) {
        *strrchr(path, '/') = '\0';
        if (level == 1)
            visit_below(search, path, "lib/gemmd/nvrtc", add_prefix);
    }
    visit_below(search, path, "nvidia/*/lib", add_folder);
    if (search->found->count == 0)
        visit_below(search, path, ".deps/nvrtc/*", add_prefix);
}

static void search_usual_places(struct search *search)
{
    static const char *const variables[] = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"};
    static const char *const prefixes[] = {"usr/local/cuda*", "opt/cuda*", "opt/conda", "usr/local", "usr"};
    static const char *const in_home[] = {".local", "miniconda3", "miniforge3", "anaconda3"};
    for (size_t i = 0; i < COUNT(variables); i++)
        visit_list(search, getenv(variables[i]), add_prefix);
    visit_list(search, getenv("LD_LIBRARY_PATH"), add_folder);
    for (size_t i = 0; i < COUNT(prefixes); i++)
        visit_below(search, "", prefixes[i], add_prefix);
    search_loader_cache(search);
    const char *home = getenv("HOME");
    for (size_t i = 0; home && i < COUNT(in_home); i++)
        visit_below(search, home, in_home[i], add_prefix);
    search_near_program(search);
}

void compilers_find(const char *named, struct compilers *found)
{
    found->count = 0;
    if (visit_list(&(struct search){.found = found, .named = true}, named, add_named) == 0)
        search_usual_places(&(struct search){.found = found});
}
