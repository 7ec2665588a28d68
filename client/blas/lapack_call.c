#include "client/blas/lapack_call.h"

#include <complex.h>
#include <string.h>
#include <sys/param.h>

/* work, rwork and iwork, and their lengths */
static const char workspaces[] = "wrz", lengths_of_workspaces[] = "WRZ";

static const char *signature_of(const struct lapack_call *call)
{
    return call->kind == LAPACK_SYEVR ? "JGUn0l<>()tM1VLswWrRzZi" : lapack_signature(call->kind, call->type);
}

/* -1 if the routine has no such argument. The real routines have no rwork. */
static int position_of(const struct lapack_call *call, char character)
{
    int position = 0;
    for (const char *at = signature_of(call); *at; at++) {
        if ((*at == 'r' || *at == 'R') && !type_is_complex(call->type))
            continue;
        if (*at == character)
            return position;
        position++;
    }
    return -1;
}

void *lapack_argument(const struct lapack_call *call, char character)
{
    const int position = position_of(call, character);
    return position < 0 ? NULL : call->arguments->words[position];
}

static int64_t integer_at(const struct lapack_call *call, const void *address)
{
    return !address ? 0 : call->wide ? *(const int64_t *)address : *(const int32_t *)address;
}

int64_t lapack_integer(const struct lapack_call *call, char character)
{
    return integer_at(call, lapack_argument(call, character));
}

void lapack_set_integer(const struct lapack_call *call, void *array, int64_t index, int64_t value)
{
    if (call->wide)
        ((int64_t *)array)[index] = value;
    else
        ((int32_t *)array)[index] = (int32_t)value;
}

/* No routine needs more than 16 multiply-adds for the cube of its largest extent. */
bool lapack_call_is_small(const struct lapack_call *call, uint64_t terms)
{
    const char *signature = signature_of(call);
    int64_t largest = 0;
    for (int i = 0; signature[i] != '0'; i++)
        if (signature[i] >= 'a')
            largest = MAX(largest, integer_at(call, call->arguments->words[i]));
    return largest < 1 << 19 && (uint64_t)(16 * largest * largest * largest) < terms;
}

bool lapack_call_is_narrow(const struct lapack_call *call)
{
    const char *signature = signature_of(call);
    for (int i = 0; signature[i] != 'w' && signature[i] != 'i'; i++) {
        const int32_t *halves = call->arguments->words[i];
        if (strchr("Ymnkl", signature[i]) &&
            ((uintptr_t)halves % 8 || (halves[1] != 0 && halves[1] != halves[0] >> 31)))
            return true;
    }
    return (uintptr_t)lapack_argument(call, 'i') % 8;
}

static bool selection_is_valid(const struct lapack_call *call)
{
    const char range = letter_capital(*(const char *)lapack_argument(call, 'G'));
    const int64_t n = call->request.n;
    if (lapack_integer(call, 'L') < (call->request.jobz == 'V' ? n : 1))
        return false;
    if (range == 'I')
        return 1 <= lapack_integer(call, '(') && lapack_integer(call, '(') <= lapack_integer(call, ')') &&
               lapack_integer(call, ')') <= n;
    const gemmd_type real = type_real(call->type);
    return range == 'A' || (range == 'V' && creal(element_at(lapack_argument(call, '<'), real, 0)) <
                                                creal(element_at(lapack_argument(call, '>'), real, 0)));
}

bool lapack_call_read(struct lapack_call *call)
{
    gemmd_lapack_call *request = &call->request;
    const char *signature = signature_of(call);
    const int64_t itype = lapack_integer(call, 'Y');
    *request = (gemmd_lapack_call){.size = sizeof *request,
                                   .routine = call->kind == LAPACK_SYEVR ? GEMMD_SYEVD : call->kind,
                                   .type = call->type,
                                   .itype = itype == (int32_t)itype ? (int32_t)itype : 0};
    for (int i = 0; signature[i] != '0'; i++) {
        if (lapack_letter(request, signature[i]))
            *lapack_letter(request, signature[i]) = letter_capital(*(const char *)call->arguments->words[i]);
        if (lapack_extent(request, signature[i]))
            *lapack_extent(request, signature[i]) = integer_at(call, call->arguments->words[i]);
    }
    if (lapack_argument(call, 'c'))
        request->alpha = creal(element_at(lapack_argument(call, 'c'), type_real(call->type), 0));
    const char *jobvl = lapack_argument(call, 'X');
    if (lapack_validate(request) != GEMMD_OK ||
        (jobvl && (!letter_is(*jobvl, 'N') || lapack_integer(call, 'y') < 1)))
        return false;
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const int position = position_of(call, (char)('0' + index));
        const int64_t rows = lapack_array(request, index).rows;
        const bool has_ld = position >= 0 && signature[position + 1] == 'l';
        const int64_t ld = has_ld ? integer_at(call, call->arguments->words[position + 1]) : MAX(rows, 1);
        if (ld < MAX(rows, 1))
            return false;
        request->arrays[index].data = rows ? call->arguments->words[position] : NULL;
        request->arrays[index].ld = ld;
    }
    for (const char *length = lengths_of_workspaces; *length; length++)
        if (lapack_argument(call, *length) && lapack_integer(call, *length) < 1)
            return false;
    return call->kind != LAPACK_SYEVR || selection_is_valid(call);
}

/* ---- Workspaces ---- */

/* A length of `work` that LAPACK's manual says is enough. A query gives the best, which may be more or less.
 */
static int64_t enough_work(const struct lapack_call *call)
{
    const gemmd_lapack_call *request = &call->request;
    const int64_t m = request->m, n = request->n, least = MIN(m, n), most = MAX(m, n);
    const bool is_complex = type_is_complex(call->type), vectors = request->jobz != 'N';
    const int64_t more = request->jobz == 'A' ? most : least;
    switch (call->kind) {
    case LAPACK_SYEVR:
        return (is_complex ? 2 : 26) * n;
    case GEMMD_SYEVD:
    case GEMMD_SYGVD:
        return is_complex ? (vectors ? n * n + 2 * n : n + 1) : (vectors ? 2 * n * n + 6 * n : 2 * n) + 1;
    case GEMMD_GESDD:
        if (is_complex)
            return 2 * least + (vectors ? least * least + more : most);
        return vectors ? 4 * least * least + 6 * least + more : 3 * least + MAX(most, 7 * least);
    case GEMMD_GELSD:
        return INT64_MAX; /* it depends on the library's block size */
    case GEMMD_GEEV:
        return (is_complex ? 2 : 4) * n;
    default:
        return request->side == 'R' ? m : n;
    }
}

static gemmd_type workspace_type(const struct lapack_call *call, int which)
{
    return which == 0 ? call->type : type_real(call->type);
}

bool lapack_call_has_room(const struct lapack_call *call, struct lapack_lengths *lengths)
{
    *lengths = (struct lapack_lengths){0};
    if (!lapack_argument(call, 'W'))
        return true;
    struct lapack_arguments query = *call->arguments;
    int64_t ask = -1, info = 0;
    for (int which = 0; workspaces[which]; which++) {
        if (!lapack_argument(call, lengths_of_workspaces[which]))
            continue;
        query.words[position_of(call, workspaces[which])] = &lengths->answers[which];
        query.words[position_of(call, lengths_of_workspaces[which])] = &ask;
    }
    query.words[position_of(call, 'i')] = &info;
    lapack_invoke(call->function, &query);
    const double best = creal(element_at(lengths->answers, call->type, 0));
    return info == 0 &&
           (lapack_integer(call, 'W') >= enough_work(call) ||
            (best >= 1 && (double)lapack_integer(call, 'W') >= best)) &&
           (double)lapack_integer(call, 'R') * (1 + 0x1p-22) >=
               creal(element_at(&lengths->answers[1], type_real(call->type), 0)) &&
           lapack_integer(call, 'Z') >= integer_at(call, &lengths->answers[2]);
}

void lapack_call_succeed(const struct lapack_call *call, const struct lapack_lengths *lengths)
{
    for (int which = 0; workspaces[which]; which++) {
        const size_t bytes = which < 2 ? gemmd_type_bytes(workspace_type(call, which)) : call->wide ? 8 : 4;
        if (lapack_argument(call, lengths_of_workspaces[which]))
            memcpy(lapack_argument(call, workspaces[which]), &lengths->answers[which], bytes);
    }
    lapack_set_integer(call, lapack_argument(call, 'i'), 0, 0);
}

struct returned lapack_invoke(void *function, const struct lapack_arguments *arguments)
{
    typedef void *p;
    struct returned (*f)(p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p,
                         OWN_FLOATS(DECLARED)) = function;
    void *const *w = arguments->words;
    const double *x = arguments->floats;
    return f(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14],
             w[15], w[16], w[17], w[18], w[19], w[20], w[21], w[22], w[23], w[24], w[25], x[0], x[1], x[2],
             x[3], x[4], x[5], x[6], x[7]);
}
