/* The exported functions for LAPACK: each of its routines in routines.h, under each Fortran spelling.
 *
 * Every argument is an address, so one prototype serves them all. It is as long as the longest list. The
 * words past a routine's own are whatever the caller's registers and stack hold, and are only passed on. */
#include <stdatomic.h>

#include "client/blas/lapack_call.h"
#include "client/blas/lapack_submit.h"
#include "client/dropin/report.h"
#include "client/lib/base/guest.h"

struct spelling {
    struct next_symbol symbol;
    enum routine routine;
    int kind, traits;
    gemmd_type type;
};

/* Only the low half of info is written, which makes it nonzero at either width. */
static struct returned refuse(const struct spelling *spelling, const struct lapack_call *call,
                              const char *why)
{
    report_print("gemmd: a call of %s was skipped, with info -1: %s\n", spelling->symbol.name, why);
    lapack_set_integer(call, lapack_argument(call, 'i'), 0, -1);
    return (struct returned){0};
}

static struct returned offer_and_call(const struct spelling *spelling, struct lapack_call *call)
{
    guest_enter();
    const bool can_offer = lapack_call_read(call);
    guest_leave();
    if (!can_offer)
        return lapack_invoke(call->function, call->arguments);
    const gemmd_lapack_call *request = &call->request;
    struct offer offer = {
        &lapack_offer_kind, call,       spelling->routine, request->m ? request->m : request->n,
        request->n,         request->k, .batch = 1,        .own = call->function};
    if (!offload_try(&offer)) {
        lapack_invoke(call->function, call->arguments);
        offload_local_done(&offer);
    }
    return (struct returned){0};
}

/* Pivots and info are written at the caller's width, so a guess at it will not do. */
__attribute__((noinline)) static struct returned
dispatch(struct spelling *spelling, const struct lapack_arguments *arguments, const void *caller)
{
    struct next_target own = next_find(&spelling->symbol, caller);
    if (own.traits & OWN_NOT_BLAS)
        return lapack_invoke(own.function, arguments);
    struct lapack_call call = {.kind = spelling->kind, .type = spelling->type, .arguments = arguments};
    if (own.rival && !lapack_call_is_narrow(&call))
        return refuse(spelling, &call,
                      "its caller's LAPACK is not known, and two with different integers are loaded; run the "
                      "program without libgemmd_blas.so");
    own = own.rival ? own_blas_choose(own, false) : own;
    if (own.traits & OWN_WIDTH_UNKNOWN)
        return lapack_invoke(own.function, arguments);
    call.wide = (own.traits | spelling->traits) & OWN_WIDE;
    call.function = own.function && !(own.traits & OWN_NOT_BLAS)
                        ? own.function
                        : own_blas_find(spelling->routine, call.wide, caller);
    if (!call.function)
        return refuse(spelling, &call, "no LAPACK with its integers is loaded or installed");
    return lapack_call_is_small(&call, offload_min_terms[type_is_complex(call.type)])
               ? lapack_invoke(call.function, arguments)
               : offer_and_call(spelling, &call);
}

#define WORDS_OF(P, a) P(void *, a##0), P(void *, a##1), P(void *, a##2), P(void *, a##3), P(void *, a##4)
#define WORDS(P) \
    WORDS_OF(P, a), WORDS_OF(P, b), WORDS_OF(P, c), WORDS_OF(P, d), WORDS_OF(P, e), P(void *, last)

#define DEFINE(interface, symbol, integers, id, kind, type)                                              \
    __attribute__((visibility("default"))) struct returned symbol(WORDS(DECLARED), OWN_FLOATS(DECLARED)) \
    {                                                                                                    \
        static struct spelling spelling = {                                                              \
            {.name = #symbol, OWN_SYMBOL_##integers}, id, kind, OWN_TRAITS_##integers, type};            \
        return dispatch(&spelling, &(struct lapack_arguments){{WORDS(PASSED)}, {OWN_FLOATS(PASSED)}},    \
                        __builtin_return_address(0));                                                    \
    }
#define DEFINE_ROUTINE(name, NAME, kind, type) \
    FORTRAN_SPELLINGS(DEFINE, name, NAME, ROUTINE_##NAME, kind, type)

LAPACK_ROUTINES(DEFINE_ROUTINE)
