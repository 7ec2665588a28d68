/* The requests that put, open, read, list and remove tensors. */
#ifndef GEMMD_DAEMON_WORKER_STORAGE_H
#define GEMMD_DAEMON_WORKER_STORAGE_H

#include "daemon/worker/job.h"

gemmd_status storage_accept_put(struct job *job);
gemmd_status storage_accept_read(struct job *job);
void storage_start(struct job *job);

gemmd_status storage_open(struct job *job);
gemmd_status storage_release(struct job *job);
gemmd_status storage_remove(struct job *job);
gemmd_status storage_list(struct job *job);

/* Lets go of a tensor whose handle has been forgotten. */
void storage_close(struct session *session, struct tensor *tensor);

#endif
