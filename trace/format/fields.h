/* Table-driven JSON lines whose values are integers, flags or fixed words. The writer and the
 * reader follow the same table of fields. No state, so any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "trace/text.h"

enum field_type {
    FIELD_NUMBER,  /* unsigned, up to `max` */
    FIELD_ADDRESS, /* written without its top bit, which JSON readers can't all hold */
    FIELD_DEVICE,  /* an int16_t from NO_DEVICE up */
    FIELD_WORD,    /* a uint8_t that indexes `words`, up to `max` */
    FIELD_FLAG,    /* the bit `max` of a uint8_t; `true` when set */
};

enum { FIELD_KEY_BYTES = 24, FIELD_KEY_PUNCTUATION = 4 };

#define EVERY_KIND UINT32_MAX

struct field {
    char key[FIELD_KEY_BYTES]; /* ,"name": */
    const char *name;
    const char *const *words;
    uint64_t max;
    uint32_t always; /* a bit for each kind of event that writes it even when it is zero */
    uint32_t needed; /* the same, for the kinds that are invalid without it */
    uint16_t offset;
    uint8_t width;
    uint8_t key_bytes;
    uint8_t type; /* enum field_type */
    bool open;    /* an unknown word reads as the first, since no total depends on it */
};

#define FIELD(label, record, member, ...)                                                          \
    {                                                                                              \
        .key = ",\"" label "\":", .key_bytes = sizeof(label) - 1 + FIELD_KEY_PUNCTUATION,          \
        .name = label, .offset = offsetof(record, member), .width = sizeof(((record *)0)->member), \
        __VA_ARGS__                                                                                \
    }
#define UP_TO(limit) .type = FIELD_NUMBER, .max = (limit)
#define ANY_NUMBER UP_TO(INT64_MAX)
#define AN_ADDRESS .type = FIELD_ADDRESS, .max = INT64_MAX
#define A_DEVICE .type = FIELD_DEVICE
#define ONE_OF(list, count) .type = FIELD_WORD, .words = (list), .max = (count)-1
#define THE_BIT(bit) .type = FIELD_FLAG, .max = (bit)

struct field_table {
    const struct field *fields;
    size_t count; /* 64 at most */
};

#define FIELD_TABLE(rows)                        \
    {                                            \
        (rows), sizeof(rows) / sizeof((rows)[0]) \
    }

extern const struct field_table event_fields;

/* A line may take its fields from two tables; one then describes the record's first member. */
struct line_layout {
    const char *kind;                    /* the value of "ev" */
    uint32_t kind_bit;                   /* selects from each field's `always` and `needed` */
    const struct field_table *tables[2]; /* the second may be NULL */
};

void fields_write(struct text_buffer *out, const struct line_layout *layout, const void *record);

static inline void field_set(const struct field *field, void *record, uint64_t value)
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
