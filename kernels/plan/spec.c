/* Between a spec and its name. */
#include "kernels/plan/spec.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/dtype.h"
#include "proto/error.h"

static const char *const family_names[FAMILY_COUNT] = {"sm90",   "sm80",   "skinny",  "portable",
                                                       "reduce", "repack", "shuttle", "occupancy"};
static const char *const form_names[] = {"copy", "widen", "split"};

const char *family_name(enum family family)
{
    return family_names[family];
}

const char *form_name(enum form form)
{
    return form_names[form];
}

bool spec_multiplies(const struct kernel_spec *spec)
{
    return spec->family <= FAMILY_PORTABLE;
}

gemmd_type spec_value_type(const struct kernel_spec *spec)
{
    const gemmd_type sum = dtype_accumulator(spec->input);
    return sum == GEMMD_S32 && spec->output != GEMMD_S32 ? GEMMD_F32 : sum;
}

struct kernel_spec spec_make(enum family family, gemmd_type input)
{
    return (struct kernel_spec){.family = family,
                                .input = input,
                                .x_k_major = true,
                                .y_k_major = true,
                                .stages = 1,
                                .cluster_m = 1,
                                .cluster_n = 1,
                                .split = 1,
                                .blocks_per_sm = 1,
                                .output = dtype_default_output(input)};
}

/* A copy cares only for the size, so one type stands for all of that size. */
static gemmd_type type_of_size(long bytes)
{
    return bytes == 1   ? GEMMD_S8
           : bytes == 2 ? GEMMD_F16
           : bytes == 4 ? GEMMD_F32
           : bytes == 8 ? GEMMD_F64
                        : GEMMD_CF64;
}

struct kernel_spec spec_repack(enum form form, gemmd_type input)
{
    struct kernel_spec spec =
        spec_make(FAMILY_REPACK, form == FORM_COPY ? type_of_size(dtype_bytes(input)) : input);
    spec.form = form;
    return spec;
}

__attribute__((format(printf, 2, 3))) static void append(char name[KERNEL_NAME_MAX], const char *format, ...)
{
    const size_t used = strlen(name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name + used, KERNEL_NAME_MAX - used, format, arguments);
    va_end(arguments);
}

static void append_shape(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    append(name, "_%dx%dx%d", spec->tile_m, spec->tile_n, spec_geometry(spec).tile_k);
    if (spec->family == FAMILY_SM90)
        append(name, "_%dx%d", spec->cluster_m, spec->cluster_n);
    if (spec->family <= FAMILY_SM80)
        append(name, "_s%d", spec->stages);
}

static void append_options(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    append(name, "%s%s%s", spec->swapped ? "_swap" : "", spec->direct ? "_direct" : "",
           spec->pingpong ? "_pingpong" : "");
    if (spec->blocks_per_sm != 1)
        append(name, "_by%d", spec->blocks_per_sm);
    if (spec->split != 1)
        append(name, "_split_k%d", spec->split);
    if (spec->stream_k)
        append(name, "_stream_k");
    if (spec->c_type)
        append(name, "_c_%s", dtype_name(spec->c_type));
    if (spec->bias_type)
        append(name, "_bias_%s", dtype_name(spec->bias_type));
    if (spec->scaled)
        append(name, "_scaled");
    if (spec->activation)
        append(name, "_%s", activation_name(spec->activation));
}

void spec_name(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    snprintf(name, KERNEL_NAME_MAX, "%s", family_name(spec->family));
    if (spec->family == FAMILY_REPACK && spec->form == FORM_COPY)
        append(name, "_copy_%d", dtype_bytes(spec->input));
    else if (spec->family == FAMILY_REPACK)
        append(name, "_%s_%s", form_name(spec->form), dtype_name(spec->input));
    if (spec->family >= FAMILY_REPACK)
        return;
    append(name, "_%s", spec->tf32 ? "tf32" : dtype_name(spec->input));
    if (spec->family < FAMILY_PORTABLE) {
        const bool a_k_major = spec->swapped ? spec->y_k_major : spec->x_k_major;
        const bool b_k_major = spec->swapped ? spec->x_k_major : spec->y_k_major;
        append(name, "_%c%c", a_k_major ? 'r' : 'c', b_k_major ? 'c' : 'r');
    }
    append(name, "_%s", dtype_name(spec->output));
    if (spec_multiplies(spec))
        append_shape(spec, name);
    append_options(spec, name);
}

/* Parsing is lenient: spec_parse then insists that the spec's name is the text. */
static bool take(const char **text, const char *word)
{
    const size_t length = strlen(word);
    const bool found = strncmp(*text, word, length) == 0;
    *text += found ? length : 0;
    return found;
}

static int take_number(const char **text, const char *prefix, int absent)
{
    if (!take(text, prefix))
        return absent;
    char *end = NULL;
    const long number = strtol(*text, &end, 10);
    *text = end;
    return number < 1 || number > 1024 ? absent : (int)number;
}

static gemmd_type take_type(const char **text, const char *prefix)
{
    if (!take(text, prefix))
        return GEMMD_TYPE_DEFAULT;
#define TAKE_TYPE(type, number, name, bytes) \
    if (take(text, name))                    \
        return type;
    GEMMD_TYPES(TAKE_TYPE)
#undef TAKE_TYPE
    return GEMMD_TYPE_DEFAULT;
}

static void take_options(const char **text, struct kernel_spec *spec)
{
    spec->swapped = take(text, "_swap");
    spec->direct = take(text, "_direct");
    spec->pingpong = take(text, "_pingpong");
    spec->blocks_per_sm = take_number(text, "_by", 1);
    spec->split = take_number(text, "_split_k", 1);
    spec->stream_k = take(text, "_stream_k");
    spec->c_type = take_type(text, "_c_");
    spec->bias_type = take_type(text, "_bias_");
    spec->scaled = take(text, "_scaled");
    if (take(text, "_") && activation_parse(*text, &spec->activation) != GEMMD_OK)
        spec->activation = GEMMD_IDENTITY;
}

static struct kernel_spec read_product(const char *text, enum family family)
{
    const bool tf32 = take(&text, "_tf32");
    struct kernel_spec spec = spec_make(family, tf32 ? GEMMD_F32 : take_type(&text, "_"));
    spec.tf32 = tf32;
    bool a_k_major = true, b_k_major = true;
    if (family < FAMILY_PORTABLE) {
        a_k_major = !take(&text, "_c") && take(&text, "_r");
        b_k_major = !take(&text, "r") && take(&text, "c");
    }
    spec.output = take_type(&text, "_");
    if (spec_multiplies(&spec)) {
        spec.tile_m = take_number(&text, "_", 1);
        spec.tile_n = take_number(&text, "x", 1);
        take_number(&text, "x", 1);
    }
    if (family == FAMILY_SM90) {
        spec.cluster_m = take_number(&text, "_", 1);
        spec.cluster_n = take_number(&text, "x", 1);
    }
    if (family <= FAMILY_SM80)
        spec.stages = take_number(&text, "_s", 1);
    take_options(&text, &spec);
    spec.x_k_major = spec.swapped ? b_k_major : a_k_major;
    spec.y_k_major = spec.swapped ? a_k_major : b_k_major;
    return spec;
}

static struct kernel_spec read_spec(const char *text)
{
    enum family family = FAMILY_SM90;
    while (family < FAMILY_OCCUPANCY && !take(&text, family_name(family)))
        family++;
    if (family > FAMILY_REPACK)
        return spec_make(family, GEMMD_F32);
    if (family != FAMILY_REPACK)
        return read_product(text, family);
    if (take(&text, "_copy"))
        return spec_repack(FORM_COPY, type_of_size(take_number(&text, "_", 1)));
    const enum form form = !take(&text, "_split") && take(&text, "_widen") ? FORM_WIDEN : FORM_SPLIT;
    return spec_repack(form, take_type(&text, "_"));
}

gemmd_status spec_parse(const char *name, struct kernel_spec *spec)
{
    char spelling[KERNEL_NAME_MAX] = "";
    *spec = read_spec(name);
    if (spec->input && spec->output)
        spec_name(spec, spelling);
    if (!spelling[0] || strcmp(name, spelling) != 0)
        return FAIL(GEMMD_ERROR_NOT_FOUND, "there is no kernel named '%.*s'; `kctl kernels` lists them",
                    KERNEL_NAME_MAX, name);
    const char *flaw = spec_flaw(spec);
    return flaw ? FAIL(GEMMD_ERROR_NOT_FOUND, "kernel %s cannot be built: %s", name, flaw) : GEMMD_OK;
}
