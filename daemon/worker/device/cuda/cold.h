/* What a request does when its best kernel is not in the cache, unless `warm` is off.
 *
 * It takes a loaded stand-in (see kernels/plan/stand_ins.h), and the best kernel is compiled behind all that
 * anybody waits for. With no stand-in loaded it waits for one that is already on its way, or else for the
 * best. A miss also starts guesses: the few kernels that can serve the same kind of product at other sizes.
 *
 * A request with `compile_later` that allows stand-ins takes the portable kernel instead, whatever `warm`
 * says. */
#pragma once

#include "daemon/worker/device/cuda/kernels.h"
#include "kernels/plan/stand_ins.h"

/* As kernels_require_all, for the best plan or a stand-in. Sets `*ready` to the plan that `kernels` are of,
 * which is valid until the next call. */
gemmd_status cold_require(const struct problem *problem, const struct gpu *gpu,
                          const struct plan_request *request, const struct best_plan *best,
                          bool allow_stand_in, const struct plan **ready,
                          struct kernel *kernels[PLAN_LAUNCHES_MAX]);
