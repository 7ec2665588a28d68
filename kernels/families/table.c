#include "kernels/families/table.h"

#include "kernels/core/name.h"
#include "kernels/families/emulation/emulation.h"
#include "kernels/families/helpers/helper_params.h"
#include "kernels/families/layers/launches.h"
#include "kernels/families/retrace/retrace.h"
#include "proto/error.h"

extern const struct family sm90_family, sm80_family, skinny_family, reduce_family, mirror_family,
    repack_family, quant90_family, quant80_family, quantfp8_family, quantize_family, wide_family,
    narrow_family;
/* Helpers that are in no plan: the worker and the library load them by name. */
static const struct family shuttle_family = {.name = "shuttle",
                                             .source = "kernels/families/helpers/shuttle.cu",
                                             .parameter_bytes = sizeof(struct shuttle_params)};
static const struct family occupancy_family = {.name = "occupancy",
                                               .source = "kernels/families/helpers/occupancy.cu"};

const struct family *const families[] = {&sm90_family,
                                         &sm80_family,
                                         &skinny_family,
                                         &simt_family,
                                         &portable_family,
                                         &reduce_family,
                                         &repack_family,
                                         &shuttle_family,
                                         &occupancy_family,
                                         &quant90_family,
                                         &quant80_family,
                                         &quantfp8_family,
                                         &quantize_family,
                                         &mirror_family,
                                         &scout_family,
                                         &residues_family,
                                         &guard_family,
                                         &crt_family,
                                         &halves_family,
                                         &groups_family,
                                         &route_family,
                                         &combine_family,
                                         &gate_family,
                                         &gate_rows_family,
                                         &gate_gradient_family,
                                         &wide_family,
                                         &narrow_family,
                                         &retrace_family,
                                         NULL};

gemmd_status spec_parse(const char *name, struct kernel_spec *spec)
{
    for (const struct family *const *family = families; *family; family++)
        if (spec_read_name(*family, name, spec)) {
            const char *reason = spec_why_unbuildable(spec);
            return reason ? FAIL(GEMMD_ERROR_NOT_FOUND, "kernel %s cannot be built: %s", name, reason)
                          : GEMMD_OK;
        }
    return FAIL(GEMMD_ERROR_NOT_FOUND, "there is no kernel named '%.*s'; `kctl kernels` lists them",
                KERNEL_NAME_MAX, name);
}
