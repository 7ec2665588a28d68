/* A quantised B. Each of its blocks is one of a few random ones, so that a large weight is quick to make. The
 * oracle judges its product as that of the dense twin, which holds what the host's own decoder gives. */
#pragma once

#include "tests/gpu/harness/operands.h"

/* Fills every set of operands->buffers[OPERAND_B]. */
gemmd_status packed_weights_fill(const struct operands *operands);

/* Changes `problem` from the operands' own to the twin's, whose B has `type`. The buffer is to be destroyed
 * after a failure too.
 */
gemmd_status packed_weights_twin(const struct operands *operands, gemmd_type type, struct problem *problem,
                                 struct buffer *dense);
