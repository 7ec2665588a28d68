#include "daemon/worker/device/cuda/cusolver.h"

#include <dlfcn.h>
#include <stdio.h>

#include "daemon/common/cusolver_files.h"
#include "daemon/common/log.h"
#include "proto/dtype.h"

struct cusolver cusolver;

static gemmd_status find(void *library, const char *name, void *function)
{
    *(void **)function = dlsym(library, name);
    return *(void **)function ? GEMMD_OK : FAIL(GEMMD_ERROR_UNSUPPORTED, "it has no %s", name);
}

static gemmd_status find_functions(void *library, gemmd_type type)
{
    char symbol[64];
#define FIND(name, real, complex, ...)                                                                      \
    snprintf(symbol, sizeof symbol, dtype_is_complex(type) ? (complex) : (real), "SDCZ"[type - GEMMD_F32]); \
    TRY(find(library, symbol, &cusolver.functions[type].name));
    CUSOLVER_FUNCTIONS(FIND) // NOLINT(bugprone-branch-clone): most names are the same for both
    return GEMMD_OK;
}

static gemmd_status create_handle(void *library, const char *create_name, const char *set_stream_name,
                                  void **handle)
{
    int (*create)(void **), (*set_stream)(void *, CUstream);
    TRY(find(library, create_name, &create));
    TRY(find(library, set_stream_name, &set_stream));
    int status = create(handle);
    if (status == 0)
        status = set_stream(*handle, cusolver.stream);
    return status == 0 ? GEMMD_OK
                       : FAIL(GEMMD_ERROR_UNSUPPORTED, "%s gives status %d; the driver may be too old for it",
                              create_name, status);
}

/* cuBLAS's functions are found through cuSOLVER's handle, so the two are of one release. */
static gemmd_status open_file(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "%s", dlerror());
    for (gemmd_type type = GEMMD_F32; type <= GEMMD_CF64; type++)
        TRY(find_functions(library, type));
    int (*create_options)(void **);
    TRY(find(library, "cusolverDnXgesvdp_bufferSize", &cusolver.gesvdp_bufferSize));
    TRY(find(library, "cusolverDnXgesvdp", &cusolver.gesvdp));
    *(void **)&cusolver.geev_bufferSize = dlsym(library, "cusolverDnXgeev_bufferSize");
    *(void **)&cusolver.geev = dlsym(library, "cusolverDnXgeev");
    TRY(find(library, "cusolverDnCreateParams", &create_options));
    if (create_options(&cusolver.options) != 0)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "cusolverDnCreateParams failed");
    TRY(create_handle(library, "cusolverDnCreate", "cusolverDnSetStream", &cusolver.solver));
    return create_handle(library, "cublasCreate_v2", "cublasSetStream_v2", &cusolver.blas);
}

static bool try_file(const char *path, void *context)
{
    (void)context;
    if (open_file(path) == GEMMD_OK) {
        log_info("LAPACK is %s", path);
        return true;
    }
    error_format("cannot use %s: %s", path, error_message());
    log_warning("%s", error_message());
    return false;
}

gemmd_status cusolver_open(void)
{
    /* The default priority is the least, so small products go first. */
    TRY(CUDA(cuStreamCreate, &cusolver.stream, CU_STREAM_NON_BLOCKING));
    error_format("no cuSOLVER was found: " CUSOLVER_REMEDY);
    return cusolver_files_visit(try_file, NULL) ? GEMMD_OK : GEMMD_ERROR_UNSUPPORTED;
}
