/* The hot path of formatting fields. It is inline so that the compiler unrolls the loop over a
 * constant table: events are written millions of times a second. Each function writes at `out` and
 * returns the new end. */
#pragma once

#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/format/fields.h"

/* Room for any value or kind, plus what the fixed-size copies below write past its end. */
enum { VALUE_BYTES = 32 };

ALWAYS_INLINE uint64_t load_field(const struct field *field, const void *record)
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

#define EIGHT_DIGITS UINT64_C(100000000)
#define ASCII_ZEROS UINT64_C(0x3030303030303030)

/* The eight decimal digits of `value`, one per byte, the first in the lowest. SWAR: each round
 * splits every lane in two at once, and divides by multiplying. */
ALWAYS_INLINE uint64_t spread_digits(uint64_t value)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "digits are stored as one word");
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t high = (fours * 10486 >> 20) & UINT64_C(0x0000007f0000007f);
    uint64_t twos = high | (fours - high * 100) << 16;
    high = (twos * 103 >> 10) & UINT64_C(0x000f000f000f000f);
    return high | (twos - high * 10) << 8;
}

ALWAYS_INLINE char *put_digits(char *out, uint64_t digits, unsigned skipped)
{
    digits = (digits | ASCII_ZEROS) >> 8 * skipped;
    memcpy(out, &digits, sizeof digits);
    return out + sizeof digits - skipped;
}

/* The length is computed from the bit count, not from the digits, so that the CPU can start on the
 * next field before this one's digits are ready. */
ALWAYS_INLINE char *put_short_number(char *out, uint64_t value)
{
    static const uint32_t powers[] = {0,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    if (value < 10) {
        *out = (char)('0' + value);
        return out + 1;
    }
    unsigned guess = (64 - __builtin_clzll(value)) * 1233 >> 12; /* 1233 / 4096 is log10(2) */
    return put_digits(out, spread_digits(value), 8 - guess - (value >= powers[guess]));
}

ALWAYS_INLINE char *put_number(char *out, uint64_t value)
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
    out = stpcpy(out, word);
    *out++ = '"';
    return out;
}

#define PUT_LITERAL(out, text) ((char *)mempcpy(out, text, sizeof(text) - 1))

ALWAYS_INLINE char *put_value(char *out, const struct field *field, uint64_t value)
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

/* The loop unrolls only where `count` is a constant; clang would warn of the other callers. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif
ALWAYS_INLINE char *put_fields(char *out, const struct field *fields, size_t count,
                               uint32_t kind_bit, const void *record)
{
#pragma GCC unroll 32
    for (size_t i = 0; i < count; i++) {
        const struct field *field = &fields[i];
        uint64_t value = load_field(field, record);
        if (value || (field->always & kind_bit)) {
            memcpy(out, field->key, FIELD_KEY_BYTES);
            out = put_value(out + field->key_bytes, field, value);
        }
    }
    return out;
}

/* Opens a line that may get `count` fields. NULL if the host is out of memory. */
static inline char *put_line_start(struct text_buffer *text, const char *kind, size_t count)
{
    char *out = text_reserve(text, (count + 1) * (FIELD_KEY_BYTES + VALUE_BYTES));
    return out ? put_word(PUT_LITERAL(out, "{\"ev\":"), kind) : NULL;
}

static inline void put_line_end(struct text_buffer *text, char *out)
{
    text->size = PUT_LITERAL(out, "}\n") - text->data;
}
