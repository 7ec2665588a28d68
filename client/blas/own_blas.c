#include "client/blas/own_blas.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

struct search {
    int skip;
    char path[PATH_MAX];
};

static bool is_ours(const void *address)
{
    static const char here = 0;
    Dl_info ours, theirs;
    return dladdr(&here, &ours) && dladdr(address, &theirs) && ours.dli_fbase == theirs.dli_fbase;
}

/* A library that has the routine is left open, so that the address stays good. */
static void *find_in(const char *path, int flags, const char *name)
{
    void *library = dlopen(path, RTLD_LAZY | flags);
    void *routine = library ? dlsym(library, name) : NULL;
    if (routine && !is_ours(routine))
        return routine;
    if (library)
        dlclose(library);
    return NULL;
}

/* Only copies the name, because dlopen may not be called under dl_iterate_phdr's lock. */
static int take_path(struct dl_phdr_info *info, size_t size, void *context)
{
    struct search *search = context;
    (void)size;
    if (search->skip-- > 0)
        return 0;
    snprintf(search->path, sizeof search->path, "%s", info->dlpi_name);
    return 1;
}

/* RTLD_NEXT does not see a library that was loaded privately, as Python loads NumPy's. */
static void *find_loaded(const char *name)
{
    void *routine = NULL;
    struct search search;
    for (int index = 1; !routine; index++) {
        search.skip = index;
        if (!dl_iterate_phdr(take_path, &search))
            break;
        routine = find_in(search.path, RTLD_NOLOAD, name);
    }
    return routine;
}

void *own_blas_find(const char *name)
{
    static const char *const installed[] = {"libblas.so.3", "libopenblas.so.0", "libopenblas64_.so.0"};
    void *routine = dlsym(RTLD_NEXT, name);
    if (!routine)
        routine = find_loaded(name);
    for (size_t i = 0; !routine && i < sizeof installed / sizeof *installed; i++)
        routine = find_in(installed[i], RTLD_LOCAL, name);
    if (routine)
        return routine;
    fprintf(stderr, "gemmd: no BLAS library has %s; link the program with one, or install OpenBLAS\n", name);
    abort();
}
