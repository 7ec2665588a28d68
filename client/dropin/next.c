/* A preloaded name hides every other definition from every object in the process, so this file repeats the
 * dynamic linker's search without it. The linker looks in the global scope: the program, its libraries and
 * whatever had been opened with RTLD_GLOBAL. It then looks in the local scope: the object that was given to
 * dlopen, here called the root, and all that the root needs. Two plug-ins may thus reach different libraries
 * under one name, even with different integer widths.
 *
 * The answer is kept for each calling object, by its path. An address would not do, because the next plug-in
 * is often loaded where a closed one was.
 *
 * After a tail call, the return address is in the wrong object. So where libraries may differ in their
 * traits, a call that is not seen to be direct gets a rival too, if one is loaded. */
#include "client/dropin/next.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/dropin/call_site.h"

enum { SITES = 61 };

struct next_binding {
    struct next_binding *older;
    struct next_target target;
    unsigned long long loads; /* not 0 for a guess, which holds until another object is loaded */
    bool is_direct;
    const void *_Atomic sites[SITES]; /* return addresses that are known to be of this kind */
    char caller[];
};

#if __GLIBC_PREREQ(2, 35)
/* dladdr takes a lock and reads a symbol table; this takes nanoseconds. glibc 2.34 lacks it. */
static __typeof__(_dl_find_object) *_Atomic find_object;

__attribute__((constructor)) static void look_up_find_object(void)
{
    find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
}
#endif

const char *next_object_path(const void *address)
{
#if __GLIBC_PREREQ(2, 35)
    struct dl_find_object found;
    if (find_object)
        return find_object((void *)address, &found) == 0 ? found.dlfo_link_map->l_name : "";
#endif
    Dl_info info;
    struct link_map *map;
    return dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP) ? map->l_name : "";
}

/* ---- The list of loaded objects. dlopen may not be called during a walk, so paths are copied out. ---- */

struct walk {
    const char *subject;
    int position;
    bool has_loader;
    char *found; /* of PATH_MAX bytes */
};

static int copy_path_at(struct dl_phdr_info *object, size_t size, void *context)
{
    struct walk *walk = context;
    (void)size;
    return walk->position-- == 0 && snprintf(walk->found, PATH_MAX, "%s", object->dlpi_name) >= 0;
}

static int count_until_subject(struct dl_phdr_info *object, size_t size, void *context)
{
    struct walk *walk = context;
    (void)size;
    walk->position++;
    return strcmp(object->dlpi_name, walk->subject) == 0;
}

static int load_order(const char *path)
{
    struct walk walk = {.subject = path};
    dl_iterate_phdr(count_until_subject, &walk);
    return walk.position;
}

/* One of an object's tables, or NULL. The linker has relocated some of the entries, and not others. */
static const void *table_of(const ElfW(Dyn) * dynamic, uintptr_t base, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return (const void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
    return NULL;
}

static bool needs(const struct dl_phdr_info *object, const char *path)
{
    const ElfW(Dyn) *dynamic = NULL;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
            dynamic = (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
    const char *strings = table_of(dynamic, object->dlpi_addr, DT_STRTAB);
    for (const ElfW(Dyn) *entry = dynamic; strings && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED && strcmp(basename(strings + entry->d_un.d_val), basename(path)) == 0)
            return true;
    return false;
}

enum { SUBJECT_REACHED = 1, NAMESAKE_REACHED };

/* An object was loaded for the first one before it that needs it, unless a namesake met that need. */
static int copy_loader(struct dl_phdr_info *object, size_t size, void *context)
{
    struct walk *walk = context;
    (void)size;
    if (strcmp(basename(object->dlpi_name), basename(walk->subject)) == 0)
        return strcmp(object->dlpi_name, walk->subject) == 0 ? SUBJECT_REACHED : NAMESAKE_REACHED;
    if (!walk->has_loader && needs(object, walk->subject)) {
        snprintf(walk->found, PATH_MAX, "%s", object->dlpi_name);
        walk->has_loader = true;
    }
    return 0;
}

/* Empty for the program and the libraries that it was linked with. */
static void find_root(const char *path, char root[PATH_MAX])
{
    char loader[PATH_MAX];
    for (snprintf(root, PATH_MAX, "%s", path); root[0]; memcpy(root, loader, PATH_MAX)) {
        struct walk walk = {.subject = root, .found = loader};
        if (dl_iterate_phdr(copy_loader, &walk) != SUBJECT_REACHED || !walk.has_loader)
            break;
    }
}

/* ---- Symbol versions. cuBLAS's keep a caller of one major version from another that is also loaded. ---- */

static const void *table_in(const char *path, ElfW(Sxword) tag)
{
    void *object = dlopen(path[0] ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *map;
    if (!object)
        return NULL;
    const void *table =
        dlinfo(object, RTLD_DI_LINKMAP, &map) == 0 ? table_of(map->l_ld, map->l_addr, tag) : NULL;
    dlclose(object);
    return table;
}

static const char *version_named(const ElfW(Verneed) * file, ElfW(Half) number, const char *strings)
{
    for (;; file = (const void *)((const char *)file + file->vn_next)) {
        const ElfW(Vernaux) *version = (const void *)((const char *)file + file->vn_aux);
        for (int i = 0; i < file->vn_cnt;
             i++, version = (const void *)((const char *)version + version->vna_next))
            if (version->vna_other == number)
                return strings + version->vna_name;
        if (!file->vn_next)
            return NULL;
    }
}

/* The version of `name` that the caller was linked against, or NULL. */
static const char *version_needed(const char *caller, const char *name)
{
    const ElfW(Sym) *symbols = table_in(caller, DT_SYMTAB);
    const ElfW(Half) *versions = table_in(caller, DT_VERSYM);
    const ElfW(Verneed) *files = table_in(caller, DT_VERNEED);
    const char *strings = table_in(caller, DT_STRTAB);
    const uint32_t *hash = table_in(caller, DT_HASH);
    /* The second word of either hash table is a count of leading symbols that covers the imported ones. */
    if (!symbols || !versions || !files || !strings || (!hash && !(hash = table_in(caller, DT_GNU_HASH))))
        return NULL;
    for (uint32_t i = 1; i < hash[1]; i++)
        if (strcmp(strings + symbols[i].st_name, name) == 0)
            return version_named(files, versions[i], strings);
    return NULL;
}

/* A library that defines no versions meets a need for any. */
static void *match_version(void *function, const char *caller, const char *root, const char *name)
{
    const char *version =
        function && table_in(next_object_path(function), DT_VERDEF) ? version_needed(caller, name) : NULL;
    if (!version)
        return function;
    void *matching = dlvsym(RTLD_NEXT, name, version);
    void *scope = matching || !root[0] ? NULL : dlopen(root, RTLD_LAZY | RTLD_NOLOAD);
    if (scope) {
        matching = dlvsym(scope, name, version);
        dlclose(scope);
    }
    return matching ? matching : function;
}

/* ---- Searching ---- */

static void *find_in_scope(const char *root, const char *name)
{
    void *scope = root[0] ? dlopen(root, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!scope)
        return NULL;
    void *function = dlsym(scope, name);
    dlclose(scope);
    static const char in_this_library = 0;
    return next_object_path(function) == next_object_path(&in_this_library) ? NULL : function;
}

void *next_beside(const void *function, const char *name)
{
    return find_in_scope(next_object_path(function), name);
}

static void *find_for(const char *caller, const char *name)
{
    char path[PATH_MAX];
    find_root(caller, path);
    void *function = dlsym(RTLD_NEXT, name), *local = find_in_scope(path, name);
    /* A library that became global after the root was bound changed nothing for the root. */
    if (local && (!function || load_order(next_object_path(function)) > load_order(path)))
        function = local;
    return match_version(function, caller, path, name);
}

/* The library is never closed. */
static int adopt(const struct next_symbol *symbol, void *function)
{
    dlopen(next_object_path(function), RTLD_LAZY | RTLD_NOLOAD);
    return symbol->inspect ? symbol->inspect(symbol, function) : 0;
}

/* Finds a rival for the target, and first the target itself for a caller that links no such library. That
 * caller came by a pointer, as ctypes and Cython modules do, or by a tail call. */
static struct next_target guess(const struct next_symbol *symbol, struct next_target target)
{
    char path[PATH_MAX];
    for (int position = 1; !target.rival && (!target.function || symbol->deciding_traits); position++) {
        if (!dl_iterate_phdr(copy_path_at, &(struct walk){.position = position, .found = path}))
            break;
        void *function = find_in_scope(path, symbol->name);
        if (!function || function == target.function)
            continue;
        const int traits = adopt(symbol, function);
        if (!target.function)
            target = (struct next_target){.function = function, .traits = traits};
        else if ((traits ^ target.traits) & symbol->deciding_traits)
            target = (struct next_target){target.function, target.traits, function, traits};
    }
    return target;
}

static int copy_loads(struct dl_phdr_info *object, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return 1;
}

static unsigned long long count_loads(void)
{
    unsigned long long loads = 0;
    dl_iterate_phdr(copy_loads, &loads);
    return loads;
}

static struct next_binding *remember(struct next_symbol *symbol, const char *caller, bool is_direct,
                                     struct next_target target, unsigned long long loads)
{
    struct next_binding *binding = calloc(1, sizeof *binding + strlen(caller) + 1);
    if (!binding)
        return NULL;
    memcpy(binding->caller, caller, strlen(caller) + 1);
    binding->target = target;
    binding->loads = loads;
    binding->is_direct = is_direct;
    binding->older = symbol->bindings;
    while (!atomic_compare_exchange_weak(&symbol->bindings, &binding->older, binding))
        continue;
    return binding;
}

static bool holds_for(const struct next_binding *binding, const char *caller)
{
    return strcmp(binding->caller, caller) == 0 && (!binding->loads || binding->loads == count_loads());
}

static void note_site(struct next_binding *binding, const void *site)
{
    if (binding)
        binding->sites[(uintptr_t)site % SITES] = site;
}

__attribute__((noinline)) static struct next_target bind_site(struct next_symbol *symbol, const char *caller,
                                                              const void *site)
{
    const bool is_direct = !symbol->deciding_traits || call_site_is_direct(site);
    for (struct next_binding *binding = symbol->bindings; binding; binding = binding->older)
        if (binding->is_direct == is_direct && holds_for(binding, caller)) {
            note_site(binding, site);
            return binding->target;
        }
    const int program_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    struct next_target target = {.function = find_for(caller, symbol->name)};
    const bool guesses = !target.function || !is_direct;
    const unsigned long long loads = guesses && symbol->deciding_traits ? count_loads() : 0;
    if (target.function)
        target.traits = adopt(symbol, target.function);
    if (guesses)
        target = guess(symbol, target);
    note_site(remember(symbol, caller, is_direct, target, loads), site);
    dlerror(); /* failed look-ups are not the program's */
    pthread_setcancelstate(cancel_state, NULL);
    errno = program_errno;
    return target;
}

struct next_target next_find(struct next_symbol *symbol, const void *caller)
{
    const char *path = next_object_path(caller);
    for (const struct next_binding *binding = symbol->bindings; binding; binding = binding->older)
        if ((!symbol->deciding_traits || binding->sites[(uintptr_t)caller % SITES] == caller) &&
            holds_for(binding, path))
            return binding->target;
    return bind_site(symbol, path, caller);
}
