/* The parts of a gemmd_client. Its monitor's lock guards all but `plans`, and the functions of this folder
 * expect that lock to be held.
 *
 * The library has no thread for requests. Whichever thread is in a call sends, receives and copies for all of
 * them. */
#pragma once

#include "client/lib/plans/channels.h"
#include "client/lib/requests/mailbox.h"
#include "client/lib/requests/notifier.h"
#include "client/lib/requests/staging.h"

struct gemmd_client {
    LIST_ENTRY(gemmd_client) link;
    struct monitor monitor;
    struct connection connection;
    struct regions regions;
    struct queue queue;
    struct notifier notifier;
    struct staging staging;
    struct client_mailbox mailbox;
    struct plan_channels plans;
    LIST_HEAD(, gemmd_tensor) tensors;
    struct {
        bool pays;          /* the last wait was short */
        double yield_after; /* clock_us until which polling keeps the core */
        double move_after;  /* clock_us until which it stays on the worker's core */
    } polling;
    char compiling[KERNEL_NAME_MAX]; /* a kernel that on_compile has yet to be told of */
    bool stalled; /* releases do not wait for the worker until it has been heard from again */
};

static inline gemmd_client *client_of(const gemmd_request *request)
{
    return (gemmd_client *)((char *)request->queue - offsetof(gemmd_client, queue));
}

gemmd_client *client_new(void); /* with no connection; needs no lock. NULL when memory has run out. */
/* These also call guest_enter and guest_leave. */
void client_lock(gemmd_client *client);
void client_unlock(gemmd_client *client);
void client_free(gemmd_client *client); /* needs no lock. The tensors are the caller's to free first. */
/* Goes as far towards a connection as it can without blocking. `connection.number` shows whether there is
 * one. */
gemmd_status client_connect_step(gemmd_client *client);
/* Takes over an open channel. The client has none. */
void client_adopt(gemmd_client *client, const struct channel *channel);
void client_disconnect(gemmd_client *client);
