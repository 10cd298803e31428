#include "base/units.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define TIB (UINT64_C(1) << 40)
#define NS_PER_MINUTE (60 * NS_PER_S)
#define NS_PER_HOUR (60 * NS_PER_MINUTE)

/* More than anyone types, and few enough that digits times any unit fits 128 bits. */
enum { MAX_DIGITS = 22 };

struct unit_row {
    const char *name;
    uint64_t scale;
};

/* Each list ends with a NULL name. */
static const struct unit_row typed_sizes[] = {
    {"", 1},      {"b", 1},    {"k", KIB},   {"kb", KIB},  {"kib", KIB},
    {"m", MIB},   {"mb", MIB}, {"mib", MIB}, {"g", GIB},   {"gb", GIB},
    {"gib", GIB}, {"t", TIB},  {"tb", TIB},  {"tib", TIB}, {0},
};
static const struct unit_row typed_durations[] = {
    {"", NS_PER_S},       {"ns", 1},
    {"us", NS_PER_US},    {"ms", NS_PER_MS},
    {"s", NS_PER_S},      {"sec", NS_PER_S},
    {"m", NS_PER_MINUTE}, {"min", NS_PER_MINUTE},
    {"h", NS_PER_HOUR},   {0},
};
static const struct unit_row typed_counts[] = {{"", 1}, {"%", 1}, {0}};
static const struct unit_row shown_sizes[] = {
    {"B", 1},     {"KiB", KIB},      {"MiB", MIB},      {"GiB", GIB},
    {"TiB", TIB}, {"PiB", TIB *KIB}, {"EiB", TIB *MIB}, {0},
};
static const struct unit_row shown_durations[] = {
    {"ns", 1},
    {"us", NS_PER_US},
    {"ms", NS_PER_MS},
    {"s", NS_PER_S},
    {"min", NS_PER_MINUTE},
    {"h", NS_PER_HOUR},
    {0},
};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static const struct unit_row *find_unit(const char *text, const struct unit_row *units)
{
    for (; units->name; units++) {
        size_t length = strlen(units->name);
        if (strncasecmp(text, units->name, length) == 0 && !*skip_blanks(text + length))
            return units;
    }
    return NULL;
}

/* strtod would follow the traced program's locale, and lose the low digits of a size in bytes. */
static bool parse_quantity(const char *text, const struct unit_row *units, uint64_t *out)
{
    unsigned __int128 digits = 0, divisor = 1;
    int count = 0;
    bool past_point = false;
    for (text = skip_blanks(text); count <= MAX_DIGITS; text++) {
        if (*text == '.' && !past_point) {
            past_point = true;
        } else if (*text >= '0' && *text <= '9') {
            digits = digits * 10 + (unsigned)(*text - '0');
            divisor *= past_point ? 10 : 1;
            count++;
        } else {
            break;
        }
    }
    const struct unit_row *unit = find_unit(skip_blanks(text), units);
    if (!unit || count == 0 || count > MAX_DIGITS || (unit->scale == 1 && digits % divisor))
        return false;
    unsigned __int128 value = digits * unit->scale / divisor;
    if (value > UINT64_MAX)
        return false;
    *out = (uint64_t)value;
    return true;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    return parse_quantity(text, typed_sizes, bytes);
}

bool parse_duration(const char *text, uint64_t *ns)
{
    return parse_quantity(text, typed_durations, ns);
}

bool parse_count(const char *text, uint64_t *count)
{
    return parse_quantity(text, typed_counts, count);
}

static struct short_text format_quantity(uint64_t value, const struct unit_row *unit)
{
    while (unit[1].name && value >= unit[1].scale)
        unit++;
    struct short_text out;
    if (unit->scale == 1) {
        snprintf(out.text, sizeof out.text, "%u %s", (unsigned)value, unit->name);
        return out;
    }
    uint64_t hundredths = ((unsigned __int128)value * 100 + unit->scale / 2) / unit->scale;
    snprintf(out.text, sizeof out.text, "%u.%02u %s", (unsigned)(hundredths / 100),
             (unsigned)(hundredths % 100), unit->name);
    return out;
}

static bool starts_with_one_of(const char *text, const struct unit_row *unit)
{
    size_t length = strcspn(text, " .,:;)/");
    for (; unit->name; unit++)
        if (strlen(unit->name) == length && strncmp(text, unit->name, length) == 0)
            return true;
    return false;
}

bool starts_with_unit(const char *text)
{
    return starts_with_one_of(text, shown_sizes) || starts_with_one_of(text, shown_durations);
}

struct short_text format_size(uint64_t bytes)
{
    return format_quantity(bytes, shown_sizes);
}

struct short_text format_duration(uint64_t ns)
{
    return format_quantity(ns, shown_durations);
}
