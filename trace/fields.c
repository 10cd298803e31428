#include "trace/fields.h"

#include <string.h>

#include "base/macros.h"
#include "base/units.h"

/* Room for any value or kind, with the slop of the fixed-size copies below. */
enum { VALUE_BYTES = 32 };

static inline uint64_t load(const struct field *field, const void *record)
{
    const void *at = (const char *)record + field->offset;
    switch (field->width) {
    case sizeof(uint64_t):
        return *(const uint64_t *)at;
    case sizeof(uint32_t):
        return *(const uint32_t *)at;
    case sizeof(int16_t):
        return (uint64_t) * (const int16_t *)at;
    default:
        return *(const uint8_t *)at & (field->type == FIELD_FLAG ? field->max : UINT8_MAX);
    }
}

uint64_t field_get(const struct field *field, const void *record)
{
    return load(field, record);
}

void field_set(const struct field *field, void *record, uint64_t value)
{
    void *at = (char *)record + field->offset;
    if (field->width == sizeof(uint64_t))
        *(uint64_t *)at = value;
    else if (field->width == sizeof(uint32_t))
        *(uint32_t *)at = value;
    else if (field->width == sizeof(int16_t))
        *(int16_t *)at = (int16_t)value;
    else if (field->type == FIELD_FLAG)
        *(uint8_t *)at = (*(uint8_t *)at & ~field->max) | (value ? field->max : 0);
    else
        *(uint8_t *)at = value;
}

#define EIGHT_DIGITS UINT64_C(100000000)
#define ASCII_ZEROS UINT64_C(0x3030303030303030)

/* The eight digits of `value`, one a byte, the first in the lowest. Each round halves every lane at
 * once, dividing by multiplication. */
static inline uint64_t spread_digits(uint64_t value)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "digits are stored as one word");
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t high = (fours * 10486 >> 20) & UINT64_C(0x0000007f0000007f);
    uint64_t twos = high | (fours - high * 100) << 16;
    high = (twos * 103 >> 10) & UINT64_C(0x000f000f000f000f);
    return high | (twos - high * 10) << 8;
}

static inline char *put_digits(char *out, uint64_t digits, unsigned skipped)
{
    digits = (digits | ASCII_ZEROS) >> 8 * skipped;
    memcpy(out, &digits, sizeof digits);
    return out + sizeof digits - skipped;
}

static inline char *put_short_number(char *out, uint64_t value)
{
    uint64_t digits = spread_digits(value);
    return put_digits(out, digits, __builtin_ctzll(digits | UINT64_C(1) << 56) / 8);
}

static inline char *put_number(char *out, uint64_t value)
{
    if (value < EIGHT_DIGITS)
        return put_short_number(out, value);
    uint64_t high = value / EIGHT_DIGITS;
    if (high < EIGHT_DIGITS) {
        out = put_short_number(out, high);
    } else {
        out = put_short_number(out, high / EIGHT_DIGITS);
        out = put_digits(out, spread_digits(high % EIGHT_DIGITS), 0);
    }
    return put_digits(out, spread_digits(value % EIGHT_DIGITS), 0);
}

static inline char *put_word(char *out, const char *word)
{
    *out++ = '"';
    while (*word)
        *out++ = *word++;
    *out++ = '"';
    return out;
}

#define PUT_LITERAL(out, text) ((char *)mempcpy(out, text, sizeof(text) - 1))

static inline char *put_value(char *out, const struct field *field, uint64_t value)
{
    switch (field->type) {
    case FIELD_WORD:
        return put_word(out, field->words[min_u64(value, field->max)]);
    case FIELD_FLAG:
        return PUT_LITERAL(out, "true");
    case FIELD_DEVICE:
        return (int64_t)value < 0 ? PUT_LITERAL(out, "-1") : put_short_number(out, value);
    case FIELD_ADDRESS:
        return put_number(out, value & field->max);
    default:
        return put_number(out, min_u64(value, field->max));
    }
}

static inline char *put_fields(char *out, const struct field_table *table, uint32_t kind_bit,
                               const void *record)
{
    const struct field *end = table->fields + table->count;
    for (const struct field *field = table->fields; field != end; field++) {
        uint64_t value = load(field, record);
        if (value || (field->always & kind_bit)) {
            memcpy(out, field->key, FIELD_KEY_BYTES);
            out = put_value(out + field->key_bytes, field, value);
        }
    }
    return out;
}

void fields_write(struct text_buffer *out, const struct line_layout *layout, const void *record)
{
    const struct field_table *const *tables = layout->tables;
    size_t count = 1 + tables[0]->count + (tables[1] ? tables[1]->count : 0);
    char *at = text_reserve(out, count * (FIELD_KEY_BYTES + VALUE_BYTES));
    if (!at)
        return;
    at = put_word(PUT_LITERAL(at, "{\"ev\":"), layout->kind);
    for (size_t i = 0; i < COUNT_OF(layout->tables) && tables[i]; i++)
        at = put_fields(at, tables[i], layout->kind_bit, record);
    out->size = PUT_LITERAL(at, "}\n") - out->data;
}
