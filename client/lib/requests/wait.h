/* Waiting for a request, while moving all of the client's requests along. Waking from a sleep costs as much
 * as a small product, so a lone request is polled for first, as long as recent requests have been quick. */
#pragma once

#include "client/lib/requests/client.h"

/* Sends what can be sent at once. But if only releases are left, which no later call may come for, it waits
 * until the socket has taken them, unless the worker falls silent for a second. */
void client_advance(gemmd_client *client);
/* Waits for a connection, if there is none. */
gemmd_status client_connect(gemmd_client *client);
/* Gives the lock up while it sleeps. False if the request is still pending at the deadline. */
bool request_await(gemmd_request *request, double deadline);
/* Frees a request that has ended, and gives its status, message and result. */
gemmd_status request_collect(gemmd_request *request, gemmd_result *result);
/* Frees a request. It returns at once, unless the worker writes D directly and has yet to say that it has
 * stopped. */
void request_cancel(gemmd_request *request);
/* Enqueues the request, waits for it, and collects it. */
gemmd_status request_run(gemmd_request *request, gemmd_result *result);
/* The same in two halves, between which the caller may give up the lock and work. */
void request_start(gemmd_request *request);
gemmd_status request_finish(gemmd_request *request, gemmd_result *result);
