#include "kernels/core/name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void append_options(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    name_append(name, "%s%s%s%s%s", spec->swapped ? "_swap" : "", spec->widens ? "_widen" : "",
                spec->raw ? "_raw" : "", spec->direct ? "_direct" : "", spec->pingpong ? "_pingpong" : "");
    if (spec->blocks_per_sm != 1)
        name_append(name, "_by%d", spec->blocks_per_sm);
    if (spec->split != 1)
        name_append(name, "_split_k%d", spec->split);
    if (spec->stream_k)
        name_append(name, "_stream_k");
    if (spec->triangle)
        name_append(name, "_triangle");
    if (spec->via)
        name_append(name, "_via_%s", dtype_name(spec->via));
    if (spec->grouping)
        name_append(name, spec->grouping == GEMMD_GROUP_K ? "_grouped_k" : "_grouped");
    if (spec->gathers)
        name_append(name, "_gather");
    if (spec->c_type)
        name_append(name, "_c_%s", dtype_name(spec->c_type));
    if (spec->bias_type)
        name_append(name, "_bias_%s", dtype_name(spec->bias_type));
    if (spec->scaled)
        name_append(name, "_scaled");
    if (spec->activation)
        name_append(name, "_%s", activation_name(spec->activation));
    if (spec->gate)
        name_append(name, "_%s", names_get(&gate_names, spec->gate));
}

static void format_by_grammar(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    const unsigned options = spec->family->options;
    const bool a_k_major = spec->swapped ? spec->y_k_major : spec->x_k_major;
    const bool b_k_major = spec->swapped ? spec->x_k_major : spec->y_k_major;
    name_append(name, "_%s", spec->tf32 ? "tf32" : dtype_name(spec->input));
    if (options & OPTION_PACKED)
        name_append(name, "_%s", dtype_name(spec->weights));
    if (options & OPTION_LAYOUTS)
        name_append(name, "_%c%c", a_k_major ? 'r' : 'c', b_k_major ? 'c' : 'r');
    name_append(name, "_%s", dtype_name(spec->output));
    if (spec_multiplies(spec))
        name_append(name, "_%dx%dx%d", spec->tile_m, spec->tile_n, spec_geometry(spec).tile_k);
    if (options & OPTION_CLUSTER)
        name_append(name, "_%dx%d", spec->cluster_m, spec->cluster_n);
    if (options & OPTION_THREAD_TILE)
        name_append(name, "_t%dx%d", spec->own_m, spec->own_n);
    if (options & OPTION_STAGES)
        name_append(name, "_s%d", spec->stages);
    append_options(spec, name);
}

void spec_name(const struct kernel_spec *spec, char name[KERNEL_NAME_MAX])
{
    snprintf(name, KERNEL_NAME_MAX, "%s", spec->family->name);
    if (spec->family->format)
        spec->family->format(spec, name);
    else if (spec->family->options & OPTION_EPILOGUE)
        format_by_grammar(spec, name);
}

bool name_take(const char **text, const char *word)
{
    const size_t length = strlen(word);
    const bool found = strncmp(*text, word, length) == 0;
    *text += found ? length : 0;
    return found;
}

int name_take_number(const char **text, const char *prefix)
{
    if (!name_take(text, prefix))
        return 1;
    char *end = NULL;
    const long number = strtol(*text, &end, 10);
    *text = end;
    return number < 1 || number > 1024 ? 1 : (int)number;
}

gemmd_type name_take_type(const char **text, const char *prefix)
{
    if (name_take(text, prefix))
        for (gemmd_type type = GEMMD_F16; dtype_bytes(type); type++)
            if (name_take(text, dtype_name(type)))
                return type;
    return GEMMD_TYPE_DEFAULT;
}

/* A packed type's name may hold underscores, so it reaches as far as the layouts. */
static gemmd_type take_weights(const char **text)
{
    const char *end = strstr(*text, "_rc_");
    char word[KERNEL_NAME_MAX] = "";
    gemmd_type type = GEMMD_TYPE_DEFAULT;
    if (end && end > *text) {
        snprintf(word, sizeof word, "%.*s", (int)(end - *text - 1), *text + 1);
        *text = end;
    }
    return dtype_parse(word, &type) == GEMMD_OK ? type : GEMMD_TYPE_DEFAULT;
}

static void take_options(const char **text, struct kernel_spec *spec)
{
    spec->swapped = name_take(text, "_swap");
    spec->widens = name_take(text, "_widen");
    spec->raw = name_take(text, "_raw");
    spec->direct = name_take(text, "_direct");
    spec->pingpong = name_take(text, "_pingpong");
    spec->blocks_per_sm = name_take_number(text, "_by");
    spec->split = name_take_number(text, "_split_k");
    spec->stream_k = name_take(text, "_stream_k");
    spec->triangle = name_take(text, "_triangle");
    spec->via = name_take_type(text, "_via_");
    if (name_take(text, "_grouped"))
        spec->grouping = name_take(text, "_k") ? GEMMD_GROUP_K : GEMMD_GROUP_ROWS;
    spec->gathers = name_take(text, "_gather");
    spec->c_type = name_take_type(text, "_c_");
    spec->bias_type = name_take_type(text, "_bias_");
    spec->scaled = name_take(text, "_scaled");
    if (name_take(text, "_") && names_parse(&activation_names, *text, &spec->activation) != GEMMD_OK &&
        names_parse(&gate_names, *text, &spec->gate) != GEMMD_OK)
        spec->activation = GEMMD_IDENTITY;
}

static void parse_by_grammar(const char *text, struct kernel_spec *spec)
{
    const unsigned options = spec->family->options;
    spec->tf32 = name_take(&text, "_tf32");
    spec->input = spec->tf32 ? GEMMD_F32 : name_take_type(&text, "_");
    if (options & OPTION_PACKED)
        spec->weights = take_weights(&text);
    bool a_k_major = true, b_k_major = true;
    if (options & OPTION_LAYOUTS) {
        a_k_major = !name_take(&text, "_c") && name_take(&text, "_r");
        b_k_major = !name_take(&text, "r") && name_take(&text, "c");
    }
    spec->output = name_take_type(&text, "_");
    if (spec_multiplies(spec)) {
        spec->tile_m = name_take_number(&text, "_");
        spec->tile_n = name_take_number(&text, "x");
        name_take_number(&text, "x");
    }
    if (options & OPTION_CLUSTER) {
        spec->cluster_m = name_take_number(&text, "_");
        spec->cluster_n = name_take_number(&text, "x");
    }
    if (options & OPTION_THREAD_TILE) {
        spec->own_m = name_take_number(&text, "_t");
        spec->own_n = name_take_number(&text, "x");
    }
    if (options & OPTION_STAGES)
        spec->stages = name_take_number(&text, "_s");
    take_options(&text, spec);
    spec->x_k_major = spec->swapped ? b_k_major : a_k_major;
    spec->y_k_major = spec->swapped ? a_k_major : b_k_major;
}

/* Parsing is lenient, so the spec is spelt again and compared with the text. */
bool spec_read_name(const struct family *family, const char *name, struct kernel_spec *spec)
{
    const char *rest = name;
    if (!name_take(&rest, family->name))
        return false;
    *spec = spec_make(family, GEMMD_F32);
    if (family->parse)
        family->parse(rest, spec);
    else if (family->options & OPTION_EPILOGUE)
        parse_by_grammar(rest, spec);
    if (!spec->input || !spec->output)
        return false;
    char spelling[KERNEL_NAME_MAX];
    spec_name(spec, spelling);
    return strcmp(name, spelling) == 0;
}
