/* The daemon against programs that call cuBLASLt themselves. Each part prints rows of TSV. */
#ifndef GEMMD_TESTS_BENCH_SERVICE_SERVICE_H
#define GEMMD_TESTS_BENCH_SERVICE_SERVICE_H

#include "client/kctl/check/product.h"
#include "tests/bench/rival/cublaslt.h"
#include "tests/gpu/harness/program.h"

struct service_options {
    int side;     /* of the large products */
    bool rivals;  /* false where there is no real GPU */
    double brief; /* scales the time that each part is given */
};

extern struct service_options service;

void part_transfers(void), part_small(void), part_beside_large(void), part_launch(void);
void part_beside_long(void), part_beside_many(void), part_shares(void);
void part_clients(void), part_rival_clients(void);

/* `result` may be NULL. NaN is a figure that was not measured. */
void print_row(const char *work, double ours, double theirs, const gemmd_result *result, const char *note);

gemmd_client *connect_client(void);

enum memory { MEMORY_HEAP, MEMORY_REGION, MEMORY_PINNED };

/* Random operands, the same for each kind of memory. B has k contiguous. They last until the process ends. */
struct product random_product(gemmd_type type, int64_t m, int64_t n, int64_t k, enum memory memory,
                              gemmd_client *client);

/* Exit unless D is right: all of it, or some rows from top to bottom. */
void verify_all(const struct product *product, const char *whose);
void verify_rows(const struct product *product, const char *whose);

/* A product's operands on the GPU, in this process's own context. */
struct own_gpu {
    const struct product *host;
    struct rival rival;
    CUdeviceptr operands[OPERAND_COUNT];
    CUstream stream;
};

void own_gpu_create(const struct product *host, struct own_gpu *own);
void own_gpu_upload(const struct own_gpu *own, enum operand_id id);
void own_gpu_download(const struct own_gpu *own); /* and waits */

#endif
