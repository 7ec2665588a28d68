/* The requests `lapack_prepare` and `lapack`. */
#pragma once

#include "daemon/worker/job/job.h"

extern const struct operation lapack_operations[];
