/* The routines of the GPU's LAPACK that find singular values, or a general matrix's eigenvalues. */
#pragma once

#include "daemon/worker/device/cuda/solver_pass.h"

gemmd_status spectra_gesdd(struct pass *p);
gemmd_status spectra_gelsd(struct pass *p);
gemmd_status spectra_geev(struct pass *p);
