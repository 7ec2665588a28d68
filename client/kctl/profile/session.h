/* What `kctl profile` and `kctl tune` share. They launch served plans in kctl's own CUDA context, so a worker
 * only ever plans for them.
 *
 * An entry is a JSON object for one way to compute a problem: the daemon's description of a candidate
 * (kernel, slices, raster, swizzle, tile and so on), to which racing adds status, reason and microseconds. */
#ifndef GEMMD_KCTL_SESSION_H
#define GEMMD_KCTL_SESSION_H

#include "client/kctl/check/generate.h"
#include "client/kctl/cli/daemon.h"
#include "kernels/launch/timing.h"

/* Start from all zeros, and close it after a failure too. */
struct session {
    const struct call *call;
    gemmd_client *client;
    gemmd_connection_info connection;
    struct channel worker;
    bool has_worker;

    struct distribution distribution;
    bool verifying, timing;
    int max_sms;
    struct timing_rules rules;

    CUdevice device;
    CUcontext context;
    CUstream stream;
    int l2_bytes;
};

extern const struct flag session_flags[];

gemmd_status session_open(const struct call *call, struct session *session);
void session_close(struct session *session);

/* An array of entries, some with a "refusal". `model` may be NULL; it receives the cost model's own choice.
 */
gemmd_status session_candidates(struct session *session, const struct problem *problem, json_t **entries,
                                json_t **model);

/* `names` is an object whose keys are kernels: note some, then have the daemon compile them all in parallel.
 */
void session_note_kernels(const json_t *entries, json_t *names);
gemmd_status session_compile(struct session *session, json_t *names);

/* Verifies and times the entries on generated operands, and sorts them, fastest first. A wrong or refused
 * entry is no failure of the race. A status is "passed", "not_verified", "incorrect", "refused" or "failed".
 */
gemmd_status session_race(struct session *session, const struct problem *problem, json_t *entries);

struct preference entry_preference(const json_t *entry);
bool entry_has_run(const json_t *entry);
void entry_set_status(json_t *entry, const char *status, const char *reason);
/* Sorts by a number that is a field; entries without it go last. */
void entries_sort(json_t *entries, const char *key, bool descending);

/* Bytes that a product must read and write. */
double problem_traffic(const struct problem *problem);

#endif
