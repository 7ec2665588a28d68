/* The passes over rows that training a layer needs between its products. gemmd.h defines what each computes.
 * They run only as plans, since sending rows to the daemon would cost more than the pass. */
#pragma once

#include "proto/ops/op.h"

extern const struct op gate_pass_op, gate_gradient_op, combine_op;

static inline bool op_is_pass(enum op_id op)
{
    return op == OP_GATE_PASS || op == OP_GATE_GRADIENT || op == OP_COMBINE;
}
