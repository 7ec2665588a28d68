#include "proto/dtype.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "proto/count.h"
#include "proto/error.h"

#define TYPE_NAME(enumerator, number, name, bytes) [number] = (name),
#define TYPE_BYTES(enumerator, number, name, bytes) [number] = (bytes),
static const char *const type_names[] = {GEMMD_TYPES(TYPE_NAME)};
static const int type_bytes[] = {GEMMD_TYPES(TYPE_BYTES)};

static const char *const activation_names[] = {"none", "relu", "silu", "gelu", "gelu_tanh"};
static const char *const precision_names[] = {"default", "tf32", "strict"};
static const char *const layout_names[] = {"row", "column"};
static const char *const raster_names[] = {"auto", "along_m", "along_n"};
static const char *const cache_outcome_names[] = {"none", "hit", "miss"};

static const char *name_of(const char *const *names, int count, int number)
{
    return number >= 0 && number < count && names[number] ? names[number] : "unknown";
}

/* -1, with a message that lists the choices, for any other name. */
static int number_of(const char *const *names, int count, const char *what, const char *name)
{
    for (int number = 0; number < count; number++)
        if (names[number] && strcasecmp(name, names[number]) == 0)
            return number;
    char choices[128] = "";
    for (int number = 0; number < count; number++)
        if (names[number])
            snprintf(choices + strlen(choices), sizeof choices - strlen(choices), " %s", names[number]);
    error_format("unknown %s '%.64s'; use one of:%s", what, name, choices);
    return -1;
}

/* The body of a parser. */
#define PARSE(names, what, name, out)                                     \
    const int number = number_of(names, (int)COUNT(names), what, (name)); \
    if (number < 0)                                                       \
        return GEMMD_ERROR_INVALID;                                       \
    *(out) = number;                                                      \
    return GEMMD_OK

int dtype_bytes(gemmd_type type)
{
    return (unsigned)type < COUNT(type_bytes) ? type_bytes[type] : 0;
}

const char *dtype_name(gemmd_type type)
{
    return name_of(type_names, (int)COUNT(type_names), (int)type);
}

bool dtype_is_complex(gemmd_type type)
{
    return type == GEMMD_CF32 || type == GEMMD_CF64;
}

gemmd_status dtype_parse(const char *name, gemmd_type *type)
{
    PARSE(type_names, "type", name, type);
}

bool dtype_is_fp8(gemmd_type type)
{
    return type == GEMMD_E4M3 || type == GEMMD_E5M2;
}

gemmd_type dtype_default_output(gemmd_type input)
{
    if (dtype_is_fp8(input))
        return GEMMD_BF16;
    return input == GEMMD_S8 ? GEMMD_S32 : input;
}

gemmd_type dtype_accumulator(gemmd_type input)
{
    if (input == GEMMD_F16 || input == GEMMD_BF16 || dtype_is_fp8(input))
        return GEMMD_F32;
    return input == GEMMD_S8 ? GEMMD_S32 : input;
}

bool dtype_can_output(gemmd_type input, gemmd_type output)
{
    if (dtype_accumulator(input) == GEMMD_F32)
        return dtype_accumulator(output) == GEMMD_F32;
    if (input == GEMMD_S8)
        return output == GEMMD_S32 || (dtype_accumulator(output) == GEMMD_F32 && !dtype_is_fp8(output));
    return dtype_bytes(input) > 0 && (output == input || (input == GEMMD_F64 && output == GEMMD_F32));
}

const char *activation_name(gemmd_activation activation)
{
    return name_of(activation_names, (int)COUNT(activation_names), (int)activation);
}

gemmd_status activation_parse(const char *name, gemmd_activation *activation)
{
    PARSE(activation_names, "activation", name, activation);
}

const char *precision_name(gemmd_precision precision)
{
    return name_of(precision_names, (int)COUNT(precision_names), (int)precision);
}

gemmd_status precision_parse(const char *name, gemmd_precision *precision)
{
    PARSE(precision_names, "precision", name, precision);
}

const char *layout_name(gemmd_layout layout)
{
    return name_of(layout_names, (int)COUNT(layout_names), (int)layout);
}

gemmd_status layout_parse(const char *name, gemmd_layout *layout)
{
    PARSE(layout_names, "layout", name, layout);
}

const char *raster_name(gemmd_raster raster)
{
    return name_of(raster_names, (int)COUNT(raster_names), (int)raster);
}

gemmd_status raster_parse(const char *name, gemmd_raster *raster)
{
    PARSE(raster_names, "raster", name, raster);
}

const char *cache_outcome_name(gemmd_cache cache)
{
    return name_of(cache_outcome_names, (int)COUNT(cache_outcome_names), (int)cache);
}
