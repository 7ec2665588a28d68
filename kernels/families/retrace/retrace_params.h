/* The argument of retrace.cu. Compiles as C and as CUDA. */
#ifndef GEMMD_RETRACE_PARAMS_H
#define GEMMD_RETRACE_PARAMS_H

#include "kernels/common/params.h"

struct retrace_params {
    struct gemm_params gemm;     /* with the schedule of the kernel that is retraced */
    int tile_rows, tile_columns; /* of one of that schedule's tiles, which a whole cluster may take */
    unsigned split;              /* blocks that would divide each tile's k */
};

#endif
