/* Polling that yields the core every few microseconds, since the thread that it waits for may need it. */
#pragma once

#include <stdbool.h>

/* Times are clock_us's. */
struct spin {
    double until, yield_at; /* DEADLINE_NONE for never */
    double longest_yield;
};

struct spin spin_until(double until);
/* Call between looks. False once the time is up. */
bool spin_again(struct spin *spin);
/* Has the kernel move this thread to another of its cores, and leaves its affinity as it was. False if it has
 * no other, or is under a filter of system calls. */
bool leave_core(void);
/* How many cores this process may run on. */
int usable_cores(void);
