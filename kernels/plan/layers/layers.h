#pragma once

#include "kernels/plan/planner.h"

/* As planner_lay_out, for a gated product, a grouped one, a layer of experts or a pass. A kernel that
 * `wanted` names for a layer is for its first product if it has a gate or gathers, and else for its second.
 */
gemmd_status layers_lay_out(const struct problem *problem, const struct gpu *gpu,
                            const struct preference *wanted, struct plan *plan);
