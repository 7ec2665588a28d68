/* An NVRTC that hands every call to a real one, the file `real` in its own folder, but misbehaves as the
 * file `behaviour` there says: "build 61", "option --gpu-architecture=sm_52", "crash" or "hang". Each compile
 * adds a byte to `compiles`, and each that hangs adds one to `hangs` too. */
#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *beside(const char *name)
{
    static char path[PATH_MAX];
    Dl_info self;
    if (!dladdr(path, &self))
        abort();
    snprintf(path, sizeof path, "%.*s/%s", (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
             self.dli_fname, name);
    return path;
}

/* What follows the word, or NULL if the behaviour is another. */
static const char *behaviour(const char *word)
{
    static char line[128];
    FILE *file = fopen(beside("behaviour"), "re");
    const int matches = file && fgets(line, sizeof line, file) && strncmp(line, word, strlen(word)) == 0;
    if (file)
        fclose(file);
    return matches ? line + strlen(word) : NULL;
}

static void *real(const char *function)
{
    static void *library;
    if (!library && !(library = dlopen(beside("real"), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)))
        abort();
    return dlsym(library, function);
}

#define REAL(function) ((__typeof__(&(function)))real(#function))
#define FORWARD_1(function)           \
    int function(void *first)         \
    {                                 \
        return REAL(function)(first); \
    }
#define FORWARD_2(function)                   \
    int function(void *first, void *second)   \
    {                                         \
        return REAL(function)(first, second); \
    }

FORWARD_1(nvrtcGetNumSupportedArchs)
FORWARD_1(nvrtcGetSupportedArchs)
FORWARD_1(nvrtcDestroyProgram)
FORWARD_2(nvrtcVersion)
FORWARD_2(nvrtcGetCUBINSize)
FORWARD_2(nvrtcGetCUBIN)
FORWARD_2(nvrtcGetPTXSize)
FORWARD_2(nvrtcGetPTX)
FORWARD_2(nvrtcGetProgramLogSize)
FORWARD_2(nvrtcGetProgramLog)

const char *nvrtcGetErrorString(int result)
{
    return REAL(nvrtcGetErrorString)(result);
}

int nvrtcCreateProgram(void *program, const char *text, const char *name, int count, void *texts, void *names)
{
    const char *build = behaviour("build ");
    char *altered = NULL;
    if (build && asprintf(&altered, "#undef __CUDACC_VER_BUILD__\n#define __CUDACC_VER_BUILD__ %s\n%s", build,
                          text) < 0)
        abort();
    const int result = REAL(nvrtcCreateProgram)(program, build ? altered : text, name, count, texts, names);
    free(altered);
    return result;
}

static void tally(const char *name)
{
    FILE *file = fopen(beside(name), "ae");
    if (!file || fputc('.', file) < 0 || fclose(file) != 0)
        abort();
}

int nvrtcCompileProgram(void *program, int count, const char **options)
{
    tally("compiles");
    if (behaviour("crash"))
        raise(SIGKILL);
    if (behaviour("hang"))
        tally("hangs");
    while (behaviour("hang"))
        usleep(10000);
    const char *option = behaviour("option ");
    for (int i = 0; option && i < count; i++)
        if (strncmp(options[i], option, strcspn(option, "=")) == 0)
            options[i] = option;
    return REAL(nvrtcCompileProgram)(program, count, options);
}
