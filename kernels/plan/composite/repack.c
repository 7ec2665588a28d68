/* An operand that the kernel cannot read where it lies is first copied to the workspace. */
#include "kernels/families/helpers/helpers.h"
#include "kernels/plan/composite/composite.h"

/* Y has the same form, unless it is split, which is another composite's work. */
static bool repack_applies(const struct arrangement *a)
{
    return a->x.form != FORM_SPLIT && (repack_takes(&a->x, a->x.form) || repack_takes(&a->y, a->x.form));
}

static double copy_microseconds(const struct arrangement *a)
{
    return repack_microseconds(a, a->x.form);
}

static gemmd_status repack_lay_out(const struct composite *const *inner, struct builder builder,
                                   const struct arrangement *a)
{
    repack_add_launch(&builder, a, a->x.form);
    return composite_lay_out(inner, builder, a);
}

const struct composite repack_composite = {repack_applies, NULL, copy_microseconds, repack_lay_out};
