/* The stored tunings, as the supervisor has sent them. A set never changes while somebody holds it. */
#pragma once

#include "daemon/common/link.h"

struct tunings;

/* Valid until the next change, unless it is held. NULL is the empty set. */
struct tunings *tunings_current(void);
struct tunings *tunings_hold(void);
void tunings_release(struct tunings *set);

/* Sets with one version have the same tunings, at the same addresses. */
uint64_t tunings_version(const struct tunings *set);
const struct preference *tunings_find(const struct tunings *set, const char *key);

void tunings_put(const struct link_tuning *tuning);
/* The tunings that are put between these two replace all others, at once. */
void tunings_begin_anew(void);
void tunings_replace(void);
