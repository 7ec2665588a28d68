/* Runs a tiled product, so that uploads for later panels and downloads of earlier ones overlap the
 * arithmetic.
 *
 * Each operand in host memory goes round a ring of device buffers, all reserved before anything moves.
 * Three counters chase each other: blocks uploaded, panels computed and blocks downloaded. A panel is
 * launched once its inputs are up and its D buffer has been emptied, and a buffer is refilled once the panels
 * that read it have been computed. The loop enforces this as events arrive, so no CUDA stream ever waits for
 * another. */
#pragma once

#include "daemon/worker/ops/gemm/gemm_job.h"
#include "daemon/worker/ops/gemm/long_panels.h"

struct budgets pipeline_budgets(void);

void pipeline_start(struct job *job);
