#include "tests/gpu/harness/resume.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/harness/session.h"
#include "tests/gpu/harness/store.h"

enum { CHILDREN_MAX = 64 };

int resume_until_done(int (*work)(void), struct progress *progress)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    store_open();
    for (int children = 0; children < CHILDREN_MAX; children++) {
        int status = 0;
        const pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            _exit(work());
        }
        if (child < 0 || waitpid(child, &status, 0) < 0)
            must(FAIL(GEMMD_ERROR_SYSTEM, "cannot run a child: %m"));
        if (WIFEXITED(status) && WEXITSTATUS(status) != EXIT_REPLACE_ME)
            return WEXITSTATUS(status);
        progress->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        if (progress->signal && !progress->running)
            must(FAIL(GEMMD_ERROR_SYSTEM, "%s, before item %d began", strsignal(progress->signal),
                      progress->next));
    }
    fprintf(stderr, "error: gave up after %d crashes\n", CHILDREN_MAX);
    return 1;
}
