/* Copies between an operand and its packed form. Large ones are shared among a few threads. */
#ifndef GEMMD_CLIENT_LIB_COPY_H
#define GEMMD_CLIENT_LIB_COPY_H

#include "proto/request.h"

/* D goes from `packed` to `operand`, and the others from `operand` to `packed`. */
void copy_move(const struct move *move, char *operand, char *packed);
/* The threads do not survive a fork. */
void copy_forget_threads(void);
/* How many cores this process may run on. */
int usable_cores(void);

#endif
