#include "daemon/worker/device/tunings.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/log.h"

struct tunings {
    void *tree; /* of struct link_tuning, which starts with its key */
    uint64_t version;
    int holders; /* being current or incoming counts as one */
};

static struct tunings *current, *incoming, **edited = &current;
static uint64_t versions;

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

struct tunings *tunings_current(void)
{
    return current;
}

struct tunings *tunings_hold(void)
{
    if (current)
        current->holders++;
    return current;
}

void tunings_release(struct tunings *set)
{
    if (!set || --set->holders)
        return;
    tdestroy(set->tree, free);
    free(set);
}

uint64_t tunings_version(const struct tunings *set)
{
    return set ? set->version : 0;
}

const struct preference *tunings_find(const struct tunings *set, const char *key)
{
    struct link_tuning **node = set ? tfind(key, &set->tree, compare) : NULL;
    return node ? &(*node)->choice : NULL;
}

static void insert(const struct link_tuning *tuning)
{
    struct link_tuning *copy = *edited ? malloc(sizeof *copy) : NULL, **node = NULL;
    if (copy) {
        *copy = *tuning;
        node = tsearch(copy, &(*edited)->tree, compare);
        (*edited)->version = ++versions;
    }
    if (node)
        **node = *tuning;
    else
        log_warning("out of memory: the tuning for %s is not used", tuning->key);
    if (!node || *node != copy)
        free(copy);
}

static void insert_node(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        insert(*(const struct link_tuning *const *)node);
}

/* Leaves the old set to those who hold it. */
static void continue_in_copy(void)
{
    struct tunings *old = *edited;
    if ((*edited = calloc(1, sizeof **edited)))
        (*edited)->holders = 1;
    if (old)
        twalk(old->tree, insert_node);
    tunings_release(old);
}

void tunings_put(const struct link_tuning *tuning)
{
    if (!*edited || (*edited)->holders > 1)
        continue_in_copy();
    insert(tuning);
}

void tunings_begin_anew(void)
{
    edited = &incoming;
}

void tunings_replace(void)
{
    tunings_release(current);
    current = incoming;
    incoming = NULL;
    edited = &current;
}
