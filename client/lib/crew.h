/* A few threads that share one large copy with its caller. They start on demand, and exit when idle. */
#ifndef GEMMD_CLIENT_LIB_CREW_H
#define GEMMD_CLIENT_LIB_CREW_H

#include <stdint.h>

typedef void crew_task(const void *context, int64_t from, int64_t to);

/* Calls `task` for ranges that together cover 0 to `bytes` once, and returns when all have ended. */
void crew_run(crew_task *task, const void *context, int64_t bytes);
/* The threads do not survive a fork. */
void crew_forget(void);

#endif
