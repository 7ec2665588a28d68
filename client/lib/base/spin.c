#include "client/lib/base/spin.h"

#include <sched.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "proto/wire/wire.h"

enum { YIELD_US = 4 };

struct spin spin_until(double until)
{
    return (struct spin){.until = until, .yield_at = clock_us() + YIELD_US};
}

/* Leaves the core's units to its other hardware thread. */
static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

bool spin_again(struct spin *spin)
{
    const double now = clock_us();
    if (now >= spin->until)
        return false;
    if (now >= spin->yield_at) {
        sched_yield();
        const double back = clock_us();
        spin->longest_yield = MAX(spin->longest_yield, back - now);
        spin->yield_at = back + YIELD_US;
    }
    relax();
    return true;
}

/* A filter may kill the process for setting its affinity, as systemd's `~@resources` does. */
bool leave_core(void)
{
    cpu_set_t all, others;
    const int core = sched_getcpu();
    if (core < 0 || prctl(PR_GET_SECCOMP) > 0 || sched_getaffinity(0, sizeof all, &all) != 0)
        return false;
    others = all;
    CPU_CLR(core, &others);
    return sched_setaffinity(0, sizeof others, &others) == 0 && sched_setaffinity(0, sizeof all, &all) == 0;
}

int usable_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}
