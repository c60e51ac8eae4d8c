#include "base/text.h"

#include "base/guest.h"
#include "base/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

typedef struct unit {
    const char *suffix;
    double factor;
} unit;

static bool parse_quantity(const char *text, const unit *units, size_t n_units, double *value)
{
    SW_AS_GUEST;
    char *suffix;
    double number = strtod(text, &suffix);
    if (suffix == text || isspace((unsigned char)*text) || strpbrk(text, "xX"))
        return false;
    for (size_t i = 0; i < n_units; i++)
        if (strcasecmp(suffix, units[i].suffix) == 0) {
            *value = number * units[i].factor;
            return isfinite(*value);
        }
    return false;
}

bool sw_parse_count(const char *text, int64_t *count)
{
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && errno == 0;
}

bool sw_parse_real(const char *text, double *value)
{
    return parse_quantity(text, &(unit){"", 1}, 1, value);
}

bool sw_parse_bytes(const char *text, int64_t *bytes)
{
    static const unit units[] = {{"", 1},        {"K", 0x1p10},   {"KB", 0x1p10},  {"KiB", 0x1p10},
                                 {"M", 0x1p20},  {"MB", 0x1p20},  {"MiB", 0x1p20}, {"G", 0x1p30},
                                 {"GB", 0x1p30}, {"GiB", 0x1p30}, {"T", 0x1p40},   {"TB", 0x1p40},
                                 {"TiB", 0x1p40}};
    double value;
    if (!parse_quantity(text, units, SW_COUNT(units), &value) || value < 1 || value > 0x1p60)
        return false;
    *bytes = (int64_t)value;
    return true;
}

bool sw_parse_duration(const char *text, double *seconds)
{
    static const unit units[] = {{"", 1}, {"s", 1}, {"ms", 1e-3}, {"us", 1e-6}};
    return parse_quantity(text, units, SW_COUNT(units), seconds) && *seconds >= 0 && *seconds < 1e9;
}

/* Levenshtein's distance, blind to case, over the start of each word. */
static size_t edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 64 };
    size_t n = strnlen(a, LONGEST), m = strnlen(b, LONGEST), row[LONGEST + 1];
    for (size_t j = 0; j <= m; j++)
        row[j] = j;
    for (size_t i = 1; i <= n; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= m; j++) {
            size_t replace =
                diagonal + (tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]));
            size_t insert_or_drop = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replace < insert_or_drop ? replace : insert_or_drop;
        }
    }
    return row[m];
}

void sw_nearest_offer(sw_nearest *nearest, const char *candidate)
{
    size_t length = strlen(nearest->word);
    bool abbreviates = length > 2 && strncmp(nearest->word, candidate, length) == 0;
    size_t edits = abbreviates ? 1 : edit_distance(nearest->word, candidate);
    if (!nearest->best || edits < nearest->edits) {
        nearest->best = candidate;
        nearest->edits = edits;
    }
}

bool sw_nearest_is_close(const sw_nearest *nearest)
{
    return nearest->best && 2 * nearest->edits <= strlen(nearest->word);
}

void sw_append(char *text, size_t capacity, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}
