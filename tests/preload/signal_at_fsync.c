/* Raises the signal numbered SIGNAL_AT_FSYNC when a file is written, but does not yet have its name. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((visibility("default"))) int fsync(int fd)
{
    const char *number = getenv("SIGNAL_AT_FSYNC");
    (void)fd;
    return number ? raise((int)strtol(number, NULL, 10)) : 0;
}
