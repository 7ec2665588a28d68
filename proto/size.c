#include "proto/size.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool size_parse(const char *text, int64_t *bytes)
{
    static const char prefixes[] = "kmgt";
    char *unit;
    double number = strtod(text, &unit);
    if (unit == text || !(number >= 0))
        return false;
    unit += strspn(unit, " \t");
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        number *= (double)(INT64_C(1024) << 10 * (prefix - prefixes));
        unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
    }
    *bytes = number < 0x1p62 ? (int64_t)number : INT64_MAX;
    return !*unit || strcasecmp(unit, "b") == 0;
}
