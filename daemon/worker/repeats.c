#include "daemon/worker/repeats.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/worker/session.h"

enum { SLOTS = 256, REQUEST_BYTES_MAX = 512 };

/* Its regions and tensors are not held: the era says that the connection's handles still hold them. */
static struct repeat {
    uint64_t era;
    size_t size;
    char bytes[REQUEST_BYTES_MAX];
    struct source sources[OPERAND_COUNT];
    struct problem problem, part;
    struct preference preference;
    struct cut cut;
    const struct tensor *weights;
} repeats[SLOTS];

struct key {
    const char *bytes;
    size_t size;
};

/* The key is all that follows the id, so a request whose id does not come first has no slot. */
static struct repeat *slot_of(const struct job *job, struct key *key)
{
    const msgpack_object_map *map = &job->request->via.map;
    if (map->size < 2 || !value_is(&map->ptr[0].key, "id") || map->ptr[1].key.type != MSGPACK_OBJECT_STR ||
        job->body_size > REQUEST_BYTES_MAX)
        return NULL;
    key->bytes = map->ptr[1].key.via.str.ptr - 1; /* with its length */
    key->size = job->body_size - (size_t)(key->bytes - job->request_body);
    return &repeats[XXH3_64bits_withSeed(key->bytes, key->size, job->session->era) % SLOTS];
}

bool repeats_recall(struct job *job)
{
    struct key key;
    const struct repeat *repeat = slot_of(job, &key);
    if (!repeat || repeat->era != job->session->era || repeat->size != key.size ||
        memcmp(repeat->bytes, key.bytes, key.size) != 0)
        return false;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        job->sources[id] = source_hold(&repeat->sources[id]);
    job->problem = repeat->problem;
    job->part = repeat->part;
    job->preference = repeat->preference;
    job->cut = repeat->cut;
    job->weights = repeat->weights;
    job->quick = true;
    return true;
}

void repeats_remember(const struct job *job)
{
    struct key key;
    struct repeat *repeat = job->quick ? slot_of(job, &key) : NULL;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (id != OPERAND_D && job->sources[id].kind == PLACE_INLINE)
            return;
    if (!repeat)
        return;
    *repeat = (struct repeat){.era = job->session->era,
                              .size = key.size,
                              .problem = job->problem,
                              .part = job->part,
                              .preference = job->preference,
                              .cut = job->cut,
                              .weights = job->weights};
    memcpy(repeat->bytes, key.bytes, key.size);
    memcpy(repeat->sources, job->sources, sizeof repeat->sources);
}

void repeats_forget(struct session *session)
{
    static uint64_t eras;
    session->era = ++eras;
}
