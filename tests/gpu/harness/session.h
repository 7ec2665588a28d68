/* What the GPU test programs and benchmarks share: one GPU, one compiler and one stream, with no daemon. */
#ifndef GEMMD_TESTS_GPU_HARNESS_SESSION_H
#define GEMMD_TESTS_GPU_HARNESS_SESSION_H

#include <getopt.h>

#include "kernels/jit/nvrtc.h"
#include "kernels/launch/launch.h"
#include "tests/gpu/harness/program.h"

struct session_options {
    const char *target, *nvrtc, *cubins;
    int green_sms;
    int guard_bytes;
    bool fake;
};

struct session {
    struct session_options options;
    struct nvrtc *nvrtc;
    struct target target;
    struct gpu gpu;
    CUstream stream;
    char description[512]; /* the GPU, compiler and target */
};

extern struct session session;

/* For a program's getopt_long table, and its help. */
enum { OPTION_TARGET = 1000, OPTION_NVRTC, OPTION_CUBINS, OPTION_GREEN, OPTION_NO_GUARDS, OPTION_FAKE };
// clang-format off
#define SESSION_OPTIONS                                   \
    {"target", required_argument, NULL, OPTION_TARGET},   \
    {"nvrtc", required_argument, NULL, OPTION_NVRTC},     \
    {"cubins", required_argument, NULL, OPTION_CUBINS},   \
    {"green", required_argument, NULL, OPTION_GREEN},     \
    {"no-guards", no_argument, NULL, OPTION_NO_GUARDS},   \
    {"fake", no_argument, NULL, OPTION_FAKE}
// clang-format on
#define SESSION_HELP                                                                                 \
    "  --target ARCH    9.0a, 9.0, 8.0+PTX and so on; the default is the best for the GPU\n"         \
    "  --nvrtc PATH     the compiler\n"                                                              \
    "  --cubins DIR     keep compiled kernels here, for later runs; default GEMMD_TEST_CUBINS\n"     \
    "  --green SMS      run in a green context of this many SMs\n"                                   \
    "  --no-guards      end each buffer with its operand, so that compute-sanitizer sees overruns\n" \
    "  --fake           for the fake driver: compile nothing, and run the oracle on the host\n"

/* False if the option is not one of those. */
bool session_take_option(int option, const char *value);

gemmd_status session_open(void);
gemmd_status session_wait(void); /* for the stream */

#endif
