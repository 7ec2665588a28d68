#include "client/kctl/formats/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/count.h"
#include "proto/error.h"

static gemmd_status cannot_read(const char *path)
{
    return FAIL(GEMMD_ERROR_INVALID, "cannot read %s: %s", path, strerror(errno));
}

static gemmd_status too_large(const char *path, size_t limit)
{
    return FAIL(GEMMD_ERROR_LIMIT, "%s is larger than the limit of %zu MiB", path, limit >> 20);
}

static gemmd_status read_stream(int descriptor, const char *path, size_t limit, struct file_bytes *file)
{
    for (size_t capacity = 0;;) {
        if (file->size == capacity) {
            capacity = capacity ? 2 * capacity : 1 << 16;
            unsigned char *grown = realloc((void *)file->data, capacity);
            if (!grown)
                return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory to read %s", path);
            file->data = grown;
        }
        const ssize_t count = read(descriptor, (void *)(file->data + file->size), capacity - file->size);
        if (count <= 0)
            return count == 0 ? GEMMD_OK : cannot_read(path);
        file->size += (size_t)count;
        if (file->size > limit)
            return too_large(path, limit);
    }
}

static gemmd_status load(int descriptor, const char *path, size_t limit, struct file_bytes *file)
{
    struct stat about;
    if (fstat(descriptor, &about) != 0)
        return cannot_read(path);
    if (!S_ISREG(about.st_mode) || about.st_size == 0)
        return read_stream(descriptor, path, limit, file);
    if ((size_t)about.st_size > limit)
        return too_large(path, limit);
    const void *data = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED)
        return read_stream(descriptor, path, limit, file);
    *file = (struct file_bytes){data, (size_t)about.st_size, true};
    return GEMMD_OK;
}

gemmd_status file_load(const char *path, size_t limit, struct file_bytes *file)
{
    *file = (struct file_bytes){0};
    const int descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return cannot_read(path);
    const gemmd_status status = load(descriptor, path, limit, file);
    close(descriptor);
    if (status != GEMMD_OK)
        file_release(file);
    return status;
}

void file_release(struct file_bytes *file)
{
    if (file->mapped)
        munmap((void *)file->data, file->size);
    else
        free((void *)file->data);
    *file = (struct file_bytes){0};
}

static mode_t new_file_mode(void)
{
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* The temporary file that is being written; there is one at a time. */
static const char *_Atomic unfinished;

static void remove_unfinished(int number)
{
    const char *name = unfinished;
    if (name)
        unlink(name);
    (void)raise(number); /* its default action is back, and ends the process once this returns */
}

/* As mkostemp, for a file that goes away if a signal ends the process. */
static int create_unfinished(char *name)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
    struct sigaction removal = {.sa_handler = remove_unfinished, .sa_flags = SA_RESETHAND}, before;
    sigset_t mask;
    sigfillset(&removal.sa_mask);
    pthread_sigmask(SIG_BLOCK, &removal.sa_mask, &mask);
    for (size_t index = 0; index < COUNT(fatal); index++)
        if (sigaction(fatal[index], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(fatal[index], &removal, NULL);
    const int descriptor = mkostemp(name, O_CLOEXEC);
    unfinished = descriptor < 0 ? NULL : name;
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return descriptor;
}

static void forget_temporary(struct file_output *output)
{
    unfinished = NULL;
    free(output->temporary);
    output->temporary = NULL;
}

static void file_discard(struct file_output *output)
{
    if (output->stream)
        (void)fclose(output->stream);
    if (output->temporary)
        unlink(output->temporary);
    forget_temporary(output);
    free(output->path);
    *output = (struct file_output){0};
}

static FILE *open_beside(struct file_output *output, mode_t mode)
{
    char *name;
    if (asprintf(&name, "%s.XXXXXX", output->path) < 0)
        return NULL;
    const int descriptor = create_unfinished(name);
    if (descriptor < 0) {
        free(name);
        return NULL;
    }
    output->temporary = name;
    (void)fchmod(descriptor, mode); /* some file systems have no modes */
    FILE *stream = fdopen(descriptor, "wb");
    if (!stream)
        close(descriptor);
    return stream;
}

static gemmd_status open_standard_output(struct file_output *output)
{
    *output = (struct file_output){.stream = fdopen(dup(STDOUT_FILENO), "wb"), .path = strdup("the output")};
    if (output->stream && output->path)
        return GEMMD_OK;
    error_format("cannot write the output: %s", strerror(errno));
    file_discard(output);
    return GEMMD_ERROR_SYSTEM;
}

gemmd_status file_create(const char *path, struct file_output *output)
{
    if (strcmp(path, "-") == 0)
        return open_standard_output(output);
    struct stat about;
    const bool exists = stat(path, &about) == 0;
    const bool regular = exists && S_ISREG(about.st_mode);
    /* Replacing the target keeps a symbolic link a link. */
    *output = (struct file_output){.path = regular ? realpath(path, NULL) : strdup(path)};
    if (output->path && exists && !regular)
        output->stream = fopen(path, "wbe");
    else if (output->path && (!exists || access(path, W_OK) == 0))
        output->stream = open_beside(output, exists ? about.st_mode & 0777 : new_file_mode());
    if (output->stream)
        return GEMMD_OK;
    error_format("cannot write %s: %s", path, strerror(errno));
    file_discard(output);
    return GEMMD_ERROR_INVALID;
}

gemmd_status file_commit(struct file_output *output)
{
    bool good = fflush(output->stream) == 0 && !ferror(output->stream);
    if (good && output->temporary)
        good = fsync(fileno(output->stream)) == 0 && rename(output->temporary, output->path) == 0;
    if (good)
        forget_temporary(output);
    else
        error_format("cannot write %s: %s", output->path, strerror(errno));
    file_discard(output);
    return good ? GEMMD_OK : GEMMD_ERROR_SYSTEM;
}

gemmd_status file_check_creatable(const char *path)
{
    struct stat about;
    if (!*path)
        return FAIL(GEMMD_ERROR_INVALID, "the output's name is empty");
    if (stat(path, &about) == 0 && S_ISFIFO(about.st_mode))
        return GEMMD_OK; /* its reader would take the close for the end */
    struct file_output output;
    TRY(file_create(path, &output));
    file_discard(&output);
    return GEMMD_OK;
}
